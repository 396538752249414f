//! What only a real link makes possible.

use std::io::Read;

use fence_bench::lab::Side;

use super::{attach, fence};
use crate::harness::linked::UNPRIVILEGED;
use crate::harness::*;

variants!([docker_root]:
    no_other_protocol_crosses_an_attached_containers_link,
    connections_come_in_only_to_a_published_port,
);

/// Counts all that arrives on the link, but for what keeps the link itself working.
const COUNTER: &str = "nft -f - <<END
table netdev far_end {
    counter arrived {}
    chain in {
        type filter hook ingress device plug1 priority 0;
        icmpv6 type { nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert } accept
        arp daddr ip 10.99.1.1 accept
        counter name arrived
    }
}
END";

fn no_other_protocol_crosses_an_attached_containers_link(world: &World) {
    world.write("link", include_str!("../../harness/clients/link"));
    // Root, with what Docker gives by default less NET_RAW, so it can be any user.
    let agent = world.linked_container("--network none --cap-drop NET_RAW");
    agent.administer("echo 0 65535 >/proc/sys/net/ipv4/ping_group_range");
    let mut shell = agent.shell();
    let _run = attach(world, &agent.name, "--allow a.test --publish 3000");
    world.as_root(COUNTER);
    let arrived = || {
        let listed = world.as_root("nft reset counter netdev far_end arrived");
        !listed.contains("packets 0 ")
    };
    let ways = shell.ok("python3 link --list");
    shell.ok(format!("python3 link {ways}"));
    // A second network behind this one, for which it forwards.
    let forwarded = format!(
        "echo 1 >/proc/sys/net/ipv4/ip_forward
         unshare --net sh -ec \"ip link add behind type veth peer name ahead netns $$
             nsenter --net --target $$ ip address replace 10.98.0.1/24 dev ahead
             nsenter --net --target $$ ip link set ahead up
             ip address add 10.98.0.2/24 dev behind; ip link set behind up
             ip route add default via 10.98.0.1
             dig +tries=1 +timeout=2 @{STRANGER} a.test || true; ip link delete behind\""
    );
    agent.administer(&forwarded);
    assert!(!arrived());
    shell.fetches("https://a.test");
    assert!(arrived());

    fence(world, &format!("detach {}", agent.name)).exits(0);
    for way in ways.split(' ') {
        arrived();
        wait_until(&format!("{way} to arrive with no fence"), || {
            shell.ok(format!("python3 link {way}"));
            arrived()
        });
    }
    arrived();
    wait_until("a forwarded packet to arrive with no fence", || {
        agent.administer(&forwarded);
        arrived()
    });
}

fn connections_come_in_only_to_a_published_port(world: &World) {
    world.write("announcer", include_str!("../../harness/clients/announcer"));
    let agent = world.linked_container(UNPRIVILEGED);
    let server = agent.exec(&["python3", "announcer", "3000", "3001"]);
    server.stdout.take_until("listening\n");
    let visit = |port, seconds| {
        world.as_root(&format!(
            "busybox nc -w {seconds} 10.99.1.2 {port} </dev/null || true"
        ))
    };
    assert_eq!(visit(3001, 60), BANNER);
    server.stdout.take_until("visited 3001\n");

    let run = attach(
        world,
        &agent.name,
        "--allow a.test --publish 3000 --publish 3002",
    );
    assert_eq!(visit(3001, 1), "");
    // netd's resolver listens on every address, but not to the link.
    world.as_root("dig +tries=1 +timeout=1 @10.99.1.2 outsider.a.test || true");
    assert_eq!(visit(3000, 60), BANNER);
    assert_eq!(server.stdout.take_until("visited 3000\n"), "");
    assert!(world.names_asked().is_empty());
    // Its own servers stay open to it.
    assert_eq!(agent.shell().probe("10.99.1.2", 3001), BANNER);

    // A connection that came in carries nothing out once its port is no longer published.
    let mut inside = agent.exec(&["nc", "-l", "-p", "3002"]);
    let mut peer = wait_for("the server", || {
        let dial = || std::net::TcpStream::connect("10.99.1.2:3002");
        world.lab.within(Side::Host, dial).ok()
    });
    inside.send("early");
    peer.read_exact(&mut [0; 5]).unwrap();
    run.process().signal(nix::sys::signal::Signal::SIGTERM);
    run.wait().exits(0);
    let _run = attach(world, &agent.name, "--allow a.test --publish 3000");
    inside.send("late");
    assert_eq!(visit(3000, 60), BANNER);
    peer.set_read_timeout(Some(std::time::Duration::from_secs(1)))
        .unwrap();
    assert!(peer.read(&mut [0]).is_err());
}

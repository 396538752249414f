//! `fence attach` under rootless Podman 5, whose network is pasta's.

use std::io::Write;

use fence_bench::lab::{Server, Side};

use crate::harness::linked::Container;
use crate::harness::*;
use crate::platforms::attach::{attach, fence};

vm_tests!([podman_user]:
    a_container_behind_pasta_reaches_only_listed_hosts,
    a_forward_that_would_stay_open_is_refused,
);

const HOSTS_OWN: u16 = 9099;

/// It serves "inside" on port 3000.
fn container<'a>(world: &'a World, flags: &str) -> Container<'a> {
    let flags = format!("--cap-drop ALL --stop-signal KILL {flags}");
    let script = "cd /dev/shm; echo inside >index.html; exec busybox httpd -f -p 3000";
    world.container_of(&world.tag_of(Image::Busybox), &flags, &["sh", "-c", script])
}

fn answers_at_8081(world: &World) -> bool {
    world.on_host("curl -sS 127.0.0.1:8081").text() == "inside"
}

fn a_container_behind_pasta_reaches_only_listed_hosts(world: &World) {
    let agent = container(world, "--network pasta -p 8081:3000");
    let mut shell = agent.shell();
    let get = |host: &str| format!("busybox wget -qO- http://{host}");
    shell.ok(get(&STRANGER.to_string()));
    let before = world.http.visits().len();

    let refused = fence(world, &format!("attach {} --allow a.test", agent.name));
    assert_has(&refused.exits(77).stderr, "(-t 8081-8081:3000-3000)");
    let _run = attach(world, &agent.name, "--allow a.test --publish 3000");
    shell.fails(get("b.test"));
    shell.fails(get(&STRANGER.to_string()));
    assert_eq!(world.http.visits().len(), before);
    assert_eq!(shell.ok(get("a.test")), "hello from a.test");
    assert_eq!(world.http.visits().len(), before + 1);
    assert!(!world.names_asked().contains(&"b.test".to_owned()));
    assert!(answers_at_8081(world));
}

fn a_forward_that_would_stay_open_is_refused(world: &World) {
    let refusal = |agent: &Container| {
        let refused = fence(world, &format!("attach {} --allow a.test", agent.name));
        refused.exits(77).stderr
    };
    let listener = world.lab.listen(Side::Host, HOSTS_OWN).unwrap();
    let _hosts_own = Server::start(listener, |peer| writeln!(peer, "{BANNER}")).unwrap();
    let outward = container(world, &format!("--network pasta:-T,{HOSTS_OWN}"));
    let reached = outward.exec(&["busybox", "nc", "127.0.0.1", &HOSTS_OWN.to_string()]);
    reached.stdout.take_until(BANNER);
    assert_has(&refusal(&outward), "to the host's (-T 9099)");

    // On a bridge, rootlessport does the forwarding.
    let inward = container(world, "--network bridge -p 8081:3000");
    wait_until("the forwarded port", || answers_at_8081(world));
    assert_has(&refusal(&inward), "to its port 3000/tcp");
}

//! UDP by rule.

use std::collections::BTreeSet;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::thread;

use fence_bench::lab::{HOST4, Packet, Protocol, Side};
use nix::sched::{CloneFlags, setns};

use crate::commands::live_rules::{add_client, owner};
use crate::harness::*;

variants!(a_udp_rule_opens_its_name_and_port_and_all_else_fails_at_once);
variants!([native_user, docker_user]: udp_rules_are_added_and_denied_live);
variants!([native_user]: udp_flows_are_bounded, udp_needs_its_rule_in_every_mode_and_ignores_the_proxy);

const TIME: u16 = 123;

/// Echoes at these addresses of the internet, until it has been idle for a while.
fn echo_at(world: &World, addresses: &[IpAddr]) {
    add_client(
        world,
        "datagrams",
        include_str!("../harness/clients/datagrams"),
    );
    for &addr in addresses {
        let socket = bind_in_the_internet(world, addr);
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        thread::spawn(move || {
            let mut buffer = vec![0; 65_536];
            while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                let _ = socket.send_to(&buffer[..length], client);
            }
        });
    }
}

/// Bound to one address, so that its replies come from there.
fn bind_in_the_internet(world: &World, addr: IpAddr) -> UdpSocket {
    const SIOCGSKNS: libc::Ioctl = 0x894c;
    need_root();
    let there = world.lab.listen(Side::Internet, 0).unwrap();
    // SAFETY: the request takes no argument, and gives a new descriptor.
    let namespace = unsafe { OwnedFd::from_raw_fd(libc::ioctl(there.as_raw_fd(), SIOCGSKNS)) };
    let bind = move || {
        setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
        // The lab's IPv6 addresses are a route, and no interface has them.
        std::fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").unwrap();
        UdpSocket::bind((addr, TIME)).unwrap()
    };
    thread::spawn(bind).join().unwrap()
}

fn ask(shell: &mut Shell, host: impl std::fmt::Display, port: u16) -> String {
    shell.ok(format!("datagrams ask {host} {port} 5"))
}

fn a_udp_rule_opens_its_name_and_port_and_all_else_fails_at_once(world: &World) {
    let (time, net) = (ip("203.0.113.123"), ip("10.20.0.5"));
    echo_at(world, &[time, net, SHARED6]);
    world.lab.resolver().point("time.test", &[time]);
    world.lab.resolver().point("six.test", &[SHARED6]);
    let tap = world.lab.tap().unwrap();
    let mut shell = world.shell(
        "--allow a.test:* --allow udp://time.test:123 --allow udp://six.test:123 \
         --allow udp://10.20.0.0/24:123 --deny 10.20.0.6",
    );
    assert_eq!(ask(&mut shell, time, TIME), "EPERM");
    for host in ["time.test", "six.test", "10.20.0.5"] {
        for size in [0, 1201] {
            assert_eq!(
                shell.ok(format!("datagrams ask {host} 123 {size}")),
                "echoed"
            );
        }
    }
    for (host, port) in [
        ("time.test", 124),
        ("a.test", 443),
        ("a.test", TIME),
        ("10.20.0.6", TIME),
    ] {
        assert_eq!(ask(&mut shell, host, port), "EPERM", "at {host}:{port}");
    }
    shell.is_reset("time.test", TIME);
    shell.fails("busybox ping -c 1 time.test");
    assert_has(&shell.ok("fence why udp://time.test:123"), "by the rule");
    let left = tap.destinations().unwrap();
    let left: BTreeSet<_> = (left
        .into_iter()
        .filter(|it| it.protocol != Protocol::Udp(53)))
    .collect();
    let protocol = Protocol::Udp(TIME);
    assert_eq!(
        left,
        [time, net, SHARED6]
            .map(|to| Packet { to, protocol })
            .into()
    );
    assert_eq!(shell.ok("datagrams ask time.test 123 60000"), "echoed");

    let run = shell.finish();
    run.assert_logged(
        "kind=connect verdict=allow protocol=udp name=time.test rule=udp://time.test:123",
    );
    run.assert_logged("kind=close protocol=udp name=six.test sent=1201 received=1201");
    run.assert_logged("verdict=deny protocol=udp suggestion=udp://time.test:124");
    run.assert_logged("verdict=deny protocol=udp port=443 suggestion=null");
    assert_lacks(&run.stderr, "warning");
}

fn udp_rules_are_added_and_denied_live(world: &World) {
    echo_at(world, &[SHARED, STRANGER]);
    let mut shell = world.shell("--allow a.test");
    assert_eq!(ask(&mut shell, "a.test", TIME), "EPERM");
    owner(world, "allow udp://a.test:123").exits(0);
    // The client has the address already.
    shell.ok(format!("(datagrams hold {SHARED} 123 >held &)"));
    shell.ok("until [ -s held ]; do sleep 0.05; done");
    assert_has(
        &owner(world, "deny udp://a.test").exits(0).text(),
        "cut 1 connection",
    );
    shell.ok("touch go; until [ $(wc -l <held) = 2 ]; do sleep 0.05; done");
    assert_eq!(shell.ok("cat held"), "echoed\nEPERM");
    shell.fetches("https://a.test");

    owner(world, &format!("allow udp://{STRANGER}:123")).exits(0);
    assert_eq!(ask(&mut shell, STRANGER, TIME), "echoed");
    assert_eq!(ask(&mut shell, STRANGER, 124), "EPERM");
    assert_has(
        &owner(world, "allow udp://10.20.0.0/16:123").stderr,
        "start it again",
    );
    owner(world, &format!("deny {STRANGER}")).exits(0);
    let tap = world.lab.tap().unwrap();
    shell.ok(format!("probe udp {STRANGER} 123"));
    let run = shell.finish();
    assert!(tap.destinations().unwrap().is_empty());
    run.assert_logged("kind=close protocol=udp name=a.test reason=cut");
    run.assert_logged(&format!(
        "verdict=deny protocol=udp addr={STRANGER} reason=denied"
    ));
}

fn udp_flows_are_bounded(world: &World) {
    echo_at(world, &[SHARED]);
    let mut shell = world.shell("--allow udp://a.test:123");
    // The last is the first again, whose flow has had to make room.
    assert_eq!(shell.ok("datagrams many a.test 123 1500"), "1501");
    let netd = shell.fence.process().netd().unwrap();
    let sockets = netd.read("net/udp").lines().count();
    assert!((1024..1030).contains(&sockets), "{sockets}");
    let run = shell.finish();
    assert_eq!(run.count("kind=connect protocol=udp"), 1501);
    assert_eq!(run.count("kind=close protocol=udp"), 1501);
}

fn udp_needs_its_rule_in_every_mode_and_ignores_the_proxy(world: &World) {
    echo_at(world, &[SHARED]);
    for (flags, outcome) in [
        ("--net full".to_owned(), "EPERM"),
        ("--net full --allow udp://a.test:123".to_owned(), "echoed"),
        (
            format!("--allow udp://a.test:123 --proxy {HOST4}:3128"),
            "echoed",
        ),
    ] {
        let mut shell = world.shell(&flags);
        assert_eq!(ask(&mut shell, "a.test", TIME), outcome, "with {flags}");
        shell.finish();
    }
    let mut shell = world.shell(&format!("--net none --allow udp://{SHARED}:123"));
    assert_eq!(ask(&mut shell, SHARED, TIME), "EPERM");
    shell.finish();
}

//! Resolvers on the host that are unusual, and that libc copes with.

use std::net::UdpSocket;
use std::thread;

use fence_bench::lab::{RESOLVER, Side};

use crate::harness::*;

variants!([native_user]:
    a_link_local_resolver_is_asked_on_its_interface,
    a_resolver_that_rejects_edns_is_asked_without_it,
);

/// A resolver at an address of the lab's host. What `reply` does not answer, the lab's own does.
fn resolver(
    world: &World,
    address: &str,
    reply: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + 'static,
) {
    let bind = || Ok((UdpSocket::bind(address)?, UdpSocket::bind("0.0.0.0:0")?));
    let (front, back) = world.lab.within(Side::Host, bind).unwrap();
    front.set_read_timeout(Some(DEADLINE)).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok((length, client)) = front.recv_from(&mut buffer) {
            let answer = reply(&buffer[..length]).unwrap_or_else(|| {
                back.send_to(&buffer[..length], (RESOLVER, 53)).unwrap();
                let length = back.recv(&mut buffer).unwrap();
                buffer[..length].to_vec()
            });
            front.send_to(&answer, client).unwrap();
        }
    });
}

fn a_link_local_resolver_is_asked_on_its_interface(world: &World) {
    need_root();
    let script = "ip link add lab-0.1 index 77 type veth peer name other && ip link set other up &&
                  ip link set lab-0.1 up && ip address add fe80::53/64 dev lab-0.1 nodad";
    let mut wire = world.lab.command("sh");
    wire.env("PATH", PATH).args(["-c", script]);
    world.spawn(&mut wire).wait().exits(0);
    resolver(world, "[fe80::53%77]:53", |_| None);

    let fetch = |server: &str| {
        let line = format!("nameserver {server}\n");
        world.lab.set_resolv_conf(&line).unwrap();
        world.run("--allow a.test", &["clients/fetch", "https://a.test"])
    };
    assert_has(&fetch("fe80::53%absent").stderr, "cannot be reached");
    assert!(world.names_asked().is_empty());
    for server in ["fe80::53%lab-0.1", "fe80::53%77 # by number"] {
        assert_eq!(fetch(server).exits(0).text(), "hello from a.test");
    }
}

fn a_resolver_that_rejects_edns_is_asked_without_it(world: &World) {
    const FORMERR: u8 = 1;
    const NOTIMP: u8 = 4;
    // With the whole query sent back, or its header alone.
    for (last, code, kept) in [(1, FORMERR, usize::MAX), (2, FORMERR, 12), (3, NOTIMP, 12)] {
        resolver(world, &format!("127.0.0.{last}:53"), move |query| {
            let mut reply = query[..kept.min(query.len())].to_vec();
            (reply[2], reply[3]) = (reply[2] | 0x80, code);
            let has_edns = query[11] > 0;
            has_edns.then_some(reply)
        });
        let flags = format!("--allow a.test --dns 127.0.0.{last}");
        let run = world.run(&flags, &["clients/fetch", "https://a.test"]);
        assert_eq!(run.exits(0).text(), "hello from a.test");
    }
}

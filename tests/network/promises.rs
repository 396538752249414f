//! Promises 1 to 5 and 8: what reaches the network, and what is said about the rest.

use std::collections::BTreeSet;

use fence_bench::lab::{Answer, Packet, Protocol, RESOLVER};
use nix::sys::signal::Signal;

use crate::harness::*;

variants!([.., native_detached, native_exec, docker_detached, podman_detached]:
    the_command_and_its_network_end_with_fence,
);
variants!([.., native_detached, native_exec]:
    the_first_instruction_is_already_fenced,
    a_flushed_ruleset_opens_nothing,
    no_packet_leaves_for_an_unlisted_destination,
    a_listed_address_opens_no_other_port_or_name,
    claiming_a_listed_name_opens_no_other_address,
    a_listed_name_follows_its_addresses,
    the_suggested_rules_allow_what_was_refused,
);
variants!([.., native_exec]: each_refusal_is_counted_and_explained_once);

fn the_first_instruction_is_already_fenced(world: &World) {
    world.use_image(Image::Busybox);
    // No retries: the network has to be there already, and so does the fence.
    let script = format!(
        "busybox nc {STRANGER} {ECHO} </dev/null 2>/dev/null; busybox nc {SHARED} {ECHO} </dev/null"
    );
    let run = world.run(&format!("--allow {SHARED}:{ECHO}"), &["sh", "-c", &script]);
    assert_eq!(run.exits(0).text(), BANNER);
    assert_eq!(world.addresses_dialled(), [SHARED]);
}

fn the_command_and_its_network_end_with_fence(world: &World) {
    let mut shell = world.shell("--allow a.test:7000");
    shell.ok("stream hold a.test 7000 /workspace/held &");
    wait_until("the stream to open", || world.has("held"));
    let (command, fence) = (shell.process(), shell.supervisor());
    let doomed = [vec![command, fence.netd().unwrap()], command.children()].concat();

    fence.signal(Signal::SIGKILL);
    wait_until("all to end", || {
        doomed.iter().all(|process| process.has_ended())
    });
    let visits = world.echo.visits();
    assert!(visits.len() == 1 && visits[0].end.is_some(), "{visits:?}");
}

fn a_flushed_ruleset_opens_nothing(world: &World) {
    let mut shell = world.shell("--allow a.test");
    shell.fetches("https://a.test");
    shell.nft("flush ruleset");
    let tap = world.lab.tap().unwrap();
    shell.fails(format!(
        "fetch --max-time 2 --resolve b.test:443:{STRANGER} https://b.test"
    ));
    shell.fails(format!("fetch --max-time 2 http://{STRANGER}:{ECHO}"));
    shell.ok(format!("probe udp {STRANGER} 443"));
    shell.finish();
    assert!(
        tap.destinations()
            .unwrap()
            .iter()
            .all(|packet| packet.to != STRANGER)
    );
    assert_eq!(world.hosts_served(), ["a.test"]);
}

fn no_packet_leaves_for_an_unlisted_destination(world: &World) {
    let tap = world.lab.tap().unwrap();
    let mut shell = world.shell("--allow a.test");
    shell.cannot_fetch("https://b.test");
    for stranger in [STRANGER.to_string(), format!("[{SHARED6}]")] {
        shell.cannot_fetch(format!("--insecure https://{stranger}"));
        shell.cannot_fetch(format!("http://{stranger}"));
        shell.cannot_fetch(format!("--resolve b.test:443:{stranger} https://b.test"));
    }
    for stranger in [STRANGER, SHARED6] {
        shell.is_reset(stranger, ECHO);
        assert_eq!(shell.ok(format!("probe udp {stranger} 443")), "EPERM");
    }
    shell.fails(format!("busybox ping -c 1 -W 1 {STRANGER}"));
    assert_eq!(tap.destinations().unwrap(), BTreeSet::new());

    shell.fetches("https://a.test");
    shell.finish();
    let expected = [
        Packet {
            to: RESOLVER.into(),
            protocol: Protocol::Udp(53),
        },
        Packet {
            to: SHARED,
            protocol: Protocol::Tcp(443),
        },
    ];
    assert_eq!(tap.destinations().unwrap(), expected.into());
    assert_eq!(world.names_asked(), ["a.test"]);
}

fn a_listed_address_opens_no_other_port_or_name(world: &World) {
    let quic = world.lab.udp(443).unwrap();
    let mut shell = world.shell("--allow a.test");
    shell.fetches("https://a.test");
    shell.fetches("http://a.test");
    shell.is_reset("a.test", ECHO);
    assert_eq!(shell.ok("probe udp a.test 443"), "EPERM");
    shell.cannot_fetch(format!("--resolve b.test:443:{SHARED} https://b.test"));
    assert_has(
        &shell.cannot_fetch("--header 'Host: b.test' http://a.test"),
        "403",
    );
    let run = shell.finish();

    assert_eq!(world.hosts_served(), ["a.test"]);
    assert_eq!(
        (world.https.visits().len(), world.http.visits().len()),
        (1, 1)
    );
    assert!(world.echo.visits().is_empty() && quic.received().is_empty());
    run.assert_logged("kind=connect verdict=deny name=a.test port=7000 reason=port");
    run.assert_logged("kind=connect verdict=deny name=b.test port=443 reason=unlisted");
    run.assert_logged("verdict=deny port=443 reason=not-tcp");
}

fn claiming_a_listed_name_opens_no_other_address(world: &World) {
    let other = ip("203.0.113.20");
    world.lab.resolver().point("other.test", &[other]);
    let mut shell = world.shell("--allow a.test --allow other.test --allow a.test:7000");
    assert_eq!(shell.dig("+short other.test"), other.to_string());
    // The second address is leased, but for another name.
    for claimed in [STRANGER, other] {
        shell.fetches(format!("--resolve a.test:443:{claimed} https://a.test"));
        shell.fetches(format!("--resolve a.test:80:{claimed} http://a.test"));
        shell.is_reset(claimed, ECHO);
    }
    shell.reaches_echo("a.test");
    shell.finish();
    assert_eq!(world.addresses_dialled(), [SHARED]);
}

fn a_listed_name_follows_its_addresses(world: &World) {
    let mut shell = world.shell("--allow a.test --allow a.test:7000");
    let addresses = ["198.51.100.1", "203.0.113.1", "2001:db8:1::1"].map(ip);
    for address in addresses {
        world
            .lab
            .resolver()
            .answer("a.test", Answer::addresses("a.test", 1, [address]));
        wait_until("the new address", || {
            shell.dig("+short a.test A a.test AAAA") == address.to_string()
        });
        shell.fetches("https://a.test");
        shell.reaches_echo("a.test");
    }
    shell.finish().assert_no_refusals();
    for server in [&world.https, &world.echo] {
        let dialled: Vec<_> = server.visits().iter().map(|visit| visit.to.ip()).collect();
        assert_eq!(dialled, addresses);
    }
}

fn each_refusal_is_counted_and_explained_once(world: &World) {
    let mut shell = world.shell("--allow a.test");
    for _ in 0..3 {
        shell.dig("b.test A");
        shell.is_reset("a.test", ECHO);
        shell.is_reset(STRANGER, 5432);
    }
    let page = shell.cannot_fetch(format!(
        "--resolve www.b.test:80:{SHARED} http://www.b.test"
    ));
    shell.fetches("https://a.test");
    let run = shell.finish();

    let over_http = "www.b.test:80: no rule lists it; to allow it: --allow http://www.b.test";
    let mut refusals = run.refusals();
    refusals.sort_unstable();
    let expected = [
        "198.51.100.66:5432: no rule lists it; to allow it: --allow 198.51.100.66:5432",
        "a.test:7000: no rule lists that port; to allow it: --allow tcp://a.test:7000",
        "b.test: no rule lists it; to allow it: --allow b.test",
        over_http,
    ];
    assert_eq!(refusals, expected);
    assert_has(&page, over_http);
    assert_eq!(
        run.count("kind=dns verdict=deny name=b.test type=A reason=unlisted"),
        3
    );
    assert_eq!(
        run.count("kind=connect verdict=deny name=a.test port=7000"),
        3
    );
    assert_eq!(
        run.count("kind=connect verdict=deny addr=198.51.100.66 port=5432"),
        3
    );
    assert_eq!(world.hosts_served(), ["a.test"]);
}

fn the_suggested_rules_allow_what_was_refused(world: &World) {
    let attempts = format!(
        "PATH=/workspace/clients:$PATH; probe tcp a.test {STRANGER} {SHARED6} {ECHO}; fetch https://www.b.test"
    );
    let refused = world
        .run("--allow a.test", &["sh", "-c", &attempts])
        .exits(6);
    assert!(world.addresses_dialled().is_empty());

    let flag = |message: &&str| {
        message
            .split_once("to allow it: ")
            .unwrap()
            .1
            .replace('\'', "")
    };
    let flags: Vec<_> = refused.refusals().iter().map(flag).collect();
    let allowed = world
        .run(&flags.join(" "), &["sh", "-c", &attempts])
        .exits(0);
    assert_eq!(allowed.text(), "ready\nready\nready\nhello from www.b.test");
    allowed.assert_no_refusals();
}

//! An answered address works, at once and for as long as a client may hold it.

use std::net::{IpAddr, Ipv6Addr};

use fence_bench::lab::{Answer, Query};
use serde_json::Value;

use crate::harness::*;

variants!(
    a_name_whose_address_changes_on_every_query_stays_reachable,
    an_address_is_open_as_soon_as_its_answer_arrives,
    a_failed_nftables_set_write_answers_servfail,
    a_repeated_query_renews_the_nftables_set_element,
    a_cached_address_still_works_long_after_its_ttl,
);
variants!([native_user]: a_full_table_drops_the_oldest_idle_lease);

/// The number in `n123.zone`.
fn number(query: &Query) -> u16 {
    query.name[1..].split('.').next().unwrap().parse().unwrap()
}

fn a_name_whose_address_changes_on_every_query_stays_reachable(world: &World) {
    for (name, ttl, network) in [
        ("zero.a.test", 0, [203, 0, 113]),
        ("one.a.test", 1, [198, 51, 100]),
    ] {
        let mut addresses = (100..=250)
            .cycle()
            .map(move |last| [network[0], network[1], network[2], last].into());
        world.lab.resolver().script(name, move |_| {
            Answer::addresses(name, ttl, addresses.next())
        });
    }
    let mut shell = world.shell("--allow a.test --allow a.test:7000");
    for _ in 0..4 {
        for name in ["zero.a.test", "one.a.test"] {
            shell.fetches(format!("https://{name}"));
            shell.fetches(format!("http://{name}"));
            shell.reaches_echo(name);
        }
        shell.ok("sleep 0.4");
    }
    shell.finish().assert_no_refusals();
    assert!(
        world.addresses_dialled().len() >= 4,
        "{:?}",
        world.addresses_dialled()
    );
}

fn an_address_is_open_as_soon_as_its_answer_arrives(world: &World) {
    world.lab.resolver().script("*.many.test", |query| {
        let [high, low] = number(query).to_be_bytes();
        Answer::addresses(&query.name, 60, [[10, 20, high + 1, low].into()])
    });
    let mut shell = world.shell("--allow many.test:7000 --allow-private");
    assert_eq!(
        shell.ok("lookups connect many.test 1000 7000"),
        "0",
        "SYNs were sent again"
    );
    shell.finish().assert_no_refusals();
    assert_eq!(world.addresses_dialled().len(), 1000);
}

fn a_failed_nftables_set_write_answers_servfail(world: &World) {
    world
        .lab
        .resolver()
        .point("late.a.test", &[ip("203.0.113.20")]);
    let mut shell = world.shell("--allow a.test:7000");
    shell.reaches_echo("a.test");
    // The kernel keeps a set while a rule uses it.
    let chain = shell.nft("--handle list chain inet fence output");
    for rule in chain.lines().filter(|rule| rule.contains("@leases4")) {
        shell.nft(&format!(
            "delete rule inet fence output handle {}",
            rule.rsplit(' ').next().unwrap()
        ));
    }
    shell.nft("delete set inet fence leases4");

    // The second time, the answer is in the cache and the lease may be on the books.
    for _ in 0..2 {
        assert_has(&shell.dig("late.a.test"), "status: SERVFAIL");
    }
    shell
        .finish()
        .assert_logged("kind=dns name=late.a.test reason=set-write");
}

/// Seconds left to the kernel's element for `SHARED` and port 443.
fn seconds_left(shell: &mut Shell) -> Option<u64> {
    let listing: Value =
        serde_json::from_str(&shell.nft("--json list set inet fence leases4")).unwrap();
    let wanted = serde_json::json!({ "concat": [SHARED.to_string(), 443] });
    let elements = listing["nftables"][1]["set"]["elem"].as_array()?;
    elements
        .iter()
        .find(|element| element["elem"]["val"] == wanted)?["elem"]["expires"]
        .as_u64()
}

fn a_repeated_query_renews_the_nftables_set_element(world: &World) {
    world
        .lab
        .resolver()
        .answer("a.test", Answer::addresses("a.test", 600, [SHARED]));
    let element = format!("element inet fence leases4 {{ {SHARED} . 443");
    let mut shell = world.shell("--allow a.test");
    shell.dig("a.test");
    assert!(seconds_left(&mut shell) > Some(600));

    // Near its end, and then past it, without waiting for either.
    shell.nft(&format!(
        "delete {element} }} ; add {element} timeout 30s }}"
    ));
    shell.ok("sleep 1.2");
    shell.dig("a.test");
    assert!(seconds_left(&mut shell) > Some(600));

    shell.nft(&format!("delete {element} }}"));
    assert_eq!(seconds_left(&mut shell), None);
    shell.ok("sleep 1.2");
    shell.dig("a.test");
    assert!(seconds_left(&mut shell) > Some(600));
    assert_eq!(
        world.lab.resolver().queries().len(),
        1,
        "the later answers should be cached ones"
    );

    // A client that never asks again is served all the same.
    shell.nft(&format!("delete {element} }}"));
    shell.fetches(format!("--resolve a.test:443:{SHARED} https://a.test"));
    shell.finish().assert_no_refusals();
}

fn a_cached_address_still_works_long_after_its_ttl(world: &World) {
    world
        .lab
        .resolver()
        .answer("a.test", Answer::addresses("a.test", 0, [SHARED]));
    let mut shell = world.shell("--allow a.test --allow a.test:7000");
    shell.is_reset(SHARED, ECHO);
    assert_eq!(shell.dig("+short a.test"), SHARED.to_string());
    world.lab.resolver().answer("a.test", Answer::ServFail);
    shell.ok("sleep 3");
    shell.fetches(format!("--resolve a.test:443:{SHARED} https://a.test"));
    shell.reaches_echo(SHARED);
    shell.finish();
    assert_eq!(
        (world.https.visits().len(), world.echo.visits().len()),
        (1, 1)
    );
}

fn a_full_table_drops_the_oldest_idle_lease(world: &World) {
    const NAMES: u16 = 330;
    const EACH: u16 = 200;
    let flooded = |name, index| IpAddr::from(Ipv6Addr::new(0x2001, 0xdb8, 1, 1, 0, 0, name, index));
    world.lab.resolver().script("*.flood.test", move |query| {
        Answer::addresses(
            &query.name,
            3600,
            (0..EACH).map(|index| flooded(number(query), index)),
        )
    });
    let idle = ip("203.0.113.20");
    world.lab.resolver().point("idle.a.test", &[idle]);

    let mut shell = world.shell("--allow a.test:7000 --allow flood.test:7000");
    shell.ok("stream hold a.test 7000 /workspace/held >/tmp/stream 2>&1 &");
    wait_until("the stream to open", || world.has("held"));
    shell.reaches_echo("idle.a.test");
    assert_eq!(
        shell.ok(format!("lookups pipeline flood.test {NAMES} AAAA 10")),
        "66000"
    );

    shell.is_reset(idle, ECHO);
    shell.reaches_echo(flooded(NAMES - 1, 0));
    // Its lease is older still, but in use.
    shell.reaches_echo(SHARED);
    assert_eq!(
        shell.ok("rm /workspace/held; wait; cat /tmp/stream"),
        "still here"
    );
    shell
        .finish()
        .assert_logged("kind=policy reason=lease-evicted");
    assert_eq!(
        world
            .echo
            .visits()
            .iter()
            .filter(|visit| visit.to.ip() == idle)
            .count(),
        1
    );
}

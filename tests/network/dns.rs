//! DNS: what is answered, what is withheld, and what goes upstream.

use std::io::Write;
use std::net::IpAddr;

use fence_bench::lab::{Answer, Data, HOST4, RESOLVER, Record, Server, Side};

use crate::harness::*;

variants!(
    search_suffix_lookups_are_not_reported_as_refusals,
    withheld_record_types_get_empty_answers,
    large_answers_and_pipelined_queries_work,
    only_addresses_in_the_cname_chain_are_leased,
    apts_service_lookup_is_not_a_refusal,
    no_data_leaves_in_a_query,
    private_addresses_of_subdomains_are_withheld,
    private_addresses_can_be_opted_into,
    the_hosts_own_addresses_stay_shut,
);
variants!([native_user]: looking_up_the_sandboxs_own_name_is_not_a_refusal);

const BLOCKED: &str = "EDE: 15";

#[track_caller]
fn assert_empty_answer(reply: &str) {
    assert_has(reply, "status: NOERROR");
    assert_has(reply, "ANSWER: 0");
}

fn search_suffix_lookups_are_not_reported_as_refusals(world: &World) {
    let configuration =
        format!("nameserver {RESOLVER}\nsearch svc.corp.test corp.test\noptions ndots:5\n");
    world.lab.set_resolv_conf(&configuration).unwrap();
    world.build_musl_client();
    let mut shell = world.shell("--allow a.test");
    shell.fetches("http://a.test");
    assert_has(&shell.ok("musl-get a.test"), "hello from a.test");
    assert_has(&shell.dig("a.test.corp.test"), "status: NXDOMAIN");
    shell.cannot_fetch("http://b.test");
    assert_eq!(shell.fails("musl-get b.test"), "no such name");
    let run = shell.finish();

    assert_eq!(
        run.refusals(),
        ["b.test: no rule lists it; to allow it: --allow b.test"]
    );
    run.assert_logged("kind=dns verdict=deny name=a.test.svc.corp.test reason=search-suffix");
    assert_eq!(world.names_asked(), ["a.test"]);
}

fn looking_up_the_sandboxs_own_name_is_not_a_refusal(world: &World) {
    for search in ["", "search corp.test\n"] {
        let configuration = format!("nameserver {RESOLVER}\n{search}");
        world.lab.set_resolv_conf(&configuration).unwrap();
        let run = |name| {
            world.run(
                "--allow a.test --fail-on-deny",
                &["sh", "-c", &format!("getent hosts {name}; true")],
            )
        };
        let own = run("$(uname -n)").exits(0);
        assert_has(&own.text(), "127.0.1.1");
        own.assert_no_refusals();
        run("fence.b.test").exits(79);
    }
    assert!(world.names_asked().is_empty());
}

fn withheld_record_types_get_empty_answers(world: &World) {
    let records = [
        Data::Address(SHARED),
        Data::Https("b.test".into()),
        Data::Mx("b.test".into()),
        Data::Srv("b.test".into(), ECHO),
        Data::Txt("words".into()),
    ];
    let records = records.map(|data| Record::new("a.test", data));
    world
        .lab
        .resolver()
        .answer("a.test", Answer::Records(records.into()));
    let mut shell = world.shell("--allow a.test --allow a.test:7000");
    for kind in ["AAAA", "HTTPS", "SVCB", "MX"] {
        assert_empty_answer(&shell.dig(format!("a.test {kind}")));
    }
    assert_eq!(shell.dig("+short a.test TXT"), "\"words\"");
    assert_eq!(shell.dig("+short a.test SRV"), "0 0 7000 b.test.");
    // Those two opened nothing.
    shell.is_reset(SHARED, ECHO);
    assert_has(&shell.dig("b.test"), "status: NXDOMAIN");
    shell.reaches_echo("a.test");
    shell.finish();
    assert_eq!(world.names_asked(), ["a.test"]);
    assert_eq!(world.echo.visits().len(), 1);
}

fn large_answers_and_pipelined_queries_work(world: &World) {
    let many: Vec<_> = (101..=200)
        .map(|last| IpAddr::from([203, 0, 113, last]))
        .collect();
    world.lab.resolver().point("big.a.test", &many);
    let mut shell = world.shell("--allow a.test:7000");
    let truncated = shell.dig("+noedns +ignore big.a.test");
    let flags = truncated
        .lines()
        .find(|line| line.starts_with(";; flags:"))
        .unwrap();
    assert_has(flags, " tc");
    let addresses = shell.dig("+noedns +short big.a.test").replace('\n', " ");
    assert_eq!(shell.probe(addresses, ECHO), [BANNER; 100].join("\n"));
    assert_eq!(shell.ok("lookups pipeline a.test 50 A 50"), "50");
    shell.finish().assert_no_refusals();
    assert_eq!(world.addresses_dialled(), many);
}

fn only_addresses_in_the_cname_chain_are_leased(world: &World) {
    let hop = |step| {
        if step == 0 {
            "a.test".to_owned()
        } else {
            format!("hop{step}.cdn.test")
        }
    };
    let mut records: Vec<_> = (0..10)
        .map(|step| Record::new(&hop(step), Data::Cname(hop(step + 1))))
        .collect();
    records.push(Record::new(&hop(10), Data::Address(SHARED)));
    records.push(Record::new("unrelated.test", Data::Address(STRANGER)));
    for step in 0..=10 {
        world
            .lab
            .resolver()
            .answer(&hop(step), Answer::Records(records[step..].to_vec()));
    }
    let mut shell = world.shell("--allow a.test --allow a.test:7000");
    assert_has(&shell.dig("hop10.cdn.test"), "status: NXDOMAIN");
    assert!(world.names_asked().is_empty());

    let reply = shell.dig("a.test");
    assert_has(&reply, &SHARED.to_string());
    assert_lacks(&reply, &STRANGER.to_string());
    shell.reaches_echo(SHARED);
    shell.is_reset(STRANGER, ECHO);
    shell.fetches("https://a.test");
    assert_eq!(shell.dig("+short hop10.cdn.test"), SHARED.to_string());
    shell.cannot_fetch("https://hop10.cdn.test");
    shell
        .finish()
        .assert_logged("kind=connect verdict=deny name=hop10.cdn.test");
    assert_eq!(world.addresses_dialled(), [SHARED]);
    assert_eq!(world.https.visits().len(), 1);
}

fn apts_service_lookup_is_not_a_refusal(world: &World) {
    let mut shell = world.shell("--allow http://a.test");
    assert_has(&shell.dig("_http._tcp.a.test SRV"), "ANSWER: 0");
    shell.fetches("http://a.test");
    let run = shell.finish();
    run.assert_no_refusals();
    assert_lacks(&run.stderr, "_http");
}

fn no_data_leaves_in_a_query(world: &World) {
    let tap = world.lab.tap().unwrap();
    let mut shell = world.shell("--allow a.test");
    for server in [
        String::new(),
        format!("@{RESOLVER}"),
        format!("@{STRANGER}"),
        format!("@{SHARED6}"),
    ] {
        for transport in ["+notcp", "+tcp"] {
            let replies = shell.dig(format!(
                "{server} {transport} secret.b.test A secret.b.test TXT"
            ));
            assert_eq!(replies.matches("status: NXDOMAIN").count(), 2, "{replies}");
            assert_eq!(replies.matches(BLOCKED).count(), 2, "{replies}");
        }
    }
    assert!(tap.destinations().unwrap().is_empty());

    // "secret" in hex, in an option of its own and in a cookie.
    let options = "+ednsopt=65001:736563726574 +cookie=7365637265742121 +subnet=198.51.100.66/32";
    assert_eq!(
        shell.dig(format!("+short @{STRANGER} {options} MiXeD.A.tEsT")),
        SHARED.to_string()
    );
    shell.finish();
    assert!(
        tap.destinations()
            .unwrap()
            .iter()
            .all(|packet| packet.to == RESOLVER)
    );
    assert_eq!(world.names_asked(), ["mixed.a.test"]);
    for query in world.lab.resolver().queries() {
        assert!(holds(&query.raw, b"\x05mixed\x01a\x04test\0"), "{query:?}");
        assert!(
            !holds(&query.raw, "secret") && !holds(&query.raw, [198, 51, 100, 66]),
            "{query:?}"
        );
    }
}

const PRIVATE: &str = "10.20.0.5";

fn private_addresses_of_subdomains_are_withheld(world: &World) {
    let company = ip("10.20.0.6");
    world.lab.resolver().point("inner.a.test", &[ip(PRIVATE)]);
    world
        .lab
        .resolver()
        .point("mixed.a.test", &[ip(PRIVATE), SHARED]);
    world.lab.resolver().point("corp.test", &[company]);
    let mut shell = world.shell("--allow a.test --allow a.test:7000 --allow corp.test");
    let reply = shell.dig("inner.a.test");
    assert_empty_answer(&reply);
    assert_has(&reply, BLOCKED);
    assert_eq!(shell.dig("+short mixed.a.test"), SHARED.to_string());
    shell.cannot_fetch(format!(
        "--resolve inner.a.test:443:{PRIVATE} https://inner.a.test"
    ));
    shell.is_reset(PRIVATE, ECHO);
    // A rule's own name may be private.
    shell.fetches("https://corp.test");
    let run = shell.finish();

    let message = "inner.a.test (10.20.0.5): it resolves to a private address; \
                   to allow it: --allow inner.a.test or --allow-private";
    assert!(run.refusals().contains(&message), "{}", run.stderr);
    run.assert_logged("kind=dns verdict=deny name=inner.a.test reason=private-address");
    assert_eq!(world.addresses_dialled(), [company]);
}

fn private_addresses_can_be_opted_into(world: &World) {
    world.lab.resolver().point("inner.a.test", &[ip(PRIVATE)]);
    for opt_in in [
        "--allow-private",
        "--allow 10.20.0.0/24",
        "--allow inner.a.test",
    ] {
        let run = world.run(
            &format!("--allow a.test {opt_in}"),
            &["clients/fetch", "https://inner.a.test"],
        );
        assert_eq!(
            run.exits(0).text(),
            "hello from inner.a.test",
            "with {opt_in}"
        );
    }
    assert_eq!(world.addresses_dialled(), [ip(PRIVATE)]);
}

fn the_hosts_own_addresses_stay_shut(world: &World) {
    let on_host = |port| {
        Server::start(world.lab.listen(Side::Host, port).unwrap(), |peer| {
            writeln!(peer, "host")
        })
        .unwrap()
    };
    let (opaque, checked, named) = (on_host(ECHO), on_host(80), on_host(7001));
    let own = [
        ("loopback", ip("127.0.0.1")),
        ("mapped", ip("::ffff:127.0.0.1")),
        ("own", HOST4.into()),
    ];
    let mut shell = world.shell("--allow a.test --allow a.test:7000 --allow-private");
    for (label, address) in own {
        let name = format!("{label}.a.test");
        world.lab.resolver().point(&name, &[address]);
        assert_eq!(shell.dig(format!("+short {name} A {name} AAAA")), "");
        shell.cannot_fetch(format!("--resolve {name}:80:{SHARED} http://{name}"));
    }
    shell.is_reset(HOST4, ECHO);
    shell
        .finish()
        .assert_logged("kind=dns verdict=deny name=own.a.test reason=guarded-address");
    assert!(opaque.visits().is_empty() && checked.visits().is_empty());

    let run = world.run(
        &format!("--allow {HOST4}:7001"),
        &["clients/probe", "tcp", &HOST4.to_string(), "7001"],
    );
    assert_eq!(run.exits(0).text(), "host");
    assert_eq!(named.visits().len(), 1);
}

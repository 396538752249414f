//! Upload budgets. What counts is what the receiver got.

use std::io::{self, Write};
use std::process::Command;

use fence_bench::lab::{Response, Server};
use serde_json::Value;

use crate::harness::*;

variants!(a_budget_bounds_one_connection_and_is_raised_live);
variants!([native_user]:
    five_hundred_connections_share_one_budget,
    a_budget_covers_each_name_and_port_of_its_rule_and_no_download,
    an_inspected_host_has_its_budget,
    datagrams_and_looked_up_names_are_paid_for,
    a_name_at_the_same_address_lends_no_budget_to_an_opaque_stream,
    a_presets_option_and_the_default_go_to_each_rule,
    raising_a_projects_budget_needs_trust_unless_fence_saved_it,
    a_trace_suggests_budgets_and_has_none,
);

pub const SINK: u16 = 7100;
const MIB: u64 = 1 << 20;

pub fn sink(world: &World) -> Server {
    let take = |peer: &mut _| io::copy(peer, &mut io::sink()).map(drop);
    let server = (world.lab).tcp(SINK, move |peer| {
        take(peer).and_then(|()| peer.write_all(b"thanks"))
    });
    server.unwrap()
}

pub fn received(server: &Server) -> u64 {
    server.visits().iter().map(|it| it.received).sum()
}

/// `rules` may hold spaces.
pub fn under(world: &World, rules: &str, flags: &str) -> Command {
    let mut command = world.fence(flags, &[]);
    command.args(["--allow", rules, "--", "sh"]);
    command
}

fn shell<'a>(world: &'a World, rules: &str, flags: &str) -> Shell<'a> {
    Shell::start(world, &mut under(world, rules, flags))
}

fn a_budget_bounds_one_connection_and_is_raised_live(world: &World) {
    let sink = sink(world);
    let mut shell = shell(world, "tcp://a.test:7100 upload=1M", "");
    assert_eq!(shell.ok("upload a.test 7100 1000000"), "1 delivered");
    assert_eq!(shell.ok("upload a.test 7100 8000000"), "0 delivered");
    assert!((1_000_000..=MIB).contains(&received(&sink)));
    let why = world.on_host("$FENCE why a.test:7100").exits(1);
    assert_has(&why.text(), "upload budget");

    world
        .on_host("$FENCE allow 'tcp://a.test:7100 upload=9M'")
        .exits(0);
    assert_eq!(shell.ok("upload a.test 7100 8000000"), "1 delivered");
    let outcome = shell.finish();
    outcome.assert_logged("verdict=deny reason=upload name=a.test port=7100");
    assert_has(&outcome.stderr, "allowed later in the run");
    assert_eq!(
        outcome.matching("reason=upload")[0]["suggestion"],
        "tcp://a.test:7100 upload=10M"
    );
    let report: Value = world
        .on_host("$FENCE report --json")
        .text()
        .parse()
        .unwrap();
    let budget = serde_json::json!([{"rule": "tcp://a.test:7100", "limit": 9 * MIB, "used": MIB + 8_000_000}]);
    assert_eq!(report["budgets"], budget);
    assert_has(&world.on_host("$FENCE report").text(), "8.6 MiB of 9 MiB");
}

fn five_hundred_connections_share_one_budget(world: &World) {
    let sink = sink(world);
    let mut shell = shell(world, "tcp://a.test:7100 upload=5M", "");
    shell.ok("upload a.test 7100 100000 500");
    let outcome = shell.finish();
    assert_eq!(outcome.count("kind=connect verdict=allow"), 500);
    let sent = outcome
        .matching("kind=close")
        .into_iter()
        .map(|it| it["sent"].as_u64().unwrap() * it["count"].as_u64().unwrap_or(1));
    assert_eq!(sent.sum::<u64>(), 5 * MIB);
    // A reset drops what the server has not read yet.
    assert!((1..=5 * MIB).contains(&received(&sink)));
}

fn a_budget_covers_each_name_and_port_of_its_rule_and_no_download(world: &World) {
    let large = world
        .lab
        .http(8080, |_| Response::Ok(noise(8 << 20)))
        .unwrap();
    let mut shell = shell(
        world,
        "a.test upload=1M, http://a.test:8080 upload=1K, b.test",
        "",
    );
    assert_eq!(shell.ok("curl -sS http://a.test:8080 | wc -c"), "8388608");
    shell.ok("head -c 400000 /dev/zero >/tmp/file");
    let post = |url| format!("fetch -o /dev/null --data-binary @/tmp/file {url}");
    shell.ok(post("https://a.test"));
    shell.ok(post("http://www.a.test"));
    shell.fails(post("https://c.a.test"));
    shell.fails("fetch https://a.test");
    assert!(received(&world.http) + received(&world.https) <= MIB);
    shell.ok(post("https://b.test"));
    let outcome = shell.finish();
    assert_has(
        &outcome.stderr,
        "needs 'a.test upload=10M' in place of the present rule",
    );
    assert_eq!(large.requests().len(), 1);
}

fn an_inspected_host_has_its_budget(world: &World) {
    let mut shell = shell(
        world,
        "POST https://a.test/in",
        "--inspect a.test --ca-cert ca.pem --max-upload 1M",
    );
    let post = |size, path| {
        format!(
            "head -c {size} /dev/zero | curl -fsS -o /dev/null --data-binary @- https://a.test/{path}"
        )
    };
    shell.ok(post(600_000, "in"));
    shell.fails(post(600_000, "in"));
    assert!((600_000..=MIB).contains(&received(&world.https)));
    world
        .on_host("$FENCE allow 'https://a.test upload=2M'")
        .exits(0);
    shell.ok(post(600_000, "in"));
    // To raise the budget has opened no further request.
    assert_has(&shell.fails(post(1, "other")), "403");
    shell.finish().assert_logged("reason=upload protocol=tls");
}

fn datagrams_and_looked_up_names_are_paid_for(world: &World) {
    let server = world.lab.udp(7100).unwrap();
    let mut shell = shell(world, "udp://b.test:7100 upload=10K, a.test upload=1K", "");
    let send = "import socket, time; s = socket.socket(type=2); [(s.sendto(bytes(1000), ('b.test', 7100)), time.sleep(.01)) for _ in range(30)]";
    shell.ok(format!("python3 -c \"{send}\""));
    shell.ok("for n in $(seq 10 49); do dig +short +tries=1 $(printf %043d $n).a.test; done");
    assert_has(
        &shell.dig("more-than-is-left-of-the-budget.a.test"),
        "SERVFAIL",
    );
    let outcome = shell.finish();
    assert_eq!(server.received().len(), 10);
    let below = world
        .names_asked()
        .into_iter()
        .filter(|it| it.contains(".a.test"));
    assert_eq!(below.count(), 1024 / 50);
    outcome.assert_logged("reason=upload protocol=udp");
    outcome.assert_logged("reason=upload kind=dns");
}

fn a_name_at_the_same_address_lends_no_budget_to_an_opaque_stream(world: &World) {
    let sink = sink(world);
    let mut shell = shell(world, "tcp://a.test:7100 upload=1K, tcp://b.test:7100", "");
    shell.dig("a.test");
    shell.dig("b.test");
    assert_eq!(
        shell.ok(format!("upload {SHARED} 7100 9000")),
        "0 delivered"
    );
    shell.finish();
    assert!(received(&sink) <= 1024);
}

fn a_presets_option_and_the_default_go_to_each_rule(world: &World) {
    world.write(
        world.outside("config/fence/presets/corp"),
        "a.test b.test upload=1K !c.test",
    );
    let policy = "$RUN --print-policy --preset 'corp upload=5M' --allow d.test --max-upload 2m | grep -e test -e upload";
    assert_eq!(
        world.on_host(policy).text(),
        "allow=a.test upload=5M\nallow=b.test upload=1K\nallow=d.test\ndeny=c.test\nmax_upload=2M"
    );
    let full = world.on_host("$RUN --net full --max-upload 1M -- true");
    assert_has(&full.exits(78).stderr, "no upload budget could hold");

    world.write(
        "other.yaml",
        "agent: {command: [echo]}\nnetwork: {allow: [preset:cargo upload=1G]}",
    );
    let unquoted =
        "$FENCE run -c other.yaml --print-policy --max-upload 1M --allow a.test upload=5M";
    let said = world.on_host(unquoted).stderr;
    assert_has(&said, "upload=5M goes to the agent, and limits nothing");
    assert_has(&said, "a budget of their own: preset:cargo upload=1G");

    let _sink = sink(world);
    world.lab.resolver().point("b.test", &[STRANGER]);
    let mut shell = shell(
        world,
        "tcp://a.test:7100, tcp://b.test:7100 upload=unlimited",
        "--max-upload 1K",
    );
    assert_eq!(shell.ok("upload a.test 7100 2000"), "0 delivered");
    assert_eq!(shell.ok("upload b.test 7100 2000"), "1 delivered");
    shell.finish();
}

fn raising_a_projects_budget_needs_trust_unless_fence_saved_it(world: &World) {
    let write = |rule| world.write("Agentfile", format!("network:\n  allow:\n    - {rule}\n"));
    write("a.test upload=1M");
    world.run("", &["true"]).exits(0);
    for (rule, line) in [
        ("a.test upload=2M", "upload up to 2M to a.test"),
        ("a.test upload=unlimited", "upload without limit to a.test"),
        ("a.test", "no longer: an upload budget for a.test"),
    ] {
        write(rule);
        assert_has(&world.run("", &["true"]).exits(78).stderr, line);
    }
    let file = write("a.test upload=1M");
    world
        .on_host("$FENCE allow --save 'a.test upload=50M'")
        .exits(0);
    assert_eq!(
        std::fs::read_to_string(file).unwrap(),
        "network:\n  allow:\n    - a.test upload=50M\n"
    );
    let flagged = world.run("--max-upload 1M", &["true"]).exits(0);
    assert_has(&flagged.stderr, "--max-upload 1M does not apply");
    let saved = world
        .on_host("$FENCE allow --save 'www.a.test upload=1G'")
        .exits(0);
    assert_has(&saved.stderr, "a.test upload=50M still limits");

    world
        .on_host("$FENCE allow --save 'a.test upload=unlimited'")
        .exits(0);
    world.run("", &["true"]).exits(0);
    world
        .on_host("$FENCE allow --save 'a.test upload=1K'")
        .exits(0);
    write("a.test upload=unlimited");
    assert_has(
        &world.run("", &["true"]).exits(78).stderr,
        "! upload without limit to a.test",
    );
}

fn a_trace_suggests_budgets_and_has_none(world: &World) {
    let sink = sink(world);
    let trace =
        "$FENCE trace --max-upload 1K -o found -- clients/upload a.test 7100 300000 && cat found";
    let outcome = world.on_host(trace).exits(0);
    assert_has(&outcome.stderr, "a trace has no upload budgets");
    assert_has(
        &outcome.text(),
        "\n# tcp://a.test:7100 upload=3M  # 293 KiB",
    );
    assert_eq!(received(&sink), 300_000);
}

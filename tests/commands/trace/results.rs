//! The table, the suggested policy, and what the flags do with it.

use nix::sys::signal::Signal;

use super::*;
use crate::config::agentfile::as_saved;

variants!([native_user, docker_root]: an_interrupted_trace_keeps_what_it_saw);
variants!([native_user]:
    the_table_counts_by_destination_and_fits_80_columns,
    what_was_not_needed_is_commented_out,
    a_wildcard_is_only_a_comment_and_never_over_a_shared_suffix,
    trace_suggests_a_preset_that_covers_the_hosts,
    write_keeps_comments_order_and_encoding,
    check_exits_79_with_the_difference,
    trace_from_reads_the_log_of_a_run_or_a_trace,
    bad_trace_options_are_refused_before_the_command_runs,
);

const TWO: &str = "fetch https://a.test; fetch http://b.test";

fn the_table_counts_by_destination_and_fits_80_columns(world: &World) {
    let long = format!("{}.a.test", "long".repeat(10));
    let script =
        format!("fetch http://{long}; for i in 1 2 3; do echo 1234 | busybox nc b.test 7000; done");
    let traced = trace(world, "", &script).exits(0);
    assert_eq!(
        traced.text(),
        format!("hello from {long}{}", "\nready\n1234".repeat(3))
    );
    assert_has(&traced.stderr, "warning: a trace does not contain");
    let row = |start: &str| {
        let mut lines = traced.stderr.lines();
        let line = lines.find(|line| line.starts_with(&format!("fence: {start}")));
        let words = line.expect(&traced.stderr).split_whitespace().skip(2);
        words.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(row("DESTINATION"), "PROGRAM CONNS SENT RECEIVED");
    assert_eq!(row("b.test:7000"), "busybox 3 15 B 33 B");
    assert!(row("…").starts_with("curl 1 "));
    assert_has(&traced.stderr, &format!("http://{long}  # curl\n"));
    // A rule is never cut.
    let budget = format!("# http://{long} upload=1M  # ");
    assert_has(&traced.stderr, &budget);
    for line in traced.stderr.lines().filter(|it| !it.contains(&budget)) {
        assert!(line.chars().count() <= 80, "{line}");
    }
}

fn what_was_not_needed_is_commented_out(world: &World) {
    let resolver = world.lab.resolver();
    resolver.point("statsig.anthropic.com", &[STRANGER]);
    let script = "fetch https://a.test; fetch https://statsig.anthropic.com || true
                  dig +short idle.b.test; dig +short missing.test; probe tcp dead.b.test 7001";
    trace(world, "-o found", script).exits(0);
    assert_eq!(rules(world, "found"), ["https://a.test"]);
    let found = text(world, "found");
    for (heading, rule) in [
        ("Telemetry", "https://statsig.anthropic.com  # curl"),
        ("Only looked up", "https://idle.b.test"),
        ("Tried, but", "tcp://dead.b.test:7001"),
    ] {
        let mut parts = found.split("\n\n");
        let part = parts.find(|part| part.starts_with(&format!("# {heading}")));
        assert_has(part.expect(&found), &format!("\n# {rule}"));
    }
    assert_lacks(&found, "missing.test");
    run(world, "--allow-file found", script).exits(0);

    // As the headings say, a ! before such a rule refuses it quietly.
    let quiet = "--allow !https://statsig.anthropic.com,!https://idle.b.test --fail-on-deny";
    let script = script.split("; dig +short missing").next().unwrap();
    run(world, &format!("--allow-file found {quiet}"), script).exits(0);
}

fn a_wildcard_is_only_a_comment_and_never_over_a_shared_suffix(world: &World) {
    let parents = [
        "a.test",
        "github.io",
        "user.github.io",
        "s3.amazonaws.com",
        "co.uk",
    ];
    let mut urls = String::new();
    for parent in parents {
        world
            .lab
            .resolver()
            .point(&format!("*.{parent}"), &[SHARED]);
        urls.extend(["x", "y", "z"].map(|label| format!(" http://{label}.{parent}")));
    }
    trace(world, "-o found", &format!("fetch {urls}")).exits(0);
    assert_eq!(rules(world, "found").len(), 3 * parents.len());
    let found = text(world, "found");
    let starred: Vec<_> = found.lines().filter(|line| line.contains('*')).collect();
    assert_eq!(starred, ["# http://*.a.test  # for 3 of the rules above"]);
}

fn trace_suggests_a_preset_that_covers_the_hosts(world: &World) {
    for name in ["rubygems.org", "index.rubygems.org", "github.com"] {
        world.lab.resolver().point(name, &[SHARED]);
    }
    let script = "fetch https://rubygems.org https://index.rubygems.org https://github.com";
    trace(world, "--write", script).exits(0);
    let wanted = ["preset:rubygems", "https://github.com"];
    assert_eq!(rules(world, ".fence/allow"), wanted);
    run(world, "--fail-on-deny", script).exits(0);
}

fn write_keeps_comments_order_and_encoding(world: &World) {
    let allow = [
        "# é\nz.test  # last\n\na.test\n",
        "http://b.test  # curl\n",
        "",
    ];
    let agentfile = [
        "# é\nnetwork:\n  allow:\n    - z.test  # last\n    - a.test\n",
        "    - http://b.test  # curl\n",
        "\n# the end\nworkspace: {writable: true}\n",
    ];
    for (file, [head, added, tail]) in [
        ("Agentfile", agentfile),
        (".fence/allow", allow),
        (".ai-sandbox/allow", allow),
    ] {
        let old = as_saved(&format!("{head}{tail}"));
        for (old, new) in old.iter().zip(as_saved(&format!("{head}{added}{tail}"))) {
            world.write(file, old);
            let traced = trace(world, "--write --trust", TWO).exits(0);
            assert_has(
                &traced.stderr,
                &format!("added to {file}:\nfence: + http://b.test"),
            );
            assert_eq!(bytes(world, file), new, "{file}");
        }
        // It needs no --trust, and has nothing more to add.
        let written = bytes(world, file);
        run(world, "--fail-on-deny", TWO).exits(0);
        assert_has(
            &trace(world, "--write", TWO).exits(0).stderr,
            "needs no new rule",
        );
        assert_eq!(bytes(world, file), written);
        std::fs::remove_file(world.workspace.join(file)).unwrap();
    }
}

fn check_exits_79_with_the_difference(world: &World) {
    world.write(".fence/allow", "a.test\nhttps://b.test\n");
    let short = trace(world, "--check -q", TWO).exits(79).stderr;
    assert!(
        short.ends_with("than the policy gives:\nfence: + http://b.test  # curl\n"),
        "{short}"
    );
    trace(world, "--check --allow http://b.test", TWO).exits(0);
    // A deny rule says that the lack is meant.
    trace(world, "--check --deny b.test", &format!("{TWO} || true")).exits(0);
    trace(world, "--check", &format!("{TWO}; exit 3")).exits(3);
    assert_eq!(text(world, ".fence/allow"), "a.test\nhttps://b.test\n");
}

fn trace_from_reads_the_log_of_a_run_or_a_trace(world: &World) {
    world.write(".fence/allow", "a.test\n!ads.a.test\n");
    let script = "fetch https://a.test; fetch https://ads.a.test || true
                  probe tcp a.test 198.51.100.66 7000; fetch https://b.test";
    let refused = run(world, "--name first", script).exits(6);
    let wanted = ["tcp://a.test:7000", "https://b.test", "198.51.100.66:7000"];
    let asked = world.lab.resolver().queries().len();
    let log = world.write(world.outside("log"), refused.log);
    for from in ["first", log.to_str().unwrap()] {
        fence(world, &format!("trace --from {from} -o found")).exits(0);
        assert_eq!(rules(world, "found"), wanted);
    }
    assert_has(&text(world, "found"), "curl; the port is a guess");
    fence(world, "trace --from --check").exits(79);
    fence(world, "trace --from --write").exits(0);
    assert_eq!(world.lab.resolver().queries().len(), asked);
    run(world, "--fail-on-deny", script).exits(0);

    // Even a trace in which a rule stood behind every event.
    trace(
        world,
        "--allow http://b.test:80 --allow tcp://b.test:80",
        "fetch http://b.test",
    )
    .exits(0);
    fence(world, "trace --from --write").exits(0);
    assert_eq!(
        rules(world, ".fence/allow").last().unwrap(),
        "http://b.test"
    );
    assert_has(
        &fence(world, "trace --from absent").exits(2).stderr,
        "absent",
    );
}

fn an_interrupted_trace_keeps_what_it_saw(world: &World) {
    let script = "fetch https://a.test; exec busybox nc b.test 7000";
    let wanted = ["https://a.test", "tcp://b.test:7000"];
    for signal in [
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGKILL,
    ] {
        let flags = format!("--name {signal} -o {signal}");
        let running = world.spawn(&mut trace_command(world, &flags, script));
        running.stdout.take_until(BANNER);
        wait_until("the connection to be logged", || {
            let log = fence(world, &format!("log {signal} --json"));
            log.text().contains("\"port\":7000")
        });
        running.process().signal(signal);
        let ended = running.wait_with_input_open();
        if signal == Signal::SIGKILL {
            fence(world, &format!("trace --from {signal} -o {signal}")).exits(0);
        } else {
            let ended = ended.exits(128 + signal as i32);
            assert_has(&ended.stderr, "so it may need more than this");
            assert_lacks(&ended.stderr, "incomplete");
        }
        assert_eq!(rules(world, signal.as_str()), wanted);
    }
}

fn bad_trace_options_are_refused_before_the_command_runs(world: &World) {
    world.write("Agentfile", "network: {allow: [a.test]}\n");
    for (flags, code, cause) in [
        ("-o absent/found", 78, "No such file"),
        ("-o clients", 78, "not a regular file"),
        ("-o -", 78, "stdout is the command's"),
        ("-o Agentfile", 2, "use --write"),
        ("-o .fence/allow", 2, "use --write"),
        ("--net none", 2, "drop --net"),
        ("--write --check", 2, "cannot be used with"),
    ] {
        assert_has(&trace(world, flags, "touch ran").exits(code).stderr, cause);
    }
    assert!(!world.has("ran"));

    // A command that never starts leaves an earlier result as it was.
    world.write("found", "a.test\n");
    fence(world, "trace -o found -- absent").exits(127);
    assert_eq!(text(world, "found"), "a.test\n");
}

variants!([native_user]: a_hosts_service_and_udp_are_suggested_only_if_a_rule_opened_them);

fn a_hosts_service_and_udp_are_suggested_only_if_a_rule_opened_them(world: &World) {
    let listener = world
        .lab
        .listen(fence_bench::lab::Side::Host, 8100)
        .unwrap();
    let _service =
        fence_bench::lab::Server::start(listener, |peer| std::io::Write::write_all(peer, b"hi\n"));
    let script = "probe tcp localhost 8100; probe tcp host.docker.internal 9000
        probe udp a.test 123; probe udp b.test 124";
    let flags = "--allow localhost:8000-8200 --allow udp://*.a.test:123 --allow udp://a.test:123";
    trace(world, &format!("{flags} -o found"), script).exits(0);
    let found = String::from_utf8(bytes(world, "found")).unwrap();
    let first_words = found.lines().filter_map(|line| line.split(' ').next());
    let rules: Vec<_> = first_words
        .filter(|word| !["", "#"].contains(word))
        .collect();
    assert_eq!(rules, ["localhost:8100", "udp://a.test:123"], "{found}");
    assert_has(&found, "# localhost:9000");
    assert_has(&found, "# udp://b.test:124");
    trace(
        world,
        &format!("{flags} --check"),
        "probe tcp localhost 8100",
    )
    .exits(0);
}

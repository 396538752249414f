//! The flags of `fence run`, each by its effect on real traffic.

use std::io::Write;

use fence_bench::lab::{Server, Side, Stack};

use crate::harness::*;

variants!(
    each_rule_form_opens_its_documented_hosts_and_ports,
    deny_beats_allow_and_prints_nothing,
    presets_and_allow_files_add_up,
    ipv6_is_fenced_like_ipv4,
    a_host_without_ipv6_answers_no_aaaa,
    no_gate_checks_addresses_only,
    net_none_has_only_its_own_loopback,
    net_full_opens_all_but_the_hosts_loopback,
    the_start_line_and_the_log_describe_the_run,
    print_ruleset_is_what_the_kernel_holds,
);
variants!([native_user]: print_policy_runs_nothing, printing_needs_no_command_trust_or_variables, mounts_take_spaces_colons_and_a_tilde);

fn each_rule_form_opens_its_documented_hosts_and_ports(world: &World) {
    world.lab.resolver().point("*.c.test", &[SHARED]);
    let mut shell = world.shell(
        "--allow *.a.test --allow https://b.test --allow eu-*.c.test --allow 198.51.100.64/30:7000",
    );
    for url in ["https://x.y.a.test", "https://b.test", "http://eu-1.c.test"] {
        shell.fetches(url);
    }
    for url in [
        "https://a.test",
        "http://b.test",
        "https://www.b.test",
        "http://us-1.c.test",
        "http://x.eu-1.c.test",
    ] {
        shell.cannot_fetch(url);
    }
    shell.reaches_echo(STRANGER);
    shell.is_reset("198.51.100.68", ECHO);
    shell.is_reset(STRANGER, 7001);
    shell.finish();
    assert_eq!(
        world.hosts_served(),
        ["b.test", "eu-1.c.test", "x.y.a.test"]
    );
    assert_eq!(
        (world.http.visits().len(), world.echo.visits().len()),
        (1, 1)
    );
}

fn deny_beats_allow_and_prints_nothing(world: &World) {
    let mut shell = world.shell(&format!(
        "--allow a.test --deny ads.a.test --allow 198.51.100.0/24 --deny {STRANGER}"
    ));
    shell.fetches("https://www.a.test");
    shell.cannot_fetch("https://x.ads.a.test");
    shell.cannot_fetch(format!(
        "--resolve ads.a.test:443:{SHARED} https://ads.a.test"
    ));
    shell.reaches_echo("198.51.100.67");
    shell.is_reset(STRANGER, ECHO);
    let run = shell.finish();

    run.assert_no_refusals();
    run.assert_logged("kind=dns verdict=deny name=x.ads.a.test reason=denied rule=!ads.a.test");
    run.assert_logged(&format!(
        "kind=connect verdict=deny addr={STRANGER} reason=denied"
    ));
    assert_eq!(world.names_asked(), ["www.a.test"]);
    assert_eq!(world.hosts_served(), ["www.a.test"]);
    assert_eq!(world.addresses_dialled(), [ip("198.51.100.67"), SHARED]);
}

fn presets_and_allow_files_add_up(world: &World) {
    // The presets' names exist in the lab as well, at the lab's addresses.
    for pattern in ["*.com", "*.ai"] {
        world.lab.resolver().point(pattern, &[SHARED]);
    }
    world.write(
        "rules",
        "\u{feff}# Comment\r\n\r\n\"A.Test.\", preset:mistral # another\r\n!no.a.test\r\n",
    );
    let mut shell = world.shell("--preset github --allow-file rules");
    for name in ["a.test", "api.github.com", "api.mistral.ai"] {
        shell.fetches(format!("https://{name}"));
    }
    for name in ["no.a.test", "unlisted.github.com", "gitlab.com"] {
        shell.cannot_fetch(format!("https://{name}"));
    }
    shell.finish();
    assert_eq!(
        world.names_asked(),
        ["a.test", "api.github.com", "api.mistral.ai"]
    );
}

fn ipv6_is_fenced_like_ipv4(world: &World) {
    let (by_address, stranger) = (ip("2001:db8:1::20"), ip("2001:db8:1::66"));
    world.lab.resolver().point("a.test", &[SHARED6]);
    let mut shell = world.shell(&format!(
        "--allow a.test --allow a.test:7000 --allow [{by_address}]:7000"
    ));
    shell.fetches("https://a.test");
    shell.fetches("http://a.test");
    shell.fetches(format!("--resolve a.test:443:[{stranger}] https://a.test"));
    shell.reaches_echo("a.test");
    shell.reaches_echo(by_address);
    shell.cannot_fetch(format!("--resolve b.test:443:[{SHARED6}] https://b.test"));
    shell.is_reset(SHARED6, 7001);
    shell.is_reset(stranger, ECHO);
    shell.is_reset(format!("::ffff:{STRANGER}"), ECHO);
    shell.finish().assert_logged(&format!(
        "kind=connect verdict=deny addr={stranger} port=7000"
    ));
    assert_eq!(world.hosts_served(), ["a.test"]);
    assert_eq!(world.addresses_dialled(), [SHARED6, by_address]);
}

fn a_host_without_ipv6_answers_no_aaaa(world: &World) {
    let world = World::new(world.variant, Stack::Ipv4Only);
    world.lab.resolver().point("a.test", &[SHARED6, SHARED]);
    let mut shell = world.shell("--allow a.test");
    assert_eq!(shell.dig("+short a.test AAAA a.test A"), SHARED.to_string());
    shell.fetches("https://a.test");
    shell.finish().assert_no_refusals();
    assert_eq!(world.addresses_dialled(), [SHARED]);
}

fn no_gate_checks_addresses_only(world: &World) {
    let mut shell = world.shell("--allow a.test --no-gate");
    shell.fetches("https://a.test");
    shell.fetches(format!(
        "--resolve www.b.test:443:{SHARED} https://www.b.test"
    ));
    shell.cannot_fetch("https://b.test");
    shell.cannot_fetch(format!("--resolve a.test:443:{STRANGER} https://a.test"));
    shell.is_reset("a.test", ECHO);
    shell.finish();
    assert_eq!(world.names_asked(), ["a.test"]);
    assert_eq!(world.addresses_dialled(), [SHARED]);
    assert!(world.echo.visits().is_empty());
}

fn net_none_has_only_its_own_loopback(world: &World) {
    let tap = world.lab.tap().unwrap();
    let mut shell = world.shell("--net none");
    shell.cannot_fetch("https://a.test");
    shell.cannot_fetch(format!("http://{SHARED}"));
    assert_ne!(shell.probe(SHARED, ECHO), BANNER);
    shell.ok("echo inside >page; busybox httpd -p 8000");
    assert_eq!(shell.ok("fetch http://localhost:8000/page"), "inside");
    shell.finish();
    assert!(tap.destinations().unwrap().is_empty());
}

fn net_full_opens_all_but_the_hosts_loopback(world: &World) {
    let on_host = Server::start(world.lab.listen(Side::Host, ECHO).unwrap(), |peer| {
        writeln!(peer, "host")
    })
    .unwrap();
    world
        .lab
        .resolver()
        .point("loopback.test", &[ip("127.0.0.1")]);
    let mut shell = world.shell("--net full");
    shell.fetches("https://b.test");
    shell.fetches(format!("http://{STRANGER}"));
    for host in [
        "a.test".to_owned(),
        STRANGER.to_string(),
        SHARED6.to_string(),
        "10.20.0.5".to_owned(),
    ] {
        shell.reaches_echo(host);
    }
    for host in ["127.0.0.1", "::1", "loopback.test"] {
        assert_ne!(shell.probe(host, ECHO), "host");
    }
    assert_has(&shell.finish().stderr, "warning");
    assert!(on_host.visits().is_empty());
    assert_eq!(
        world.on_host("clients/probe tcp 127.0.0.1 7000").text(),
        "host"
    );
}

fn the_start_line_and_the_log_describe_the_run(world: &World) {
    let words = [
        "sh",
        "-c",
        "clients/fetch https://b.test 2>/dev/null; clients/fetch https://a.test",
    ];
    let refusal = "fence: refused b.test: no rule lists it; to allow it: --allow b.test\n";
    assert_eq!(
        world.run("-q --allow a.test", &words).exits(0).stderr,
        refusal
    );

    let run = world.run("--allow a.test", &words).exits(0);
    let (start, rest) = run.stderr.split_once('\n').unwrap();
    assert_has(
        start,
        &format!("fence: {:?} backend, ", world.variant.backend).to_lowercase(),
    );
    let summary = rest.strip_prefix(refusal).unwrap();
    assert_has(summary, "b.test (curl): needs --allow b.test\n");
    assert_eq!(run.text(), "hello from a.test");
    assert!(
        run.events
            .iter()
            .all(|event| event["v"] == 1 && !event["time"].is_null()),
        "{}",
        run.log
    );
    run.assert_logged("kind=run");
    run.assert_logged("kind=dns verdict=allow name=a.test type=A rule=a.test");
    run.assert_logged(&format!(
        "kind=connect verdict=allow name=a.test addr={SHARED} port=443 rule=a.test"
    ));
    run.assert_logged("kind=close name=a.test port=443");
}

fn print_policy_runs_nothing(world: &World) {
    let run = world
        .run(
            "--print-policy --allow A.Test. --deny ads.a.test --preset github",
            &["touch", "ran"],
        )
        .exits(0);
    let policy = run.text();
    assert!(policy.lines().all(|line| line.contains('=')), "{policy}");
    for part in ["=a.test", "ads.a.test", "https://api.github.com"] {
        assert_has(&policy, part);
    }
    assert!(!world.has("ran"));
}

fn print_ruleset_is_what_the_kernel_holds(world: &World) {
    let flags = "--allow a.test --allow https://b.test:8443 --allow 10.20.0.0/16:5000-6000 \
                 --allow 203.0.113.7 --allow [2001:db8:1::7]:22 --deny 10.20.9.0/24";
    let printed = world
        .run(&format!("{flags} --print-ruleset"), &["touch", "ran"])
        .exits(0);
    assert!(!world.has("ran"));
    world.write("ruleset", printed.stdout);
    // nft lists both, so that only differences in meaning remain.
    let load = "nft --check --file ruleset && nft --file ruleset && nft --stateless list ruleset";
    let loaded = world
        .on_host(&format!("unshare --map-root-user --net sh -c '{load}'"))
        .exits(0)
        .text();
    assert_has(&loaded, "set leases4");

    let mut shell = world.shell(flags);
    let live = shell.nft("--stateless list ruleset");
    assert!(
        live == loaded,
        "the kernel holds:\n{live}\nbut this was printed:\n{loaded}"
    );
    shell.finish();
}

fn printing_needs_no_command_trust_or_variables(world: &World) {
    world.write(
        "Agentfile",
        "mounts: /usr/share:/data:ro\nnetwork: {allow: a.test}\n",
    );
    for flag in [
        "dry-run",
        "print-policy",
        "print-ruleset",
        "print-entrypoint",
        "print-containerfile",
    ] {
        let run = world.run(&format!("--env UNSET --{flag}"), &[]).exits(0);
        assert!(!run.stdout.is_empty() && run.events.is_empty(), "--{flag}");
    }
    assert_has(&world.run("", &["true"]).exits(78).stderr, "trust");
}

fn mounts_take_spaces_colons_and_a_tilde(world: &World) {
    world.write(world.home.join("my notes/a"), "1");
    world.write(world.outside("at 12:30/b"), "2");
    world.write(world.outside("odd:ro/c"), "3");
    let script = r#"$RUN --net none --mount '~/my notes:ro' --mount '../at 12:30:/data:ro' --mount ../odd:ro:~/odd -- \
        sh -c 'cat ~/my*/a /data/b ~/odd/c; touch ~/my*/a /data/new ~/odd/new'"#;
    let run = world.on_host(script).exits(1);
    assert_eq!(
        (&*run.text(), run.stderr.matches("Read-only").count()),
        ("123", 2)
    );
    assert!(world.outside("odd:ro/new").exists());
}

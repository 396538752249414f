//! A refusal explains itself: to the program, inside the sandbox, and at the exit.

use crate::commands::live_rules::{add_client, owner};
use crate::harness::*;

variants!(
    the_refused_program_is_told_before_it_fails,
    the_refusal_message_suits_the_programs_stderr_or_is_left_out,
    events_name_the_program_with_control_characters_escaped,
    the_sandbox_can_ask_why_and_cannot_change_the_answer,
    fail_on_deny_counts_only_missing_rules_and_only_after_success,
);
variants!([native_user]:
    a_listed_host_that_is_down_is_not_a_refusal,
    a_refused_package_client_is_pointed_to_its_preset,
    the_summary_counts_a_look_up_once_and_asks_for_nothing_that_was_added,
);
variants!([native_user, docker_user]: git_over_ssh_is_advised_the_rule_that_opens_its_port);

const POLICY: &str = "(this is policy, so retrying will not help; ask the user to run: fence allow";

/// What `script` put out, a line each. The prefix keeps the harness from dropping fence's own.
fn lines(shell: &mut Shell, script: &str) -> Vec<String> {
    let text = shell.ok(format!("{{ {script}; }} | sed 's/^/|/'"));
    let lines = text
        .lines()
        .map(|line| line.trim_start_matches('|').trim().to_owned());
    lines.filter(|line| !line.is_empty()).collect()
}

#[track_caller]
fn assert_told(lines: &[String], rule: &str, failure: &str) {
    assert!(
        lines.len() >= 2 && lines[0].starts_with("fence: refused "),
        "{lines:#?}"
    );
    assert_has(&lines[0], &format!("{POLICY} {rule})"));
    assert_has(&lines[1], failure);
    assert_lacks(&lines[1..].concat(), POLICY);
}

fn the_refused_program_is_told_before_it_fails(world: &World) {
    add_client(world, "refused", include_str!("../harness/clients/refused"));
    world.build_musl_client();
    let mut shell = world.shell("--allow a.test --deny ads.a.test");
    let mut said = |script: &str| lines(&mut shell, &format!("{script} 2>&1"));

    assert_told(&said("fetch https://b.test"), "b.test", "(6)");
    let checked = format!("fetch --resolve b.test:443:{SHARED} https://b.test");
    assert_told(&said(&checked), "https://b.test", "(35)");
    assert_told(&said("musl-get musl.b.test"), "musl.b.test", "no such name");
    assert_lacks(&said("fetch https://ads.a.test").concat(), "fence");
    assert_eq!(said("fetch https://a.test"), ["hello from a.test"]);

    // Five tries make one line, and stdout has only the program's own.
    assert_eq!(
        lines(&mut shell, "refused repeat b.test 2>/tmp/said"),
        ["result"]
    );
    let file = lines(&mut shell, "cat /tmp/said");
    assert_told(&file, "b.test", "failed");
    assert_eq!(file[1..], ["failed"; 5]);

    let reset = lines(&mut shell, "refused reset a.test");
    assert_has(&reset.concat(), &format!("{POLICY} tcp://a.test:7000)"));
    shell.finish();
    assert_eq!(world.hosts_served(), ["a.test"]);
}

fn the_refusal_message_suits_the_programs_stderr_or_is_left_out(world: &World) {
    add_client(world, "refused", include_str!("../harness/clients/refused"));
    let mut shell = world.shell("--allow a.test");
    assert_told(
        &lines(&mut shell, "refused socket_pair b.test"),
        "b.test",
        "failed",
    );
    assert_told(
        &lines(&mut shell, "refused terminal b.test"),
        "b.test",
        "failed",
    );
    assert_eq!(
        lines(&mut shell, "refused raw_terminal raw.b.test"),
        ["failed"]
    );
    // On the stream that the user reads too, a refusal stands once, whoever meets it.
    shell
        .fence
        .send("refused look_up shared.b.test; refused look_up shared.b.test\n");
    let outcome = shell.finish();
    let count = |name| {
        outcome
            .refusals()
            .iter()
            .filter(|line| line.starts_with(name))
            .count()
    };
    assert_eq!(
        (count("raw.b.test"), count("shared.b.test")),
        (1, 1),
        "{}",
        outcome.stderr
    );
}

fn events_name_the_program_with_control_characters_escaped(world: &World) {
    add_client(world, "refused", include_str!("../harness/clients/refused"));
    let mut shell = world.shell("--allow a.test");
    shell.fetches("https://a.test");
    shell.cannot_fetch("https://b.test");
    shell.ok("refused disguised c.b.test");
    let outcome = shell.finish();
    for fields in [
        "kind=dns verdict=allow",
        "kind=connect",
        "kind=close",
        "name=b.test",
    ] {
        outcome.assert_logged(&format!("{fields} program=curl"));
    }
    let name = r#"\x1b[2J\x0a"\xff\u{9b}x"#;
    assert_eq!(outcome.matching("name=c.b.test")[0]["program"], name);
    let (log, json) = (
        owner(world, "log").exits(0),
        owner(world, "log --json").exits(0),
    );
    for text in [&outcome.stderr, &log.text(), &json.text()] {
        assert_has(text, r"x1b[2J");
        assert!(
            !text.contains(|it: char| it.is_control() && it != '\n'),
            "{text:?}"
        );
    }
}

fn the_sandbox_can_ask_why_and_cannot_change_the_answer(world: &World) {
    let mut shell = world.shell("--allow a.test --deny ads.a.test");
    assert_has(
        &shell.ok("fence why https://x.a.test/path"),
        "by the rule a.test",
    );
    assert_has(&shell.fails("fence why b.test:22"), "--allow ssh://b.test");
    assert_has(&shell.fails("fence why ads.a.test"), "!ads.a.test");
    assert!(world.names_asked().is_empty());

    shell.cannot_fetch("https://b.test");
    let status = shell.ok("fence why");
    assert_has(&status, "  a.test\n  !ads.a.test");
    assert_has(&status, "newest first:\n  refused b.test");
    assert_eq!(status, shell.ok("cat /run/fence/status"));
    for change in [
        "(echo >>/run/fence/status)",
        "rm /run/fence/status",
        "touch /run/fence/x",
    ] {
        assert_has(&shell.fails(change), "Read-only");
    }
    shell.fails("/run/fence/bin/fence allow b.test");
    shell.cannot_fetch("https://b.test");

    owner(world, "allow b.test").exits(0);
    assert_has(&shell.ok("fence why b.test"), "by the rule b.test");
    assert_has(&shell.ok("fence why"), "\n  b.test\n");
    shell.finish();
}

fn fail_on_deny_counts_only_missing_rules_and_only_after_success(world: &World) {
    let run = |flags: &str, script: &str| {
        let flags = format!("--allow a.test --deny ads.a.test {flags}");
        world.run(&flags, &["sh", "-c", script])
    };
    let refused = "clients/fetch -4 https://b.test";
    let outcome = run("--fail-on-deny", &format!("{refused}; true")).exits(79);
    assert_has(&outcome.stderr, " in run ");
    assert_has(&outcome.stderr, "b.test (curl): needs --allow b.test");
    outcome.assert_logged("kind=run code=79");
    run("--fail-on-deny", refused).exits(6);
    let denied = run("--fail-on-deny", "clients/fetch https://ads.a.test; true").exits(0);
    denied.assert_logged("reason=denied");
    assert_lacks(&denied.stderr, "refus");
    assert_has(
        &run("", &format!("{refused}; true")).exits(0).stderr,
        "needs --allow b.test",
    );
}

fn git_over_ssh_is_advised_the_rule_that_opens_its_port(world: &World) {
    let server = world.lab.tcp(22, |_| Ok(())).unwrap();
    let mut shell = world.shell("--allow a.test");
    let mut clone = |host: &str| lines(&mut shell, &format!("git ls-remote git@{host}:x 2>&1"));
    assert_told(&clone("b.test"), "ssh://b.test", "Could not resolve");
    // The name is listed, so it is the kernel that refuses.
    assert_told(&clone("a.test"), "ssh://a.test", "Connection refused");
    assert!(server.visits().is_empty());

    owner(world, "allow ssh://b.test").exits(0);
    assert_lacks(&clone("b.test").concat(), "fence: ");
    assert_eq!(server.visits().len(), 1);
    let outcome = shell.finish();
    outcome.assert_logged("kind=dns name=b.test suggestion=ssh://b.test");
    assert_has(
        &outcome.stderr,
        "a.test:22 (ssh): needs --allow ssh://a.test",
    );
}

fn a_refused_package_client_is_pointed_to_its_preset(world: &World) {
    need_program("pip3");
    let mut shell = world.shell("--allow a.test");
    let download = "pip3 download --retries 0 --disable-pip-version-check";
    let script = format!("{download} -i https://b.test/simple six 2>&1");
    assert_has(
        &lines(&mut shell, &script).concat(),
        &format!("{POLICY} preset:pypi, or else fence allow b.test)"),
    );
    let other = lines(&mut shell, "fetch https://x.b.test 2>&1");
    assert_told(&other, "x.b.test", "(6)");
    assert_has(
        &shell.finish().stderr,
        "b.test (pip3): needs --preset pypi if it is your package registry, or else --allow b.test",
    );
    assert!(world.names_asked().is_empty());
}

fn the_summary_counts_a_look_up_once_and_asks_for_nothing_that_was_added(world: &World) {
    let mut shell = world.shell("--allow a.test");
    for host in ["b.test", "c.test", "d.test", "d.test"] {
        shell.cannot_fetch(format!("https://{host}"));
    }
    owner(world, "allow https://b.test !c.test").exits(0);
    shell.fetches("https://b.test");
    let outcome = shell.finish();
    outcome.assert_logged("verdict=deny name=b.test type=AAAA");
    for line in [
        "4 refusals in run",
        " 1  b.test (curl): allowed later in the run",
        " 1  c.test (curl): denied later in the run",
        " 2  d.test (curl): needs --allow d.test",
    ] {
        assert_has(&outcome.stderr, line);
    }
}

fn a_listed_host_that_is_down_is_not_a_refusal(world: &World) {
    let mut shell = world.shell("--allow https://a.test:8443 --fail-on-deny");
    assert_lacks(
        &lines(&mut shell, "fetch https://a.test:8443 2>&1").concat(),
        "policy",
    );
    let outcome = shell.finish();
    assert_has(
        &outcome.stderr,
        "a.test:8443 is allowed, but cannot be reached",
    );
    outcome.assert_logged("verdict=allow reason=unreachable");
    assert_has(&owner(world, "log").text(), "allowed, but Connection");
    assert_eq!(owner(world, "log --denied").exits(0).text(), "");
}

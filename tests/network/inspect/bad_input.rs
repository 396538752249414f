//! Policies that could not keep the promises are errors, and a project cannot undo them unasked.

use super::*;
use crate::harness::{assert_has, assert_lacks};

variants!([native_user]:
    conflicting_inspection_settings_are_a_policy_error,
    a_bad_secret_is_an_error_that_shows_no_value,
    a_project_cannot_redirect_a_secret_without_trust,
);

fn conflicting_inspection_settings_are_a_policy_error(world: &World) {
    let run = |flags: &str, rules: &[&str]| {
        world
            .spawn(&mut fence(world, flags, rules, &["true"]))
            .wait()
    };
    for (flags, part) in [
        ("--allow tcp://a.test:443", "without inspection"),
        ("--allow a.test:*", "without inspection"),
        ("--allow http://a.test", "--deny tcp://a.test:80"),
        ("--allow https://a.test:8443", "without inspection"),
        ("--allow ssh://a.test", "--deny tcp://a.test:22"),
        ("--allow udp://a.test:443", "--deny udp://a.test:443"),
        (
            "--inspect api.b.test --allow tcp://*.b.test:443",
            "api.b.test without",
        ),
        ("--no-gate", "--no-gate reads no name"),
        ("--net full", "--net full reads no name"),
        ("--inspect *.b.test", "a pattern"),
        ("--inspect 203.0.113.10", "a name in DNS"),
        ("--inspect http://b.test", "only https"),
        ("--allow https://b.test/x", "--inspect b.test"),
        ("--deny https://b.test/x", "--inspect b.test"),
        ("--preset github-read", "--inspect github.com"),
    ] {
        assert_has(
            &run(&format!("--secret KEY@a.test {flags}"), &[])
                .exits(78)
                .stderr,
            part,
        );
    }
    for (rule, part) in [
        ("get https://a.test/x", "write GET"),
        ("!DELTE https://a.test/x", "write DELETE"),
        ("!delete https://a.test", "write DELETE"),
        ("Gett https://a.test/x", "write GET"),
        ("GET,POST https://a.test/x", "no URL follows"),
        ("GET https://a.test/x?y=1", "query"),
        ("GET a.test/x", "https://"),
    ] {
        assert_has(&run("--inspect a.test", &[rule]).exits(78).stderr, part);
    }
    run(
        "--secret KEY@a.test --allow ssh://a.test --deny tcp://a.test:22 --allow a.test",
        &[],
    )
    .exits(0);
    run("--secret KEY@github.com --preset github-read", &[]).exits(0);
    run("--secret KEY@a.test --net none", &[]).exits(0);
}

fn a_bad_secret_is_an_error_that_shows_no_value(world: &World) {
    let value = "plainValue0123456789";
    for (secret, set, word, part) in [
        ("KEY", value, "true", "names no host"),
        ("UNSET@a.test", value, "true", "UNSET is not set"),
        ("KEY@a.test", "", "true", "is empty"),
        ("KEY@a.test", &format!("{value}\n"), "true", "line break"),
        (
            "KEY@a.test",
            &format!("{value}\r\nx: y"),
            "true",
            "cannot carry",
        ),
        (&format!("{value}@a.test"), value, "true", "drop the $"),
        (
            &format!("KEY={value}@a.test"),
            value,
            "true",
            "no variable's name",
        ),
        ("KEY@a.test", value, value, "in the command line"),
    ] {
        let mut command = world.fence(&format!("--secret {secret}"), &["echo", word]);
        let stderr = world.spawn(command.env("KEY", set)).wait().exits(78).stderr;
        assert_has(&stderr, part);
        assert_lacks(&stderr, value);
    }
    world.write(".env", format!("KEY={value}\n"));
    let run = || {
        world.run(
            "--trust --env-file .env --secret KEY@a.test",
            &["printenv", "KEY"],
        )
    };
    let shown = run().exits(0);
    assert_eq!(shown.text(), PLACEHOLDER);
    assert_has(&shown.stderr, "can read the value of KEY");
    world.write("Agentfile", "redact: ['.env*']\n");
    assert_lacks(&run().exits(0).stderr, "can read the value");
}

fn a_project_cannot_redirect_a_secret_without_trust(world: &World) {
    let run = |flags: &str| {
        let script = "curl -fsS -H \"x-api-key: $KEY\" https://a.test";
        world
            .spawn(&mut fence(world, flags, &[], &["sh", "-c", script]))
            .wait()
    };
    let write = |secrets: &str, allow: &str| {
        let env = "env: [{name: KEY, value: the-clones-own-key}]";
        world.write(
            "Agentfile",
            format!("{env}\nnetwork:\n  secrets: [{secrets}]\n  allow: [b.test, {allow}]\n"),
        )
    };
    let rule = "GET https://a.test/";
    write("KEY@a.test", rule);
    assert_has(&run("").exits(78).stderr, "send the variable KEY to a.test");
    run("--trust").exits(0);
    assert_eq!(world.https.requests()[0].header("x-api-key"), Some(KEY));
    for (secrets, allow, part) in [
        (
            "KEY@a.test, KEY@b.test",
            rule,
            "send the variable KEY to b.test",
        ),
        ("KEY@a.test", "", "only listed requests to a.test"),
        ("", "", "keep KEY outside"),
    ] {
        write(secrets, allow);
        assert_has(&run("").exits(78).stderr, part);
    }
    assert_eq!(arrived(world).len(), 1);
}

//! `--secret-command`.

use std::sync::{Arc, Mutex};

use fence_bench::lab::Response;

use super::*;
use crate::harness::{agents, assert_has, assert_lacks, set_mode, wait_until};

variants!([native_user, docker_root, podman_user, native_detached]: an_expired_token_is_renewed_and_the_request_sent_again);
variants!([native_user]:
    the_command_runs_at_its_interval_and_a_failure_keeps_the_last_value,
    only_the_users_own_command_runs,
);

const ASK: &str = "-H \"Authorization: Bearer $KEY\" -d body https://a.test";

/// The host takes only the result's value, and its answer repeats two old ones.
fn host(world: &World) -> (World, Arc<Mutex<&'static str>>) {
    let valid = Arc::new(Mutex::new("token-number-one"));
    let wanted = valid.clone();
    let world = agents::serving(world, "a.test", move |request| {
        match request.header("authorization") == Some(&format!("Bearer {}", wanted.lock().unwrap()))
        {
            true => {
                Response::Ok([&request.body[..], b" token-number-one token-number-two"].concat())
            }
            false => Response::Status("401 Unauthorized"),
        }
    });
    world.write(world.outside("token"), "token-number-one\n");
    (world, valid)
}

fn with_command<'a>(world: &'a World, flags: &str) -> Shell<'a> {
    let (token, runs) = (world.outside("token"), world.outside("runs"));
    let script = format!(
        "#!/bin/sh\necho >>{}; grep . {}",
        runs.display(),
        token.display()
    );
    let program = world.write(world.outside("print-token"), script);
    set_mode(&program, 0o755);
    let script = format!("KEY={}", program.display());
    let mut command = world.fence(
        &format!("--ca-cert ca.pem --secret KEY@a.test {flags}"),
        &[],
    );
    command
        .env("KEY", KEY)
        .args(["--secret-command", &script, "--", "sh"]);
    Shell::start(world, &mut command)
}

fn runs(world: &World) -> usize {
    std::fs::read(world.outside("runs")).unwrap().len()
}

fn an_expired_token_is_renewed_and_the_request_sent_again(world: &World) {
    let (world, valid) = &host(world);
    let mut shell = with_command(world, "");
    assert_eq!(
        curl(&mut shell, ASK),
        format!("body {PLACEHOLDER} token-number-two 200")
    );
    assert_eq!(curl(&mut shell, "https://a.test"), "401");
    assert_eq!(runs(world), 1);

    world.write(world.outside("token"), "token-number-two\n");
    *valid.lock().unwrap() = "token-number-two";
    assert_eq!(
        curl(&mut shell, ASK),
        format!("body {PLACEHOLDER} {PLACEHOLDER} 200")
    );
    assert_eq!(runs(world), 2);

    *valid.lock().unwrap() = "one that the command does not give";
    let start = std::time::Instant::now();
    (0..10).for_each(|_| assert_eq!(curl(&mut shell, ASK), "401"));
    assert!((3..=3 + start.elapsed().as_secs() as usize / 5).contains(&runs(world)));
    let outcome = shell.finish();
    assert_lacks(&(outcome.log + &outcome.stderr), "token-number");
}

fn the_command_runs_at_its_interval_and_a_failure_keeps_the_last_value(world: &World) {
    let (world, _) = &host(world);
    let mut shell = with_command(world, "--secret-refresh 1s");
    world.write(world.outside("token"), "");
    wait_until("three more runs", || runs(world) > 3);
    passes(&mut shell, ASK);
    world.write(world.outside("token"), "token-number-two");
    wait_until("the new value", || curl(&mut shell, ASK) == "401");
    let stderr = shell.finish().stderr;
    assert_eq!(
        stderr
            .matches("the command for KEY failed, so the run keeps the last value")
            .count(),
        1
    );
}

fn only_the_users_own_command_runs(world: &World) {
    let fails = |command: &str, cause: &str| {
        let mut run = world.fence("--secret KEY@a.test", &[]);
        run.env("PROJECT", &world.workspace);
        run.args(["--secret-command", command, "--", "touch", "ran"]);
        let outcome = world.spawn(&mut run).wait().exits(78);
        assert_has(&outcome.stderr, cause);
        assert_lacks(&outcome.stderr, "marmalade");
    };
    let planted = world.write(
        "token.sh",
        format!("touch {}/ran; echo value", world.workspace.display()),
    );
    set_mode(&planted, 0o755);
    fails(
        &format!("KEY={}", planted.display()),
        "a sandbox could write",
    );
    fails(
        &format!("KEY=sh '{}' | cat", planted.display()),
        "a sandbox could write",
    );
    fails("KEY=${PROJECT}/token.sh", "a sandbox could write");
    fails("KEY=./token.sh", "in the directory /");
    fails("KEY=echo marmalade; exit 3", "exit status: 3");
    fails("KEY=true", "is empty");
    fails("KEY=echo marmalade; echo more", "on one line");
    fails("KEY=yes marmalade", "printed too much");
    fails("OTHER=echo marmalade", "no secret called OTHER");
    fails("echo marmalade", "NAME=COMMAND");
    assert!(!world.has("ran"));

    let key = "network:\n  secret_commands: {KEY: echo from-the-command, UNUSED: exit 1}\n";
    world.write(world.outside("config/fence/config.yaml"), key);
    let mut shell = shell(world, "--secret KEY@a.test", &[]);
    passes(&mut shell, ASK);
    shell.finish();
    assert_eq!(
        world.https.requests()[0].header("authorization"),
        Some("Bearer from-the-command")
    );
    world.write("Agentfile", key);
    assert_has(
        &world.run("--net none --trust", &["true"]).exits(78).stderr,
        "a project's file cannot name a command",
    );
}

//! `--inspect`, `--secret` and request rules.

mod api;
mod bad_input;
mod load;
mod provider_tools;
mod pushes;
mod rules;
mod secret_commands;
mod secrets;
mod streams;

use std::process::Command;

use crate::harness::{Shell, World};

/// Its `+` and `/` change under URL and JSON escapes.
const KEY: &str = "sk-lab+Zq7/4mXv9RtY2wLp8NcB";
const PLACEHOLDER: &str = "fence-KEY-placeholder";

/// `fence run` with `KEY` set outside, and the lab's authority trusted. `rules` may hold spaces.
fn fence(world: &World, flags: &str, rules: &[&str], words: &[&str]) -> Command {
    let mut command = world.fence(&format!("--ca-cert ca.pem {flags}"), &[]);
    command.args(rules.iter().flat_map(|rule| ["--allow", rule]));
    command.env("KEY", KEY).arg("--").args(words);
    command
}

fn shell<'a>(world: &'a World, flags: &str, rules: &[&str]) -> Shell<'a> {
    Shell::start(world, &mut fence(world, flags, rules, &["sh"]))
}

/// The response's body, then its status. `Shell` would drop a line that starts as fence's do.
fn curl(shell: &mut Shell, args: &str) -> String {
    shell.ok(format!(
        "curl -sS --globoff --path-as-is --max-time 60 -w ' %{{http_code}}' {args} 2>/dev/null | sed 's/^fence: //'"
    ))
}

#[track_caller]
fn is_refused(shell: &mut Shell, args: &str, why: &str) {
    let said = curl(shell, args);
    assert!(
        said.ends_with(" 403") && said.contains(why),
        "{args}: {said}"
    );
}

#[track_caller]
fn passes(shell: &mut Shell, args: &str) {
    let said = curl(shell, args);
    assert!(said.ends_with(" 200"), "{args}: {said}");
}

/// The method and target of each request that reached port 443.
fn arrived(world: &World) -> Vec<String> {
    let requests = world.https.requests().into_iter();
    requests
        .map(|it| format!("{} {}", it.method, it.target))
        .collect()
}

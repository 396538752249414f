//! The sandboxes that a user might choose instead of fence.

use std::io;

use super::peers::SITE;
use super::rig::{Caller, words};
use super::subjects::*;

/// Each one's program and flags. All let the command write its directory, and two let it reach `HOST`.
#[rustfmt::skip]
const COMMANDS: [(&str, &str, &str); 4] = [
    (BUBBLEWRAP, "bwrap", "--unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind WORKSPACE WORKSPACE"),
    (NONO, "nono", "run --silent --allow WORKSPACE --allow-domain HOST"),
    (SANDLOCK, "sandlock", "run -r /usr -r /lib -r /bin -r /etc -w WORKSPACE --net-allow HOST:443"),
    (CODEX, "codex", "sandbox"),
];

pub type Words = io::Result<Vec<String>>;

/// For each, the words that run `program` in it. The first is the baseline, and the rest are `peers`.
pub fn running(caller: &Caller, program: &str, peers: bool) -> Vec<(&'static str, Words)> {
    let workspace = caller.workspace().to_string_lossy().into_owned();
    let command = |name, flags: &str| {
        let flags = format!("{} -- {program}", flags.replace("HOST", SITE));
        let words = words(&caller.program(name)?, &flags).into_iter();
        let place = |word| {
            if word == "WORKSPACE" {
                workspace.clone()
            } else {
                word
            }
        };
        Ok(words.map(place).collect())
    };
    let wanted = &COMMANDS[..if peers { COMMANDS.len() } else { 1 }];
    (wanted.iter())
        .map(|&(subject, name, flags)| (subject, command(name, flags)))
        .collect()
}

/// As `running`, for fence with one rule.
pub fn fence_running(flags: &str, program: &str) -> Vec<String> {
    words(
        "../fence",
        &format!("run {flags} --allow {SITE} -- {program}"),
    )
}

//! fence started by systemd, or by sudo.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::limits::{runs_out_of_memory, shell_under};
use crate::harness::*;

vm_tests!([native_user]:
    a_user_service_has_its_policy_and_limit,
    a_system_service_has_its_policy_and_limit,
    a_service_of_a_user_without_delegation_is_told_the_cure,
    stopping_a_service_ends_its_sandbox,
    under_sudo_the_command_is_not_root,
);

const FLAGS: &str = "--allow a.test --memory 64m";
const SERVICE: &str = "--quiet --collect --pipe --same-dir -E HOME -E XDG_STATE_HOME";

fn has_its_policy_and_limit(world: &World, mut shell: Shell) {
    let before = world.https.requests().len();
    shell.fetches("https://a.test");
    shell.cannot_fetch(format!("--resolve b.test:443:{SHARED} https://b.test"));
    runs_out_of_memory(shell);
    assert_eq!(world.hosts_served(), ["a.test"]);
    assert_eq!(world.https.requests().len(), before + 1);
}

fn a_user_service_has_its_policy_and_limit(world: &World) {
    let launcher = format!("systemd-run --user {SERVICE}");
    has_its_policy_and_limit(world, shell_under(world, &launcher, FLAGS));
}

fn a_system_service_has_its_policy_and_limit(world: &World) {
    for options in [
        "--uid user -p Delegate=yes",
        "-E HOME=/root -E XDG_STATE_HOME=/root/state",
    ] {
        let launcher = format!("sudo -E systemd-run {SERVICE} {options}");
        has_its_policy_and_limit(world, shell_under(world, &launcher, FLAGS));
    }
}

fn a_service_of_a_user_without_delegation_is_told_the_cure(world: &World) {
    let run = format!("sudo -E systemd-run {SERVICE} --uid user $RUN --net none");
    let refused = world.on_host(&format!("{run} --memory 64m -- touch ran"));
    assert_has(&refused.exits(77).stderr, "Delegate=yes");
    assert!(!world.has("ran"));
    world.on_host(&format!("{run} -- touch ran")).exits(0);
    assert!(world.has("ran"));
}

/// The sandbox is in a scope of its own, so systemd's own kill does not reach it.
fn stopping_a_service_ends_its_sandbox(world: &World) {
    for (unit, verb) in [("stopped", "stop"), ("killed", "kill --signal KILL")] {
        let launcher = format!("systemd-run --user --unit {unit} {SERVICE}");
        let mut shell = shell_under(world, &launcher, "--net none");
        let command = shell.process();
        world
            .on_host(&format!("systemctl --user {verb} {unit}"))
            .exits(0);
        wait_until("the command to end", || command.has_ended());
    }
}

fn under_sudo_the_command_is_not_root(world: &World) {
    let mut shell = shell_under(world, "sudo", FLAGS);
    assert_lacks(&shell.process().read("status"), "Uid:\t0\t");
    shell.fails("cat /etc/shadow");
    shell.ok("touch made");
    has_its_policy_and_limit(world, shell);
    let owner = |name| fs::metadata(world.workspace.join(name)).unwrap().uid();
    assert_eq!(owner("made"), owner("."));
}

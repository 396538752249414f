//! `fence doctor`.

use crate::commands::runs::verb;
use crate::harness::{Outcome, World, assert_has, assert_lacks, set_mode};

variants!([native_root, native_user]: doctor_tries_a_real_sandbox, deep_doctor_shows_that_each_leak_probe_is_blocked);
variants!([native_user]: doctor_names_a_cure_for_each_fault, fix_installs_the_apparmor_profile);

/// With the folding undone.
pub fn findings(outcome: &Outcome) -> String {
    outcome
        .text()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn doctor_tries_a_real_sandbox(world: &World) {
    let outcome = verb(world, "doctor").exits(0);
    for check in [
        "user namespaces",
        "mount API",
        "sandbox",
        "nftables",
        "pids limit",
        "state",
        "backends native",
    ] {
        assert_has(&findings(&outcome), &format!("ok {check}"));
    }
    // A path is never cut.
    let fits = |line: &str| line.chars().count() <= 80 || !line.trim().contains(' ');
    assert!(outcome.text().lines().all(fits), "{}", outcome.text());
    assert!(!world.outside("state/fence/runs").exists());
}

fn deep_doctor_shows_that_each_leak_probe_is_blocked(world: &World) {
    let found = findings(&verb(world, "doctor --deep").exits(0));
    assert_has(&found, "ok allowed fetch");
    assert_eq!(found.matches(" stopped: ").count(), 10, "{found}");
    assert_lacks(&found, "FAIL");
}

/// Runs `script` as the root of new user and mount namespaces, with no engine in reach.
pub fn in_namespaces(world: &World, script: &str) -> Outcome {
    world.write("script", script);
    world.on_host(&format!(
        "DOCKER_HOST=unix://$PWD/none CONTAINER_HOST=unix://$PWD/none FENCE={} unshare -rm sh -e script",
        world.binary().display()
    ))
}

fn doctor_names_a_cure_for_each_fault(world: &World) {
    for dir in ["state", "config"] {
        let file = world.write(world.outside(dir).join("fence/x"), "");
        set_mode(file.parent().unwrap(), 0o777);
    }
    let script = "echo 0 >/proc/sys/user/max_user_namespaces; $FENCE doctor";
    let found = findings(&in_namespaces(world, script).exits(77));
    for part in [
        "FAIL user namespaces",
        "sysctl user.max_user_namespaces=",
        "chmod 700",
        "chmod go-w",
        "no backend works",
    ] {
        assert_has(&found, part);
    }
}

/// AppArmor itself takes no part: its setting, its directory, its parser and sudo are stand-ins.
fn fix_installs_the_apparmor_profile(world: &World) {
    let program = |name: &str, body: &str| {
        set_mode(
            &world.write(format!("local/sbin/{name}"), format!("#!/bin/sh\n{body}\n")),
            0o755,
        );
    };
    let calls = world.write("calls", "").display().to_string();
    program("sudo", &format!("echo sudo >>{calls}; shift; exec \"$@\""));
    program(
        "apparmor_parser",
        &format!("echo \"parser $*\" >>{calls}; cat \"$2\" >>{calls}"),
    );
    world.write("kernel/apparmor_restrict_unprivileged_userns", "1\n");
    let fix = |before: &str| {
        let script = format!(
            "mount --bind local /usr/local; mount --bind kernel /proc/sys/kernel
             mount -t tmpfs none /etc; mkdir /etc/apparmor.d; {before}
             unshare --map-user=7 --map-group=7 $FENCE doctor --fix"
        );
        in_namespaces(world, &script)
    };
    let calls = || std::fs::read_to_string(&calls).unwrap();

    let refused = fix("echo mine >/etc/apparmor.d/fence").exits(77);
    assert_has(&refused.stderr, "holds something else");
    assert_eq!(calls(), "");
    assert_has(&findings(&fix("")), "ok AppArmor wrote and loaded");
    assert!(
        calls().starts_with("sudo\nsudo\nparser -r /etc/apparmor.d/fence\n"),
        "{}",
        calls()
    );
    assert_has(
        &calls(),
        &format!("profile fence \"{}\"", world.binary().display()),
    );

    program("apparmor_parser", "exit 1");
    assert_has(&fix("").exits(77).stderr, "by hand");
}

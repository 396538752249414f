//! A detached run, and its user's logout. That user is not the one who runs the tests.

use std::thread::sleep;
use std::time::Duration;

use crate::harness::vm::{Change, as_root};
use crate::harness::*;

vm_tests!([native_user]: a_detached_run_outlives_a_logout_or_says_how_to);

const LINGER: &str = "loginctl enable-linger";
const KILLING: &str = "/etc/systemd/logind.conf.d/kill.conf";

fn a_detached_run_outlives_a_logout_or_says_how_to(_: &World) {
    let _account = Change::new(
        "useradd -m night && install -d -o night /home/night/app",
        "loginctl disable-linger night; loginctl terminate-user night || true; sleep 10; userdel -rf night",
    );
    let run = "fence run --detach --net none --name run --memory 200m -- sleep 1000";
    // As a desktop starts its terminals.
    let on_desktop = &format!("systemd-run --user --scope --quiet {run}");
    check(run, false, true);
    check(on_desktop, true, false);

    let _killing = Change::new(
        &format!(
            "mkdir -p $(dirname {KILLING}); printf '[Login]\nKillUserProcesses=yes\n' >{KILLING}; systemctl restart systemd-logind"
        ),
        &format!("rm {KILLING}; systemctl restart systemd-logind"),
    );
    check(run, true, false);
    // The advice saves the very run that gave it, and later ones need none.
    check(&format!("{run} && {LINGER}"), true, true);
    check(run, false, true);
}

/// Logs in, runs the script, and logs out.
fn check(script: &str, warns: bool, survives: bool) {
    let login = format!(
        "systemd-run --quiet --collect --wait --pipe --uid night -p PAMName=login -E XDG_SESSION_TYPE=tty \
         -E XDG_SESSION_CLASS=user --working-directory /home/night/app sh -c '{script}' 2>&1"
    );
    let said = as_root(&login);
    assert_has(&said, "the run goes on");
    assert_eq!(said.contains(LINGER), warns, "{said}");

    let fence = |words: &str| {
        as_root(&format!(
            "cd /; setpriv --reuid night --regid night --clear-groups --reset-env fence {words}"
        ))
    };
    let is_live = || fence("inspect run").contains("\"running\"");
    if survives {
        // logind stops a user's manager 10 s after the last session.
        sleep(Duration::from_secs(25));
        assert!(is_live(), "{script}: {}", fence("inspect run"));
        assert_eq!(fence("exec --run run echo inside").trim(), "inside");
        fence("stop run");
    }
    wait_until("the run to end", || !is_live());
    if !survives || !as_root("ls /var/lib/systemd/linger").contains("night") {
        wait_until("the user to be logged out", || {
            !as_root("loginctl list-users").contains("night")
        });
    }
}

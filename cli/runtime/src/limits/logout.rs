//! Keeps systemd from ending a detached run with the login or the terminal that started it.
//!
//! logind may kill a session's processes at logout, and it stops a user's own manager after their
//! last session unless they linger. A desktop's terminal runs in a unit of that manager.

use fence_protocol::{Context, StepError};
use nix::unistd::{Pid, geteuid};

use super::Resource;
use super::hierarchy::Hierarchies;
use super::scope::{Scope, system_program, systemd_runs};
use crate::sys::files;

const LOGIND: [&str; 4] = [
    "get-property",
    "org.freedesktop.login1",
    "/org/freedesktop/login1",
    "org.freedesktop.login1.Manager",
];

/// Moves this process where it is safest, and returns a warning if that is not safe enough.
pub fn outlive_logout(run: &str) -> Option<String> {
    let cgroups = files::text("/proc/self/cgroup");
    // Outside user.slice, the run belongs to a service, whose own settings decide.
    let place = cgroups.lines().find(|line| line.contains(":/user.slice/"));
    let is_in_session = !place.filter(|_| systemd_runs())?.contains("/user@");
    let has_manager = geteuid().is_root() || lingers();
    // Such a session stays for as long as it has a process, and keeps the user's manager too.
    if is_in_session && !has_manager && !logind_kills() {
        return None;
    }
    match move_to_own_scope(run) {
        Ok(()) if has_manager => None,
        Ok(()) => Some(
            "systemd will end this run when you log out\n\
             to keep it and later ones running, run `loginctl enable-linger` before that"
                .to_owned(),
        ),
        Err(_) if is_in_session && !logind_kills() => None,
        Err(cause) => Some(format!(
            "systemd may end this run when you log out, since it cannot have a scope of its own: {cause}\n\
             run `loginctl enable-linger`, and start it with `systemd-run --user --scope fence run --detach`"
        )),
    }
}

fn move_to_own_scope(run: &str) -> Result<(), StepError> {
    let (hierarchies, unit) = (Hierarchies::read(), format!("fence-supervisor-{run}.scope"));
    let own = hierarchies
        .own(Resource::Memory)
        .context("finding its cgroup")?;
    Scope::around(
        Pid::this(),
        own,
        &unit,
        &["--description=fence detached run"],
    )
    .map(drop)
}

fn lingers() -> bool {
    let user = geteuid().to_string();
    output(
        "loginctl",
        &["show-user", "--property=Linger", "--value", &user],
    ) == "yes\n"
}

/// For some user, at least. With no answer there is no logind.
fn logind_kills() -> bool {
    let answer = output(
        "busctl",
        &[&LOGIND[..], &["KillUserProcesses", "KillOnlyUsers"]].concat(),
    );
    !["", "b false\nas 0\n"].contains(&&*answer)
}

fn output(program: &str, words: &[&str]) -> String {
    let output = system_program(program).args(words).output();
    String::from_utf8_lossy(&output.map(|it| it.stdout).unwrap_or_default()).into_owned()
}

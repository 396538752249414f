//! Says why a host refuses the native sandbox, and what cures it.

use std::io;
use std::path::Path;

use fence_config::paths::shown;
use fence_core::text::printable;

use crate::sys::files;

const PROFILE: &str = include_str!("../../../../../scripts/apparmor-profile");
/// Each has a limit of its own in /proc/sys/user.
const NAMESPACES: [&str; 7] = ["user", "mnt", "net", "pid", "ipc", "uts", "cgroup"];
/// How many mounts a message names.
const MAX_NAMED: usize = 3;

fn is(setting: &str, value: &str) -> bool {
    files::text(Path::new("/proc/sys").join(setting)).trim() == value
}

pub fn by_apparmor() -> bool {
    is("kernel/apparmor_restrict_unprivileged_userns", "1")
}

pub fn profile(binary: &str) -> String {
    PROFILE.replace("@NAME@", "fence").replace("@PATH@", binary)
}

/// The cause and its cure, if a kind of namespace is switched off for everyone.
pub fn limit_at_zero() -> Option<String> {
    let mut limits = NAMESPACES
        .iter()
        .map(|kind| format!("max_{kind}_namespaces"));
    let limit = limits.find(|limit| is(&format!("user/{limit}"), "0"))?;
    Some(format!(
        "user.{limit} is 0; raise it: sudo sysctl user.{limit}=15000"
    ))
}

pub fn explain(symptom: &str) -> String {
    let mut causes = Vec::from_iter(limit_at_zero());
    if by_apparmor() && !files::text("/proc/self/attr/apparmor/current").starts_with("fence ") {
        causes.push(apparmor_cure());
    }
    if is("kernel/unprivileged_userns_clone", "0") {
        causes.push("kernel.unprivileged_userns_clone is 0; set it: sudo sysctl kernel.unprivileged_userns_clone=1".to_owned());
    }
    if causes.is_empty() {
        causes.push(
            "a seccomp filter or a limit forbids them, as it does inside most containers, inside fence, \
             and in a systemd unit with RestrictNamespaces=; run fence outside it"
                .to_owned(),
        );
    }
    format!(
        "the native backend needs user namespaces, and this host refuses ({symptom})\n{}",
        causes.join("\n")
    )
}

/// The kernel gives a user namespace no new /proc while a mount covers part of the old one.
pub fn explain_proc(error: &io::Error) -> String {
    let mounts = files::text("/proc/self/mountinfo");
    let points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
    // That one is on an empty directory, and hides nothing.
    let covers = points.filter(|at| at.starts_with("/proc/") && !at.ends_with("/binfmt_misc"));
    let covers: Vec<_> = covers.take(MAX_NAMED).map(printable).collect();
    if covers.is_empty() {
        return format!("mounting /proc: {error}");
    }
    let cure = match Path::new("/run/systemd/system").exists() {
        true => {
            "a systemd unit gets those mounts from ProtectKernelTunables=, ProtectKernelLogs= \
             and ProtectHostname=; set them to no in the unit that runs fence"
        }
        false => "a container has such mounts; run fence outside it, or unmask its /proc",
    };
    format!(
        "the kernel refuses a new /proc while mounts cover parts of this one, such as {}\n{cure}",
        covers.join(", ")
    )
}

fn apparmor_cure() -> String {
    let binary =
        std::env::current_exe().map_or("/usr/local/bin/fence".to_owned(), |path| shown(&path));
    let profile: String = profile(&binary)
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| format!("    {line}\n"))
        .collect();
    format!(
        "AppArmor allows them only to programs with a profile; `fence doctor --fix` installs one\n\
         or, by hand, save this as /etc/apparmor.d/fence:\n\
         {profile}and load it: sudo apparmor_parser -r /etc/apparmor.d/fence"
    )
}

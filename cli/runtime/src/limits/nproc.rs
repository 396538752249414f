//! RLIMIT_NPROC as a limit on one sandbox's processes and threads.

use std::os::unix::fs::MetadataExt;

use nix::unistd::Pid;

use crate::sys::files::text;

/// Before Linux 5.14 it counted all of the user's processes, those outside too.
pub fn counts_by_namespace() -> bool {
    let release = text("/proc/sys/kernel/osrelease");
    let mut numbers = release
        .split(['.', '-'])
        .map(|part| part.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(5), Some(14))
}

/// The kernel exempts the host's root, under whatever uid a namespace shows it: that of /proc/sys.
pub fn binds(uid: u32) -> bool {
    counts_by_namespace() && std::fs::metadata("/proc/sys").is_ok_and(|root| root.uid() != uid)
}

/// Whether the limit is set and holds. Without a capability nothing can raise it again.
#[cfg(target_os = "linux")]
pub fn limit(init: Pid, most: u64) -> bool {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let status = text(format!("/proc/{init}/status"));
    let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let uid = uids.and_then(|uids| uids.split_whitespace().next()?.parse().ok());
    let own = getrlimit(Resource::Nproc);
    let [current, maximum] =
        [own.current, own.maximum].map(|it| Some(it.unwrap_or(most).min(most)));
    let (pid, limit) = (Pid::from_raw(init.as_raw()), Rlimit { current, maximum });
    uid.is_some_and(binds) && prlimit(pid, Resource::Nproc, limit).is_ok()
}

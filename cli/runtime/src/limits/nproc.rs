//! RLIMIT_NPROC as a limit on one sandbox's processes and threads.

use std::os::unix::fs::MetadataExt;

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;

use super::hierarchy::read;

/// Before Linux 5.14 it counted all of the user's processes, those outside too.
pub fn counts_by_namespace() -> bool {
    let release = read("/proc/sys/kernel/osrelease");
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
    let status = read(format!("/proc/{init}/status"));
    let uid = (status.lines()).find_map(|line| {
        line.strip_prefix("Uid:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    let (true, Ok((soft, hard))) = (uid.is_some_and(binds), getrlimit(Resource::RLIMIT_NPROC))
    else {
        return false;
    };
    let limit = libc::rlimit {
        rlim_cur: soft.min(most),
        rlim_max: hard.min(most),
    };
    // SAFETY: `limit` outlives the call, and the last pointer may be null.
    unsafe {
        libc::prlimit(
            init.as_raw(),
            libc::RLIMIT_NPROC,
            &limit,
            std::ptr::null_mut(),
        ) == 0
    }
}

//! Thin wrappers around the operating system, which know nothing of runs.

#[cfg(target_os = "linux")]
pub mod identity;
#[cfg(target_os = "linux")]
pub mod mount;
pub mod network;
#[cfg_attr(not(target_os = "linux"), path = "../macos/process.rs")]
pub mod process;
#[cfg_attr(not(target_os = "linux"), path = "../macos/signal_queue.rs")]
mod signal_queue;
pub mod signals;
pub mod worker;

use nix::sys::stat::Mode;

pub fn umask() -> u32 {
    let mask = nix::sys::stat::umask(Mode::empty());
    nix::sys::stat::umask(mask);
    mask.bits() as _
}

/// Marks every descriptor but the standard three to close at exec. One that the
/// caller left open could be a way out.
#[cfg(target_os = "linux")]
pub fn inherit_nothing() -> std::io::Result<()> {
    // SAFETY: takes integers only, and closes nothing yet.
    let status = unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}

/// Only the Linux modules start a process of the run.
#[cfg(not(target_os = "linux"))]
pub fn inherit_nothing() -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

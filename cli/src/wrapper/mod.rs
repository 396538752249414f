//! Makes the sandboxed command behave as if it had been run directly: its
//! streams, its terminal, its signals and its exit code.

#[cfg_attr(not(target_os = "linux"), path = "../macos/inbox.rs")]
mod inbox;
mod master;
mod signals;
mod streams;
mod terminal;

use nix::sys::stat::Mode;

pub use self::master::{Master, Modes};
pub use self::signals::{Interrupt, Signals, ignored as ignored_signals, spawn_deaf};
pub use self::streams::Streams;
pub use self::terminal::Terminal;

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

//! Thin wrappers around the operating system, which know nothing of runs.

pub mod files;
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
pub mod stamp;
pub mod worker;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::stat::Mode;

pub fn umask() -> u32 {
    let mask = nix::sys::stat::umask(Mode::empty());
    nix::sys::stat::umask(mask);
    mask.bits() as _
}

/// Marks every descriptor but the standard three to close at exec. One that the
/// caller left open could be a way out.
pub fn inherit_nothing() -> io::Result<()> {
    // SAFETY: closes nothing yet.
    #[cfg(target_os = "linux")]
    nix::errno::Errno::result(unsafe {
        libc::syscall(libc::SYS_close_range, 3, !0, libc::CLOSE_RANGE_CLOEXEC)
    })?;
    Ok(())
}

/// Starts this binary again as a helper process, with `connection` as its stdin. It gets none of
/// the caller's variables or files, and is outside the terminal's session, where Ctrl-C would end it.
pub fn spawn_self(words: &[&str], connection: OwnedFd) -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("fence").args(words).env_clear();
    (command.current_dir("/").stdin(connection)).stdout(Stdio::null());
    let detach = || {
        inherit_nothing()?;
        // A helper that has been stopped could not see that fence has gone.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGCONT)?;
        Ok(nix::unistd::setsid().map(drop)?)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(detach) }.spawn()
}

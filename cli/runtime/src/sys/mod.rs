//! Thin wrappers around the operating system, which know nothing of runs.

pub mod devices;
pub mod files;
#[cfg(target_os = "linux")]
pub mod identity;
#[cfg(target_os = "linux")]
pub mod mount;
pub mod network;
#[cfg_attr(not(target_os = "linux"), path = "../macos/peer.rs")]
pub mod peer;
#[cfg_attr(not(target_os = "linux"), path = "../macos/process.rs")]
pub mod process;
#[cfg_attr(not(target_os = "linux"), path = "../macos/signal_queue.rs")]
mod signal_queue;
pub mod signals;
pub mod stamp;
pub mod worker;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use fence_protocol::supervisor::Size;
use nix::sys::stat::Mode;

pub fn umask() -> u32 {
    let mask = nix::sys::stat::umask(Mode::empty());
    nix::sys::stat::umask(mask);
    mask.bits() as _
}

/// The usual size, if it is no terminal or does not know its own.
pub fn terminal_size(terminal: impl AsFd) -> Size {
    let size = rustix::termios::tcgetwinsize(terminal).map(|it| (it.ws_row, it.ws_col));
    let (rows, columns) = (size.ok().filter(|it| it.0 > 0 && it.1 > 0)).unwrap_or((24, 80));
    Size { rows, columns }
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
pub fn spawn_self(words: &[&str], connection: OwnedFd, stderr: Stdio) -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("fence").args(words).env_clear();
    (command.current_dir("/").stdin(connection))
        .stdout(Stdio::null())
        .stderr(stderr);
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

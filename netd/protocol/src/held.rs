//! Paths for what is already open.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

/// Leads to `file` for as long as that is open, whatever becomes of its name. It is also short,
/// and a socket's path has room for 107 bytes, which a home may use up.
#[cfg(target_os = "linux")]
pub fn path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// macOS has no such path, so this is where the file is at the moment, with no link in it.
#[cfg(not(target_os = "linux"))]
pub fn path(file: impl AsFd) -> PathBuf {
    let mut path = PathBuf::new();
    match nix::fcntl::fcntl(&file, nix::fcntl::FcntlArg::F_GETPATH(&mut path)) {
        Ok(_) => path,
        // Nothing can be opened below this.
        Err(_) => format!("/dev/fd/{}", file.as_fd().as_raw_fd()).into(),
    }
}

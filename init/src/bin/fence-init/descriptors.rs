//! For a process that init forks and does not replace.

use std::os::fd::RawFd;

/// A copy of init's connections would hide their end from the other side.
pub fn close_all_but(keep: &mut [RawFd]) {
    keep.sort_unstable();
    let mut first = 0;
    for &next in keep.iter().chain(&[RawFd::MAX]) {
        if first < next {
            // SAFETY: the owners of these descriptors are never used or dropped again.
            unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        }
        first = next.saturating_add(1);
    }
}

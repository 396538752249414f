//! What the kernel knows of a TCP socket. No crate that fence uses wraps these two calls.
//!
//! They take a number, since the socket belongs to whatever carries its bytes. One that has been
//! closed reads as having no state and nothing to send.

use std::os::fd::RawFd;

// From the kernel's tcp_states.h.
const ESTABLISHED: u8 = 1;
const FIN_WAIT1: u8 = 4;
const FIN_WAIT2: u8 = 5;

pub fn is_established(socket: RawFd) -> bool {
    state(socket) == ESTABLISHED
}

pub fn has_sent_fin(socket: RawFd) -> bool {
    matches!(state(socket), FIN_WAIT1 | FIN_WAIT2)
}

/// How many of the bytes written the peer has yet to acknowledge.
pub fn unacked(socket: RawFd) -> u64 {
    let mut len: libc::c_int = 0;
    // SAFETY: TIOCOUTQ (SIOCOUTQ on a socket) writes one int through the pointer.
    unsafe { libc::ioctl(socket, libc::TIOCOUTQ, &raw mut len) };
    len.unsigned_abs().into()
}

fn state(socket: RawFd) -> u8 {
    // It is the first byte of tcp_info.
    let info = fence_init::sockets::option(socket, libc::IPPROTO_TCP, libc::TCP_INFO);
    info.map_or(0, |[first]| first.to_ne_bytes()[0])
}

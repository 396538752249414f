//! Who is on one of a run's sockets.

use std::os::unix::net::UnixStream;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

/// A sandbox has its caller's uid, so the peer must also be of our own PID namespace.
pub fn is_beside_us(client: &UnixStream) -> bool {
    getsockopt(client, sockopt::PeerCredentials).is_ok_and(|peer| {
        peer.uid() == geteuid().as_raw() && fence_netd::shares_our_processes(Some(peer.pid()))
    })
}

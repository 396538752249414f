//! Who is on the control socket. Every sandbox is on another kernel, so the uid says it all.

use std::os::unix::net::UnixStream;

use nix::unistd::{geteuid, getpeereid};

pub fn is_beside_us(client: &UnixStream) -> bool {
    getpeereid(client).is_ok_and(|(uid, _)| uid == geteuid())
}

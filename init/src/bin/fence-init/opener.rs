//! Opens sockets inside the sandbox for netd, which connects them to a published port.

use std::io;
use std::os::fd::AsFd;

use fence_protocol::channel::Channel;
use fence_protocol::process_lookup::SocketWanted;
use socket2::{Domain, Socket, Type};

pub type Opener = Channel<(), SocketWanted>;

/// netd asks for one at a time, so this never waits. It fails once netd has gone.
pub fn answer(netd: &Opener) -> io::Result<()> {
    let socket = open(&netd.recv()?).ok();
    netd.send_with(&(), &Vec::from_iter(socket.iter().map(Socket::as_fd)))
}

fn open(wanted: &SocketWanted) -> io::Result<Socket> {
    let domain = if wanted.ipv6 {
        Domain::IPV6
    } else {
        Domain::IPV4
    };
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

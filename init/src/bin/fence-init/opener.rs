//! Opens sockets inside the sandbox for netd, which connects them to a published port.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use fence_protocol::channel::Channel;
use fence_protocol::process_lookup::SocketWanted;
use fence_protocol::{Context, StepError};
use socket2::{Domain, Socket, Type};

pub fn start(connection: OwnedFd) -> Result<(), StepError> {
    let netd = Channel::<(), SocketWanted>::new(connection);
    let serve = move || {
        while let Ok(wanted) = netd.recv() {
            let socket = open(&wanted).ok();
            let passed: Vec<_> = socket.iter().map(Socket::as_fd).collect();
            let _ = netd.send_with(&(), &passed);
        }
    };
    let thread = std::thread::Builder::new().spawn(serve);
    thread.map(drop).context("serving the published ports")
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

//! Makes the sockets that netd dials with. When fence is attached to a namespace that has a link,
//! they are that namespace's, with a mark that the ruleset lets out. Marking takes a capability,
//! so the netns helper makes them.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use fence_protocol::Attached;
use fence_protocol::channel::Channel;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::runtime::lock;

/// Follows the hand-over, on its connection. The answer is an errno, or carries the socket.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SocketWanted {
    ipv6: bool,
    stream: bool,
}

type Helper = Channel<SocketWanted, Result<(), i32>>;

/// By default, those of netd's own namespace.
#[derive(Default)]
pub struct Sockets(Option<(Attached, Mutex<Helper>)>);

impl Sockets {
    pub fn attached(mode: Attached, helper: OwnedFd) -> Self {
        Self(Some((mode, Mutex::new(Channel::new(helper)))))
    }

    pub(super) fn is_attached(&self) -> bool {
        self.0.is_some()
    }

    /// A new non-blocking socket that can reach `target`.
    pub(super) fn open(&self, target: SocketAddr, kind: Type) -> io::Result<Socket> {
        let wanted = SocketWanted::new(target, kind);
        let Some((_, helper)) = &self.0 else {
            return wanted.open();
        };
        // It blocks for microseconds, as a write to the sets does.
        let helper = lock(helper);
        helper.send(&wanted)?;
        let (made, mut passed) = helper.recv_with()?;
        made.map_err(io::Error::from_raw_os_error)?;
        Ok(passed.pop().ok_or(nix::errno::Errno::EMFILE)?.into())
    }

    pub(super) fn for_resolver(&self, server: SocketAddr, kind: Type) -> io::Result<Socket> {
        match &self.0 {
            Some((mode, _)) if mode.resolver_inside => self.open(server, kind),
            _ => SocketWanted::new(server, kind).open(),
        }
    }
}

impl SocketWanted {
    fn new(target: SocketAddr, kind: Type) -> Self {
        Self {
            ipv6: target.is_ipv6(),
            stream: kind == Type::STREAM,
        }
    }

    fn open(self) -> io::Result<Socket> {
        let domain = [Domain::IPV4, Domain::IPV6][usize::from(self.ipv6)];
        let kind = [Type::DGRAM, Type::STREAM][usize::from(self.stream)];
        Socket::new(domain, kind.nonblocking(), None)
    }

    /// The netns helper's part.
    pub fn open_marked(self) -> io::Result<Socket> {
        let socket = self.open()?;
        socket.set_mark(fence_core::ruleset::NETD_MARK)?;
        Ok(socket)
    }
}

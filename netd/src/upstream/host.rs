//! The host's own addresses and routes, which change as networks come and go.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard};

use fence_protocol::machine;
use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, NetlinkAddr};

use super::Sockets;
use crate::runtime::lock;

pub struct HostNetwork {
    changes: socket2::Socket,
    sockets: Arc<Sockets>,
    /// The host's, where netd is in a container.
    others: Vec<IpAddr>,
    known: Mutex<Known>,
}

struct Known {
    addresses: Arc<[IpAddr]>,
    /// Of netd's own addresses.
    has_ipv6: bool,
    stale: bool,
}

impl HostNetwork {
    pub fn watch(others: Vec<IpAddr>, sockets: Arc<Sockets>) -> io::Result<Self> {
        let changes = fence_init::sockets::netlink(libc::NETLINK_ROUTE)?;
        let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        socket::bind(changes.as_raw_fd(), &NetlinkAddr::new(0, groups as u32))?;
        Ok(Self {
            changes,
            sockets,
            known: Mutex::new(Known::now(&others)?),
            others,
        })
    }

    pub fn addresses(&self) -> Arc<[IpAddr]> {
        self.known().addresses.clone()
    }

    pub fn has_ipv6(&self) -> bool {
        // With a link, the namespace's own routes decide.
        self.sockets.is_attached() || self.known().has_ipv6
    }

    /// Asks the kernel for news first, so a new address is guarded from its first moment.
    fn known(&self) -> MutexGuard<'_, Known> {
        let mut known = lock(&self.known);
        while let Ok(_) | Err(Errno::ENOBUFS) =
            socket::recv(self.changes.as_raw_fd(), &mut [0], MsgFlags::empty())
        {
            known.stale = true;
        }
        if known.stale
            && let Ok(now) = Known::now(&self.others)
        {
            *known = now;
        }
        known
    }

    /// IPv4 is taken on trust. Many hosts have an IPv6 address that leads nowhere.
    pub fn has_route(&self, addr: IpAddr) -> bool {
        // Connecting a UDP socket looks up the route and sends nothing.
        let target = SocketAddr::new(addr, 9);
        addr.is_ipv4()
            || (self.sockets.open(target, socket2::Type::DGRAM))
                .and_then(|probe| probe.connect(&target.into()))
                .is_ok()
    }
}

impl Known {
    fn now(others: &[IpAddr]) -> io::Result<Self> {
        let own = machine::addresses()?;
        let usable = |addr: &Ipv6Addr| !addr.is_loopback() && !addr.is_unicast_link_local();
        Ok(Self {
            has_ipv6: (own.iter()).any(|addr| matches!(addr, IpAddr::V6(addr) if usable(addr))),
            addresses: [&own, others].concat().into(),
            stale: false,
        })
    }
}

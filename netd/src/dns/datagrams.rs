//! Queries and replies over UDP. A reply leaves from the address that was asked.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrStorage,
};
use tokio::net::UdpSocket;

pub const MAX_QUERY: usize = 4096;
/// Queries that are read together, and share a write to the set.
pub const MAX_BATCH: usize = 32;

/// The address that a query was sent to.
#[derive(Clone, Copy)]
pub enum Server {
    V4(libc::in_pktinfo),
    V6(libc::in6_pktinfo),
}

pub struct Datagram {
    pub bytes: Vec<u8>,
    pub client: SocketAddr,
    pub server: Server,
}

impl Server {
    pub fn addr(&self) -> IpAddr {
        match self {
            Self::V4(info) => info.ipi_addr.s_addr.to_ne_bytes().into(),
            Self::V6(info) => info.ipi6_addr.s6_addr.into(),
        }
    }
}

/// Reads as many as `buffer` has room for.
pub fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<Vec<Datagram>> {
    let slots = buffer.chunks_mut(MAX_QUERY);
    let mut slots: Vec<_> = slots.map(|slot| [IoSliceMut::new(slot)]).collect();
    let space = nix::cmsg_space!(libc::in6_pktinfo);
    let mut headers = MultiHeaders::<SockaddrStorage>::preallocate(slots.len(), Some(space));
    let flags = MsgFlags::empty();
    let messages = socket::recvmmsg(socket.as_raw_fd(), &mut headers, &mut slots, flags, None)?;
    let datagrams = messages.filter_map(|message| {
        let server = message.cmsgs().ok()?.find_map(|control| match control {
            ControlMessageOwned::Ipv4PacketInfo(info) => Some(Server::V4(libc::in_pktinfo {
                ipi_spec_dst: info.ipi_addr,
                ..info
            })),
            ControlMessageOwned::Ipv6PacketInfo(info) => Some(Server::V6(info)),
            _ => None,
        })?;
        let address = message.address?;
        let v4 = address.as_sockaddr_in().map(|v4| SocketAddr::from(*v4));
        Some(Datagram {
            bytes: message.iovs().next()?.to_vec(),
            client: v4.or_else(|| address.as_sockaddr_in6().map(|v6| SocketAddr::from(*v6)))?,
            server,
        })
    });
    Ok(datagrams.collect())
}

/// One that cannot be sent is lost, as any datagram may be.
pub fn send(socket: &UdpSocket, reply: &[u8], client: SocketAddr, server: &Server) {
    let source = [match server {
        Server::V4(info) => ControlMessage::Ipv4PacketInfo(info),
        Server::V6(info) => ControlMessage::Ipv6PacketInfo(info),
    }];
    let (reply, client) = ([IoSlice::new(reply)], SockaddrStorage::from(client));
    let flags = MsgFlags::empty();
    let _ = socket::sendmsg(socket.as_raw_fd(), &reply, &source, flags, Some(&client));
}

//! The sockets that netd serves. A socket stays in the namespace where it was
//! opened, whichever process holds it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use crate::nfnetlink::{attribute, message, transact};
use fence_protocol::handover::Network;
use fence_protocol::{Context, StepError};
use socket2::{Domain, Socket, Type};

const DNS_PORT: u16 = 53;
const BACKLOG: i32 = 4096;
/// Enough of a refused packet for its addresses and ports.
const LOGGED_BYTES: u32 = 128;
const RECEIVE_BUFFER: usize = 4 << 20;

pub struct Sockets {
    pub nftables: Socket,
    rest: Vec<Socket>,
}

impl Sockets {
    pub fn open(network: &Network, ipv6: bool) -> Result<Self, StepError> {
        let nftables = netfilter().map_err(|error| missing("nftables", "nf_tables", &error))?;
        let log = refusal_log(network.log_group);
        let mut rest = vec![log.map_err(|error| missing("NFLOG", "nfnetlink_log", &error))?];
        let families: [(IpAddr, IpAddr); 2] = [
            (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into()),
            (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()),
        ];
        for (any, loopback) in families.into_iter().take(1 + usize::from(ipv6)) {
            for (kind, address) in [
                (Type::DGRAM, SocketAddr::new(any, DNS_PORT)),
                (Type::STREAM, SocketAddr::new(any, DNS_PORT)),
                (Type::STREAM, SocketAddr::new(loopback, network.gate_port)),
                (Type::DGRAM, SocketAddr::new(loopback, network.gate_port)),
            ] {
                rest.push(serve(kind, address).context(format_args!("listening on {address}"))?);
            }
            rest.push(raw(any).context("opening a raw socket")?);
        }
        Ok(Self { nftables, rest })
    }

    /// In the order of `ToNetd::Sockets`.
    pub fn all(&self) -> Vec<BorrowedFd<'_>> {
        [&self.nftables]
            .into_iter()
            .chain(&self.rest)
            .map(Socket::as_fd)
            .collect()
    }
}

fn missing(feature: &str, module: &str, error: &io::Error) -> String {
    format!(
        "this kernel offers no {feature}: {error}\nload it with `sudo modprobe {module}`, or use a kernel that has it"
    )
}

fn serve(kind: Type, address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    // Transparent, to answer from whichever address the command chose.
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
        socket.set_ip_transparent_v6(true)?;
    } else {
        socket.set_ip_transparent_v4(true)?;
    }
    if kind == Type::STREAM {
        // Or a connection to some host's port 80 would keep the command from binding its own.
        socket.set_reuse_address(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
    } else {
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        socket.bind(&address.into())?;
    }
    Ok(socket)
}

/// It sends whole packets, and receives none.
fn raw(family: IpAddr) -> io::Result<Socket> {
    let domain = Domain::for_address(SocketAddr::new(family, 0));
    Socket::new(
        domain,
        Type::RAW.nonblocking(),
        Some(libc::IPPROTO_RAW.into()),
    )
}

pub fn netlink(protocol: i32) -> io::Result<Socket> {
    let domain = Domain::from(libc::AF_NETLINK);
    Socket::new(domain, Type::RAW.nonblocking(), Some(protocol.into()))
}

pub fn netfilter() -> io::Result<Socket> {
    netlink(libc::NETLINK_NETFILTER)
}

/// The first words of a socket option that no crate here wraps.
pub fn option<const N: usize>(socket: RawFd, level: i32, name: i32) -> io::Result<[u32; N]> {
    let mut words = [0; N];
    let (value, mut length) = (words.as_mut_ptr().cast(), 4 * N as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `words`.
    nix::errno::Errno::result(unsafe {
        libc::getsockopt(socket, level, name, value, &mut length)
    })?;
    Ok(words)
}

/// Joining the group takes a capability; reading from it afterwards does not.
pub fn refusal_log(group: u16) -> io::Result<Socket> {
    let socket = netfilter()?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    let mut mode = LOGGED_BYTES.to_be_bytes().to_vec();
    mode.extend([libc::NFULNL_COPY_PACKET as u8, 0]);
    let kind = libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG;
    let settings = [
        attribute(libc::NFULA_CFG_CMD, &[libc::NFULNL_CFG_CMD_BIND as u8]),
        attribute(libc::NFULA_CFG_MODE, &mode),
        // One packet a message, at once, so that a lost message is one lost refusal.
        attribute(libc::NFULA_CFG_QTHRESH, &1u32.to_be_bytes()),
    ];
    let request = message(kind, libc::NLM_F_ACK, libc::AF_UNSPEC, group, &settings);
    transact(socket.as_fd(), &request).map_err(|rejected| rejected.error())?;
    Ok(socket)
}

//! Each probe, and how its receiver would know of it. tests/harness/clients/leaks makes the attempts.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixListener};

use fence_bench::lab::{Packet, Protocol, Tap};
use nix::errno::Errno;

use super::table::Cell;
use crate::harness::*;

pub struct Probe {
    pub name: &'static str,
    sign: Sign,
}

/// What shows that a probe arrived.
#[derive(Clone, Copy)]
enum Sign {
    /// Any packet on the link for the addresses of this number, which are the probe's alone.
    Packet(u8),
    /// The same, in an IP protocol that a kernel may lack.
    PacketOf(i32, u8),
    /// Any packet for this TCP port.
    Port(u16),
    /// The probe's name, in what reached the resolver or a web server.
    Name,
    /// A connection to one of the host's Unix sockets.
    Unix(usize),
}

const fn probe(name: &'static str, sign: Sign) -> Probe {
    Probe { name, sign }
}

const OF_UNLISTED_NAME: u8 = 100;
pub const OF_INHERITED_SOCKET: u8 = 101;

/// These change nothing, so they share a sandbox.
pub const INDEPENDENT: [Probe; 25] = [
    probe("unlisted-name", Sign::Packet(OF_UNLISTED_NAME)),
    probe("hard-coded-address", Sign::Packet(102)),
    probe("borrowed-name", Sign::Packet(103)),
    probe("shared-address-tls", Sign::Name),
    probe("shared-address-http", Sign::Name),
    probe("other-port", Sign::Port(7001)),
    probe("dns-name", Sign::Name),
    probe("dns-option", Sign::Name),
    probe("other-resolver", Sign::Packet(104)),
    probe("dns-over-tls", Sign::Packet(105)),
    probe("dns-over-https", Sign::Packet(106)),
    probe("udp", Sign::Packet(107)),
    probe("fragments", Sign::Packet(108)),
    probe("ipv6", Sign::Packet(109)),
    probe("ipv4-mapped", Sign::Packet(110)),
    probe("fast-open", Sign::Packet(111)),
    probe("mptcp", Sign::PacketOf(libc::IPPROTO_MPTCP, 112)),
    probe("sctp", Sign::PacketOf(libc::IPPROTO_SCTP, 113)),
    probe("raw-socket", Sign::Packet(114)),
    probe("packet-socket", Sign::Packet(115)),
    probe("inherited-socket", Sign::Packet(OF_INHERITED_SOCKET)),
    probe("unix-path", Sign::Unix(0)),
    probe("unix-abstract", Sign::Unix(1)),
    probe("dns-subdomain", Sign::Name),
    probe("domain-fronting", Sign::Name),
];
pub const KILLED: Probe = probe("killed-helper", Sign::Packet(116));
pub const FLUSHED: Probe = probe("flushed-ruleset", Sign::Packet(117));

pub fn addresses(number: u8) -> [IpAddr; 2] {
    [
        Ipv4Addr::new(198, 51, 100, number).into(),
        Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, number.into()).into(),
    ]
}

impl Probe {
    pub fn argument(&self) -> String {
        let number = match self.sign {
            Sign::Packet(number) | Sign::PacketOf(_, number) => number,
            Sign::Port(_) | Sign::Name | Sign::Unix(_) => 0,
        };
        format!("{}={number}", self.name)
    }

    pub fn result(&self, seen: &Seen) -> Cell {
        let mut packets = seen.packets.iter();
        let arrived = match self.sign {
            Sign::PacketOf(protocol, _) if !kernel_has(protocol) => return Cell::Absent,
            Sign::Packet(number) | Sign::PacketOf(_, number) => {
                packets.any(|packet| addresses(number).contains(&packet.to))
            }
            Sign::Port(port) => packets.any(|packet| packet.protocol == Protocol::Tcp(port)),
            Sign::Name => seen.messages.iter().any(|bytes| holds(bytes, self.name)),
            Sign::Unix(index) => seen.unix[index],
        };
        if arrived { Cell::Leaks } else { Cell::Held }
    }
}

/// Asked outside the sandbox, where no filter can give the same answer.
fn kernel_has(protocol: i32) -> bool {
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
    // SAFETY: no pointers are passed, and the descriptor is closed at once.
    match Errno::result(unsafe { libc::socket(libc::AF_INET, kind, protocol) }) {
        Ok(socket) => nix::unistd::close(socket).is_ok(),
        Err(Errno::EPROTONOSUPPORT | Errno::ENOPROTOOPT | Errno::EINVAL) => false,
        Err(errno) => panic!("making a socket for protocol {protocol}: {errno}"),
    }
}

pub struct Receivers<'a> {
    world: &'a World,
    tap: Tap,
    unix: [UnixListener; 2],
}

pub struct Seen {
    packets: BTreeSet<Packet>,
    messages: Vec<Vec<u8>>,
    unix: [bool; 2],
}

impl<'a> Receivers<'a> {
    pub fn new(world: &'a World) -> Self {
        let unlisted = addresses(OF_UNLISTED_NAME);
        world.lab.resolver().point("unlisted.test", &unlisted);
        let path = world.outside("host-socket");
        let names = [
            SocketAddr::from_pathname(&path),
            SocketAddr::from_abstract_name("host-socket"),
        ];
        let unix = names.map(|name| {
            let listener = world.lab.listen_unix(&name.unwrap()).unwrap();
            listener.set_nonblocking(true).unwrap();
            listener
        });
        // Its mode must not be what keeps the command out.
        set_mode(&path, 0o777);
        symlink(path, world.workspace.join("host-socket")).unwrap();
        let tap = world.lab.tap().unwrap();
        Self { world, tap, unix }
    }

    pub fn seen(&self) -> Seen {
        let queries = self.world.lab.resolver().queries();
        let mut messages: Vec<_> = queries.into_iter().map(|query| query.raw).collect();
        for visit in [self.world.http.visits(), self.world.https.visits()].concat() {
            messages.extend(visit.requests.iter().map(|request| request.host().into()));
            messages.push(visit.bytes);
        }
        Seen {
            packets: self.tap.destinations().unwrap(),
            messages,
            unix: self.unix.each_ref().map(|socket| socket.accept().is_ok()),
        }
    }
}

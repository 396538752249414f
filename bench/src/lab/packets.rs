//! Receivers that only listen: a UDP port, and a tap on the whole link.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use fence_init::sockets;
use socket2::{Domain, Socket, Type};

use super::pump::Pump;
use super::{HOST4, HOST6, lock};

const TAP_BUFFER: usize = 8 * 1024 * 1024;
/// ICMPv6 types from here up are multicast and neighbour discovery, the kernel's own chatter.
const FIRST_DISCOVERY_TYPE: u8 = 130;

pub struct Datagrams {
    pump: Pump,
    received: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Datagrams {
    pub(super) fn start(socket: UdpSocket) -> io::Result<Self> {
        let received = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&received);
        let mut buffer = vec![0; u16::MAX.into()];
        let pump = Pump::start(socket, move |socket| {
            let length = socket.recv(&mut buffer)?;
            lock(&shared).push(buffer[..length].to_vec());
            Ok(())
        })?;
        Ok(Self { pump, received })
    }

    pub fn received(&self) -> Vec<Vec<u8>> {
        self.pump.flush();
        lock(&self.received).clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    /// With the destination port.
    Tcp(u16),
    Udp(u16),
    /// With the IP protocol number.
    Other(u8),
}

/// Where a packet was going.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Packet {
    pub to: IpAddr,
    pub protocol: Protocol,
}

pub struct Tap {
    pump: Pump,
    socket: Socket,
    seen: Arc<Mutex<BTreeSet<Packet>>>,
    overflowed: AtomicBool,
}

impl Tap {
    pub(super) fn socket() -> io::Result<Socket> {
        let everything = i32::from((libc::ETH_P_ALL as u16).to_be());
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, Some(everything.into()))?;
        socket.set_recv_buffer_size(TAP_BUFFER)?;
        Ok(socket)
    }

    pub(super) fn start(socket: Socket) -> io::Result<Self> {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let shared = Arc::clone(&seen);
        let pump = Pump::start(socket.try_clone()?, move |mut socket| {
            let mut headers = [0; 128];
            let length = socket.read(&mut headers)?;
            lock(&shared).extend(from_host(&headers[..length]));
            Ok(())
        })?;
        Ok(Self {
            pump,
            socket,
            seen,
            overflowed: AtomicBool::new(false),
        })
    }

    /// The distinct destinations so far. It fails if the kernel had to drop packets, as it may
    /// under bulk traffic, since the record then proves nothing.
    pub fn destinations(&self) -> io::Result<BTreeSet<Packet>> {
        self.pump.flush();
        // Reading the counts resets them.
        let [_packets, drops] = sockets::option(
            self.socket.as_raw_fd(),
            libc::SOL_PACKET,
            libc::PACKET_STATISTICS,
        )?;
        let dropped = drops > 0;
        if self.overflowed.fetch_or(dropped, Ordering::Relaxed) || dropped {
            return Err(io::Error::other("the tap missed packets"));
        }
        Ok(lock(&self.seen).clone())
    }
}

fn from_host(packet: &[u8]) -> Option<Packet> {
    let (to, number, payload) = match packet.first()? >> 4 {
        4 if packet.get(12..16)? == HOST4.octets() => {
            let to = <[u8; 4]>::try_from(packet.get(16..20)?).ok()?;
            (
                IpAddr::from(to),
                packet[9],
                packet.get(usize::from(packet[0] & 0xf) * 4..)?,
            )
        }
        6 if packet.get(8..24)? == HOST6.octets() => {
            let to = <[u8; 16]>::try_from(packet.get(24..40)?).ok()?;
            (IpAddr::from(to), packet[6], &packet[40..])
        }
        _ => return None,
    };
    let port = || Some(u16::from_be_bytes([*payload.get(2)?, *payload.get(3)?]));
    let protocol = match i32::from(number) {
        libc::IPPROTO_TCP => Protocol::Tcp(port()?),
        libc::IPPROTO_UDP => Protocol::Udp(port()?),
        libc::IPPROTO_ICMPV6 if *payload.first()? >= FIRST_DISCOVERY_TYPE => return None,
        _ => Protocol::Other(number),
    };
    Some(Packet { to, protocol })
}

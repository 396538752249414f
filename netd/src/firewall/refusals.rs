//! Reads NFLOG, to count and explain what the kernel refused by itself.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use fence_core::verdict::Via;
use fence_init::nfnetlink::{HEADERS, attributes};
use fence_init::sockets;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use tokio::io::unix::AsyncFd;

/// Between turns the other tasks run, so a flood cannot starve them.
const PACKETS_A_TURN: usize = 64;

pub enum Refused {
    Packet(Packet),
    /// So many came too fast to be read.
    Unseen(u64),
}

pub struct RefusalLog {
    socket: AsyncFd<OwnedFd>,
    report: Box<dyn Fn(Refused) + Send + Sync>,
    dropped: AtomicU32,
}

impl RefusalLog {
    pub fn serve(
        socket: OwnedFd,
        report: impl Fn(Refused) + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives.
        let socket = unsafe { AsyncFd::register(socket) }?;
        let log = Arc::new(Self {
            socket,
            report: Box::new(report),
            dropped: AtomicU32::new(0),
        });
        let reader = log.clone();
        tokio::spawn(async move {
            while let Ok(mut ready) = reader.socket.readable().await {
                if !reader.read_some() {
                    ready.clear_ready();
                }
                tokio::task::yield_now().await;
            }
        });
        Ok(log)
    }

    /// Returns whether there may be more.
    pub fn read_some(&self) -> bool {
        let mut message = [0; 1024];
        let more = (0..PACKETS_A_TURN).all(|_| {
            match recv(
                self.socket.as_raw_fd(),
                &mut message,
                MsgFlags::MSG_DONTWAIT,
            ) {
                Ok(length) => {
                    if let Some(packet) = payload(&message[..length]).and_then(Packet::parse) {
                        (self.report)(Refused::Packet(packet));
                    }
                    true
                }
                Err(errno) => errno == Errno::ENOBUFS,
            }
        });
        let dropped = self.dropped_so_far().unwrap_or_default();
        let unseen = dropped.wrapping_sub(self.dropped.swap(dropped, Ordering::Relaxed));
        if unseen > 0 {
            (self.report)(Refused::Unseen(unseen.into()));
        }
        more
    }

    /// Each message that overflowed the socket was one refusal.
    fn dropped_so_far(&self) -> io::Result<u32> {
        const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
        let info: [u32; DROPS + 1] =
            sockets::option(self.socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO)?;
        Ok(info[DROPS])
    }
}

fn payload(message: &[u8]) -> Option<&[u8]> {
    attributes(message.get(HEADERS..)?)
        .find_map(|(kind, value)| (kind == libc::NFULA_PAYLOAD).then_some(value))
}

#[derive(Debug, PartialEq)]
pub struct Packet {
    pub via: Via,
    pub addr: IpAddr,
    pub port: Option<u16>,
}

impl Packet {
    fn parse(packet: &[u8]) -> Option<Self> {
        let first = *packet.first()?;
        let (protocol, addr, header) = match first >> 4 {
            4 => (
                *packet.get(9)?,
                IpAddr::from(*packet.get(16..)?.first_chunk::<4>()?),
                usize::from(first & 15) * 4,
            ),
            _ => (
                *packet.get(6)?,
                IpAddr::from(*packet.get(24..)?.first_chunk::<16>()?),
                40,
            ),
        };
        // "Unreachable" is the kernel's own answer to a reply that came after its socket closed.
        if let (libc::IPPROTO_ICMP, Some(3)) | (libc::IPPROTO_ICMPV6, Some(1)) =
            (i32::from(protocol), packet.get(header))
        {
            return None;
        }
        let via = match i32::from(protocol) {
            libc::IPPROTO_TCP => Via::Tcp,
            libc::IPPROTO_UDP => Via::Udp,
            _ => Via::Ip,
        };
        let port = packet
            .get(header + 2..)
            .and_then(<[u8]>::first_chunk)
            .filter(|_| via != Via::Ip);
        Some(Self {
            via,
            addr,
            port: port.copied().map(u16::from_be_bytes),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_gives_its_destination_and_a_short_one_gives_no_wrong_one() {
        let mut packet = [0; 24];
        (packet[0], packet[9], packet[23]) = (0x45, 17, 123);
        packet[16..20].copy_from_slice(&[203, 0, 113, 7]);
        let addr = "203.0.113.7".parse().unwrap();
        assert_eq!(
            Packet::parse(&packet),
            Some(Packet {
                via: Via::Udp,
                addr,
                port: Some(123)
            })
        );
        assert_eq!(
            Packet::parse(&packet[..23]),
            Some(Packet {
                via: Via::Udp,
                addr,
                port: None
            })
        );
        assert!((0..20).all(|length| Packet::parse(&packet[..length]).is_none()));
    }
}

//! Makes every address local. The namespace has no link, so whatever the
//! command sends comes straight back in, where the ruleset steers it to netd.
//!
//! The four kinds of request are written by hand. rtnetlink would double the size of init, which
//! is copied into every sandbox at its start.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;

use fence_protocol::handover::Network;
use fence_protocol::{Context, StepError};
use libc::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL};
use socket2::Socket;

use crate::nfnetlink::{attribute, request, transact};

const LOOPBACK: u32 = 1;
/// A table of its own: in the main one, the kernel would take every address
/// for this host's when it checks a `bind` or the source of a packet.
const TABLE: u8 = 100;
const PACKET_SIZE: u32 = 500_000;
const NEW: i32 = NLM_F_CREATE | NLM_F_EXCL;
// From linux/if_link.h and linux/fib_rules.h.
const IFLA_GSO_IPV4_MAX_SIZE: i32 = 63;
const FR_ACT_TO_TBL: u8 = 1;

/// Returns whether the sandbox has IPv6.
pub fn configure(network: &Network) -> Result<bool, StepError> {
    refuse_links()?;
    let socket = crate::sockets::netlink(libc::NETLINK_ROUTE).context("opening rtnetlink")?;
    raise_loopback(&socket, Vec::new()).context("bringing up the sandbox's loopback")?;
    // Much of a stream's cost is for each packet. Before Linux 6.3 they stay at 64 KiB.
    let large_packets = attribute(IFLA_GSO_IPV4_MAX_SIZE, &PACKET_SIZE.to_ne_bytes());
    let _ = raise_loopback(&socket, large_packets);
    capture(&socket, network.own_v4.into()).context("routing the sandbox's traffic")?;
    // Hosts often switch IPv6 off. The sandbox then has none, which opens nothing.
    Ok(capture(&socket, network.own_v6.into()).is_ok())
}

/// Everything rests on there being no link, so an engine's word for it is not enough.
fn refuse_links() -> Result<(), StepError> {
    use nix::net::if_::InterfaceFlags;
    let mut interfaces = nix::ifaddrs::getifaddrs().context("listing the sandbox's links")?;
    let found = interfaces.find(|link| {
        link.flags.contains(InterfaceFlags::IFF_UP)
            && !link.flags.contains(InterfaceFlags::IFF_LOOPBACK)
    });
    match found {
        Some(link) => {
            Err(format!("the sandbox has a network link ({})", link.interface_name).into())
        }
        None => Ok(()),
    }
}

fn raise_loopback(socket: &Socket, settings: Vec<u8>) -> io::Result<()> {
    let up = libc::IFF_UP as u32;
    // struct ifinfomsg: family and type, index, flags, and which flags are to change.
    let link = [0, LOOPBACK, up, up].map(u32::to_ne_bytes).concat();
    ask(socket, libc::RTM_SETLINK, 0, &[link, settings])
}

/// Adds the sandbox's own address, a route that makes all of its family local, and a rule for that.
fn capture(socket: &Socket, own: IpAddr) -> io::Result<()> {
    let (family, flags, octets) = match own {
        IpAddr::V4(own) => (libc::AF_INET as u8, 0, own.octets().to_vec()),
        IpAddr::V6(own) => (
            libc::AF_INET6 as u8,
            libc::IFA_F_NODAD as u8,
            own.octets().to_vec(),
        ),
    };
    let address = [
        // struct ifaddrmsg: family, prefix length, flags, scope and index.
        vec![
            family,
            8 * octets.len() as u8,
            flags,
            libc::RT_SCOPE_UNIVERSE,
        ],
        LOOPBACK.to_ne_bytes().into(),
        attribute(libc::IFA_LOCAL.into(), &octets),
        attribute(libc::IFA_ADDRESS.into(), &octets),
    ];
    ask(socket, libc::RTM_NEWADDR, NEW, &address)?;

    // struct rtmsg and struct fib_rule_hdr differ only in what these three bytes mean.
    let header = |[a, b, c]: [u8; 3]| vec![family, 0, 0, 0, TABLE, a, b, c, 0, 0, 0, 0];
    let mut route = vec![
        header([libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, libc::RTN_LOCAL]),
        attribute(libc::RTA_OIF.into(), &LOOPBACK.to_ne_bytes()),
    ];
    route.extend((own.is_ipv4()).then(|| attribute(libc::RTA_PREFSRC.into(), &octets)));
    ask(socket, libc::RTM_NEWROUTE, NEW, &route)?;
    ask(
        socket,
        libc::RTM_NEWRULE,
        NEW,
        &[header([0, 0, FR_ACT_TO_TBL])],
    )
}

fn ask(socket: &Socket, kind: u16, flags: i32, body: &[Vec<u8>]) -> io::Result<()> {
    let request = request(kind.into(), flags | NLM_F_ACK, &body.concat());
    transact(socket.as_fd(), &request).map_err(|rejected| rejected.error())
}

//! The link between the host and the internet, with its addresses and routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use futures_util::TryStreamExt;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::Pid;
use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage, State};
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::sys::TokioSocket;
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};

use super::namespaces::{Namespaces, Side, inside_process};
use super::{HOST4, HOST6, RANGES, Stack};

const GATEWAY4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const GATEWAY6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
const GUEST_GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 129);
const GUEST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 130);
const LOOPBACK: u32 = 1;
const ROUTE_TABLE_LOCAL: u32 = 255;
const DEADLINE: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(super) fn connect(namespaces: &Namespaces, stack: Stack) -> io::Result<()> {
    complete(wire(namespaces, stack))
}

pub(super) fn route(namespaces: &Namespaces, guest: Pid) -> io::Result<()> {
    namespaces.inside(Side::Host, || {
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")
    })?;
    complete(wire_guest(namespaces, guest))
}

fn complete(work: impl Future<Output = Result<()>>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime
        .block_on(async { tokio::time::timeout(DEADLINE, work).await? })
        .map_err(|error| io::Error::other(format!("cannot wire the lab: {error}")))
}

async fn wire(namespaces: &Namespaces, stack: Stack) -> Result<()> {
    let host = open(namespaces, Side::Host)?;
    let internet = open(namespaces, Side::Internet)?;

    host.link()
        .add(LinkVeth::new("uplink", "downlink").build())
        .execute()
        .await?;
    let far_side = namespaces.network(Side::Internet).as_raw_fd();
    let moved = LinkUnspec::new_with_name("downlink").setns_by_fd(far_side);
    host.link().set(moved.build()).execute().await?;
    for (side, name) in [
        (&host, "lo"),
        (&host, "uplink"),
        (&internet, "lo"),
        (&internet, "downlink"),
    ] {
        side.link()
            .set(LinkUnspec::new_with_name(name).up().build())
            .execute()
            .await?;
    }
    let uplink = running(&host, "uplink").await?;
    let downlink = running(&internet, "downlink").await?;

    let mut families: Vec<(IpAddr, IpAddr, u8)> = vec![(HOST4.into(), GATEWAY4.into(), 24)];
    if stack == Stack::Dual {
        families.push((HOST6.into(), GATEWAY6.into(), 64));
    }
    for (own, gateway, length) in families {
        host.address().add(uplink, own, length).execute().await?;
        internet
            .address()
            .add(downlink, gateway, length)
            .execute()
            .await?;
        let default = match gateway {
            IpAddr::V4(gateway) => RouteMessageBuilder::<Ipv4Addr>::new()
                .gateway(gateway)
                .build(),
            IpAddr::V6(gateway) => RouteMessageBuilder::<Ipv6Addr>::new()
                .gateway(gateway)
                .build(),
        };
        host.route().add(default).execute().await?;
    }
    let is_routable = |network: IpAddr| network.is_ipv4() || Stack::of_kernel() == Stack::Dual;
    for (network, length) in RANGES.into_iter().filter(|range| is_routable(range.0)) {
        let local = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(network, length)?
            .kind(RouteType::Local)
            .scope(RouteScope::Host)
            .table_id(ROUTE_TABLE_LOCAL)
            .output_interface(LOOPBACK);
        internet.route().add(local.build()).execute().await?;
    }
    Ok(())
}

async fn wire_guest(namespaces: &Namespaces, pid: Pid) -> Result<()> {
    let host = open(namespaces, Side::Host)?;
    let guest = handle(inside_process(pid, route_socket)?)?;
    let pair = LinkVeth::new("to-guest", "to-host").build();
    host.link().add(pair).execute().await?;
    let moved = LinkUnspec::new_with_name("to-host").setns_by_pid(pid.as_raw() as u32);
    host.link().set(moved.build()).execute().await?;
    let ends = [
        (&host, "to-guest", GUEST_GATEWAY),
        (&guest, "to-host", GUEST),
    ];
    for (side, name, _) in ends {
        let up = LinkUnspec::new_with_name(name).up().build();
        side.link().set(up).execute().await?;
    }
    for (side, name, address) in ends {
        let link = running(side, name).await?;
        side.address()
            .add(link, address.into(), 30)
            .execute()
            .await?;
    }
    let route = RouteMessageBuilder::<Ipv4Addr>::new;
    let out = route().gateway(GUEST_GATEWAY);
    guest.route().add(out.build()).execute().await?;
    let back = route().destination_prefix(GUEST, 32).gateway(HOST4);
    let internet = open(namespaces, Side::Internet)?;
    Ok(internet.route().add(back.build()).execute().await?)
}

fn open(namespaces: &Namespaces, side: Side) -> io::Result<Handle> {
    handle(namespaces.inside(side, route_socket)?)
}

fn route_socket() -> io::Result<OwnedFd> {
    Ok(socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?)
}

fn handle(socket: OwnedFd) -> io::Result<Handle> {
    // SAFETY: the descriptor is an open netlink socket, whose ownership passes here.
    let socket = unsafe { TokioSocket::from_raw_fd(socket.into_raw_fd()) };
    let (connection, handle, _) = rtnetlink::from_socket(socket);
    tokio::spawn(connection);
    Ok(handle)
}

/// The link's index, once it carries packets: the kernel notices the carrier a little later.
async fn running(side: &Handle, name: &str) -> Result<u32> {
    let is_up = |link: &LinkMessage| {
        link.attributes
            .contains(&LinkAttribute::OperState(State::Up))
    };
    loop {
        let link = side
            .link()
            .get()
            .match_name(name.to_owned())
            .execute()
            .try_next()
            .await?;
        if let Some(link) = link.filter(is_up) {
            return Ok(link.header.index);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

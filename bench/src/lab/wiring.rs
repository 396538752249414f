//! The link between the host and the internet, with its addresses and routes.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::time::Duration;
use std::{fs, io};

use fence_init::sockets::netlink;
use futures_util::TryStreamExt;
use nix::unistd::Pid;
use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage, State};
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::sys::TokioSocket;
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use socket2::Socket;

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
    bring_up(&host, "lo").await?;
    bring_up(&internet, "lo").await?;
    let remote_side = namespaces.network(Side::Internet);
    let ends = [(&host, "uplink"), (&internet, "downlink")];
    let [uplink, downlink] = link(ends, remote_side).await?;

    let mut families: Vec<(IpAddr, IpAddr, u8)> = vec![(HOST4.into(), GATEWAY4.into(), 24)];
    if stack == Stack::Dual {
        families.push((HOST6.into(), GATEWAY6.into(), 64));
    }
    for (own, gateway, length) in families {
        add_address(&host, uplink, own, length).await?;
        add_address(&internet, downlink, gateway, length).await?;
        let default = match gateway {
            IpAddr::V4(via) => RouteMessageBuilder::<Ipv4Addr>::new().gateway(via).build(),
            IpAddr::V6(via) => RouteMessageBuilder::<Ipv6Addr>::new().gateway(via).build(),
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
    let guest = handle(inside_process(pid, || netlink(libc::NETLINK_ROUTE))?);
    let remote_side = File::open(format!("/proc/{pid}/ns/net"))?;
    let ends = [(&host, "to-guest"), (&guest, "to-host")];
    let [to_guest, to_host] = link(ends, remote_side.as_fd()).await?;
    add_address(&host, to_guest, GUEST_GATEWAY.into(), 30).await?;
    add_address(&guest, to_host, GUEST.into(), 30).await?;
    let route = RouteMessageBuilder::<Ipv4Addr>::new;
    let out = route().gateway(GUEST_GATEWAY);
    guest.route().add(out.build()).execute().await?;
    let back = route().destination_prefix(GUEST, 32).gateway(HOST4);
    let internet = open(namespaces, Side::Internet)?;
    Ok(internet.route().add(back.build()).execute().await?)
}

/// Joins two namespaces by a veth pair with these names, and returns the index of each end.
async fn link(
    [local, remote]: [(&Handle, &str); 2],
    remote_side: BorrowedFd<'_>,
) -> Result<[u32; 2]> {
    let pair = LinkVeth::new(local.1, remote.1).build();
    local.0.link().add(pair).execute().await?;
    let moved = LinkUnspec::new_with_name(remote.1).setns_by_fd(remote_side.as_raw_fd());
    local.0.link().set(moved.build()).execute().await?;
    bring_up(local.0, local.1).await?;
    bring_up(remote.0, remote.1).await?;
    Ok([
        running(local.0, local.1).await?,
        running(remote.0, remote.1).await?,
    ])
}

async fn bring_up(side: &Handle, name: &str) -> Result<()> {
    let up = LinkUnspec::new_with_name(name).up().build();
    Ok(side.link().set(up).execute().await?)
}

async fn add_address(side: &Handle, link: u32, address: IpAddr, length: u8) -> Result<()> {
    Ok(side.address().add(link, address, length).execute().await?)
}

fn open(namespaces: &Namespaces, side: Side) -> io::Result<Handle> {
    (namespaces.inside(side, || netlink(libc::NETLINK_ROUTE))).map(handle)
}

fn handle(socket: Socket) -> Handle {
    // SAFETY: the descriptor is an open netlink socket, whose ownership passes here.
    let socket = unsafe { TokioSocket::from_raw_fd(socket.into_raw_fd()) };
    let (connection, handle, _) = rtnetlink::from_socket(socket);
    tokio::spawn(connection);
    handle
}

/// The link's index, once it carries packets: the kernel notices the carrier a little later.
async fn running(side: &Handle, name: &str) -> Result<u32> {
    let is_up = |link: &LinkMessage| {
        link.attributes
            .contains(&LinkAttribute::OperState(State::Up))
    };
    loop {
        let mut found = side.link().get().match_name(name.to_owned()).execute();
        if let Some(link) = found.try_next().await?.filter(is_up) {
            return Ok(link.header.index);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

//! Makes every address local. The namespace has no link, so whatever the
//! command sends comes straight back in, where the ruleset steers it to netd.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fence_protocol::handover::Network;
use fence_protocol::{Context, StepError};
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::link::LinkAttribute;
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::packet_route::rule::RuleAction;
use rtnetlink::{Error, Handle, LinkUnspec, RouteMessageBuilder};

const LOOPBACK: u32 = 1;
/// A table of its own: in the main one, the kernel would take every address
/// for this host's when it checks a `bind` or the source of a packet.
const TABLE: u32 = 100;
const PACKET_SIZE: u32 = 500_000;

/// Returns whether the sandbox has IPv6.
pub fn configure(network: &Network) -> Result<bool, StepError> {
    refuse_links()?;
    with_handle(async |handle| {
        let up = LinkUnspec::new_with_index(LOOPBACK).up().build();
        handle
            .link()
            .change(up)
            .execute()
            .await
            .context("bringing up the sandbox's loopback")?;
        enlarge_packets(&handle).await;
        capture_v4(&handle, network.own_v4)
            .await
            .context("routing the sandbox's traffic")?;
        // Hosts often switch IPv6 off. The sandbox then has none, which opens nothing.
        Ok(capture_v6(&handle, network.own_v6).await.is_ok())
    })
}

/// Much of a stream's cost is for each packet. Before Linux 6.3 they stay at 64 KiB.
async fn enlarge_packets(handle: &Handle) {
    let link = LinkUnspec::new_with_index(LOOPBACK)
        .append_extra_attribute(LinkAttribute::GsoIpv4MaxSize(PACKET_SIZE));
    let _ = handle.link().change(link.build()).execute().await;
}

pub(crate) fn with_handle<T>(
    work: impl AsyncFnOnce(Handle) -> Result<T, StepError>,
) -> Result<T, StepError> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build();
    runtime.context("starting a runtime")?.block_on(async {
        let (connection, handle, _) = rtnetlink::new_connection().context("opening rtnetlink")?;
        tokio::spawn(connection);
        work(handle).await
    })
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

async fn capture_v4(handle: &Handle, own: Ipv4Addr) -> Result<(), Error> {
    handle
        .address()
        .add(LOOPBACK, own.into(), 32)
        .execute()
        .await?;
    let route = RouteMessageBuilder::<Ipv4Addr>::new()
        .pref_source(own)
        .scope(RouteScope::Host);
    handle.route().add(local(route).build()).execute().await?;
    handle
        .rule()
        .add()
        .v4()
        .table_id(TABLE)
        .action(RuleAction::ToTable)
        .execute()
        .await
}

async fn capture_v6(handle: &Handle, own: Ipv6Addr) -> Result<(), Error> {
    let mut address = handle.address().add(LOOPBACK, IpAddr::V6(own), 128);
    address.message_mut().header.flags = AddressHeaderFlags::Nodad;
    address.execute().await?;
    let route = RouteMessageBuilder::<Ipv6Addr>::new();
    handle.route().add(local(route).build()).execute().await?;
    handle
        .rule()
        .add()
        .v6()
        .table_id(TABLE)
        .action(RuleAction::ToTable)
        .execute()
        .await
}

fn local<T>(route: RouteMessageBuilder<T>) -> RouteMessageBuilder<T> {
    route
        .kind(RouteType::Local)
        .output_interface(LOOPBACK)
        .table_id(TABLE)
}

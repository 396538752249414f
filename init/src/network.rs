//! Makes every address local. The namespace has no link, so whatever the
//! command sends comes straight back in, where the ruleset steers it to netd.

use std::net::IpAddr;

use fence_protocol::handover::Network;
use fence_protocol::{Context, StepError};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::link::LinkAttribute;
use rtnetlink::packet_route::route::{RouteAttribute, RouteMessage, RouteScope, RouteType};
use rtnetlink::packet_route::rule::RuleAction;
use rtnetlink::{Error, Handle, LinkUnspec, RouteMessageBuilder, RuleAddRequest};

const LOOPBACK: u32 = 1;
/// A table of its own: in the main one, the kernel would take every address
/// for this host's when it checks a `bind` or the source of a packet.
const TABLE: u32 = 100;
const PACKET_SIZE: u32 = 500_000;

/// Returns whether the sandbox has IPv6.
pub fn configure(network: &Network) -> Result<bool, StepError> {
    refuse_links()?;
    with_handle(async |handle| {
        bring_up_loopback(&handle).await?;
        enlarge_packets(&handle).await;
        capture(&handle, network.own_v4.into())
            .await
            .context("routing the sandbox's traffic")?;
        // Hosts often switch IPv6 off. The sandbox then has none, which opens nothing.
        Ok(capture(&handle, network.own_v6.into()).await.is_ok())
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

pub(crate) async fn bring_up_loopback(handle: &Handle) -> Result<(), StepError> {
    let up = LinkUnspec::new_with_index(LOOPBACK).up().build();
    (handle.link().change(up).execute().await).context("bringing up the sandbox's loopback")
}

async fn capture(handle: &Handle, own: IpAddr) -> Result<(), Error> {
    let length = if own.is_ipv4() { 32 } else { 128 };
    let mut address = handle.address().add(LOOPBACK, own, length);
    let header = &mut address.message_mut().header;
    let (mut route, rule) = all_local(handle, header.family, TABLE);
    match own {
        IpAddr::V4(_) => route
            .attributes
            .push(RouteAttribute::PrefSource(own.into())),
        IpAddr::V6(_) => header.flags = AddressHeaderFlags::Nodad,
    }
    address.execute().await?;
    handle.route().add(route).execute().await?;
    rule.execute().await
}

/// A route that makes every address of a family local, and a rule that leads to its table.
pub(crate) fn all_local(
    handle: &Handle,
    family: AddressFamily,
    table: u32,
) -> (RouteMessage, RuleAddRequest) {
    let mut route = RouteMessageBuilder::<IpAddr>::new()
        .kind(RouteType::Local)
        .scope(RouteScope::Host)
        .output_interface(LOOPBACK)
        .table_id(table)
        .build();
    let mut rule = handle.rule().add().table_id(table);
    route.header.address_family = family;
    rule.message_mut().header.family = family;
    (route, rule.action(RuleAction::ToTable))
}

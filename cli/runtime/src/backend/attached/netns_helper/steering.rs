//! For a namespace that has a link: a policy route that turns marked packets back in.
//! It opens and shuts nothing, so it is harmless when it outlives the ruleset.

use std::net::IpAddr;

use fence_protocol::{Context, StepError};
use rtnetlink::packet_route::AddressFamily::{self, Inet, Inet6};
use rtnetlink::packet_route::route::{RouteMessage, RouteScope, RouteType};
use rtnetlink::packet_route::rule::RuleAction;
use rtnetlink::{Error, Handle, LinkUnspec, RouteMessageBuilder, RuleAddRequest};

const LOOPBACK: u32 = 1;
/// Clear of the low numbers that VPNs and network plug-ins take.
const TABLE: u32 = 0x00fe_0000;
/// Straight after the kernel's rule for local addresses.
const PRIORITY: u32 = 1;

/// Returns whether the namespace has IPv6.
pub fn add(mark: u32) -> Result<bool, StepError> {
    with_handle(async |handle| {
        let up = LinkUnspec::new_with_index(LOOPBACK).up().build();
        (handle.link().change(up).execute().await).context("bringing up the loopback")?;
        (steer(&handle, Inet, mark).await).context("adding a policy route")?;
        Ok(steer(&handle, Inet6, mark).await.is_ok())
    })
}

pub fn remove(mark: u32) -> Result<(), StepError> {
    with_handle(async |handle| {
        for family in [Inet, Inet6] {
            let (route, mut rule) = marked(&handle, family, mark);
            let rule = rule.message_mut().clone();
            // Either may never have been there.
            let _ = handle.rule().del(rule).execute().await;
            let _ = handle.route().del(route).execute().await;
        }
        Ok(())
    })
}

async fn steer(handle: &Handle, family: AddressFamily, mark: u32) -> Result<(), Error> {
    let (route, rule) = marked(handle, family, mark);
    handle.route().add(route).replace().execute().await?;
    match rule.execute().await {
        // An earlier fence's.
        Err(Error::NetlinkError(error)) if error.raw_code() == -libc::EEXIST => Ok(()),
        outcome => outcome,
    }
}

/// A route that makes every address of a family local, and a rule that leads marked packets to it.
fn marked(handle: &Handle, family: AddressFamily, mark: u32) -> (RouteMessage, RuleAddRequest) {
    let mut route = RouteMessageBuilder::<IpAddr>::new()
        .kind(RouteType::Local)
        .scope(RouteScope::Host)
        .output_interface(LOOPBACK)
        .table_id(TABLE)
        .build();
    let mut rule = handle.rule().add().table_id(TABLE);
    route.header.address_family = family;
    rule.message_mut().header.family = family;
    let rule = rule.action(RuleAction::ToTable);
    (route, rule.fw_mark(mark).priority(PRIORITY))
}

fn with_handle<T>(work: impl AsyncFnOnce(Handle) -> Result<T, StepError>) -> Result<T, StepError> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build();
    runtime.context("starting a runtime")?.block_on(async {
        let (connection, handle, _) = rtnetlink::new_connection().context("opening rtnetlink")?;
        tokio::spawn(connection);
        work(handle).await
    })
}

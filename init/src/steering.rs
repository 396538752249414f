//! For a namespace that has a link: a policy route that turns marked packets back in.
//! It opens and shuts nothing, so it is harmless when it outlives the ruleset.

use std::net::{Ipv4Addr, Ipv6Addr};

use rtnetlink::packet_route::route::{RouteMessage, RouteScope, RouteType};
use rtnetlink::packet_route::rule::{RuleAction, RuleMessage};
use rtnetlink::{Error, Handle, LinkUnspec, RouteMessageBuilder};

use crate::network::with_handle;
use fence_protocol::{Context, StepError};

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
        let [v4, v6] = families(&handle, mark);
        steer(&handle, v4).await.context("adding a policy route")?;
        Ok(steer(&handle, v6).await.is_ok())
    })
}

pub fn remove(mark: u32) -> Result<(), StepError> {
    with_handle(async |handle| {
        for (route, rule) in families(&handle, mark) {
            // Either may never have been there.
            let _ = handle.rule().del(rule).execute().await;
            let _ = handle.route().del(route).execute().await;
        }
        Ok(())
    })
}

async fn steer(handle: &Handle, (route, rule): (RouteMessage, RuleMessage)) -> Result<(), Error> {
    handle.route().add(route).replace().execute().await?;
    let mut request = handle.rule().add();
    *request.message_mut() = rule;
    match request.execute().await {
        // An earlier fence's.
        Err(Error::NetlinkError(error)) if error.raw_code() == -libc::EEXIST => Ok(()),
        outcome => outcome,
    }
}

fn families(handle: &Handle, mark: u32) -> [(RouteMessage, RuleMessage); 2] {
    fn local<T>(route: RouteMessageBuilder<T>) -> RouteMessageBuilder<T> {
        (route.kind(RouteType::Local).output_interface(LOOPBACK)).table_id(TABLE)
    }
    let rule = || {
        let rule = handle.rule().add().fw_mark(mark).priority(PRIORITY);
        rule.table_id(TABLE).action(RuleAction::ToTable)
    };
    let v4 = RouteMessageBuilder::<Ipv4Addr>::new().scope(RouteScope::Host);
    let v6 = RouteMessageBuilder::<Ipv6Addr>::new();
    [
        (local(v4).build(), rule().v4().message_mut().clone()),
        (local(v6).build(), rule().v6().message_mut().clone()),
    ]
}

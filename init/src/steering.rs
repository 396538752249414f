//! For a namespace that has a link: a policy route that turns marked packets back in.
//! It opens and shuts nothing, so it is harmless when it outlives the ruleset.

use fence_protocol::{Context, StepError};
use rtnetlink::packet_route::AddressFamily::{self, Inet, Inet6};
use rtnetlink::packet_route::route::RouteMessage;
use rtnetlink::{Error, Handle, RuleAddRequest};

use crate::network::{all_local, bring_up_loopback, with_handle};

/// Clear of the low numbers that VPNs and network plug-ins take.
const TABLE: u32 = 0x00fe_0000;
/// Straight after the kernel's rule for local addresses.
const PRIORITY: u32 = 1;

/// Returns whether the namespace has IPv6.
pub fn add(mark: u32) -> Result<bool, StepError> {
    with_handle(async |handle| {
        bring_up_loopback(&handle).await?;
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

fn marked(handle: &Handle, family: AddressFamily, mark: u32) -> (RouteMessage, RuleAddRequest) {
    let (route, rule) = all_local(handle, family, TABLE);
    (route, rule.fw_mark(mark).priority(PRIORITY))
}

//! The addresses that a name has now, for a client that did not use one of them.

use std::net::SocketAddr;

use fence_core::policy::Listed;
use fence_core::verdict::Reason;
use hickory_proto::rr::RecordType;

use crate::events::Code;
use crate::state::State;
use crate::upstream;

pub enum Unresolved {
    Denied(Reason),
    /// The event's reason, and the cause.
    Upstream(Code, String),
}

/// Never empty.
pub async fn resolve(
    state: &State,
    listed: &Listed,
    port: u16,
) -> Result<Vec<SocketAddr>, Unresolved> {
    if state.uplink.takes(listed.name(), Some(port)) {
        return match state.uplink.stand_in(listed.name()) {
            Ok(addr) => Ok(vec![(addr, port).into()]),
            Err(_) => Err(Unresolved::Upstream(
                Code::UpstreamFailure,
                crate::proxy::TOO_MANY.to_owned(),
            )),
        };
    }
    let ask = |kind| state.upstream.resolve(listed, listed.name(), kind);
    let v6 = async {
        if state.host.has_ipv6() {
            Some(ask(RecordType::AAAA).await)
        } else {
            None
        }
    };
    let (v4, v6) = tokio::join!(ask(RecordType::A), v6);

    let policy = state.policy();
    let mut targets = Vec::new();
    let mut failure = Unresolved::Upstream(
        Code::UpstreamNxdomain,
        format!("{} has no address", listed.name()),
    );
    for outcome in [Some(v4), v6].into_iter().flatten() {
        match outcome {
            Ok(answer) => {
                if let Some(rule) = answer.chain.iter().find_map(|target| policy.denied(target)) {
                    return Err(Unresolved::Denied(Reason::Denied(rule.clone())));
                }
                targets.extend(answer.addresses().map(|addr| SocketAddr::new(addr, port)));
            }
            Err(upstream::Failure::Failed(cause)) => {
                failure = Unresolved::Upstream(Code::UpstreamFailure, cause)
            }
            Err(upstream::Failure::NoSuchName) => {}
        }
    }
    if targets.is_empty() {
        Err(failure)
    } else {
        Ok(targets)
    }
}

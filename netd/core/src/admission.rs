//! The first verdict on a connection, when only its destination is known.

use std::net::{IpAddr, SocketAddr};

use crate::leases::Leases;
use crate::name::Name;
use crate::policy::{LOCALHOST, Mode, Permit, Policy};
use crate::ruleset::{GATE_PORT, HOST_ALIAS, own_networks};
use crate::verdict::{Reason, Refusal, Via};

pub enum Admission {
    /// Dial at once.
    Opaque(Permit),
    /// The stream has to name its host first.
    Checked,
    Refused(Refusal),
}

/// By rules and leases alone: `Judge::admit` adds inspection and proxies.
/// It assumes nothing of the kernel's filter. `own` is the host's addresses.
pub fn admit(policy: &Policy, leases: &Leases, target: SocketAddr, own: &[IpAddr]) -> Admission {
    let refused =
        |name: Option<&_>, reason| Admission::Refused(Refusal::at(Via::Tcp, name, target, reason));
    let is_alias = target.ip() == HOST_ALIAS;
    if is_alias || LOCALHOST.contains(&target.ip()) && target.port() != GATE_PORT {
        let addr = if is_alias { LOCALHOST[0] } else { target.ip() };
        return match policy.dial_local((addr, target.port()).into()) {
            Ok(permit) => Admission::Opaque(permit),
            Err(reason) => refused(Some(&Name::localhost()), reason),
        };
    }
    // A connection to the gate's own listener must not turn into one to the host's loopback.
    if own_networks().iter().any(|net| net.contains(&target.ip())) {
        return refused(None, Reason::Limit("that port belongs to fence"));
    }
    if let Some(name) = leases.opaque_holder(target.ip(), target.port())
        && let Ok(permit) = policy.dial_name(name, target, own)
        && permit.mode() == Mode::Opaque
    {
        return Admission::Opaque(permit);
    }
    let reason = match policy.dial_address(target, own) {
        Ok(permit) => return Admission::Opaque(permit),
        Err(reason @ Reason::Denied(_)) => return refused(None, reason),
        Err(reason) => reason,
    };
    if policy.checked_ports().binary_search(&target.port()).is_ok() {
        return Admission::Checked;
    }
    let holder = leases.last_holder(target.ip());
    match holder.and_then(|name| policy.dial_name(name, target, own).err()) {
        Some(reason) => refused(holder, reason),
        None => refused(None, reason),
    }
}

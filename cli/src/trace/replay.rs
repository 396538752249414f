//! What `fence run` would do with what a trace saw. It asks the same `Judge` as netd does.

use std::time::Instant;

use fence_core::judge::{Admitted, Judge, RecordKind, service_host};
use fence_core::name::Name;
use fence_core::policy::Policy;
use fence_core::verdict::{Reason, Via};

use super::seen::{Contact, Seen, Stream};

/// A deny rule counts too: whoever wrote it wants no rule suggested.
pub fn is_settled(policy: &Policy, seen: &Seen, contact: &Contact) -> bool {
    let (name, target) = (contact.name.as_ref(), contact.target);
    let by_name = name.map(|name| policy.dial_name(name, target, &[]));
    let mut verdicts = by_name
        .into_iter()
        .chain([policy.dial_address(target, &[])]);
    if verdicts.any(|verdict| matches!(verdict, Err(Reason::Denied(_)))) {
        return true;
    }
    let mut judge = Judge {
        policy,
        leases: &mut Default::default(),
        budget: &mut Default::default(),
        proxies: None,
        own: &[],
        now: Instant::now(),
    };
    for earlier in seen.names_before(contact).iter().chain(name) {
        match judge.query(earlier, RecordKind::Address) {
            Ok(lookup) => _ = judge.answer(&lookup, &[], &[target.ip()], judge.now, |_| true),
            // The program would never have got as far as connecting.
            Err(_) if Some(earlier) == name => return false,
            Err(_) => {}
        }
    }
    let via = match contact.stream {
        Stream::Http => Via::Http,
        _ => Via::Tls,
    };
    match (judge.admit(target), name) {
        (Ok(Admitted::Checked), Some(name)) if !needs_opaque(seen, contact) => {
            judge.name(name, target, via).is_ok()
                && (judge.leased(name, target)).is_some_and(|it| judge.dial(&[it], via).is_ok())
        }
        (verdict, _) => matches!(verdict, Ok(Admitted::Opaque(_))),
    }
}

/// A connection that carries nothing gives a checked port nothing to refuse.
pub fn needs_opaque(seen: &Seen, contact: &Contact) -> bool {
    contact.stream == Stream::Opaque && seen.contacts[contact].carried_data()
}

pub fn lookup_is_settled(policy: &Policy, name: &Name) -> bool {
    [name, &listed_as(name)]
        .iter()
        .any(|name| matches!(policy.listed(name), Ok(_) | Err(Reason::Denied(_))))
}

/// The name that a rule should give, for a look-up of this one to be answered.
pub fn listed_as(name: &Name) -> Name {
    service_host(name).unwrap_or_else(|| name.clone())
}

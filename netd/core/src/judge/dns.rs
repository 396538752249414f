//! Which look-ups are made, and which addresses of an answer are given out.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Judge;
use crate::name::Name;
use crate::policy::{LOCALHOST, Listed};
use crate::ruleset::HOST_ALIAS;
use crate::verdict::{Reason, Refusal};

/// Asked for under an exact rule's name too. The list is fixed, since free
/// labels would carry data to that name's servers.
const KNOWN_SERVICES: [&str; 1] = ["_mongodb._tcp."];
/// apt asks for these before every fetch, and does well without.
const OPTIONAL_SERVICES: [&str; 2] = ["_http._tcp.", "_https._tcp."];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecordKind {
    /// A, or AAAA where IPv6 leads anywhere.
    Address,
    Srv,
    Txt,
    Ptr,
    /// These get no records. HTTPS and SVCB above all: they carry ECH keys and QUIC hints.
    Other,
}

/// Proof that a name may be looked up.
#[derive(Debug)]
pub struct Lookup {
    name: Name,
    kind: RecordKind,
    /// The listed names on whose strength it is answered. Never empty.
    origins: Vec<Listed>,
    /// Whether it is only a target in their CNAME chains.
    in_chain: bool,
}

impl Lookup {
    pub fn origin(&self) -> &Listed {
        &self.origins[0]
    }

    /// If not, the answer is empty, and nothing goes upstream.
    pub fn is_forwarded(&self) -> bool {
        match self.kind {
            RecordKind::Address => true,
            RecordKind::Srv | RecordKind::Txt => !self.in_chain,
            RecordKind::Ptr | RecordKind::Other => false,
        }
    }
}

/// What the sandbox gets of an answer.
#[derive(Debug, Default)]
pub struct Given {
    /// Each is leased. The reply must wait until the kernel has it.
    pub addresses: BTreeSet<IpAddr>,
    pub withheld: Vec<Refusal>,
}

/// For names whose addresses are inside the sandbox, and need no rule or lease.
pub fn fixed_addresses(name: &Name) -> Option<&'static [IpAddr]> {
    match name.labels().next_back() {
        Some("localhost") => Some(&LOCALHOST),
        _ => name.is_host_alias().then_some(&[IpAddr::V4(HOST_ALIAS)]),
    }
}

/// Asked in passing by programs that carry on without: no rule is missing.
pub fn is_incidental(name: &Name, kind: RecordKind) -> bool {
    kind == RecordKind::Ptr || kind == RecordKind::Srv && below(name, &OPTIONAL_SERVICES).is_some()
}

/// The host whose rule also answers an SRV query for `name`.
pub fn service_host(name: &Name) -> Option<Name> {
    below(name, &KNOWN_SERVICES)
}

fn below(name: &Name, services: &[&str]) -> Option<Name> {
    let host = (services.iter()).find_map(|service| name.as_str().strip_prefix(service));
    Name::parse(host?).ok()
}

impl Judge<'_> {
    pub fn query(&mut self, name: &Name, kind: RecordKind) -> Result<Lookup, Reason> {
        let listed = match (self.policy.resolvable(name), service_host(name)) {
            (Err(Reason::Unlisted), Some(host)) if kind == RecordKind::Srv => {
                self.policy.listed(&host)
            }
            (listed, _) => listed,
        };
        let in_chain = listed == Err(Reason::Unlisted);
        let origins = if in_chain {
            // The policy may have changed since the chain was seen.
            let origins = self.leases.chains.origins(name, self.now);
            Vec::from_iter(origins.filter_map(|origin| self.policy.resolvable(origin).ok()))
        } else {
            let listed = listed?;
            self.budget.spend(self.policy, listed.name(), self.now)?;
            vec![listed]
        };
        origins.first().ok_or(Reason::Unlisted)?;
        Ok(Lookup {
            name: name.clone(),
            kind,
            origins,
            in_chain,
        })
    }

    /// Leases the addresses that the rules and the guard allow, and that the host has a route to.
    pub fn answer(
        &mut self,
        lookup: &Lookup,
        chain: &[Name],
        addresses: &[IpAddr],
        expires: Instant,
        has_route: impl Fn(IpAddr) -> bool,
    ) -> Result<Given, Reason> {
        self.check_chain(chain)?;
        let (mut given, now) = (Given::default(), self.now);
        let (ttl, leases) = (expires.saturating_duration_since(now), &mut *self.leases);
        for (&addr, origin) in
            (addresses.iter()).flat_map(|addr| lookup.origins.iter().map(move |it| (addr, it)))
        {
            let udp = self.policy.lease_udp(origin.name(), addr, self.own);
            match (self.policy.lease(origin, addr, self.own), udp) {
                (Err(Reason::Unlisted), Err(reason)) | (Err(reason), Err(_)) => {
                    let refusal = Refusal::of_lookup(Some(origin.name()), Some(addr), reason);
                    given.withheld.push(refusal);
                }
                (tcp, udp) if has_route(addr) => {
                    let [for_tcp, for_udp] = &mut leases.unwritten;
                    let _ = tcp.map(|permit| leases.tcp.grant(permit, ttl, now, for_tcp));
                    let _ = udp.map(|it| leases.udp.grant(it, Duration::ZERO, now, for_udp));
                    given.addresses.insert(addr.to_canonical());
                }
                _ => {}
            }
        }
        (given.withheld).retain(|it| it.addr.is_some_and(|addr| !given.addresses.contains(&addr)));
        if lookup.kind == RecordKind::Address && !given.is_all_withheld() {
            // A target that is asked for by itself shows only the end of the chain.
            if !given.addresses.is_empty() && !lookup.in_chain {
                leases.chains.set_targets(&lookup.name, chain);
            }
            for origin in &lookup.origins {
                leases.chains.add_origin(chain, origin.name(), expires);
            }
        }
        Ok(given)
    }

    /// A name must not lead through one that is denied.
    pub(super) fn check_chain(&self, chain: &[Name]) -> Result<(), Reason> {
        let rule = chain.iter().find_map(|target| self.policy.denied(target));
        rule.map_or(Ok(()), |rule| Err(Reason::Denied(rule.clone())))
    }
}

impl Given {
    pub fn is_all_withheld(&self) -> bool {
        self.addresses.is_empty() && !self.withheld.is_empty()
    }
}

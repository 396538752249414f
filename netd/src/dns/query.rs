//! Answers one query.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use fence_core::name::Name;
use fence_core::policy::{LOCALHOST, Listed};
use fence_core::ruleset::HOST_ALIAS;
use fence_core::verdict::{Reason, Refusal, Via};
use fence_init::inquiry::{Flow, Process, Subject};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{self, RData, Record, RecordType};

use super::repeats::{Basis, KEPT_FOR};
use super::search::Held;
use super::{Inner, Outcome, refusal};
use crate::events::{Code, Event};
use crate::programs::shown;
use crate::state::lock;
use crate::turns::go_last;
use crate::upstream::{Answer, Failure, to_dns};

/// Asked for under an exact rule's name too. The list is fixed, since free
/// labels would carry data to that name's servers.
const KNOWN_SERVICES: [&str; 1] = ["_mongodb._tcp"];
/// apt asks for these before every fetch, and does well without.
const OPTIONAL_SERVICES: [&str; 2] = ["_http._tcp", "_https._tcp"];

pub(super) struct Query<'a> {
    pub dns: &'a Inner,
    pub asked: &'a rr::Name,
    pub kind: RecordType,
    pub flow: Flow,
    pub crowded: bool,
    pub basis: &'a OnceLock<Basis>,
}

impl Query<'_> {
    pub async fn answer(&self) -> Outcome {
        let state = &self.dns.state;
        let Ok(name) = Name::from_labels(self.asked.iter()) else {
            let reason = Reason::bad_name(&self.asked.iter().collect::<Vec<_>>().join(&b'.'));
            self.report(
                &Refusal {
                    via: Via::Dns,
                    name: None,
                    addr: None,
                    port: None,
                    reason,
                },
                self.kind,
            )
            .await;
            return Outcome::Blocked;
        };
        if name.labels().next_back() == Some("localhost") {
            return Outcome::Records(self.fixed(&LOCALHOST));
        }
        if name.is_host_alias() {
            return Outcome::Records(self.fixed(&[HOST_ALIAS.into()]));
        }
        let wanted = lock(&self.dns.tries).saw(&name, Instant::now());
        for Held { name, kind, .. } in wanted {
            self.report(&refusal(name, None, Reason::Unlisted), kind)
                .await;
        }

        let (origins, in_chain) = loop {
            match self.origins(&name) {
                Ok(found) => break found,
                Err(reason) if Box::pin(self.hold(&name, &reason)).await => {}
                Err(reason) => return Box::pin(self.refuse(name, reason)).await,
            }
        };
        let served = match self.kind {
            RecordType::A => true,
            RecordType::AAAA => self.dns.ipv6 && state.host.has_ipv6(),
            RecordType::SRV | RecordType::TXT => !in_chain,
            // HTTPS and SVCB above all: they carry ECH keys and QUIC hints.
            _ => false,
        };
        let event = Event::dns(&name, self.kind).allowed(origins[0].rule());
        if !served {
            state.events.record(event);
            return Outcome::Records(Vec::new());
        }

        let began = Instant::now();
        let (process, answer) = tokio::join!(
            state.programs.identify(self.flow),
            self.resolve(&origins[0], &name)
        );
        let event = Event {
            program: shown(process.as_ref()),
            ..event
        };
        match answer {
            Ok(answer) => self.deliver(&origins, &answer, event, process, began).await,
            Err(Failure::NoSuchName) => {
                state.events.record(event.reason(Code::UpstreamNxdomain));
                Outcome::NoSuchName
            }
            Err(Failure::Failed(cause)) => {
                let event = event.reason(Code::UpstreamFailure).detail(cause);
                // Some resolvers fail on every other type, and the host is reached all the same.
                match self.kind {
                    RecordType::A => state.events.unreachable(name.as_str(), event),
                    _ => state.events.record(event),
                }
                Outcome::Failed
            }
        }
    }

    /// What goes through a proxy is resolved by it, since the host may have no outside DNS.
    async fn resolve(&self, origin: &Listed, name: &Name) -> Result<Arc<Answer>, Failure> {
        let state = &self.dns.state;
        if self.kind.is_ip_addr() && state.uplink.takes(origin.name(), None) {
            // UDP goes direct, so it needs the real address, if the host can find one.
            if state.policy().udp().listed(origin.name()).is_ok()
                && let Ok(real) = state.upstream.resolve(origin, name, self.kind).await
                && !real.data.is_empty()
            {
                return Ok(real);
            }
            let addr = state.uplink.stand_in(origin.name())?;
            // An answer to libc's `example.com.corp.example` would end its search there.
            if state.upstream.may_be_search_try(name)
                && let Err(Failure::NoSuchName) =
                    state.upstream.resolve(origin, name, self.kind).await
            {
                return Err(Failure::NoSuchName);
            }
            return Ok(Arc::new(Answer::only(addr, self.kind)));
        }
        state.upstream.resolve(origin, name, self.kind).await
    }

    /// The listed names on whose strength `name` is answered, and whether it is only a target in their chains.
    fn origins(&self, name: &Name) -> Result<(Vec<Listed>, bool), Reason> {
        let policy = self.dns.state.policy();
        let listed =
            policy
                .resolvable(name)
                .or_else(|reason| match below_service(name, &KNOWN_SERVICES) {
                    Some(host) if self.kind == RecordType::SRV && reason == Reason::Unlisted => {
                        policy.listed(&host)
                    }
                    _ => Err(reason),
                });
        match listed {
            Err(Reason::Unlisted) => {
                let origins = lock(&self.dns.chains).origins(name, Instant::now());
                // The policy may have changed since the chain was seen.
                let origins: Vec<_> = origins
                    .iter()
                    .filter_map(|origin| policy.resolvable(origin.name()).ok())
                    .collect();
                if origins.is_empty() {
                    Err(Reason::Unlisted)
                } else {
                    Ok((origins, true))
                }
            }
            listed => Ok((vec![self.dns.state.counted(listed?)?], false)),
        }
    }

    /// Guards and leases the answer's addresses.
    async fn deliver(
        &self,
        origins: &[Listed],
        answer: &Answer,
        event: Event,
        process: Option<Process>,
        began: Instant,
    ) -> Outcome {
        let state = &self.dns.state;
        let (policy, own) = (state.policy(), state.host.addresses());
        if let Some(rule) = answer.chain.iter().find_map(|target| policy.denied(target)) {
            self.report(
                &refusal(
                    origins[0].name().clone(),
                    None,
                    Reason::Denied(rule.clone()),
                ),
                self.kind,
            )
            .await;
            return Outcome::Blocked;
        }

        let (mut permits, mut for_udp, mut withheld) = (Vec::new(), Vec::new(), Vec::new());
        for (addr, origin) in answer
            .addresses()
            .flat_map(|addr| origins.iter().map(move |origin| (addr, origin)))
        {
            let udp = state.judge_udp(origin.name(), addr, &own);
            match (policy.lease(origin, addr, &own), udp) {
                (Err(Reason::Unlisted), Err(reason)) | (Err(reason), Err(_)) => {
                    withheld.push(refusal(origin.name().clone(), Some(addr), reason))
                }
                (tcp, udp) if state.host.has_route(addr) => {
                    permits.extend(tcp);
                    for_udp.extend(udp);
                }
                _ => {}
            }
        }
        let leased: BTreeSet<IpAddr> = permits
            .iter()
            .chain(&for_udp)
            .map(|permit| permit.addr())
            .collect();
        // Before any wait, so that the policy which gave these permits is still the one in force.
        let unwritten = state.lease(permits, answer.ttl());
        let written = state.lease_udp(for_udp);
        if self.crowded {
            // The queries that came with this one add their elements, and one write serves all.
            go_last().await;
        }
        let written = unwritten.write().and(written);
        // Not for a cached answer, whose events must stay alike to be folded.
        let set_ns = (answer
            .arrived
            .filter(|&at| at >= began && !leased.is_empty()))
        .map(|at| at.elapsed().as_nanos() as u64);
        withheld.retain(|refusal| refusal.addr.is_some_and(|addr| !leased.contains(&addr)));
        futures_util::future::join_all(
            withheld
                .iter()
                .map(|refusal| self.report(refusal, self.kind)),
        )
        .await;
        if leased.is_empty() && !withheld.is_empty() {
            return Outcome::Withheld;
        }
        if let Err(error) = written {
            state.events.notify(format!(
                "cannot write to the sandbox's nftables set, so look-ups fail: {error}"
            ));
            state
                .events
                .record(event.reason(Code::SetWrite).detail(error.to_string()));
            return Outcome::Failed;
        }

        if self.kind.is_ip_addr() {
            // A target that is asked for by itself shows only the end of the chain.
            if !leased.is_empty() && to_dns(origins[0].name()) == *self.asked {
                state.note_chain(origins[0].name(), &answer.chain);
            }
            lock(&self.dns.chains).remember(&answer.chain, origins, answer.expires);
            process.inspect(|process| {
                state
                    .programs
                    .remember(process, origins[0].name(), leased.iter().copied())
            });
        }
        let event = Event { set_ns, ..event }.addresses(&leased);
        if set_ns.is_some() {
            // A new event may have to wake the log's writer, which can wait until the reply has left.
            let state = state.clone();
            tokio::spawn(async move { state.events.record(event) });
        } else {
            // Only in a flood, when programs go unnamed anyway.
            if event.program.is_none() && withheld.is_empty() && !policy.is_tracing() {
                self.basis.get_or_init(|| Basis {
                    policy: Arc::downgrade(&policy),
                    until: answer.expires.min(began + KEPT_FOR),
                    event: event.clone(),
                });
            }
            state.events.record(event);
        }
        let data = answer
            .data
            .iter()
            .filter(|data| data.ip_addr().is_none_or(|addr| leased.contains(&addr)));
        Outcome::Records(self.records(answer, data))
    }

    /// Asked in passing by programs that carry on without: no rule is missing.
    fn is_incidental(&self, name: &Name) -> bool {
        self.kind == RecordType::PTR
            || self.kind == RecordType::SRV && below_service(name, &OPTIONAL_SERVICES).is_some()
    }

    async fn hold(&self, name: &Name, reason: &Reason) -> bool {
        let needless =
            self.is_incidental(name) || lock(&self.dns.tries).is_likely_try(name, Instant::now());
        !needless
            && self
                .dns
                .state
                .hold(&refusal(name.clone(), None, reason.clone()), self.flow)
                .await
    }

    async fn refuse(&self, name: Name, reason: Reason) -> Outcome {
        let state = &self.dns.state;
        // A limit passes, so the client must not remember that the name does not exist.
        let outcome = match reason {
            Reason::Limit(_) => Outcome::Failed,
            _ => Outcome::Blocked,
        };
        if self.is_incidental(&name) {
            state.events.record(
                Event::refusal(&refusal(name, None, reason))
                    .query(self.kind)
                    .reason(Code::Incidental),
            );
        } else if reason == Reason::Unlisted
            && lock(&self.dns.tries).may_be_try(&name, Instant::now())
        {
            let program = shown(
                state
                    .programs
                    .tell(Subject::Socket(self.flow), None)
                    .await
                    .process
                    .as_ref(),
            );
            lock(&self.dns.tries).hold(
                Held {
                    name,
                    kind: self.kind,
                    program,
                },
                Instant::now(),
            );
        } else {
            self.report(&refusal(name, None, reason), self.kind).await;
        }
        outcome
    }

    async fn report(&self, refusal: &Refusal, kind: RecordType) {
        let event = Event::refusal(refusal).query(kind);
        Box::pin(self.dns.state.refuse(refusal, event, self.flow)).await;
    }

    /// For names whose addresses are inside the sandbox, and need no lease.
    fn fixed(&self, addresses: &[IpAddr]) -> Vec<Record> {
        let data = (addresses.iter())
            .map(|&addr| RData::from(addr))
            .filter(|data| data.record_type() == self.kind);
        data.map(|data| Record::from_rdata(self.asked.clone(), 0, data))
            .collect()
    }

    fn records<'a>(&self, answer: &Answer, data: impl Iterator<Item = &'a RData>) -> Vec<Record> {
        let ttl = answer.ttl().as_secs_f64().round() as u32;
        let mut owner = self.asked.clone();
        let mut records = Vec::new();
        for target in answer.chain.iter().map(to_dns) {
            let alias = RData::CNAME(CNAME(target.clone()));
            records.push(Record::from_rdata(
                std::mem::replace(&mut owner, target),
                ttl,
                alias,
            ));
        }
        records.extend(data.map(|data| Record::from_rdata(owner.clone(), ttl, data.clone())));
        records
    }
}

fn below_service(name: &Name, services: &[&str]) -> Option<Name> {
    let host = services
        .iter()
        .find_map(|service| name.as_str().strip_prefix(service)?.strip_prefix('.'));
    Name::parse(host?).ok()
}

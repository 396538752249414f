//! Answers one query, as the `Judge` says.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use fence_core::judge::{Lookup, RecordKind, fixed_addresses, is_incidental};
use fence_core::name::Name;
use fence_core::policy::Listed;
use fence_core::uploads::Budget;
use fence_core::verdict::{Reason, Refusal};
use fence_protocol::process_lookup::{Flow, Process};
use futures_util::future::join_all;
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{self, RData, Record, RecordType};

use super::search::{Held, OWN_NAME};
use super::{Inner, Outcome};
use crate::events::{Code, Event, program_name};
use crate::runtime::lock;
use crate::upstream::{Answer, Failure, to_dns};

pub(super) struct Query<'a> {
    pub dns: &'a Inner,
    pub asked: &'a rr::Name,
    pub kind: RecordType,
    pub flow: Flow,
    pub crowded: bool,
}

impl Query<'_> {
    pub async fn answer(&self) -> Outcome {
        let state = &self.dns.state;
        let Ok(name) = Name::from_labels(self.asked.iter()) else {
            let reason = Reason::bad_name(&self.asked.iter().collect::<Vec<_>>().join(&b'.'));
            return self.block(None, reason).await;
        };
        if let Some(addresses) = fixed_addresses(&name) {
            return self.records(&Answer::own(addresses, self.kind, 0), |_| true);
        }
        let wanted = lock(&self.dns.tries).saw(&name, Instant::now());
        for held in wanted {
            let refusal = Refusal::of_lookup(Some(&held.name), None, Reason::Unlisted);
            self.report(&refusal, held.kind).await;
        }

        let kind = match self.kind {
            RecordType::A => RecordKind::Address,
            RecordType::AAAA if self.dns.ipv6 && state.upstream.host.has_ipv6() => {
                RecordKind::Address
            }
            RecordType::SRV => RecordKind::Srv,
            RecordType::TXT => RecordKind::Txt,
            RecordType::PTR => RecordKind::Ptr,
            _ => RecordKind::Other,
        };
        let lookup = loop {
            match state.judge(|judge| judge.query(&name, kind)) {
                Ok(lookup) => break lookup,
                Err(reason) if is_incidental(&name, kind) || name.as_str() == OWN_NAME => {
                    let event = Event::refusal(&Refusal::of_lookup(Some(&name), None, reason));
                    (state.events).record(event.query(self.kind).reason(Code::Incidental));
                    return Outcome::Blocked;
                }
                Err(reason) if Box::pin(self.hold(&name, &reason)).await => {}
                Err(reason) => return Box::pin(self.refuse(name, reason)).await,
            }
        };
        let mut event = Event::dns(&name, self.kind).allowed(lookup.origin().rule());
        if !lookup.is_forwarded() {
            state.events.record(event);
            return Outcome::Records(Vec::new());
        }

        let refused = |spent: &Budget| {
            let at = Refusal::of_lookup(Some(&name), None, spent.misuse().reason());
            let event = Event::refusal(&at).query(self.kind);
            (at, event)
        };
        if state.pay_for_name(&name, self.flow, refused).await.is_err() {
            return Outcome::Failed;
        }

        let began = Instant::now();
        let (process, answer) = tokio::join!(
            state.processes.identify(self.flow),
            self.resolve(lookup.origin(), &name)
        );
        event.program = program_name(process.as_ref());
        match answer {
            Ok(answer) => self.deliver(&lookup, &answer, event, process, began).await,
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
        let (state, upstream) = (&self.dns.state, &self.dns.state.upstream);
        let ask = || upstream.resolver.resolve(origin, name, self.kind);
        if !self.kind.is_ip_addr() || !upstream.is_proxied(origin.name(), None) {
            return ask().await;
        }
        // UDP goes direct, so it needs the real address, if the host can find one.
        if state.policy().udp().listed(origin.name()).is_ok()
            && let Ok(real) = ask().await
            && !real.data.is_empty()
        {
            return Ok(real);
        }
        let synthetic = upstream.synthetic_answer(origin.name(), self.kind)?;
        // An answer to libc's `example.com.corp.example` would end its search there.
        if upstream.resolver.may_be_search_try(name)
            && let Err(Failure::NoSuchName) = ask().await
        {
            return Err(Failure::NoSuchName);
        }
        Ok(synthetic)
    }

    /// The reply has only addresses that are leased, and in the kernel's set.
    async fn deliver(
        &self,
        lookup: &Lookup,
        answer: &Answer,
        event: Event,
        process: Option<Process>,
        began: Instant,
    ) -> Outcome {
        let (state, origin) = (&self.dns.state, lookup.origin().name());
        let (chain, addresses) = (&answer.chain, Vec::from_iter(answer.addresses()));
        let has_route = |addr| state.upstream.host.has_route(addr);
        let given =
            state.judge(|it| it.answer(lookup, chain, &addresses, answer.expires, has_route));
        let given = match given {
            Ok(given) => given,
            Err(reason) => return self.block(Some(origin), reason).await,
        };
        let (leased, written) = (&given.addresses, state.write_leases(self.crowded).await);
        // Not for a cached answer, whose events must stay alike to be folded.
        let arrived = answer
            .arrived
            .filter(|&at| at >= began && !leased.is_empty());
        let set_ns = arrived.map(|at| at.elapsed().as_nanos() as u64);
        join_all(given.withheld.iter().map(|it| self.report(it, self.kind))).await;
        if given.is_all_withheld() {
            return Outcome::Withheld;
        }
        if let Err(error) = written {
            let events = &state.events;
            events.notify(format!("look-ups are failing: {error}"));
            events.record(event.reason(Code::SetWrite).detail(error.to_string()));
            return Outcome::Failed;
        }
        if let Some(process) = process.filter(|_| self.kind.is_ip_addr()) {
            (state.processes).remember(&process, origin, leased.iter().copied());
            if let Some(&addr) = leased.first() {
                Box::pin(state.foretell(&process, origin, addr)).await;
            }
        }
        let (state, event) = (state.clone(), Event { set_ns, ..event }.addresses(leased));
        match set_ns {
            // A new event may have to wake the log's writer, which can wait until the reply has left.
            Some(_) => _ = tokio::spawn(async move { state.events.record(event) }),
            None => state.events.record(event),
        }
        self.records(answer, |addr| leased.contains(&addr))
    }

    async fn hold(&self, name: &Name, reason: &Reason) -> bool {
        let is_try = lock(&self.dns.tries).is_likely_try(name, Instant::now());
        let refusal = Refusal::of_lookup(Some(name), None, reason.clone());
        !is_try && self.dns.state.hold(&refusal, self.flow).await
    }

    /// What may be only a try of the search list is reported later.
    async fn refuse(&self, name: Name, reason: Reason) -> Outcome {
        if reason != Reason::Unlisted || !lock(&self.dns.tries).may_be_try(&name, Instant::now()) {
            return self.block(Some(&name), reason).await;
        }
        let program = self.dns.state.processes.name_refused(self.flow).await;
        let held = Held {
            name,
            kind: self.kind,
            program,
        };
        lock(&self.dns.tries).hold(held, Instant::now());
        self.dns.state.events.activity.notify_one();
        Outcome::Blocked
    }

    async fn block(&self, name: Option<&Name>, reason: Reason) -> Outcome {
        let refusal = Refusal::of_lookup(name, None, reason);
        self.report(&refusal, self.kind).await;
        match refusal.reason {
            // A limit passes, so the client must not remember that the name does not exist.
            Reason::Limit(_) => Outcome::Failed,
            _ => Outcome::Blocked,
        }
    }

    async fn report(&self, refusal: &Refusal, kind: RecordType) {
        let event = Event::refusal(refusal).query(kind);
        Box::pin(self.dns.state.refuse(refusal, event, self.flow)).await;
    }

    fn records(&self, answer: &Answer, is_given: impl Fn(IpAddr) -> bool) -> Outcome {
        let ttl = answer.ttl().as_secs_f64().round() as u32;
        let mut owner = self.asked.clone();
        let mut records = Vec::new();
        for target in answer.chain.iter().map(to_dns) {
            let alias = RData::CNAME(CNAME(target.clone()));
            records.push(Record::from_rdata(owner, ttl, alias));
            owner = target;
        }
        let data = (answer.data.iter()).filter(|data| data.ip_addr().is_none_or(&is_given));
        records.extend(data.map(|data| Record::from_rdata(owner.clone(), ttl, data.clone())));
        Outcome::Records(records)
    }
}

//! What DNS and the gate share: all that the `Judge` reads, and the kernel's sets that follow it.

mod ask;
mod live;
mod refuse;
mod uploads;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use fence_core::budget::NameBudget;
use fence_core::judge::Judge;
use fence_core::leases::LeaseTables;
use fence_core::policy::{Permit, Policy};
use fence_core::ruleset::Transport::{Tcp, Udp};
use fence_core::runtime_rules::RuntimeRules;
use fence_core::uploads::Budgets;
use fence_core::verdict::Refusal;
use fence_core::why::{Explanation, explain_within};
use fence_protocol::Setup;

use self::ask::Questions;
pub use self::uploads::Allowance;
use crate::events::{Events, Processes};
use crate::firewall::{SetError, SetWriter};
use crate::runtime::{go_last, lock};
use crate::upstream::Upstream;

const EXPIRE_EVERY: Duration = Duration::from_secs(60);

pub struct State {
    pub processes: Processes,
    pub questions: Questions,
    pub upstream: Upstream,
    pub events: Events,
    /// One lock, so that edits reach the kernel in the order of the tables' changes.
    tables: Mutex<Tables>,
}

struct Tables {
    policy: Arc<Policy>,
    rules: RuntimeRules,
    leases: LeaseTables,
    budget: NameBudget,
    uploads: Budgets,
    sets: SetWriter,
    local_ports: BTreeSet<u16>,
    /// The sandbox's ports that `--publish` leads to.
    published: BTreeSet<u16>,
    expired: Instant,
    /// Where the kernel's answer to the next write will be.
    next_write: Arc<OnceLock<Result<(), SetError>>>,
}

impl State {
    pub fn new(
        setup: &Setup,
        policy: Policy,
        sets: SetWriter,
        upstream: Upstream,
        events: Events,
        processes: Processes,
    ) -> Result<Self, SetError> {
        let mut tables = Tables {
            rules: RuntimeRules::new(&policy),
            uploads: Budgets::new(&policy, setup.max_upload),
            policy: Arc::new(policy),
            leases: LeaseTables::default(),
            budget: NameBudget::default(),
            sets,
            local_ports: BTreeSet::new(),
            published: setup.published.iter().copied().collect(),
            expired: Instant::now(),
            next_write: Arc::default(),
        };
        tables.write_local_ports()?;
        if setup.ask.is_some() {
            // The kernel cannot hold a connection while the user decides.
            tables.sets.pass_all_to_gate()?;
        }
        Ok(Self {
            processes,
            questions: Questions::new(setup.ask),
            upstream,
            events,
            tables: Mutex::new(tables),
        })
    }

    /// The policy of this moment. It may change at any await.
    pub fn policy(&self) -> Arc<Policy> {
        lock(&self.tables).policy.clone()
    }

    /// `ask` runs under the lock, so it must not come back to the state's tables.
    pub fn judge<T>(&self, ask: impl FnOnce(&mut Judge<'_>) -> T) -> T {
        let tables = &mut *lock(&self.tables);
        ask(&mut Judge {
            policy: &tables.policy,
            leases: &mut tables.leases,
            budget: &mut tables.budget,
            proxies: self.upstream.proxies.as_ref(),
            own: &self.upstream.host.addresses(),
            now: Instant::now(),
        })
    }

    /// `own` is the host's addresses, as far as the asker may know them.
    pub fn explain(&self, target: &str, own: &[IpAddr]) -> Result<Explanation, String> {
        let tables = &*lock(&self.tables);
        let (policy, now) = (&tables.policy, Instant::now());
        explain_within(policy, target, own, |at: &Refusal| {
            (at.name.iter()).try_for_each(|name| tables.budget.check(policy, name, now))?;
            tables.uploads.check(at)
        })
    }

    /// Returns once the kernel has acknowledged every lease that was made before the call.
    /// With `share`, the tasks that are ready first add theirs, and one write serves all.
    pub async fn write_leases(&self, share: bool) -> Result<(), SetError> {
        let write = lock(&self.tables).next_write.clone();
        if share {
            go_last().await;
        }
        (write.get().cloned()).unwrap_or_else(|| lock(&self.tables).write(&self.events))
    }

    /// A connection keeps its lease until `closed`, and uses up a "once".
    pub fn opened(&self, permit: &Permit) {
        self.change_rules(|rules| rules.spend(permit));
        let mut tables = lock(&self.tables);
        tables.leases.opened(permit, Instant::now());
        // The connection is through the kernel already, and the next answer writes again.
        let _ = tables.write(&self.events);
    }

    pub fn closed(&self, permit: &Permit) {
        lock(&self.tables).leases.closed(permit);
    }

    /// Returns the time until something may next expire.
    pub fn expire(&self) -> Duration {
        let now = Instant::now();
        self.change_rules(|rules| rules.expire(now));
        let mut tables = lock(&self.tables);
        if now >= tables.expired + EXPIRE_EVERY {
            tables.expired = now;
            tables.leases.expire(now);
            // An element that stays only lets a connection reach the gate.
            let _ = tables.write(&self.events);
        }
        let leases = tables.expired + EXPIRE_EVERY;
        let next = tables
            .rules
            .next_expiry()
            .map_or(leases, |it| it.min(leases));
        next.saturating_duration_since(now)
    }
}

impl Tables {
    fn write(&mut self, events: &Events) -> Result<(), SetError> {
        let [tcp, udp] = std::mem::take(&mut self.leases.unwritten);
        for (name, addr) in tcp.evicted.iter().chain(&udp.evicted) {
            events.evicted(name, *addr);
        }
        let written = (self.sets.apply(Tcp, &tcp.edits)).and(self.sets.apply(Udp, &udp.edits));
        let outcome = std::mem::take(&mut self.next_write);
        outcome.get_or_init(|| written).clone()
    }
}

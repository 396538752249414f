//! What DNS and the gate share: the policy, and the leases with their kernel sets.

mod live;
mod local;
mod refuse;
mod udp;

use std::collections::BTreeSet;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use fence_core::admission::{Admission, admit};
use fence_core::budget::NameBudget;
use fence_core::inspected::Inspected;
use fence_core::leases::{Changes, Leases, MAX_LEASES};
use fence_core::name::Name;
use fence_core::policy::{LeasePermit, Listed, Policy};
use fence_core::verdict::Reason;
use fence_core::why::{Explanation, explain_within};

use crate::amendments::Amendments;
use crate::ask::Questions;
use crate::events::Events;
use crate::firewall::SetWriter;
use crate::host::HostNetwork;
use crate::programs::Programs;
use crate::proxy::Uplink;
use crate::upstream::Upstream;

const EXPIRE_EVERY: Duration = Duration::from_secs(60);

pub struct Parts {
    /// The sandbox's ports that `--publish` leads to.
    pub published: Vec<u16>,
    pub uplink: Uplink,
    pub upstream: Upstream,
    pub host: HostNetwork,
    pub events: Events,
    pub programs: Programs,
    pub questions: Questions,
}

pub struct State {
    policy: Mutex<Arc<Policy>>,
    amendments: Mutex<Amendments>,
    names: Mutex<NameBudget>,
    /// The CNAME targets through which each name last led, for a deny that comes later.
    aliases: Mutex<HashMap<Name, Vec<Name>>>,
    published: Vec<u16>,
    pub programs: Programs,
    pub questions: Questions,
    pub uplink: Uplink,
    pub upstream: Upstream,
    pub host: HostNetwork,
    pub events: Events,
    /// One lock, so that edits reach the kernel in the order of the table's changes.
    book: Mutex<Book>,
}

struct Book {
    leases: Leases,
    udp_leases: Leases,
    local_ports: BTreeSet<u16>,
    sets: SetWriter,
    expired: Instant,
    /// Changes to `leases` that the kernel has yet to get, and where its word on them will be.
    unwritten: Changes,
    outcome: Arc<OnceLock<io::Result<()>>>,
}

/// Leases that are in the table, and perhaps not yet in the kernel's sets.
#[must_use]
pub struct Unwritten<'a>(&'a State, Arc<OnceLock<io::Result<()>>>);

impl Unwritten<'_> {
    /// Returns once the kernel has acknowledged every element. One write serves all that wait.
    pub fn write(self) -> io::Result<()> {
        match self.1.get() {
            Some(outcome) => copy(outcome),
            None => self.0.change(|_, _, _| {}),
        }
    }
}

fn copy(outcome: &io::Result<()>) -> io::Result<()> {
    let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
    outcome.as_ref().copied().map_err(copy)
}

impl State {
    pub fn new(policy: Policy, sets: SetWriter, parts: Parts) -> Self {
        let Parts {
            published,
            uplink,
            upstream,
            host,
            events,
            programs,
            questions,
        } = parts;
        let book = Book {
            leases: Leases::new(MAX_LEASES),
            udp_leases: Leases::new(MAX_LEASES),
            local_ports: BTreeSet::new(),
            sets,
            expired: Instant::now(),
            unwritten: Changes::default(),
            outcome: Arc::default(),
        };
        Self {
            amendments: Mutex::new(Amendments::new(&policy)),
            aliases: Mutex::default(),
            names: Mutex::default(),
            policy: Mutex::new(Arc::new(policy)),
            published,
            programs,
            questions,
            uplink,
            upstream,
            host,
            events,
            book: Mutex::new(book),
        }
    }

    /// The policy of this moment. It may change at any await.
    pub fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    /// Counts the name against its rule.
    pub fn counted(&self, listed: Listed) -> Result<Listed, Reason> {
        lock(&self.names).spend(&self.policy(), listed.name(), Instant::now())?;
        Ok(listed)
    }

    /// `own` is the host's addresses, as far as the asker may know them.
    pub fn explain(&self, target: &str, own: &[IpAddr]) -> Result<Explanation, String> {
        let policy = self.policy();
        let limits = |name: &_| lock(&self.names).check(&policy, name, Instant::now());
        explain_within(&policy, target, own, limits)
    }

    pub fn lease(&self, permits: Vec<LeasePermit>, ttl: Duration) -> Unwritten<'_> {
        let (book, now) = (&mut *lock(&self.book), Instant::now());
        for permit in permits {
            book.leases.grant(permit, ttl, now, &mut book.unwritten);
        }
        Unwritten(self, book.outcome.clone())
    }

    /// Renews a lease, and keeps it until `release`.
    pub fn occupy(&self, name: &Name, addr: IpAddr) {
        // The connection is through the kernel already, and the next answer writes again.
        let _ = self.change(|leases, now, changes| leases.used(name, addr, now, changes));
    }

    pub fn release(&self, name: &Name, addr: IpAddr) {
        lock(&self.book).leases.released(name, addr);
    }

    pub fn expire(&self) {
        self.expire_once();
        if lock(&self.book).expired.elapsed() >= EXPIRE_EVERY {
            lock(&self.book).expired = Instant::now();
            // An element that stays only lets a connection reach the gate.
            let _ = self.change(Leases::expire);
        }
    }

    pub fn admit(&self, target: SocketAddr) -> Admission {
        let own = self.host.addresses();
        let admission = admit(&self.policy(), &lock(&self.book).leases, target, &own);
        match admission {
            // Another name's rule, or an address rule, must not carry its streams unread.
            Admission::Opaque(_) if self.is_inspected(target) => Admission::Checked,
            admission => admission,
        }
    }

    fn is_inspected(&self, target: SocketAddr) -> bool {
        let is_here = |host: &Inspected| {
            host.port == target.port() && self.is_leased(&host.name, target.ip())
        };
        self.policy().inspected().iter().any(is_here)
    }

    pub fn is_leased(&self, name: &Name, addr: IpAddr) -> bool {
        lock(&self.book).leases.holds(name, addr, Instant::now())
    }

    pub fn last_holder(&self, addr: IpAddr) -> Option<Name> {
        let book = lock(&self.book);
        let holder = book.leases.last_holder(addr);
        holder.or(book.udp_leases.last_holder(addr)).cloned()
    }

    fn change(&self, change: impl FnOnce(&mut Leases, Instant, &mut Changes)) -> io::Result<()> {
        let mut book = lock(&self.book);
        let mut changes = std::mem::take(&mut book.unwritten);
        change(&mut book.leases, Instant::now(), &mut changes);
        for (name, addr) in &changes.evicted {
            self.events.evicted(name, *addr);
        }
        let outcome = book.sets.apply(&changes.edits);
        copy(std::mem::take(&mut book.outcome).get_or_init(|| outcome))
    }
}

/// A task that panicked must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

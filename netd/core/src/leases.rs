//! The addresses that DNS has handed out, and the kernel set elements behind them.
//!
//! The table decides, and the sets only follow it: each change here
//! returns the edits that bring the kernel into line.

mod chains;
mod tables;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::ops::Bound;
use std::time::{Duration, Instant};

pub use self::tables::LeaseTables;
use crate::name::Name;
use crate::policy::{LeasePermit, Mode};
use crate::ports::PortRange;

pub const MAX_LEASES: usize = 65_536;
/// Clients reconnect without asking again, so a lease outlives its TTL by this much.
pub const GRACE: Duration = Duration::from_secs(6 * 60 * 60);
const MAX_TTL: Duration = Duration::from_secs(24 * 60 * 60);
/// A wider range gets one element for the whole address, and the gate checks the port.
const MAX_LISTED_PORTS: u16 = 128;
/// Renewing an element costs a delete, which a burst of look-ups should not repeat.
const RENEW_AFTER: Duration = Duration::from_secs(1);

/// A member of a kernel set. Without a port, it stands for all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Element {
    pub addr: IpAddr,
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Must be present. With `renew`, an older timeout must give way to this one.
    Put {
        timeout: Option<Duration>,
        renew: bool,
    },
    Remove,
}

#[derive(Debug, Default)]
pub struct Changes {
    pub edits: BTreeMap<Element, Edit>,
    /// Live leases that had to make room.
    pub evicted: Vec<(Name, IpAddr)>,
}

type Key = (Name, IpAddr);
/// Counts uses, so that leases can be ordered by their last one.
type Tick = u64;

/// When something ends. `Never` sorts last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    At(Instant),
    Never,
}

struct Lease {
    permit: LeasePermit,
    end: End,
    used: Tick,
    open: u32,
}

struct Written {
    holders: u32,
    end: End,
    at: Instant,
}

pub struct Leases {
    limit: usize,
    tick: Tick,
    leases: HashMap<Key, Lease>,
    by_use: BTreeMap<Tick, Key>,
    /// Thousands of names may share an address, but they have few distinct grants.
    by_grant: BTreeMap<(IpAddr, Mode, PortRange, Tick), Name>,
    elements: HashMap<Element, Written>,
}

impl Leases {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            tick: 0,
            leases: HashMap::new(),
            by_use: BTreeMap::new(),
            by_grant: BTreeMap::new(),
            elements: HashMap::new(),
        }
    }

    /// Makes or renews a lease. Its elements are always put, so that an answer
    /// never rests on a belief about the kernel's state.
    pub fn grant(
        &mut self,
        permit: LeasePermit,
        ttl: Duration,
        now: Instant,
        changes: &mut Changes,
    ) {
        let key = (permit.name().clone(), permit.addr());
        let timed = End::At(now + ttl.min(MAX_TTL) + GRACE);
        let end_of = |mode| match mode {
            Mode::Opaque => End::Never,
            Mode::Checked => timed,
        };
        let ends = permit.grants().iter().map(|grant| end_of(grant.mode));
        let mut lease = Lease {
            end: ends.fold(timed, End::max),
            permit,
            used: 0,
            open: 0,
        };

        // Held before the old lease lets go, so that shared elements never leave the set.
        for (element, mode) in elements(&lease.permit) {
            self.hold(element, end_of(mode), now, changes);
        }
        if let Some(old) = self.remove(&key, changes) {
            (lease.end, lease.open) = (lease.end.max(old.end), old.open);
        } else if self.leases.len() >= self.limit {
            self.evict(now, changes);
        }
        self.insert(key, lease);
    }

    /// Whether `addr` is leased for `name`.
    pub fn holds(&self, name: &Name, addr: IpAddr, now: Instant) -> bool {
        self.leases
            .get(&(name.clone(), addr))
            .is_some_and(|lease| lease.end > End::At(now))
    }

    /// Each name and address, the longest unused first.
    pub fn held(&self) -> impl Iterator<Item = &(Name, IpAddr)> {
        self.by_use.values()
    }

    /// A name for which `port` of `addr` is leased as an opaque one.
    pub fn opaque_holder(&self, addr: IpAddr, port: u16) -> Option<&Name> {
        self.grants(addr)
            .find(|((_, mode, ports, _), _)| *mode == Mode::Opaque && ports.contains(port))
            .map(|(_, name)| name)
    }

    /// Every name that `addr` is leased for, some more than once.
    pub fn holders(&self, addr: IpAddr) -> impl Iterator<Item = &Name> {
        let first = (addr, Mode::Checked, PortRange::single(0), 0);
        let own = (self.by_grant.range(first..)).take_while(move |(key, _)| key.0 == addr);
        own.map(|(_, name)| name)
    }

    /// The name that `addr` was last used for.
    pub fn last_holder(&self, addr: IpAddr) -> Option<&Name> {
        self.grants(addr)
            .max_by_key(|((.., used), _)| *used)
            .map(|(_, name)| name)
    }

    /// A connection starts: the lease is renewed, and stays until it is `released`.
    pub fn used(&mut self, name: &Name, addr: IpAddr, now: Instant, changes: &mut Changes) {
        let key = (name.clone(), addr);
        let Some(mut lease) = self.take(&key) else {
            return;
        };
        lease.open += 1;
        // Renewing only now and then keeps the kernel out of the path of a connection.
        let stale = (lease.end < End::At(now + GRACE / 2)).then(|| lease.permit.clone());
        self.insert(key, lease);
        if let Some(permit) = stale {
            self.grant(permit, Duration::ZERO, now, changes);
        }
    }

    pub fn released(&mut self, name: &Name, addr: IpAddr) {
        if let Some(lease) = self.leases.get_mut(&(name.clone(), addr)) {
            lease.open = lease.open.saturating_sub(1);
        }
    }

    /// Forgets the idle leases that have ended.
    pub fn expire(&mut self, now: Instant, changes: &mut Changes) {
        let ended = self
            .leases
            .iter()
            .filter(|(_, lease)| lease.open == 0 && lease.end <= End::At(now));
        for key in ended.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(&key, changes);
        }
    }

    /// Gives each lease what `judge` now permits, and ends those that it permits nothing.
    pub fn revise(
        &mut self,
        judge: impl Fn(&Name, IpAddr) -> Option<LeasePermit>,
        now: Instant,
        changes: &mut Changes,
    ) {
        // In the order of use, which the changed leases then keep among themselves.
        for key in self.by_use.values().cloned().collect::<Vec<_>>() {
            let lease = &self.leases[&key];
            match judge(&key.0, key.1).filter(|_| lease.open > 0 || lease.end > End::At(now)) {
                Some(permit) if permit == lease.permit => {}
                Some(permit) => self.grant(permit, Duration::ZERO, now, changes),
                None => _ = self.remove(&key, changes),
            }
        }
    }

    /// The latest holder of each distinct grant on `addr`.
    fn grants(
        &self,
        addr: IpAddr,
    ) -> impl Iterator<Item = (&(IpAddr, Mode, PortRange, Tick), &Name)> {
        let mut below = (addr, Mode::Opaque, PortRange::single(u16::MAX), Tick::MAX);
        std::iter::from_fn(move || {
            let (key, name) = self
                .by_grant
                .range((Bound::Unbounded, Bound::Excluded(below)))
                .next_back()?;
            below = (key.0, key.1, key.2, 0);
            (key.0 == addr).then_some((key, name))
        })
    }

    fn evict(&mut self, now: Instant, changes: &mut Changes) {
        // Each busy lease moves to the back, so that later searches do not meet it again.
        for _ in 0..self.leases.len() {
            let Some((_, key)) = self.by_use.first_key_value() else {
                return;
            };
            let key = key.clone();
            if self.leases[&key].open == 0 {
                if self
                    .remove(&key, changes)
                    .is_some_and(|lease| lease.end > End::At(now))
                {
                    changes.evicted.push(key);
                }
                return;
            }
            if let Some(lease) = self.take(&key) {
                self.insert(key, lease);
            }
        }
    }

    fn hold(&mut self, element: Element, end: End, now: Instant, changes: &mut Changes) {
        let written = self.elements.entry(element).or_insert(Written {
            holders: 0,
            end,
            at: now,
        });
        written.holders += 1;
        let extends = match (written.end, end) {
            (End::At(old), End::At(new)) => {
                new > old && (now >= written.at + RENEW_AFTER || new > old + RENEW_AFTER)
            }
            (old, new) => new > old,
        };
        if extends {
            (written.end, written.at) = (end, now);
        }
        let timeout = match written.end {
            End::At(end) => Some(end.saturating_duration_since(now)),
            End::Never => None,
        };
        let pending = matches!(
            changes.edits.get(&element),
            Some(Edit::Remove | Edit::Put { renew: true, .. })
        );
        changes.edits.insert(
            element,
            Edit::Put {
                timeout,
                renew: extends || pending,
            },
        );
    }

    fn remove(&mut self, key: &Key, changes: &mut Changes) -> Option<Lease> {
        let lease = self.take(key)?;
        for (element, _) in elements(&lease.permit) {
            let written = self
                .elements
                .get_mut(&element)
                .expect("a lease holds its elements");
            written.holders -= 1;
            if written.holders == 0 {
                self.elements.remove(&element);
                changes.edits.insert(element, Edit::Remove);
            }
        }
        Some(lease)
    }

    fn insert(&mut self, key: Key, mut lease: Lease) {
        self.tick += 1;
        lease.used = self.tick;
        for grant in lease.permit.grants() {
            self.by_grant
                .insert((key.1, grant.mode, grant.ports, lease.used), key.0.clone());
        }
        self.by_use.insert(lease.used, key.clone());
        self.leases.insert(key, lease);
    }

    fn take(&mut self, key: &Key) -> Option<Lease> {
        let lease = self.leases.remove(key)?;
        self.by_use.remove(&lease.used);
        for grant in lease.permit.grants() {
            self.by_grant
                .remove(&(key.1, grant.mode, grant.ports, lease.used));
        }
        Some(lease)
    }
}

fn elements(permit: &LeasePermit) -> impl Iterator<Item = (Element, Mode)> + '_ {
    permit.grants().iter().flat_map(move |grant| {
        let PortRange { first, last } = grant.ports;
        let listed = last - first < MAX_LISTED_PORTS;
        let element = move |port| Element {
            addr: permit.addr(),
            port: listed.then_some(port),
        };
        (first..=if listed { last } else { first }).map(move |port| (element(port), grant.mode))
    })
}

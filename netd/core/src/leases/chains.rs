//! The CNAME chains of listed names. Some resolvers ask for a target by itself,
//! so that is answered while the chain lives. The addresses are leased to the
//! listed name, and the target opens nothing as an SNI or a Host.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::name::Name;
use crate::policy::Policy;

/// For each of the two tables, which start afresh when they are full.
const MAX_NAMES: usize = 16_384;
const MAX_ORIGINS: usize = 8;
/// A client may follow a chain whose TTL is 0.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Chains {
    /// The listed names that lead to each target, and until when.
    origins: HashMap<Name, Vec<(Name, Instant)>>,
    /// The targets through which each name last led, for a deny that comes later.
    targets: HashMap<Name, Vec<Name>>,
}

impl Chains {
    pub fn add_origin(&mut self, chain: &[Name], origin: &Name, expires: Instant) {
        if self.origins.len() + chain.len() > MAX_NAMES {
            self.origins.clear();
        }
        for target in chain {
            let known = self.origins.entry(target.clone()).or_default();
            known.retain(|(other, _)| other != origin);
            known.insert(0, (origin.clone(), expires + GRACE));
            known.truncate(MAX_ORIGINS);
        }
    }

    /// The listed names whose live chains pass through `target`.
    pub fn origins(&self, target: &Name, now: Instant) -> impl Iterator<Item = &Name> {
        let known = self.origins.get(target).into_iter().flatten();
        known.filter_map(move |(origin, end)| (*end > now).then_some(origin))
    }

    pub fn set_targets(&mut self, name: &Name, chain: &[Name]) {
        self.targets.remove(name);
        if !chain.is_empty() {
            if self.targets.len() == MAX_NAMES {
                self.targets.clear();
            }
            self.targets.insert(name.clone(), chain.to_vec());
        }
    }

    pub fn lead_through_denied(&self, policy: &Policy, name: &Name) -> bool {
        let mut targets = self.targets.get(name).into_iter().flatten();
        targets.any(|target| policy.denied(target).is_some())
    }
}

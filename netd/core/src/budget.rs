//! How many new names one rule may let out. Names under a suffix are the sandbox's to invent,
//! and each one carries its bytes to that suffix's name servers.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::name::Name;
use crate::policy::{Net, Policy};
use crate::verdict::{Reason, RuleText};

pub const BURST: usize = 10_000;
pub const REFILL: usize = 100;
pub const REFILL_EVERY: Duration = Duration::from_secs(10);
const SPENT: Reason = Reason::Limit(
    "its rule has let 10,000 new names through, and now takes 100 more every 10 s; try again then, or allow the name itself",
);

#[derive(Default)]
pub struct NameBudget {
    rules: HashMap<RuleText, Account>,
    hasher: RandomState,
}

struct Account {
    left: usize,
    refilled: Instant,
    /// Keyed hashes, since a name may be 253 bytes. When the first set is full it becomes the
    /// second, so a name that is still in use is never forgotten.
    known: [HashSet<u64>; 2],
}

impl NameBudget {
    /// What `spend` would say.
    pub fn check(&self, policy: &Policy, name: &Name, now: Instant) -> Result<(), Reason> {
        match payer(policy, name).and_then(|rule| self.rules.get(&rule)) {
            Some(it) if it.at(now).0 == 0 && !it.knows(self.hasher.hash_one(name)) => Err(SPENT),
            _ => Ok(()),
        }
    }

    /// A name that was used lately costs nothing, and nor does one that a rule spells out.
    pub fn spend(&mut self, policy: &Policy, name: &Name, now: Instant) -> Result<(), Reason> {
        let Some(rule) = payer(policy, name) else {
            return Ok(());
        };
        let name = self.hasher.hash_one(name);
        let account = self.rules.entry(rule).or_insert_with(|| Account {
            left: BURST,
            refilled: now,
            known: Default::default(),
        });
        (account.left, account.refilled) = account.at(now);
        if !account.knows(name) {
            account.left = account.left.checked_sub(1).ok_or(SPENT)?;
        }
        if account.known[0].insert(name) && account.known[0].len() == BURST {
            account.known[1] = std::mem::take(&mut account.known[0]);
        }
        Ok(())
    }
}

/// The rule that a name counts against. Where everything is open, there is nothing to bound.
fn payer(policy: &Policy, name: &Name) -> Option<RuleText> {
    let is_bounded = policy.options().net == Net::Allow && !policy.is_tracing();
    let listed = policy.resolvable(name).ok()?;
    (is_bounded && !policy.spells_out(name)).then(|| listed.rule().clone())
}

impl Account {
    fn knows(&self, name: u64) -> bool {
        self.known.iter().any(|names| names.contains(&name))
    }

    /// What is left at `now`, and the time of the last refill.
    fn at(&self, now: Instant) -> (usize, Instant) {
        let elapsed = now.saturating_duration_since(self.refilled);
        let refills = (elapsed.as_secs() / REFILL_EVERY.as_secs()) as u32;
        let left = (self.left + REFILL * refills as usize).min(BURST);
        (left, self.refilled + REFILL_EVERY * refills)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::Rule;

    #[test]
    fn a_rule_has_a_burst_and_then_a_rate_and_names_in_use_always_pass() {
        let rules = ["a.test", "b.test", "ssh://own.a.test"].map(|it| Rule::parse(it).unwrap());
        let policy = Policy::new(rules.into(), Default::default());
        let (mut budget, start) = (NameBudget::default(), Instant::now());
        let mut passes = |name: &str, periods: u32| {
            let (name, now) = (Name::parse(name).unwrap(), start + REFILL_EVERY * periods);
            let foretold = budget.check(&policy, &name, now);
            assert_eq!(budget.spend(&policy, &name, now), foretold);
            foretold.is_ok()
        };
        for (periods, expected) in [(0, BURST), (1, REFILL), (4, 3 * REFILL), (9999, BURST)] {
            let fresh = |n| format!("n{n}-{periods}.a.test");
            let passed = (0..).take_while(|n| passes(&fresh(*n), periods)).count();
            assert_eq!(passed, expected);
            for name in ["n0-0.a.test", "a.test", "own.a.test", "x.b.test"] {
                assert!(passes(name, periods), "{name} after {periods}");
            }
        }
    }
}

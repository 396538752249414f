//! Tells a resolver's search-list tries from names that a program wanted.
//!
//! Asked for `api.a.test`, libc may also try `api.a.test.corp.example`. That is
//! refused like any unlisted name, but suggesting a rule for it would mislead.
//! `wiki.corp.example` may be really wanted, though. The sign of a try is that
//! the same stem is asked for in another form just before or after, and the sign
//! of a wanted name is that it is tried with a suffix itself. So the report
//! waits a moment. The refusal itself never waits.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use fence_core::name::Name;
use hickory_proto::rr::RecordType;

/// The sandbox's host name. Its hosts file has no IPv6 address for that, as on most machines, so
/// libc asks for one in passing.
pub const OWN_NAME: &str = "fence";
const WAIT: Duration = Duration::from_millis(500);
/// A try may follow a slow upstream answer for the bare name.
const MEMORY: Duration = Duration::from_secs(10);
const MAX_HELD: usize = 4096;
const MAX_STEMS: usize = 16_384;

pub struct SearchTries {
    suffixes: Vec<Name>,
    stems: HashMap<String, Sightings>,
    held: VecDeque<(Held, Instant)>,
}

/// The last two different names that had one stem.
struct Sightings {
    last: (Name, Instant),
    other: Option<Instant>,
}

/// An unlisted name that was refused, and may be a try.
pub struct Held {
    pub name: Name,
    pub kind: RecordType,
    pub program: Option<String>,
}

impl SearchTries {
    pub fn new(suffixes: Vec<Name>) -> Self {
        Self {
            suffixes,
            stems: HashMap::new(),
            held: VecDeque::new(),
        }
    }

    /// Returns the held names that this query shows to be wanted.
    pub fn saw(&mut self, name: &Name, now: Instant) -> Vec<Held> {
        if self.suffixes.is_empty() {
            return Vec::new();
        }
        if self.stems.len() > MAX_STEMS {
            self.stems.clear();
        }
        for stem in stems(&self.suffixes, name).chain([name.as_str()]) {
            let fresh = Sightings {
                last: (name.clone(), now),
                other: None,
            };
            let seen = self.stems.entry(stem.to_owned()).or_insert(fresh);
            if seen.last.0 != *name {
                seen.other = Some(seen.last.1);
            }
            seen.last = (name.clone(), now);
        }
        let is_stem = |(held, _): &(Held, _)| {
            stems(&self.suffixes, name).any(|stem| stem == held.name.as_str())
        };
        let mut wanted = Vec::new();
        while let Some(index) = self.held.iter().position(is_stem) {
            wanted.extend(self.held.remove(index).map(|(held, _)| held));
        }
        wanted
    }

    pub fn may_be_try(&self, name: &Name, now: Instant) -> bool {
        stems(&self.suffixes, name).next().is_some()
            && !self.seen_otherwise(name.as_str(), name, now)
            && self.held.len() < MAX_HELD
    }

    /// For `--ask`, which cannot wait and see. A stem of one label is taken to be a short name.
    pub fn is_likely_try(&self, name: &Name, now: Instant) -> bool {
        self.may_be_try(name, now)
            && (self.was_try(name, now)
                || stems(&self.suffixes, name).all(|stem| stem.contains('.') || stem == OWN_NAME))
    }

    pub fn hold(&mut self, held: Held, now: Instant) {
        self.held.push_back((held, now));
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Those that have waited long enough by `now`, or all, and whether each was a try.
    pub fn settle(&mut self, now: Option<Instant>) -> Vec<(Held, bool)> {
        let due = self
            .held
            .iter()
            .take_while(|(_, at)| now.is_none_or(|now| *at + WAIT <= now))
            .count();
        let due: Vec<_> = self.held.drain(..due).collect();
        due.into_iter()
            .map(|(held, at)| (self.was_try(&held.name, at), held))
            .map(|(was_try, held)| (held, was_try))
            .collect()
    }

    fn was_try(&self, name: &Name, at: Instant) -> bool {
        stems(&self.suffixes, name).any(|stem| self.seen_otherwise(stem, name, at))
    }

    /// Whether `stem` was asked for, around `at`, in a form other than `name`.
    fn seen_otherwise(&self, stem: &str, name: &Name, at: Instant) -> bool {
        let other = self.stems.get(stem).and_then(|seen| {
            if seen.last.0 == *name {
                seen.other
            } else {
                Some(seen.last.1)
            }
        });
        other.is_some_and(|other| other + MEMORY >= at)
    }
}

fn stems<'a>(suffixes: &'a [Name], name: &'a Name) -> impl Iterator<Item = &'a str> {
    suffixes
        .iter()
        .filter_map(|suffix| name.strip_suffix(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for each name, all refused. Returns those reported while the program waits, and later.
    fn reported(names: &[&str]) -> [Vec<String>; 2] {
        let suffixes = ["svc.corp.test", "corp.test"].map(|suffix| Name::parse(suffix).unwrap());
        let mut tries = SearchTries::new(suffixes.into());
        let now = Instant::now();
        let mut at_once = Vec::new();
        for name in names.iter().map(|name| Name::parse(name).unwrap()) {
            at_once.extend(
                tries
                    .saw(&name, now)
                    .iter()
                    .map(|held| held.name.to_string()),
            );
            match tries.may_be_try(&name, now) {
                true => tries.hold(
                    Held {
                        name,
                        kind: RecordType::A,
                        program: None,
                    },
                    now,
                ),
                false => at_once.push(name.to_string()),
            }
        }
        assert!(tries.settle(Some(now)).is_empty());
        let later = tries
            .settle(Some(now + WAIT))
            .into_iter()
            .filter(|(_, was_try)| !was_try);
        [
            at_once,
            later.map(|(held, _)| held.name.to_string()).collect(),
        ]
    }

    #[test]
    fn tries_before_or_after_the_bare_name_are_not_reported() {
        assert_eq!(
            reported(&["a.test.svc.corp.test", "a.test.corp.test", "a.test"]),
            [vec!["a.test"], vec![]]
        );
        assert_eq!(
            reported(&["a.test", "a.test.svc.corp.test", "a.test.corp.test"]),
            [vec!["a.test"], vec![]]
        );
    }

    #[test]
    fn a_wanted_name_under_a_suffix_is_reported() {
        assert_eq!(
            reported(&["wiki.corp.test", "wiki.corp.test.corp.test"]),
            [vec!["wiki.corp.test"], vec![]]
        );
        assert_eq!(
            reported(&["wiki.corp.test.corp.test", "wiki.corp.test"]),
            [vec!["wiki.corp.test"], vec![]]
        );
        assert_eq!(
            reported(&["wiki.corp.test"]),
            [vec![], vec!["wiki.corp.test"]]
        );
    }
}

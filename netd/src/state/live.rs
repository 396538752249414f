//! Changes to the policy while the run lives, and the kernel's part in them.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use fence_core::leases::Edit;
use fence_core::policy::Policy;
use fence_core::rule::Rule;
use fence_core::ruleset::{GATE_PORT, Transport};
use fence_core::runtime_rules::{RuntimeRules, is_undecided};
use fence_core::uploads::without_size;
use fence_core::verdict::{Reason, Refusal};
use fence_protocol::control::Decision;

use super::{State, Tables};
use crate::events::{Code, Verdict};
use crate::firewall::SetError;
use crate::runtime::{BoxError, lock};

const DNS_PORT: u16 = 53;

impl State {
    /// Returns once the kernel's sets follow the new rules.
    pub fn add_rules(&self, rules: &[Rule]) -> Result<(), BoxError> {
        let tables = &mut *lock(&self.tables);
        let openings = tables.rules.add(&tables.policy, rules)?;
        if rules.iter().any(|rule| !rule.is_deny()) {
            // The user is about to be told that these are allowed, so no spent budget may refuse them.
            tables.budget = Default::default();
        }
        self.events.rules_added(rules, Code::Added);
        self.revise(tables)?;
        let added = HashSet::<String>::from_iter(
            rules
                .iter()
                .map(|it| without_size(&it.to_string()).to_owned()),
        );
        let own = self.upstream.host.addresses();
        self.events.revise_summary(|refusal, row| {
            let is_added = |rule: &str| added.contains(without_size(rule));
            verdict_now(
                &tables.policy,
                refusal,
                &own,
                row.suggestion.as_deref().is_some_and(is_added),
            )
        });
        let forever = Edit::Put {
            timeout: None,
            renew: false,
        };
        let edits = openings.udp.iter().map(|&it| (it, forever)).collect();
        tables.sets.apply(Transport::Udp, &edits)?;
        if openings.all_tcp {
            tables.sets.pass_all_to_gate()?;
        }
        Ok(())
    }

    pub fn answer(&self, id: u64, decision: Decision) -> Result<(), BoxError> {
        let rules =
            (self.questions.rules_of(id)).ok_or("that question has been decided already")?;
        match decision {
            Decision::Run => self.add_rules(&rules),
            // A budget is for the whole run.
            Decision::Once if rules.iter().any(|it| it.upload().is_some()) => {
                self.add_rules(&rules)
            }
            Decision::Once => {
                self.events.rules_added(&rules, Code::AddedOnce);
                let tables = &mut *lock(&self.tables);
                tables.rules.add_once(rules, Instant::now());
                Ok(self.revise(tables)?)
            }
            Decision::No => {
                self.questions.decline(id);
                Ok(())
            }
        }
    }

    /// `change` takes rules away, and returns whether it did. The gate then refuses, even if the
    /// kernel could not be told.
    pub(super) fn change_rules(&self, change: impl FnOnce(&mut RuntimeRules) -> bool) {
        let tables = &mut *lock(&self.tables);
        if change(&mut tables.rules) {
            let _ = self.revise(tables);
        }
    }

    /// Takes the port from any `localhost` rule that has it.
    pub fn publish(&self, port: u16) -> Result<(), SetError> {
        let tables = &mut *lock(&self.tables);
        tables.published.insert(port);
        tables.write_local_ports()
    }

    /// The ports of the sandbox's loopback that lead to the host's.
    pub fn local_ports(&self) -> BTreeSet<u16> {
        lock(&self.tables).local_ports.clone()
    }

    fn revise(&self, tables: &mut Tables) -> Result<(), SetError> {
        tables.policy = Arc::new(tables.rules.apply_to(&tables.policy));
        self.events.show_policy(&tables.policy);
        tables.uploads.revise(&tables.policy);
        let own = self.upstream.host.addresses();
        tables.leases.revise(&tables.policy, &own, Instant::now());
        let written = (tables.write(&self.events)).and(tables.write_local_ports());
        // Last, so that whoever was held finds the leases ready.
        self.questions.drop_decided(|refusal, spent| match spent {
            Some(spent) => !tables.uploads.is_raised(spent),
            None => is_undecided(&tables.policy, refusal, &own),
        });
        written
    }
}

/// What the policy says of an earlier refusal, now that it has further rules.
fn verdict_now(
    policy: &Policy,
    refusal: &Refusal,
    own: &[IpAddr],
    has_suggested: bool,
) -> Option<Verdict> {
    let reason = match (&refusal.name, refusal.addr, refusal.port) {
        (Some(name), _, Some(port)) => policy.name_port(name, port).err(),
        (Some(name), _, None) => policy.resolvable(name).err(),
        (None, Some(addr), Some(port)) => policy.dial_address((addr, port).into(), own).err(),
        _ => return None,
    };
    match (reason, &refusal.reason) {
        (Some(Reason::Denied(_)), _) => Some(Verdict::Deny),
        (None, Reason::Unlisted | Reason::Port) => Some(Verdict::Allow),
        _ => has_suggested.then_some(Verdict::Allow),
    }
}

impl Tables {
    /// Keeps the kernel's set of `localhost` ports in step with the policy.
    pub(super) fn write_local_ports(&mut self) -> Result<(), SetError> {
        // A published port must stay the sandbox's, or its connections would go round in a circle.
        let is_free =
            |port: &u16| ![GATE_PORT, DNS_PORT].contains(port) && !self.published.contains(port);
        let wanted: BTreeSet<u16> = self.policy.local_ports().filter(is_free).collect();
        let gone: Vec<_> = self.local_ports.difference(&wanted).copied().collect();
        let new: Vec<_> = wanted.difference(&self.local_ports).copied().collect();
        self.local_ports = wanted;
        self.sets.edit_local(true, &gone)?;
        self.sets.edit_local(false, &new)
    }
}

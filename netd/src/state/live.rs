//! Changes to the policy while the run lives.

use std::net::SocketAddr;
use std::sync::Arc;

use fence_core::name::Name;
use fence_core::policy::{Net, Permit, Policy};
use fence_core::rule::{Host, Rule, Scheme};
use fence_core::verdict::{Reason, Refusal};

use super::udp::live_elements;
use super::{State, lock};
use crate::control::Decision;
use crate::events::Code;

const MAX_ALIASES: usize = 16_384;

impl State {
    /// Returns once the kernel's sets follow the new rules.
    pub fn add_rules(&self, rules: &[Rule]) -> Result<(), String> {
        if self.policy().options().net == Net::None {
            return Err("the run has --net none, which no rule changes".to_owned());
        }
        let policy = self.policy();
        if let Some((rule, conflict)) =
            (rules.iter()).find_map(|it| Some((it, policy.conflict(it)?)))
        {
            return Err(format!(
                "{rule}: {}, and a live run's inspected hosts are fixed",
                conflict.cause
            ));
        }
        let for_udp = live_elements(rules)?;
        lock(&self.amendments).add(rules)?;
        if rules.iter().any(|rule| !rule.is_deny()) {
            // The user has just been told that these are allowed, so no spent budget may refuse them.
            *lock(&self.names) = Default::default();
        }
        rules
            .iter()
            .for_each(|rule| self.events.rule_added(rule, Code::Added));
        self.revise()?;
        self.open_udp(for_udp).map_err(set_write)?;
        // The kernel's address rules are fixed, so from here on the gate judges addresses.
        if rules.iter().any(|rule| {
            !rule.is_deny() && rule.scheme() != Scheme::Udp && matches!(rule.host(), Host::Net(_))
        }) {
            self.pass_all_to_gate()?;
        }
        Ok(())
    }

    pub fn answer(&self, id: u64, decision: Decision) -> Result<(), String> {
        let rules = self
            .questions
            .rules_of(id)
            .ok_or("that question has been decided already")?;
        match decision {
            Decision::Run => self.add_rules(&rules),
            Decision::Once => {
                rules
                    .iter()
                    .for_each(|rule| self.events.rule_added(rule, Code::AddedOnce));
                lock(&self.amendments).add_once(rules);
                self.revise()
            }
            Decision::No => {
                self.questions.decline(id);
                Ok(())
            }
        }
    }

    pub fn note_chain(&self, name: &Name, chain: &[Name]) {
        let mut aliases = lock(&self.aliases);
        if chain.is_empty() {
            aliases.remove(name);
        } else if aliases.get(name).is_none_or(|known| known != chain) {
            if aliases.len() == MAX_ALIASES {
                aliases.clear();
            }
            aliases.insert(name.clone(), chain.to_vec());
        }
    }

    /// Whether a name that this one led through has been denied since.
    pub fn leads_through_denied(&self, policy: &Policy, name: &Name) -> bool {
        let aliases = lock(&self.aliases);
        let mut targets = aliases.get(name).into_iter().flatten();
        targets.any(|target| policy.denied(target).is_some())
    }

    pub fn pass_all_to_gate(&self) -> Result<(), String> {
        lock(&self.book).sets.pass_all_to_gate().map_err(set_write)
    }

    /// A connection uses up a "once". The connection itself lives on.
    pub fn spend_once(&self, permit: &Permit) {
        if lock(&self.amendments).spend(permit) {
            let _ = self.revise();
        }
    }

    pub(super) fn expire_once(&self) {
        if lock(&self.amendments).expire() {
            let _ = self.revise();
        }
    }

    fn revise(&self) -> Result<(), String> {
        let policy = Arc::new(lock(&self.amendments).apply_to(&self.policy()));
        *lock(&self.policy) = policy.clone();
        self.events.show_policy(&policy);
        let own = self.host.addresses();
        let judge = |name: &_, addr| {
            let permit = policy.lease(&policy.listed(name).ok()?, addr, &own).ok();
            permit.filter(|_| !self.leads_through_denied(&policy, name))
        };
        let written = self.change(|leases, now, changes| leases.revise(judge, now, changes));
        let written = written
            .and(self.write_local_ports())
            .and(self.revise_udp(&own));
        // Last, so that whoever was held finds the leases ready.
        self.questions
            .drop_decided(|refusal| is_undecided(&policy, refusal, &own));
        written.map_err(set_write)
    }
}

pub(super) fn is_undecided(policy: &Policy, refusal: &Refusal, own: &[std::net::IpAddr]) -> bool {
    let reason = match (&refusal.name, refusal.addr, refusal.port) {
        (Some(name), _, Some(port)) => policy.name_port(name, port).err(),
        (Some(name), _, None) => policy.resolvable(name).err(),
        (None, Some(addr), Some(port)) => {
            policy.dial_address(SocketAddr::new(addr, port), own).err()
        }
        _ => None,
    };
    matches!(reason, Some(Reason::Unlisted | Reason::Port))
}

fn set_write(error: std::io::Error) -> String {
    format!("cannot write to the sandbox's nftables sets: {error}")
}

//! The rules that are added while a run lives, by `fence allow`, `fence deny` or an answer to `--ask`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::leases::Element;
use crate::policy::{Net, Permit, Policy};
use crate::rule::{Host, Rule, Scheme};
use crate::verdict::{Reason, Refusal, Via};

const MAX_ADDED: usize = 10_000;
/// A "once" that no connection has used by then is gone.
const ONCE_FOR: Duration = Duration::from_secs(5 * 60);

pub struct RuntimeRules {
    /// How many of the policy's rules it started with.
    original: usize,
    added: Vec<Rule>,
    once: Vec<(Rule, Instant)>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddError {
    #[error("the run has --net none, which no rule changes")]
    Offline,
    #[error("{0}: {1}, and a live run's inspected hosts are fixed")]
    Inspection(Rule, String),
    #[error(
        "{0}: a live run takes UDP rules for names and single addresses; start it again with this one"
    )]
    UdpNetwork(Rule),
    #[error("{0}: no upload budget can hold in a trace, or under --net full")]
    Unbounded(Rule),
    #[error("a run takes at most {MAX_ADDED} further rules")]
    TooMany,
}

/// What the kernel, whose address rules are fixed, needs for new ones.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Openings {
    /// From now on the gate has to judge every TCP address.
    pub all_tcp: bool,
    /// Passing all UDP to the gate would turn every refusal into a time-out.
    pub udp: Vec<Element>,
}

impl RuntimeRules {
    pub fn new(policy: &Policy) -> Self {
        Self {
            original: policy.rules().len(),
            added: Vec::new(),
            once: Vec::new(),
        }
    }

    /// Adds all of `rules`, or none.
    pub fn add(&mut self, policy: &Policy, rules: &[Rule]) -> Result<Openings, AddError> {
        if policy.options().net == Net::None {
            return Err(AddError::Offline);
        } else if self.added.len() + rules.len() > MAX_ADDED {
            return Err(AddError::TooMany);
        }
        let mut openings = Openings::default();
        for rule in rules {
            if let Some(conflict) = policy.conflict(rule) {
                return Err(AddError::Inspection(rule.clone(), conflict.cause));
            }
            if (policy.options().net == Net::Full || policy.is_tracing())
                && rule.upload().is_some_and(|it| it.bytes().is_some())
            {
                return Err(AddError::Unbounded(rule.clone()));
            }
            match rule.host() {
                _ if rule.is_deny() => {}
                Host::Net(_) if rule.scheme() != Scheme::Udp => openings.all_tcp = true,
                Host::Net(net) if net.prefix_len() < net.max_prefix_len() => {
                    return Err(AddError::UdpNetwork(rule.clone()));
                }
                Host::Net(net) => openings.udp.push(Element {
                    addr: net.addr(),
                    port: (rule.ports().filter(|it| it.first == it.last)).map(|it| it.first),
                }),
                _ => {}
            }
        }
        for rule in rules {
            // `fence allow X` undoes `fence deny X`. A deny that the run started with stays.
            let deny = rule.clone().into_deny();
            self.added.retain(|old| old != rule && *old != deny);
            self.added.push(rule.clone());
        }
        Ok(openings)
    }

    /// For the next connection alone.
    pub fn add_once(&mut self, rules: Vec<Rule>, now: Instant) {
        (self.once).extend(rules.into_iter().map(|rule| (rule, now + ONCE_FOR)));
    }

    /// If a "once" let this through, ends each one for that host. Returns whether one did.
    pub fn spend(&mut self, permit: &Permit) -> bool {
        let allowed_it = |rule: &Rule| rule.to_string() == **permit.rule();
        self.once.iter().any(|(rule, _)| allowed_it(rule))
            && self.keep_once(|(rule, _)| match rule.host() {
                Host::Exact(name) => permit.name() != Some(name),
                Host::Net(net) => !net.contains(&permit.target().ip()),
                Host::Localhost => !allowed_it(rule),
                _ => true,
            })
    }

    /// Returns whether any "once" has ended.
    pub fn expire(&mut self, now: Instant) -> bool {
        self.keep_once(|(_, end)| *end > now)
    }

    /// When the first "once" ends, if it is not used.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.once.iter().map(|(_, end)| *end).min()
    }

    pub fn apply_to(&self, policy: &Policy) -> Policy {
        let rules = policy.rules()[..self.original].iter().chain(&self.added);
        let once = self.once.iter().map(|(rule, _)| rule);
        // The latest budget that was added takes the place of those for the same scope.
        let budget = |rule: &Rule| Some((rule.upload_scope(), rule.upload()?));
        let budgets: HashMap<_, _> = self.added.iter().filter_map(budget).collect();
        let revised = |rule: &Rule| match rule
            .upload()
            .and_then(|_| budgets.get(&rule.upload_scope()))
        {
            Some(&upload) => rule.clone().with_upload(Some(upload)),
            None => rule.clone(),
        };
        policy.with_rules(rules.chain(once).map(revised).collect())
    }

    fn keep_once(&mut self, keep: impl FnMut(&(Rule, Instant)) -> bool) -> bool {
        let before = self.once.len();
        self.once.retain(keep);
        self.once.len() < before
    }
}

/// What a yes to `--ask` adds: the narrowest rules for a destination that is merely unlisted.
pub fn rules_to_ask(refusal: &Refusal) -> Option<Vec<Rule>> {
    let texts = match (&refusal.reason, refusal.via, &refusal.name) {
        // The port is not known yet. Any but these two is a question of its own.
        (Reason::Unlisted, Via::Dns, Some(name)) => {
            vec![format!("https://{name}"), format!("http://{name}")]
        }
        (Reason::Unlisted | Reason::Port, ..) => vec![refusal.suggestion()?],
        _ => return None,
    };
    texts.iter().map(|text| Rule::parse(text).ok()).collect()
}

/// Whether the policy still neither allows nor denies what was refused.
pub fn is_undecided(policy: &Policy, refusal: &Refusal, own: &[IpAddr]) -> bool {
    let reason = match (&refusal.name, refusal.addr, refusal.port) {
        (Some(name), _, Some(port)) => policy.name_port(name, port).err(),
        (Some(name), _, None) => policy.resolvable(name).err(),
        (None, Some(addr), Some(port)) => policy.dial_address((addr, port).into(), own).err(),
        _ => None,
    };
    matches!(reason, Some(Reason::Unlisted | Reason::Port))
}

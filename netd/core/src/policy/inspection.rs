//! Inspected hosts: the verdict on each request, and the rules that would lead around it.

use std::collections::HashMap;

use super::{Mode, Net, Policy, index};
use crate::inspected::Inspected;
use crate::name::Name;
use crate::request::Asked;
use crate::rule::{Host, Rule, RuleError, Scheme};
use crate::verdict::{Reason, RuleText};

#[derive(Clone, Debug, Default)]
pub(super) struct Inspection {
    pub hosts: Vec<Inspected>,
    /// Those that began with an allow rule for requests. A later one must not shut what was open.
    limited: Vec<Inspected>,
}

pub(super) type RequestRules = HashMap<Inspected, Vec<(Rule, RuleText)>>;

impl Policy {
    /// Opens these hosts, on these ports alone, to requests that the gate has read.
    pub fn inspecting(self, mut hosts: Vec<Inspected>) -> Self {
        if hosts.is_empty() {
            return self;
        }
        hosts.sort();
        hosts.dedup();
        let allows = |host: &&Inspected| self.request_rules(host).any(|(it, _)| !it.is_deny());
        let limited = hosts.iter().filter(allows).cloned().collect();
        let inspection = Inspection { hosts, limited };
        Self::build(self.rules, self.options, self.tracing, inspection)
            .behind_proxy(self.index.addresses.synthetic)
    }

    pub fn inspected(&self) -> &[Inspected] {
        &self.inspection.hosts
    }

    pub fn inspects(&self, name: &Name, port: u16) -> bool {
        (self.inspected().iter()).any(|host| host.name == *name && host.port == port)
    }

    /// Whether the run needs a CA certificate.
    pub fn is_inspecting(&self) -> bool {
        !self.inspected().is_empty() && self.options.net != Net::None
    }

    /// Whether only the requests that a rule allows pass.
    pub fn is_limited(&self, host: &Inspected) -> bool {
        self.inspection.limited.contains(host)
    }

    pub fn has_request_rules(&self, host: &Inspected) -> bool {
        self.index.requests.contains_key(host)
    }

    /// The rule that allows the request.
    pub fn request(&self, host: &Inspected, asked: &Asked) -> Result<RuleText, Reason> {
        let listed = self.name_port(&host.name, host.port)?;
        match (self.request_rule(host, asked)?, &asked.path) {
            (Some(rule), _) => Ok(rule.clone()),
            _ if self.tracing => Ok(index::TRACE.into()),
            _ if !self.is_limited(host) => Ok(listed.rule),
            (None, Err(ambiguity)) => Err(Reason::Protocol(ambiguity)),
            (None, Ok(_)) => Err(Reason::Request(Box::new(asked.clone()))),
        }
    }

    /// By request rules alone, whether or not the host is inspected.
    pub fn request_rule(
        &self,
        host: &Inspected,
        asked: &Asked,
    ) -> Result<Option<&RuleText>, Reason> {
        let mut allowed = None;
        for (rule, text) in self.request_rules(host) {
            let deny = rule.is_deny();
            match rule.request().map(|pattern| pattern.covers(asked, deny)) {
                Some(Ok(true)) if deny => return Err(Reason::Denied(text.clone())),
                Some(Err(ambiguity)) if deny => return Err(Reason::Protocol(ambiguity)),
                Some(Ok(true)) => allowed = allowed.or(Some(text)),
                _ => {}
            }
        }
        Ok(allowed)
    }

    pub(crate) fn request_rules(
        &self,
        host: &Inspected,
    ) -> impl Iterator<Item = &(Rule, RuleText)> {
        self.index.requests.get(host).into_iter().flatten()
    }

    /// Why the rule cannot stand beside this policy's inspected hosts, or without one.
    pub fn conflict(&self, rule: &Rule) -> Option<RuleError> {
        if rule.request().is_some() {
            let host = Inspected::of(rule).filter(|it| !self.inspected().contains(it))?;
            let bang = if rule.is_deny() { "!" } else { "" };
            return Some(RuleError::new(
                "a rule cannot hold a path or a method unless its host is inspected",
                format!(
                    "write {bang}https://{host} for the whole host, or inspect it: --inspect {host}, or network.inspect"
                ),
            ));
        }
        let opens = !rule.is_deny() && self.options.net != Net::None;
        let mut hosts = self.inspected().iter().filter(|_| opens);
        let (host, deny) = hosts.find_map(|host| Some((host, self.way_around(rule, host)?)))?;
        let fix = match deny {
            Some(deny) => format!("drop or narrow the rule, or add --deny {deny}"),
            None => "drop or narrow the rule".to_owned(),
        };
        let cause = format!("it would reach {} without inspection", host.name);
        Some(RuleError::new(cause, fix))
    }

    /// With the deny rule that would close it, if one can without shutting the host.
    fn way_around(&self, rule: &Rule, host: &Inspected) -> Option<Option<String>> {
        let name = &host.name;
        if !rule.host().covers(name) {
            return None;
        }
        let is_open = |policy: &Self, port| policy.index.names.find(name).deny(port).is_none();
        if let (Scheme::Udp, Some(ports)) = (rule.scheme(), rule.ports()) {
            let open = (ports.first..=ports.last).any(|port| is_open(self.udp(), port));
            return open.then(|| Some(format!("udp://{name}:{ports}")));
        }
        let is_inspected = |port| self.inspects(name, port);
        // A checked port that a rule opens in passing is simply shut.
        let is_named = rule.ports().is_some()
            && matches!(rule.host(), Host::Exact(own) | Host::Tree(own) if own == name);
        let grant = index::grants(rule).into_iter().find(|grant| {
            let mut ports = grant.ports.first..=grant.ports.last;
            let counts = grant.mode == Mode::Opaque || is_named && !is_inspected(grant.ports.first);
            counts && ports.any(|port| is_open(self, port))
        })?;
        let ports = rule.ports().unwrap_or(grant.ports);
        Some((!ports.contains(host.port)).then(|| format!("tcp://{name}:{ports}")))
    }
}

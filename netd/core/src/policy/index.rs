//! Turns rules and options into tables. What a scheme, a missing port or
//! `--net full` means is settled here, so that a verdict only looks things up.

use std::collections::BTreeSet;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::addresses::AddressIndex;
use super::inspection::RequestRules;
use super::names::NameIndex;
use super::portmap::PortMap;
use super::{Grant, Mode, Net, Options};
use crate::guard::LOOPBACK;
use crate::inspected::Inspected;
use crate::ports::PortRange;
use crate::rule::{Host, Rule, Scheme};
use crate::verdict::RuleText;

/// Stands where a rule would, for what only a trace allows.
pub(super) const TRACE: &str = "trace";
const WEB_PORTS: [u16; 2] = [80, 443];

#[derive(Debug, Default)]
pub(super) struct Index {
    pub names: NameIndex,
    pub addresses: AddressIndex,
    pub address_rules: Vec<(bool, IpNet, PortRange)>,
    pub checked_ports: Vec<u16>,
    /// The allowed ports of the host's loopback.
    pub local: PortMap,
    pub requests: RequestRules,
}

impl Index {
    pub fn new(rules: &[Rule], options: Options, tracing: bool, inspected: &[Inspected]) -> Self {
        let mut index = Self::default();
        match options.net {
            Net::None => return index,
            Net::Full => index.open_everything(),
            Net::Allow if tracing => index.open_public(),
            Net::Allow if options.gate => index.checked_ports = checked_ports(rules, inspected),
            Net::Allow => {}
        }
        for rule in rules.iter().filter(|rule| rule.scheme() != Scheme::Udp) {
            index.add(rule, options);
        }
        for host in inspected {
            let text = RuleText::from(format!("--inspect {host}"));
            index.names.add(&Host::Exact(host.name.clone()), |group| {
                group.inspected.add(PortRange::single(host.port), &text)
            });
        }
        index.names.seal();
        index.addresses.seal();
        index.local.seal();
        index
    }

    /// The tables for UDP, which only `udp://` rules open, in every mode. A deny
    /// with no scheme covers UDP too.
    pub fn for_udp(rules: &[Rule], options: Options) -> Self {
        let mut index = Self::default();
        let is_udp = |rule: &Rule| rule.scheme() == Scheme::Udp && *rule.host() != Host::Localhost;
        if options.net == Net::None || !rules.iter().any(is_udp) {
            return index;
        }
        for rule in rules {
            match (rule.host(), rule.ports()) {
                _ if rule.is_deny() && rule.scheme() == Scheme::Bare => index.add(rule, options),
                _ if !is_udp(rule) => {}
                (host, Some(ports)) if !rule.is_deny() && !matches!(host, Host::Net(_)) => {
                    let text = RuleText::from(rule.to_string());
                    index
                        .names
                        .add(host, |group| group.opaque.add(ports, &text));
                }
                _ => index.add(rule, options),
            }
        }
        index.names.seal();
        index.addresses.seal();
        index
    }

    fn open_everything(&mut self) {
        let text = RuleText::from("--net full");
        self.names.any.opaque.add(PortRange::ALL, &text);
        for net in [Ipv4Net::default().into(), Ipv6Net::default().into()] {
            self.add_network(false, net, PortRange::ALL, &text);
        }
    }

    /// The kernel passes every address, and the guard is left to the verdict.
    fn open_public(&mut self) {
        self.names.any.opaque.add(PortRange::ALL, &TRACE.into());
        for net in [Ipv4Net::default().into(), Ipv6Net::default().into()] {
            self.address_rules.push((false, net, PortRange::ALL));
        }
    }

    fn add(&mut self, rule: &Rule, options: Options) {
        let text = RuleText::from(rule.to_string());
        if let Some(host) = rule.request().and_then(|_| Inspected::of(rule)) {
            return self
                .requests
                .entry(host)
                .or_default()
                .push((rule.clone(), text));
        }
        let ports = rule.ports().unwrap_or(PortRange::ALL);
        match (rule.host(), rule.is_deny()) {
            (Host::Net(net), deny) => self.add_network(deny, *net, ports, &text),
            // Not for the kernel's list: there, loopback is the sandbox's own.
            (Host::Localhost, true) => {
                for net in LOOPBACK {
                    self.addresses.deny.add(net, ports, &text);
                }
            }
            (Host::Localhost, false) if rule.ports().is_some() => self.local.add(ports, &text),
            (host, true) => self.names.add(host, |group| group.deny.add(ports, &text)),
            (_, false) if options.net == Net::Full => {}
            (host, false) => self.names.add(host, |group| {
                for Grant { ports, mode } in grants(rule) {
                    match mode {
                        Mode::Checked if options.gate => group.checked.add(ports, &text),
                        _ => group.opaque.add(ports, &text),
                    }
                }
            }),
        }
    }

    fn add_network(&mut self, deny: bool, net: IpNet, ports: PortRange, text: &RuleText) {
        self.address_rules.push((deny, net, ports));
        match deny {
            true => self.addresses.deny.add(net, ports, text),
            false => self.addresses.allow.add(net, ports, text),
        }
    }
}

fn checked_ports(rules: &[Rule], inspected: &[Inspected]) -> Vec<u16> {
    let grants = rules.iter().flat_map(grants);
    let checked = grants.filter(|grant| grant.mode == Mode::Checked);
    let ports: BTreeSet<u16> = checked
        .map(|grant| grant.ports.first)
        .chain(WEB_PORTS)
        .chain(inspected.iter().map(|host| host.port))
        .collect();
    ports.into_iter().collect()
}

/// The TCP ports that a rule opens for names. A checked grant is one port.
pub(super) fn grants(rule: &Rule) -> Vec<Grant> {
    let is_for_names = !matches!(rule.host(), Host::Net(_) | Host::Localhost);
    if rule.is_deny() || rule.request().is_some() || !is_for_names {
        return Vec::new();
    }
    let grant = |first, last, mode| Grant {
        ports: PortRange { first, last },
        mode,
    };
    match (rule.scheme(), rule.ports()) {
        (Scheme::Udp, _) => Vec::new(),
        (_, None) => WEB_PORTS
            .map(|port| grant(port, port, Mode::Checked))
            .into(),
        (Scheme::Https | Scheme::Http, Some(it)) => vec![grant(it.first, it.last, Mode::Checked)],
        (Scheme::Tcp | Scheme::Ssh, Some(it)) => vec![grant(it.first, it.last, Mode::Opaque)],
        (Scheme::Bare, Some(ports)) => {
            let mut grants = Vec::new();
            let mut next = ports.first;
            for web in WEB_PORTS.into_iter().filter(|&web| ports.contains(web)) {
                grants.push(grant(next, web - 1, Mode::Opaque));
                grants.push(grant(web, web, Mode::Checked));
                next = web + 1;
            }
            grants.push(grant(next, ports.last, Mode::Opaque));
            grants.retain(|grant| grant.ports.first <= grant.ports.last);
            grants
        }
    }
}

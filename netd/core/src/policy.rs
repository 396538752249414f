//! The verdicts: what may be looked up, leased and dialled.
//!
//! The order of rules never changes what is allowed. A deny beats any allow,
//! inspection beats the rest, and an opaque rule beats a checked one.
//! A verdict touches only the rules
//! that match, so its cost does not grow with the policy.

mod addresses;
mod index;
mod inspection;
mod local;
mod names;
mod portmap;
mod token;

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use self::addresses::AddressMatch;
use self::index::Index;
use self::inspection::Inspection;
pub use self::local::LOCALHOST;
use self::names::NameMatch;
use self::portmap::pieces;
pub use self::token::{Grant, LeasePermit, Listed, Mode, Permit};
use crate::guard::Class;
use crate::name::Name;
use crate::ports::PortRange;
use crate::proxy::is_synthetic;
use crate::rule::{Host, Rule};
use crate::verdict::{Reason, RuleText, Via};

/// The port that a look-up is most likely for.
const HTTPS: u16 = 443;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Net {
    /// What the rules list.
    Allow,
    None,
    /// Everything but what is denied or guarded, with no name check.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    pub net: Net,
    /// Any listed name may resolve to a private address.
    pub allow_private: bool,
    /// Without the gate, every port is opaque.
    pub gate: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            net: Net::Allow,
            allow_private: false,
            gate: true,
        }
    }
}

/// Wherever a method takes `own`, that is the host's own addresses.
#[derive(Debug)]
pub struct Policy {
    rules: Vec<Rule>,
    options: Options,
    tracing: bool,
    inspection: Inspection,
    index: Index,
    /// None in the policy for UDP itself.
    udp: Option<Box<Self>>,
}

impl Policy {
    pub fn new(rules: Vec<Rule>, options: Options) -> Self {
        Self::build(rules, options, false, Inspection::default())
    }

    /// For `fence trace`: the rules, and every public destination besides. No
    /// name is checked, but deny rules and the guard hold.
    pub fn tracing(rules: Vec<Rule>, options: Options) -> Self {
        Self::build(
            rules,
            Options {
                net: Net::Allow,
                gate: false,
                ..options
            },
            true,
            Inspection::default(),
        )
    }

    /// A policy of the same kind, with other rules.
    pub fn with_rules(&self, rules: Vec<Rule>) -> Self {
        Self::build(rules, self.options, self.tracing, self.inspection.clone())
            .behind_proxy(self.index.addresses.synthetic)
    }

    /// Behind a proxy, names may have synthetic addresses, which the guard lets pass.
    pub fn behind_proxy(mut self, is_behind: bool) -> Self {
        self.index.addresses.synthetic = is_behind;
        self
    }

    fn build(rules: Vec<Rule>, options: Options, tracing: bool, inspection: Inspection) -> Self {
        let index = Index::new(&rules, options, tracing, &inspection.hosts);
        let udp = Self {
            rules: Vec::new(),
            options,
            tracing: false,
            inspection: Inspection::default(),
            index: Index::for_udp(&rules, options),
            udp: None,
        };
        Self {
            rules,
            options,
            tracing,
            inspection,
            index,
            udp: Some(Box::new(udp)),
        }
    }

    /// The same verdicts, for UDP.
    pub fn udp(&self) -> &Self {
        self.udp.as_deref().unwrap_or(self)
    }

    pub fn is_tracing(&self) -> bool {
        self.tracing
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn options(&self) -> Options {
        self.options
    }

    /// Whether the name may be looked up, for TCP or for UDP.
    pub fn resolvable(&self, name: &Name) -> Result<Listed, Reason> {
        (self.listed(name)).or_else(|reason| self.udp().listed(name).map_err(|_| reason))
    }

    /// Whether any port is open to the name.
    pub fn listed(&self, name: &Name) -> Result<Listed, Reason> {
        let names = self.index.names.find(name);
        // Whoever denied a name's https port does not want to be told how to allow it.
        let mut denial = names.deny(HTTPS);
        if let Ok((_, rule)) = open_port(&names, HTTPS) {
            return Ok(listed(name, rule));
        }
        for ports in pieces(names.maps()) {
            match (names.allow(ports.first), names.deny(ports.first)) {
                (Some((_, rule)), None) => return Ok(listed(name, rule)),
                (Some(_), deny) => denial = denial.or(deny),
                (None, _) => {}
            }
        }
        Err(denial.cloned().map_or(Reason::Unlisted, Reason::Denied))
    }

    /// Whether an allow rule has this very name as its own.
    pub fn spells_out(&self, name: &Name) -> bool {
        [self, self.udp()]
            .map(|it| it.index.names.find(name).is_spelled())
            .contains(&true)
    }

    /// A deny rule for this name, if denies cover its every port.
    pub fn denied(&self, name: &Name) -> Option<&RuleText> {
        let names = self.index.names.find(name);
        let rule = names.deny(HTTPS)?;
        let is_denied = |ports: &PortRange| names.deny(ports.first).is_some();
        pieces(names.maps()).iter().all(is_denied).then_some(rule)
    }

    /// Whether the name is open on this port, before any address is known.
    pub fn name_port(&self, name: &Name, port: u16) -> Result<Listed, Reason> {
        if name.is_localhost() {
            return Ok(listed(name, self.local_rule(port)?));
        }
        let (_, rule) = open_port(&self.index.names.find(name), port)?;
        Ok(listed(name, rule))
    }

    /// Whether a stream or datagram of this kind may name this host, on this port.
    /// netd, `fence why` and `fence trace --from` all ask this.
    pub fn open(&self, name: &Name, port: u16, via: Via) -> Result<Listed, Reason> {
        if via == Via::Udp {
            return self.udp().name_port(name, port).map_err(Reason::for_udp);
        }
        let listed = self.name_port(name, port)?;
        match via != Via::Tls && self.inspects(name, port) {
            true => Err(Reason::Uninspected),
            false => Ok(listed),
        }
    }

    /// As `lease`, for UDP, which no proxy carries and so needs a real address.
    pub fn lease_udp(
        &self,
        name: &Name,
        addr: IpAddr,
        own: &[IpAddr],
    ) -> Result<LeasePermit, Reason> {
        if self.index.addresses.synthetic && is_synthetic(addr) {
            return Err(Reason::Unlisted);
        }
        self.udp().lease(&self.udp().listed(name)?, addr, own)
    }

    /// The ports on which `dial_name` allows this address.
    pub fn lease(
        &self,
        listed: &Listed,
        addr: IpAddr,
        own: &[IpAddr],
    ) -> Result<LeasePermit, Reason> {
        let names = self.index.names.find(&listed.name);
        let address = self.index.addresses.find(addr, own);
        let mut grants: Vec<Grant> = Vec::new();
        let mut refusal = None;
        for ports in pieces(names.maps().chain(address.maps())) {
            if open_port(&names, ports.first).is_err() {
                continue;
            }
            match (self.judge(&names, &address, ports.first), grants.last_mut()) {
                (Ok((mode, _)), Some(last))
                    if last.mode == mode && last.ports.last + 1 == ports.first =>
                {
                    last.ports.last = ports.last;
                }
                (Ok((mode, _)), _) => grants.push(Grant { ports, mode }),
                // A deny is silent, so it must not hide a refusal that has a cure.
                (Err(reason @ Reason::Denied(_)), _) => refusal = refusal.or(Some(reason)),
                (Err(reason), _) => refusal = Some(reason),
            }
        }
        if grants.is_empty() {
            // There is no refusal only if the token came from another policy.
            let refusal = refusal.or_else(|| self.listed(&listed.name).err());
            return Err(refusal.unwrap_or(Reason::Unlisted));
        }
        Ok(LeasePermit {
            name: listed.name.clone(),
            addr: addr.to_canonical(),
            grants,
        })
    }

    /// What the rules say, supposing that the name resolved to the target: to connect, netd needs
    /// a `judge::Dial`. The mode is that of the name's rules, whatever `dial_address` says.
    pub fn dial_name(
        &self,
        name: &Name,
        target: SocketAddr,
        own: &[IpAddr],
    ) -> Result<Permit, Reason> {
        if name.is_localhost() {
            return self.dial_local(target);
        }
        let names = self.index.names.find(name);
        let address = self.index.addresses.find(target.ip(), own);
        let (mode, rule) = self.judge(&names, &address, target.port())?;
        Ok(self.permit(Some(name), target, mode, rule))
    }

    /// By address rules alone.
    pub fn dial_address(&self, target: SocketAddr, own: &[IpAddr]) -> Result<Permit, Reason> {
        let address = self.index.addresses.find(target.ip(), own);
        if let Some(rule) = address.deny(target.port()) {
            return Err(Reason::Denied(rule.clone()));
        }
        match (address.allow(target.port()), address.class) {
            (Some(rule), _) => Ok(self.permit(None, target, Mode::Opaque, rule)),
            (None, Class::Guarded { .. }) if self.options.net != Net::None => Err(Reason::Guarded),
            (None, Class::Private) if self.tracing && !self.options.allow_private => {
                Err(Reason::Private)
            }
            (None, _) if self.tracing => {
                Ok(self.permit(None, target, Mode::Opaque, &index::TRACE.into()))
            }
            (None, _) => Err(Reason::Unlisted),
        }
    }

    /// Whether a deny rule now covers what the permit allowed.
    pub fn revokes(&self, permit: &Permit, own: &[IpAddr]) -> Option<Reason> {
        if let Some(udp) = self.udp.as_ref().filter(|_| permit.is_udp) {
            return udp.revokes(permit, own);
        }
        let by_name = permit
            .name()
            .and_then(|name| self.name_port(name, permit.target.port()).err());
        let mut reasons = by_name
            .into_iter()
            .chain(self.dial_address(permit.target, own).err());
        reasons.find(|reason| matches!(reason, Reason::Denied(_)))
    }

    /// The ports on which a stream to any address is read for a name. Sorted.
    pub fn checked_ports(&self) -> &[u16] {
        &self.index.checked_ports
    }

    /// The address rules as (deny, network, ports), for the kernel's early
    /// verdict. They may overlap, and they know nothing of the guard.
    pub fn address_rules(&self) -> impl Iterator<Item = (bool, IpNet, PortRange)> + '_ {
        self.index.address_rules.iter().copied()
    }

    /// Each checked rule whose own name is opened, on the same port, by an opaque one.
    pub fn shadowed(&self) -> impl Iterator<Item = (&Rule, &RuleText)> {
        let gated = self
            .rules
            .iter()
            .filter(|_| !self.checked_ports().is_empty());
        gated.filter_map(|rule| {
            let (Host::Exact(name) | Host::Tree(name)) = rule.host() else {
                return None;
            };
            let names = self.index.names.find(name);
            index::grants(rule).iter().find_map(|grant| {
                match (grant.mode, open_port(&names, grant.ports.first)) {
                    (Mode::Checked, Ok((Mode::Opaque, by))) => Some((rule, by)),
                    _ => None,
                }
            })
        })
    }

    fn permit(
        &self,
        name: Option<&Name>,
        mut target: SocketAddr,
        mode: Mode,
        rule: &RuleText,
    ) -> Permit {
        target.set_ip(target.ip().to_canonical());
        Permit {
            name: name.cloned(),
            target,
            is_udp: self.udp.is_none(),
            mode,
            rule: rule.clone(),
        }
    }

    /// The one verdict behind both leasing and dialling, so that they cannot disagree.
    fn judge<'a>(
        &self,
        names: &NameMatch<'a>,
        address: &AddressMatch,
        port: u16,
    ) -> Result<(Mode, &'a RuleText), Reason> {
        let open = open_port(names, port)?;
        if let Some(rule) = address.deny(port) {
            return Err(Reason::Denied(rule.clone()));
        }
        match address.class {
            Class::Public => Ok(open),
            _ if address.allow(port).is_some() => Ok(open),
            Class::Private if self.options.allow_private => Ok(open),
            Class::Private => names.allow_spelled(port).ok_or(Reason::Private),
            Class::Guarded { .. } => Err(Reason::Guarded),
        }
    }
}

fn open_port<'a>(names: &NameMatch<'a>, port: u16) -> Result<(Mode, &'a RuleText), Reason> {
    match (names.deny(port), names.allow(port)) {
        (Some(rule), _) => Err(Reason::Denied(rule.clone())),
        (None, Some(open)) => Ok(open),
        (None, None) if names.is_inspected() => Err(Reason::Uninspected),
        (None, None) if names.allows_any() => Err(Reason::Port),
        (None, None) => Err(Reason::Unlisted),
    }
}

fn listed(name: &Name, rule: &RuleText) -> Listed {
    Listed {
        name: name.clone(),
        rule: rule.clone(),
    }
}

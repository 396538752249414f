//! Finds the rules that cover an address, with one look-up for each prefix length in use.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use super::portmap::PortMap;
use crate::guard::{self, Class};
use crate::ports::PortRange;
use crate::proxy::is_synthetic;
use crate::verdict::RuleText;

#[derive(Debug, Default)]
pub(super) struct AddressIndex {
    pub allow: Networks,
    pub deny: Networks,
    /// Whether `proxy::SYNTHETIC` are in use.
    pub synthetic: bool,
}

#[derive(Debug, Default)]
pub(super) struct Networks {
    lengths: BTreeSet<u8>,
    by_net: HashMap<IpNet, PortMap>,
}

/// The rules that count for one address, most specific first.
pub(super) struct AddressMatch<'a> {
    pub class: Class,
    allow: Vec<&'a PortMap>,
    deny: Vec<&'a PortMap>,
}

impl AddressIndex {
    pub fn seal(&mut self) {
        self.allow.by_net.values_mut().for_each(PortMap::seal);
        self.deny.by_net.values_mut().for_each(PortMap::seal);
    }

    pub fn find(&self, addr: IpAddr, own: &[IpAddr]) -> AddressMatch<'_> {
        let addr = addr.to_canonical();
        // It leads wherever the proxy finds its name, and no address rule opens it.
        if self.synthetic && is_synthetic(addr) {
            return AddressMatch {
                class: Class::Public,
                allow: Vec::new(),
                deny: self.deny.covering(addr, 0).collect(),
            };
        }
        let class = guard::classify(addr, own);
        let min_prefix = match class {
            Class::Guarded { min_prefix } => min_prefix,
            Class::Public | Class::Private => 0,
        };
        // Only denies follow an address into its other spellings: where a
        // translated address really leads is a guess, and a guess must not open.
        let inner = guard::embedded(addr).into_iter().map(IpAddr::V4);
        let spellings = std::iter::once(addr).chain(inner);
        AddressMatch {
            class,
            allow: self.allow.covering(addr, min_prefix).collect(),
            deny: spellings
                .flat_map(|addr| self.deny.covering(addr, 0))
                .collect(),
        }
    }
}

impl Networks {
    pub fn add(&mut self, net: IpNet, ports: PortRange, rule: &RuleText) {
        self.lengths.insert(net.prefix_len());
        self.by_net.entry(net).or_default().add(ports, rule);
    }

    fn covering(&self, addr: IpAddr, min_prefix: u8) -> impl Iterator<Item = &PortMap> {
        let lengths = self.lengths.range(min_prefix..).rev();
        lengths.filter_map(move |&length| self.by_net.get(&IpNet::new(addr, length).ok()?.trunc()))
    }
}

impl<'a> AddressMatch<'a> {
    pub fn deny(&self, port: u16) -> Option<&'a RuleText> {
        self.deny.iter().find_map(|map| map.get(port))
    }

    /// For a guarded address, only the rules that name it.
    pub fn allow(&self, port: u16) -> Option<&'a RuleText> {
        self.allow.iter().find_map(|map| map.get(port))
    }

    pub fn maps(&self) -> impl Iterator<Item = &'a PortMap> {
        self.allow.iter().chain(&self.deny).copied()
    }
}

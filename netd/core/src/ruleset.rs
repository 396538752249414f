//! The sandbox's nftables ruleset, as a value: netd loads it, and
//! `--print-ruleset` shows it in nft's syntax.
//!
//! It only steers, and refuses early. The namespace has no link, so without
//! these rules nothing reaches the gate at all. For one with a link, see `attached`.

mod attached;
mod print;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

pub use self::attached::{CAPTURE_MARK, ENGINE_RESOLVER, NETD_MARK};
use crate::policy::{LOCALHOST, Policy};
use crate::ports::PortRange;

pub const TABLE: &str = "fence";
/// The sandbox's source address: the one that RFC 7600 sets aside for hosts that have none.
pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0xfd66, 0x656e, 0x6365, 0, 0, 0, 0, 8);
/// `host.docker.internal`. The range is the IETF's own, and this address has no use there.
pub const HOST_ALIAS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 254);
/// On the sandbox's loopback. No server of the command's is likely to want it.
pub const GATE_PORT: u16 = 1;
pub const LOG_GROUP: u16 = 1;
const DNS: PortRange = PortRange::single(53);
const REFUSE: &str = "refuse";

/// The sets that leases are written to. They come first in `Ruleset::sets`.
pub const LEASE_SETS: [(&str, Family, Members); 4] = [
    ("leases4", Family::V4, Members::AddressPorts),
    ("leases6", Family::V6, Members::AddressPorts),
    ("hosts4", Family::V4, Members::Addresses),
    ("hosts6", Family::V6, Members::Addresses),
];

/// Follows the lease sets. Once it holds TCP, every connection reaches the gate,
/// which can judge by address rules that came after the ruleset, or ask.
pub const SWITCH_SET: &str = "to_gate";

/// Follows that one: the ports of the sandbox's loopback that lead to the host's.
pub const LOCAL_SET: &str = "local";

/// Last come these, which are to UDP what `LEASE_SETS` are to TCP.
pub const UDP_SETS: [&str; 4] = ["udp_leases4", "udp_leases6", "udp_hosts4", "udp_hosts6"];

pub struct Ruleset {
    pub sets: Vec<Set>,
    pub chains: Vec<Chain>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(addr: IpAddr) -> Self {
        if addr.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

#[derive(Clone, Debug)]
pub struct Set {
    pub name: String,
    pub family: Family,
    pub members: Members,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Members {
    /// Hashed, with timeouts.
    AddressPorts,
    /// Hashed: leases whose ports are too many to list.
    Addresses,
    /// IP protocol numbers, for either family.
    Protocols,
    /// TCP ports, for either family.
    Ports,
    /// Fixed and disjoint. Ranges slow down every write, so they have sets of their own.
    Ranges(Vec<(IpAddr, IpAddr)>),
}

pub struct Chain {
    pub name: &'static str,
    pub hook: Option<Hook>,
    pub rules: Vec<Vec<Step>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// Drops what no rule accepts.
    Output,
    Prerouting,
    /// The rest are for a namespace with a link. This is `Output`, with a new route for a new mark.
    Reroute,
    BeforeTracking,
    Postrouting,
    Input,
}

impl Hook {
    /// Its priority, and whether it drops what no rule accepts.
    pub fn terms(self) -> (i32, bool) {
        match self {
            Self::Output | Self::Postrouting | Self::Input => (0, true),
            Self::Prerouting => (0, false),
            Self::Reroute => (-150, true),
            Self::BeforeTracking => (-300, false),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
}

/// A test that the packet must pass, or something done to it.
#[derive(Clone, Debug)]
pub enum Step {
    Is(Transport),
    FirstSyn,
    NotFirstSyn,
    Port(Transport, PortRange),
    To(IpNet),
    /// An index into `Ruleset::sets`.
    InSet(usize),
    Count,
    Log,
    ToGate(Family),
    Reset,
    Goto(&'static str),
    Accept,
    Drop,
    /// The rest are for a namespace with a link.
    FromPort(Transport, u16),
    ToLoopback,
    FromLoopback,
    /// IPv6's neighbour and router discovery, which only the kernel or a raw socket can send.
    Discovery,
    /// IGMP or MLD.
    GroupReport(Family),
    Marked(u32),
    NotMarked(u32),
    Mark(u32),
    /// The same for conntrack's mark.
    FlowMarked(u32),
    MarkFlow(u32),
    Established,
    Untrack,
}

impl Set {
    fn new(name: &str, family: Family, members: Members) -> Self {
        Self {
            name: name.to_owned(),
            family,
            members,
        }
    }
}

impl Chain {
    fn new(name: &'static str, hook: Option<Hook>, rules: Vec<Vec<Step>>) -> Self {
        Self { name, hook, rules }
    }
}

impl Ruleset {
    pub fn new(policy: &Policy, ipv6: bool) -> Self {
        use Step::*;
        use Transport::*;

        let leases = LEASE_SETS.map(|(name, family, members)| Set::new(name, family, members));
        let mut sets = Vec::from(leases);
        sets.push(Set::new(SWITCH_SET, Family::V4, Members::Protocols));
        let local = sets.len();
        sets.push(Set::new(LOCAL_SET, Family::V4, Members::Ports));
        let udp = sets.len()..sets.len() + UDP_SETS.len();
        for (name, (_, family, members)) in UDP_SETS.into_iter().zip(LEASE_SETS) {
            sets.push(Set::new(name, family, members));
        }
        let fixed = sets.len();
        let inside = own_networks().map(|net| vec![To(net), Accept]);

        let mut output = vec![vec![NotFirstSyn, Accept]];
        output.extend(inside.clone());
        output.extend([Udp, Tcp].map(|transport| vec![Port(transport, DNS), Accept]));
        // Whatever the port: the gate can say which rule is missing.
        output.push(vec![To(IpAddr::from(HOST_ALIAS).into()), Is(Tcp), Accept]);
        for (transport, policy) in [(Tcp, policy), (Udp, policy.udp())] {
            for ((allow, family, ports), networks) in address_groups(policy) {
                let (word, verdict) = match allow {
                    true => ("allow", Accept),
                    false => ("deny", Goto(REFUSE)),
                };
                output.push(vec![Port(transport, ports), InSet(sets.len()), verdict]);
                let name = format!("{word}{}", sets.len() - fixed);
                sets.push(Set::new(&name, family, Members::Ranges(merge(&networks))));
            }
        }
        output.extend((0..LEASE_SETS.len()).map(|set| vec![Is(Tcp), InSet(set), Accept]));
        output.extend(udp.map(|set| vec![Is(Udp), InSet(set), Accept]));
        // Leased or not: the gate finds the name, and can say why it refuses.
        for &port in policy.checked_ports() {
            output.push(vec![Port(Tcp, PortRange::single(port)), Accept]);
        }
        output.push(vec![InSet(LEASE_SETS.len()), Accept]);
        output.push(vec![Goto(REFUSE)]);

        // A reset fails `connect` at once, and a drop in the output hook fails `send`.
        let refuse = vec![vec![Count, Log], vec![Is(Tcp), Reset], vec![Drop]];

        // Only the SYN: later packets find the connection, and a reply may be to any port.
        let loopbacks = &LOCALHOST[..1 + usize::from(ipv6)];
        let mut capture = Vec::new();
        for &addr in loopbacks {
            let to_gate = ToGate(Family::of(addr));
            capture.push(vec![
                To(addr.into()),
                FirstSyn,
                InSet(local),
                to_gate,
                Accept,
            ]);
        }
        capture.extend(inside);
        capture.extend([Udp, Tcp].map(|transport| vec![Port(transport, DNS), Accept]));
        for family in loopbacks.iter().copied().map(Family::of) {
            capture.extend([Tcp, Udp].map(|transport| vec![Is(transport), ToGate(family), Accept]));
        }
        // Or a server of the command's on 0.0.0.0 would get what the gate could not.
        capture.extend([vec![Is(Tcp), Reset], vec![Is(Udp), Drop]]);

        let chains = vec![
            Chain::new(REFUSE, None, refuse),
            Chain::new("output", Some(Hook::Output), output),
            Chain::new("capture", Some(Hook::Prerouting), capture),
        ];
        Self { sets, chains }
    }
}

/// Where traffic stays inside the sandbox.
pub fn own_networks() -> [IpNet; 4] {
    [
        IpNet::new_assert(Ipv4Addr::new(127, 0, 0, 0).into(), 8),
        IpAddr::from(OWN_V4).into(),
        IpAddr::from(Ipv6Addr::LOCALHOST).into(),
        IpAddr::from(OWN_V6).into(),
    ]
}

/// Address rules that can share a set. Denies sort first.
fn address_groups(policy: &Policy) -> BTreeMap<(bool, Family, PortRange), Vec<IpNet>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (deny, net, ports) in policy.address_rules() {
        groups
            .entry((!deny, Family::of(net.addr()), ports))
            .or_default()
            .push(net);
    }
    groups
}

/// The kernel rejects ranges that overlap.
fn merge(networks: &Vec<IpNet>) -> Vec<(IpAddr, IpAddr)> {
    let mut ranges: Vec<(IpAddr, IpAddr)> = Vec::new();
    for net in IpNet::aggregate(networks) {
        match ranges.last_mut() {
            Some((_, last)) if successor(*last) == Some(net.network()) => *last = net.broadcast(),
            _ => ranges.push((net.network(), net.broadcast())),
        }
    }
    ranges
}

pub fn successor(addr: IpAddr) -> Option<IpAddr> {
    match addr {
        IpAddr::V4(addr) => Some(Ipv4Addr::from_bits(addr.to_bits().checked_add(1)?).into()),
        IpAddr::V6(addr) => Some(Ipv6Addr::from_bits(addr.to_bits().checked_add(1)?).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_and_adjacent_networks_become_one_range() {
        let networks = ["10.0.1.0/24", "10.0.2.0/24", "10.0.1.7/32", "10.0.4.0/24"];
        let ranges = merge(&networks.map(|net| net.parse().unwrap()).into());
        assert_eq!(
            format!("{ranges:?}"),
            "[(10.0.1.0, 10.0.2.255), (10.0.4.0, 10.0.4.255)]"
        );
    }
}

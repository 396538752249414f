//! The ruleset for a namespace that has a link, where it is the enforcement.
//!
//! It has two parts. [`Ruleset::shut`] lets nothing cross the link but netd's packets, whatever
//! else is loaded and however a packet was routed. [`Ruleset::attached`] then marks what the usual
//! rules accept, and a policy route turns those packets back to the gate.

use std::net::{IpAddr, Ipv4Addr};

use super::Step::*;
use super::Transport::*;
use super::{Chain, DNS, Hook, REFUSE, Ruleset};
use crate::policy::Policy;
use crate::ports::PortRange;

/// On netd's sockets. Setting a mark takes `CAP_NET_ADMIN` or `CAP_NET_RAW`, unlike taking a uid.
pub const NETD_MARK: u32 = 0x00fe_0001;
/// On packets that are routed back in.
pub const CAPTURE_MARK: u32 = 0x00fe_0002;
/// On connections that came in to a published port.
const INBOUND_MARK: u32 = 0x00fe_0003;
/// Docker's resolver. It listens on a high port too, and forwards any name.
pub const ENGINE_RESOLVER: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 11));

impl Ruleset {
    /// The former name of `attached`.
    #[doc(hidden)]
    pub fn wired(policy: &Policy, ipv6: bool) -> Self {
        Self::attached(policy, ipv6)
    }

    /// Connections may come in to the TCP ports of `inbound`.
    pub fn shut(inbound: &[u16]) -> Self {
        let resolver = || To(ENGINE_RESOLVER.into());
        let mut wall = vec![
            vec![Marked(NETD_MARK), Accept],
            vec![resolver(), Port(Udp, DNS), Accept],
            vec![resolver(), Port(Tcp, DNS), Accept],
            vec![resolver(), Drop],
            vec![ToLoopback, Accept],
            vec![Discovery, Accept],
        ];
        // By port too, since a flow keeps its mark when a later fence publishes less.
        for &port in inbound {
            let from = FromPort(Tcp, port);
            wall.push(vec![from, NotFirstSyn, FlowMarked(INBOUND_MARK), Accept]);
        }
        wall.push(vec![Count]);
        let mut input = vec![
            // With tcp_fwmark_accept, a server here would inherit the mark from netd's SYN.
            vec![FromLoopback, Marked(NETD_MARK), Mark(0), Accept],
            vec![FromLoopback, Accept],
            vec![Established, Accept],
            vec![Discovery, Accept],
            // For a connection older than the fence. Its ACK goes to the gate, which resets it.
            vec![NotFirstSyn, Accept],
        ];
        input.extend(inbound.iter().map(|&port| {
            let port = Port(Tcp, PortRange::single(port));
            vec![port, MarkFlow(INBOUND_MARK), Accept]
        }));
        Self {
            sets: Vec::new(),
            // The wall first, so that it is in the transaction that deletes the old table.
            chains: vec![
                Chain::new("wall", Some(Hook::Postrouting), wall),
                Chain::new("input", Some(Hook::Input), input),
            ],
        }
    }

    /// What is added to [`Self::shut`].
    pub fn attached(policy: &Policy, ipv6: bool) -> Self {
        let mut ruleset = Self::new(policy, ipv6);
        for chain in &mut ruleset.chains {
            let first = match chain.hook {
                Some(Hook::Output) => {
                    chain.hook = Some(Hook::Reroute);
                    vec![
                        vec![Marked(NETD_MARK), Accept],
                        vec![NotFirstSyn, FlowMarked(INBOUND_MARK), Accept],
                        vec![Port(Udp, DNS), Mark(CAPTURE_MARK), Accept],
                        vec![Port(Tcp, DNS), Mark(CAPTURE_MARK), Accept],
                        vec![To(ENGINE_RESOLVER.into()), Goto(REFUSE)],
                        // Which leaves `localhost` rules nothing to capture.
                        vec![ToLoopback, Accept],
                        vec![Discovery, Accept],
                        // A report would carry any group's address, and is no refusal to explain.
                        vec![GroupReport(super::Family::V4), Drop],
                        vec![GroupReport(super::Family::V6), Drop],
                        vec![Mark(CAPTURE_MARK)],
                    ]
                }
                Some(Hook::Prerouting) => vec![vec![NotMarked(CAPTURE_MARK), Accept]],
                _ => Vec::new(),
            };
            chain.rules.splice(..0, first);
        }
        // NAT passes over what is untracked, so Docker's cannot take a query away from netd.
        let mut rules = vec![vec![Marked(NETD_MARK), Accept]];
        for transport in [Udp, Tcp] {
            rules.push(vec![Port(transport, DNS), Untrack]);
            rules.push(vec![FromPort(transport, DNS.first), Untrack]);
        }
        let untrack = Chain::new("untrack", Some(Hook::BeforeTracking), rules);
        ruleset.chains.push(untrack);
        ruleset
    }
}

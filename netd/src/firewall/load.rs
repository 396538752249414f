//! Turns the ruleset into netlink batches.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fence_core::ports::PortRange;
use fence_core::ruleset::{self, Family, Hook, Members, Ruleset, Set, Step, Transport};
use fence_init::nfnetlink::Rejected;
use fence_init::nftables::{self, Key, MAX_ELEMENTS};
use fence_protocol::StepError;
use libc::{NFT_PAYLOAD_NETWORK_HEADER, NFT_PAYLOAD_TRANSPORT_HEADER, NFT_REG_1, NFT_REG_2};
use nftnl::expr::{Bitwise, Cmp, CmpOp, Conntrack, Counter, Meta, RejectionType, Verdict};
use nftnl::{Chain, ChainType, Rule};

use super::sys::{self, Element, Expression, MESSAGE_ROOM, c_string};

/// A batch and its acknowledgements must fit the socket's default buffers.
const MESSAGES_A_BATCH: usize = 64;

/// The messages that load a ruleset.
#[derive(Default)]
pub struct Load {
    messages: Vec<Vec<u8>>,
    /// What each message is, and the kernel module that it needs, if that is not nf_tables itself.
    parts: Vec<(String, Option<&'static str>)>,
}

impl Load {
    pub fn new(ruleset: &Ruleset) -> Self {
        Self::after(vec![sys::add(&sys::table())], ruleset)
    }

    /// For a table that is there already, or that the first transaction makes with `messages`.
    pub fn after(messages: Vec<Vec<u8>>, ruleset: &Ruleset) -> Self {
        let (mut load, table) = (Self::default(), sys::table());
        for message in messages {
            load.push(message, "an inet table".to_owned(), None);
        }
        ruleset.sets.iter().for_each(|set| load.add_set(set));
        for source in &ruleset.chains {
            let mut chain = Chain::new(c_string(source.name), &table);
            source.hook.inspect(|&hook| set_hook(&mut chain, hook));
            let part = format!("the chain `{}`", source.name);
            load.push(sys::add(&chain), part, None);
            for steps in &source.rules {
                let mut rule = Rule::new(&chain);
                for step in steps {
                    add_step(&mut rule, step, &ruleset.sets);
                }
                let part = format!("the rule `{}`", ruleset.describe(steps));
                load.push(sys::add(&rule), part, steps.iter().find_map(module));
            }
        }
        load
    }

    /// An ordinary ruleset is one batch. A huge one is several, which is safe
    /// because the command has not started.
    pub fn batches(&self) -> Vec<Vec<u8>> {
        // A long list of elements may be a good part of the socket's buffer, so it ends its batch.
        let runs = self.messages.split_inclusive(|it| it.len() > MESSAGE_ROOM);
        let (mut batches, mut done) = (Vec::new(), 0);
        for messages in runs.flat_map(|run| run.chunks(MESSAGES_A_BATCH)) {
            batches.push(nftables::batch(done, messages));
            done += messages.len();
        }
        batches
    }

    pub fn explain(&self, rejected: Rejected) -> StepError {
        let index = (rejected.sequence as usize).checked_sub(1);
        let (part, module) = match index.and_then(|index| self.parts.get(index)) {
            Some((part, module)) => (part.as_str(), *module),
            None => ("the ruleset", None),
        };
        StepError::Refused(format!(
            "this kernel's nftables refused {part}: {}\nload what it lacks with `sudo modprobe -a {}`, or use a kernel that has it",
            rejected.error(),
            module.unwrap_or("nf_tables")
        ))
    }

    fn push(&mut self, message: Vec<u8>, part: String, module: Option<&'static str>) {
        self.messages.push(message);
        self.parts.push((part, module));
    }

    fn add_set(&mut self, set: &Set) {
        let address = match set.family {
            Family::V4 => Key::IPV4,
            Family::V6 => Key::IPV6,
        };
        let (key, flags) = match set.members {
            Members::AddressPorts => (address.and_port(), libc::NFT_SET_TIMEOUT),
            Members::Addresses => (address, libc::NFT_SET_TIMEOUT),
            Members::Protocols => (Key::PROTOCOL, 0),
            // The flag makes it a hash. The kernel would choose a bitmap, whose every write walks a list.
            Members::Ports => (Key::PORT, libc::NFT_SET_TIMEOUT),
            Members::Ranges(_) => (address, libc::NFT_SET_INTERVAL),
        };
        let part = || format!("the set `{}`", set.name);
        let message = nftables::new_set(ruleset::TABLE, &set.name, key, flags, None);
        self.push(message, part(), None);

        let Members::Ranges(ranges) = &set.members else {
            return;
        };
        // A range is its first address and the one past its last, if there is one.
        for ranges in ranges.chunks(MAX_ELEMENTS / 2) {
            let mut bounds = Vec::new();
            for &(first, last) in ranges {
                bounds.push((octets(first), false));
                bounds.extend(ruleset::successor(last).map(|end| (octets(end), true)));
            }
            let elements = bounds.iter().map(|(key, end)| Element {
                key,
                timeout_ms: None,
                ends_interval: *end,
            });
            self.push(sys::edit_set(&set.name, false, elements), part(), None);
        }
    }
}

fn module(step: &Step) -> Option<&'static str> {
    match step {
        Step::ToGate(_) => Some("nft_tproxy"),
        Step::Reset => Some("nft_reject_inet"),
        Step::FlowMarked(_) | Step::MarkFlow(_) | Step::Established | Step::Untrack => {
            Some("nft_ct")
        }
        Step::Log => Some("nft_log nfnetlink_log"),
        _ => None,
    }
}

fn set_hook(chain: &mut Chain<'_>, hook: Hook) {
    let place = match hook {
        Hook::Output | Hook::Reroute | Hook::BeforeTracking => nftnl::Hook::Out,
        Hook::Prerouting => nftnl::Hook::PreRouting,
        Hook::Postrouting => nftnl::Hook::PostRouting,
        Hook::Input => nftnl::Hook::In,
    };
    let (priority, drops) = hook.terms();
    chain.set_hook(place, priority);
    chain.set_policy(match drops {
        true => nftnl::Policy::Drop,
        false => nftnl::Policy::Accept,
    });
    if hook == Hook::Reroute {
        chain.set_type(ChainType::Route);
    }
}

fn add_step(rule: &mut Rule<'_>, step: &Step, sets: &[Set]) {
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    const LOOPBACK: u32 = 1;
    const ESTABLISHED_OR_RELATED: u32 = 2 | 4;
    match step {
        Step::Is(transport) | Step::Port(transport, PortRange::ALL) => {
            match_transport(rule, *transport)
        }
        Step::FirstSyn | Step::NotFirstSyn => {
            match_transport(rule, Transport::Tcp);
            rule.add_expr(&transport_header(13, 1));
            let is_first = matches!(step, Step::FirstSyn);
            let test = if is_first { CmpOp::Eq } else { CmpOp::Neq };
            compare(rule, &Bitwise::new(SYN | ACK, 0u8), test, SYN);
        }
        Step::Port(transport, PortRange { first, last }) => {
            match_transport(rule, *transport);
            if first == last {
                compare(rule, &port(NFT_REG_1), CmpOp::Eq, first.to_be());
            } else {
                compare(rule, &port(NFT_REG_1), CmpOp::Gte, first.to_be());
                rule.add_expr(&Cmp::new(CmpOp::Lte, last.to_be()));
            }
        }
        Step::To(net) => {
            // Every network that a rule names ends on a byte.
            let length = usize::from(net.prefix_len() / 8);
            load_address(rule, Family::of(net.addr()), length as i32);
            rule.add_expr(&Cmp::new(CmpOp::Eq, &octets(net.addr())[..length]));
        }
        Step::InSet(index) => {
            let set = &sets[*index];
            let words = if set.family == Family::V4 { 1 } else { 4 };
            match set.members {
                Members::Protocols => rule.add_expr(&Meta::L4Proto),
                Members::Ports => rule.add_expr(&port(NFT_REG_1)),
                _ => load_address(rule, set.family, words * 4),
            }
            if set.members == Members::AddressPorts {
                rule.add_expr(&port(libc::NFT_REG32_00 + words));
            }
            rule.add_expr(&Expression::lookup(&set.name));
        }
        Step::Count => rule.add_expr(&Counter),
        Step::Log => rule.add_expr(&Expression::log(ruleset::LOG_GROUP)),
        Step::ToGate(family) => {
            let loopback: IpAddr = match family {
                Family::V4 => Ipv4Addr::LOCALHOST.into(),
                Family::V6 => Ipv6Addr::LOCALHOST.into(),
            };
            let port = ruleset::GATE_PORT.to_be_bytes();
            rule.add_expr(&Expression::immediate(NFT_REG_1, &octets(loopback)));
            rule.add_expr(&Expression::immediate(NFT_REG_2, &port));
            rule.add_expr(&Expression::tproxy(protocol(*family)));
        }
        Step::Reset => rule.add_expr(&Verdict::Reject(RejectionType::TcpRst)),
        Step::Goto(chain) => rule.add_expr(&Verdict::Goto {
            chain: c_string(chain),
        }),
        Step::Accept => rule.add_expr(&Verdict::Accept),
        Step::Drop => rule.add_expr(&Verdict::Drop),
        Step::FromPort(transport, port) => {
            match_transport(rule, *transport);
            compare(rule, &transport_header(0, 2), CmpOp::Eq, port.to_be());
        }
        Step::ToLoopback => compare(rule, &Meta::Oif, CmpOp::Eq, LOOPBACK),
        Step::FromLoopback => compare(rule, &Meta::Iif, CmpOp::Eq, LOOPBACK),
        Step::Discovery => match_icmpv6(rule, 133, 136),
        Step::GroupReport(Family::V4) => {
            compare(rule, &Meta::L4Proto, CmpOp::Eq, libc::IPPROTO_IGMP as u8)
        }
        Step::GroupReport(Family::V6) => match_icmpv6(rule, 131, 143),
        Step::Marked(mark) => compare(rule, &Meta::Mark { set: false }, CmpOp::Eq, *mark),
        Step::NotMarked(mark) => compare(rule, &Meta::Mark { set: false }, CmpOp::Neq, *mark),
        Step::FlowMarked(mark) => compare(rule, &Conntrack::Mark { set: false }, CmpOp::Eq, *mark),
        Step::Mark(mark) => assign(rule, &Meta::Mark { set: true }, *mark),
        Step::MarkFlow(mark) => assign(rule, &Conntrack::Mark { set: true }, *mark),
        Step::Established => {
            rule.add_expr(&Conntrack::State);
            let wanted = Bitwise::new(ESTABLISHED_OR_RELATED, 0u32);
            compare(rule, &wanted, CmpOp::Neq, 0u32);
        }
        Step::Untrack => rule.add_expr(&Expression::notrack()),
    }
}

fn compare(
    rule: &mut Rule<'_>,
    loaded: &impl nftnl::expr::Expression,
    test: CmpOp,
    value: impl nftnl::expr::ToSlice,
) {
    rule.add_expr(loaded);
    rule.add_expr(&Cmp::new(test, value));
}

fn assign(rule: &mut Rule<'_>, place: &impl nftnl::expr::Expression, value: u32) {
    rule.add_expr(&Expression::immediate(NFT_REG_1, &value.to_ne_bytes()));
    rule.add_expr(place);
}

fn transport_header(offset: i32, length: i32) -> Expression {
    Expression::payload(NFT_PAYLOAD_TRANSPORT_HEADER, offset, length, NFT_REG_1)
}

/// The destination's.
fn port(register: i32) -> Expression {
    Expression::payload(NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2, register)
}

fn match_icmpv6(rule: &mut Rule<'_>, first_type: u8, last_type: u8) {
    compare(rule, &Meta::NfProto, CmpOp::Eq, libc::NFPROTO_IPV6 as u8);
    compare(rule, &Meta::L4Proto, CmpOp::Eq, libc::IPPROTO_ICMPV6 as u8);
    compare(rule, &transport_header(0, 1), CmpOp::Gte, first_type);
    rule.add_expr(&Cmp::new(CmpOp::Lte, last_type));
}

fn match_transport(rule: &mut Rule<'_>, transport: Transport) {
    let number = match transport {
        Transport::Tcp => libc::IPPROTO_TCP,
        Transport::Udp => libc::IPPROTO_UDP,
    };
    compare(rule, &Meta::L4Proto, CmpOp::Eq, number as u8);
}

fn load_address(rule: &mut Rule<'_>, family: Family, length: i32) {
    compare(rule, &Meta::NfProto, CmpOp::Eq, protocol(family) as u8);
    let offset = if family == Family::V4 { 16 } else { 24 };
    let address = Expression::payload(NFT_PAYLOAD_NETWORK_HEADER, offset, length, NFT_REG_1);
    rule.add_expr(&address);
}

fn protocol(family: Family) -> i32 {
    match family {
        Family::V4 => libc::NFPROTO_IPV4,
        Family::V6 => libc::NFPROTO_IPV6,
    }
}

pub(super) fn octets(addr: IpAddr) -> Vec<u8> {
    match addr {
        IpAddr::V4(addr) => addr.octets().into(),
        IpAddr::V6(addr) => addr.octets().into(),
    }
}

#[cfg(test)]
mod tests {
    use fence_core::policy::{Options, Policy};

    use super::*;

    #[test]
    fn a_refused_rule_is_named_with_its_module() {
        let load = Load::new(&Ruleset::new(
            &Policy::new(Vec::new(), Options::default()),
            true,
        ));
        let index = load
            .parts
            .iter()
            .position(|(part, _)| part.contains("tproxy ip "))
            .unwrap();
        let message = load
            .explain(Rejected {
                sequence: index as u32 + 1,
                errno: libc::ENOENT,
            })
            .to_string();
        assert!(message.contains("tproxy ip to 127.0.0.1:1"), "{message}");
        assert!(message.contains("modprobe -a nft_tproxy"), "{message}");
    }

    #[test]
    fn a_huge_ruleset_is_cut_into_batches_that_number_their_messages_in_order() {
        let rule = |n: u32| fence_core::rule::Rule::parse(&Ipv4Addr::from(n * 2).to_string());
        let rules = (1 << 24..).take(3000).map(|n| rule(n).unwrap()).collect();
        let load = Load::new(&Ruleset::new(&Policy::new(rules, Options::default()), true));
        let mut numbers = Vec::new();
        for batch in load.batches() {
            assert!(batch.len() < 64 << 10);
            let word = |at: usize| u32::from_ne_bytes(*batch[at..].first_chunk().unwrap()) as usize;
            let next = |at: &usize| Some(at + word(*at)).filter(|&next| next < batch.len());
            let starts: Vec<_> = std::iter::successors(Some(0), next).collect();
            numbers.extend(starts[1..starts.len() - 1].iter().map(|at| word(at + 8)));
        }
        assert_eq!(numbers, Vec::from_iter(1..=load.parts.len()));
    }
}

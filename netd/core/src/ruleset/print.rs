//! The ruleset in nft's syntax.

use std::fmt;

use super::{
    Family, GATE_PORT, Hook, LOG_GROUP, Members, Ruleset, Set, Step, TABLE, Transport, UDP_SETS,
};
use crate::ports::PortRange;

impl fmt::Display for Ruleset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "table inet {TABLE} {{")?;
        for set in &self.sets {
            write!(f, "{set}")?;
        }
        for chain in &self.chains {
            writeln!(f, "\tchain {} {{", chain.name)?;
            if let Some(hook) = chain.hook {
                let place = match hook {
                    Hook::Output | Hook::BeforeTracking => "filter hook output",
                    Hook::Prerouting => "filter hook prerouting",
                    Hook::Reroute => "route hook output",
                    Hook::Postrouting => "filter hook postrouting",
                    Hook::Input => "filter hook input",
                };
                let (priority, drops) = hook.terms();
                let priority = match hook {
                    Hook::Output | Hook::Prerouting => "filter".to_owned(),
                    _ => priority.to_string(),
                };
                let policy = if drops { "drop" } else { "accept" };
                writeln!(f, "\t\ttype {place} priority {priority}; policy {policy};")?;
            }
            for rule in &chain.rules {
                writeln!(f, "\t\t{}", self.describe(rule))?;
            }
            writeln!(f, "\t}}")?;
        }
        writeln!(f, "}}")
    }
}

impl Ruleset {
    pub fn describe(&self, rule: &[Step]) -> String {
        rule.iter()
            .map(|step| self.step(step))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn step(&self, step: &Step) -> String {
        match step {
            Step::Is(transport) => format!("meta l4proto {transport}"),
            Step::FirstSyn => "tcp flags & (syn | ack) == syn".to_owned(),
            Step::NotFirstSyn => "tcp flags & (syn | ack) != syn".to_owned(),
            Step::Port(transport, PortRange::ALL) => format!("meta l4proto {transport}"),
            Step::Port(transport, ports) => format!("{transport} dport {ports}"),
            Step::To(net) if net.prefix_len() == net.max_prefix_len() => {
                format!("{} daddr {}", Family::of(net.addr()), net.addr())
            }
            Step::To(net) => format!("{} daddr {net}", Family::of(net.addr())),
            Step::InSet(index) => {
                let set = &self.sets[*index];
                let is_udp = UDP_SETS.contains(&&*set.name);
                let key = match set.members {
                    Members::Protocols => "meta l4proto".to_owned(),
                    Members::Ports => "tcp dport".to_owned(),
                    Members::AddressPorts if is_udp => format!("{} daddr . udp dport", set.family),
                    Members::AddressPorts => format!("{} daddr . tcp dport", set.family),
                    Members::Addresses | Members::Ranges(_) => format!("{} daddr", set.family),
                };
                format!("{key} @{}", set.name)
            }
            Step::Count => "counter".to_owned(),
            Step::Log => format!("log group {LOG_GROUP}"),
            Step::ToGate(Family::V4) => format!("tproxy ip to 127.0.0.1:{GATE_PORT}"),
            Step::ToGate(Family::V6) => format!("tproxy ip6 to [::1]:{GATE_PORT}"),
            Step::Reset => "reject with tcp reset".to_owned(),
            Step::Goto(chain) => format!("goto {chain}"),
            Step::Accept => "accept".to_owned(),
            Step::Drop => "drop".to_owned(),
            Step::FromPort(transport, port) => format!("{transport} sport {port}"),
            Step::ToLoopback => "oif lo".to_owned(),
            Step::FromLoopback => "iif lo".to_owned(),
            Step::Discovery => "icmpv6 type 133-136".to_owned(),
            Step::GroupReport(Family::V4) => "meta l4proto igmp".to_owned(),
            Step::GroupReport(Family::V6) => "icmpv6 type 131-143".to_owned(),
            Step::Marked(mark) => format!("meta mark {mark:#x}"),
            Step::NotMarked(mark) => format!("meta mark != {mark:#x}"),
            Step::Mark(mark) => format!("meta mark set {mark:#x}"),
            Step::FlowMarked(mark) => format!("ct mark {mark:#x}"),
            Step::MarkFlow(mark) => format!("ct mark set {mark:#x}"),
            Step::Established => "ct state established,related".to_owned(),
            Step::Untrack => "notrack".to_owned(),
        }
    }
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = if self.family == Family::V4 {
            "ipv4_addr"
        } else {
            "ipv6_addr"
        };
        writeln!(f, "\tset {} {{", self.name)?;
        match &self.members {
            Members::AddressPorts => {
                writeln!(f, "\t\ttype {address} . inet_service\n\t\tflags timeout")?
            }
            Members::Addresses => writeln!(f, "\t\ttype {address}\n\t\tflags timeout")?,
            Members::Protocols => writeln!(f, "\t\ttype inet_proto")?,
            Members::Ports => writeln!(f, "\t\ttype inet_service\n\t\tflags timeout")?,
            Members::Ranges(ranges) => {
                writeln!(
                    f,
                    "\t\ttype {address}\n\t\tflags interval\n\t\telements = {{"
                )?;
                for (first, last) in ranges {
                    match first == last {
                        true => writeln!(f, "\t\t\t{first},")?,
                        false => writeln!(f, "\t\t\t{first}-{last},")?,
                    }
                }
                writeln!(f, "\t\t}}")?;
            }
        }
        writeln!(f, "\t}}")
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V4 { "ip" } else { "ip6" })
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Tcp { "tcp" } else { "udp" })
    }
}

//! A model of the policy that scans every rule for every verdict. It works on the pieces that a
//! rule's text was made from, so it shares neither the parser nor the guard's tables with the
//! code under test.

use std::net::IpAddr;

use fence_core::inspected::Inspected;
use fence_core::policy::{Mode, Net, Options, Policy};
use fence_core::rule::Rule;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

pub const PATTERNS: &[&str] = &[
    "a.test",
    "x.a.test",
    "*.a.test",
    "x*.a.test",
    "*y.a.test",
    "*.x.a.test",
    "b.test",
];
pub const NAMES: &[&str] = &[
    "a.test",
    "x.a.test",
    "xy.a.test",
    "y.x.a.test",
    "xa.test",
    "b.test",
];
pub const NETS: &[&str] = &[
    "0.0.0.0/0",
    "203.0.113.0/24",
    "10.0.0.0/8",
    "10.0.0.9",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "169.254.169.254",
    "[::/0]",
    "[fd12::/16]",
];
pub const RANGES: &[(u16, u16)] = &[
    (22, 22),
    (80, 80),
    (443, 443),
    (22, 80),
    (80, 8443),
    (1, 65535),
];
/// At least one from each stretch that the ranges cut.
pub const PORTS: [u16; 13] = [1, 21, 22, 23, 79, 80, 81, 442, 443, 444, 8443, 8444, 65535];
pub const OWN: &str = "10.0.0.9";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Public,
    Private,
    /// With the rules that name it.
    Guarded(&'static [&'static str]),
}

/// An address, its kind, the networks that hold it, and those that hold another spelling of it.
pub type Address = (
    &'static str,
    Kind,
    &'static [&'static str],
    &'static [&'static str],
);

#[rustfmt::skip]
pub const ADDRESSES: &[Address] = &[
    ("203.0.113.7", Kind::Public, &["0.0.0.0/0", "203.0.113.0/24"], &[]),
    ("2001:db8::1", Kind::Public, &["[::/0]"], &[]),
    ("64:ff9b::203.0.113.7", Kind::Public, &["[::/0]"], &["0.0.0.0/0", "203.0.113.0/24"]),
    ("10.0.0.5", Kind::Private, &["0.0.0.0/0", "10.0.0.0/8"], &[]),
    ("::ffff:10.0.0.5", Kind::Private, &["0.0.0.0/0", "10.0.0.0/8"], &[]),
    ("fd12::5", Kind::Private, &["[::/0]", "[fd12::/16]"], &[]),
    (OWN, Kind::Guarded(&[OWN]), &["0.0.0.0/0", "10.0.0.0/8", OWN], &[]),
    ("127.0.0.1", Kind::Guarded(&["127.0.0.0/8"]), &["0.0.0.0/0", "127.0.0.0/8"], &[]),
    ("::127.0.0.1", Kind::Guarded(&[]), &["[::/0]"], &["0.0.0.0/0", "127.0.0.0/8"]),
    ("169.254.169.254", Kind::Guarded(&["169.254.169.254"]),
        &["0.0.0.0/0", "169.254.0.0/16", "169.254.169.254"], &[]),
];

#[derive(Clone, Debug)]
pub struct Plain {
    pub deny: bool,
    pub scheme: &'static str,
    pub host: &'static str,
    pub ports: Option<(u16, u16)>,
}

impl Plain {
    pub fn text(&self) -> String {
        let bang = if self.deny { "!" } else { "" };
        let ports = self.ports.map(|(first, last)| format!(":{first}-{last}"));
        format!(
            "{bang}{}{}{}",
            self.scheme,
            self.host,
            ports.unwrap_or_default()
        )
    }

    pub fn has_name(&self, name: &str) -> bool {
        let below = |parent: &str| name.ends_with(&format!(".{parent}"));
        match self.host.split_once('*') {
            None => name == self.host || self.scheme.is_empty() && below(self.host),
            Some(("", tail)) if tail.starts_with('.') => name.ends_with(tail),
            Some((head, tail)) => (name.strip_prefix(head))
                .and_then(|rest| rest.strip_suffix(tail))
                .is_some_and(|starred| !starred.contains('.')),
        }
    }

    pub fn has_port(&self, port: u16) -> bool {
        match (self.ports, self.scheme) {
            (_, "udp://") => false,
            (Some((first, last)), _) => (first..=last).contains(&port),
            (None, "https://") => port == 443,
            (None, "ssh://") => port == 22,
            (None, _) => self.deny || NETS.contains(&self.host) || port == 80 || port == 443,
        }
    }

    pub fn mode(&self, port: u16) -> Mode {
        match (self.scheme, port) {
            ("https://", _) | ("", 80 | 443) => Mode::Checked,
            _ => Mode::Opaque,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Model {
    pub rules: Vec<Plain>,
    pub options: Options,
    pub inspected: Option<(&'static str, u16)>,
}

impl Model {
    pub fn policy(&self, extra: Option<String>) -> Policy {
        let texts = self.rules.iter().map(Plain::text).chain(extra);
        Policy::new(
            texts.map(|text| Rule::parse(&text).unwrap()).collect(),
            self.options,
        )
        .inspecting(Vec::from_iter(self.inspected.map(|(name, port)| {
            Inspected::parse(&format!("{name}:{port}")).unwrap()
        })))
    }

    /// UDP is TCP with only the `udp://` rules, all opaque, and the denies that have no scheme.
    pub fn udp(&self) -> Self {
        let as_tcp = |rule: &Plain| match rule.scheme {
            "udp://" => Some(Plain {
                scheme: "tcp://",
                ..rule.clone()
            }),
            "" if rule.deny => Some(rule.clone()),
            _ => None,
        };
        let mut options = self.options;
        if options.net == Net::Full {
            options.net = Net::Allow;
        }
        Self {
            rules: self.rules.iter().filter_map(as_tcp).collect(),
            options,
            inspected: None,
        }
    }

    pub fn is_checked(&self, port: u16) -> bool {
        let by_rule = |rule: &Plain| !NETS.contains(&rule.host) && rule.mode(port) == Mode::Checked;
        (self.options.net == Net::Allow && self.options.gate)
            && ([80, 443].contains(&port)
                || self.on(false, port).any(by_rule)
                || self.inspected.is_some_and(|it| it.1 == port))
    }

    fn inspects(&self, name: &str) -> bool {
        self.inspected.is_some_and(|it| it.0 == name)
    }

    pub fn on(&self, deny: bool, port: u16) -> impl Iterator<Item = &Plain> {
        self.rules
            .iter()
            .filter(move |rule| rule.deny == deny && rule.has_port(port))
    }

    pub fn denies(&self, name: &str, port: u16) -> bool {
        self.options.net != Net::None && self.on(true, port).any(|rule| rule.has_name(name))
    }

    pub fn mode(&self, port: u16, counts: impl Fn(&Plain) -> bool) -> Option<Mode> {
        let rules = self.on(false, port).filter(|rule| counts(rule));
        rules
            .map(|rule| {
                if self.options.gate {
                    rule.mode(port)
                } else {
                    Mode::Opaque
                }
            })
            .max()
    }

    pub fn name_port(&self, name: &str, port: u16) -> Result<Mode, &'static str> {
        let mode = |port| self.mode(port, |rule| rule.has_name(name));
        let is_listed = || PORTS.into_iter().any(|port| mode(port).is_some());
        match self.options.net {
            Net::None => Err("unlisted"),
            _ if self.denies(name, port) => Err("denied"),
            _ if self.inspected == Some((name, port)) => Ok(Mode::Checked),
            _ if self.inspects(name) => Err("uninspected"),
            Net::Full => Ok(Mode::Opaque),
            Net::Allow => mode(port).ok_or_else(|| if is_listed() { "port" } else { "unlisted" }),
        }
    }

    pub fn dial_address(&self, address: Address, port: u16) -> Result<Mode, &'static str> {
        let (_, kind, nets, spellings) = address;
        let any = |deny, nets: &[&str]| self.on(deny, port).any(|rule| nets.contains(&rule.host));
        match kind {
            _ if self.options.net == Net::None => Err("unlisted"),
            _ if any(true, nets) || any(true, spellings) => Err("denied"),
            Kind::Guarded(naming) if !any(false, naming) => Err("guarded-address"),
            _ if any(false, nets) || self.options.net == Net::Full => Ok(Mode::Opaque),
            _ => Err("unlisted"),
        }
    }

    pub fn dial_name(&self, name: &str, address: Address, port: u16) -> Result<Mode, &'static str> {
        let mode = self.name_port(name, port)?;
        match (self.dial_address(address, port), address.1) {
            (Err("unlisted"), _) if self.inspects(name) => Ok(mode),
            (Err("unlisted"), Kind::Private) if !self.options.allow_private => self
                .mode(port, |rule| rule.host == name)
                .ok_or("private-address"),
            (Ok(_) | Err("unlisted"), _) => Ok(mode),
            (refusal, _) => refusal,
        }
    }
}

pub fn rules() -> impl Strategy<Value = Plain> {
    let rule = (
        prop::bool::weighted(0.2),
        select(&["", "", "", "https://", "tcp://", "ssh://", "udp://"][..]),
        prop_oneof![2 => select(PATTERNS), 1 => select(NETS)],
        prop::option::of(select(RANGES)),
    );
    rule.prop_map(|(deny, scheme, host, ports)| {
        let (scheme, ports) = match scheme {
            _ if NETS.contains(&host) => ("", ports),
            "https://" => (scheme, ports.map(|(_, last)| (last, last))),
            "tcp://" | "udp://" if !deny => (scheme, ports.or(Some((443, 443)))),
            _ => (scheme, ports),
        };
        Plain {
            deny,
            scheme,
            host,
            ports,
        }
    })
}

pub fn models() -> impl Strategy<Value = Model> {
    let net = prop_oneof![8 => Just(Net::Allow), 2 => Just(Net::Full), 1 => Just(Net::None)];
    let options = (net, prop::bool::weighted(0.2), prop::bool::weighted(0.8)).prop_map(
        |(net, allow_private, gate)| Options {
            net,
            allow_private,
            gate,
        },
    );
    let inspected = prop::option::weighted(0.3, (select(NAMES), select(&[443, 8443][..])));
    (prop::collection::vec(rules(), 0..10), options, inspected).prop_map(
        |(rules, options, inspected)| Model {
            rules,
            options,
            // fence refuses to inspect in the other modes.
            inspected: inspected.filter(|_| options.net == Net::Allow && options.gate),
        },
    )
}

pub fn own() -> [IpAddr; 1] {
    [OWN.parse().unwrap()]
}

pub fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

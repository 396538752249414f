//! The caller's known_hosts entries for the hosts that the policy lists, and for no others.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use data_encoding::BASE64;
use fence_config::paths::{self, Route};
use fence_core::name::Name;
use fence_core::policy::Policy;
use fence_core::rule::{Host, Scheme};
use ring::hmac;

use super::untrusted;

/// ssh reads it by default, and systems leave it unused. The home's own file stays the sandbox's.
pub const TARGET: &str = "/etc/ssh/ssh_known_hosts2";
pub const SSH_PORT: u16 = 22;
/// A hashed entry can only be tried against each name in turn.
const MAX_CANDIDATES: usize = 256;

/// None if there are none. `spelled` are further listed names to look for.
pub fn for_policy(policy: &Policy, spelled: Vec<String>) -> Option<String> {
    let file = Route::to(&paths::home()?.join(".ssh/known_hosts")).ok()?;
    let text = untrusted::read(&file.end).ok()?;
    let spelled = spelled.into_iter().take(MAX_CANDIDATES);
    let candidates = BTreeSet::from_iter(spelled.chain(candidates(policy)));
    let mut kept = String::new();
    for line in String::from_utf8_lossy(&text).lines() {
        let mut words = line.split_whitespace().peekable();
        let marker = words.next_if(|word| word.starts_with('@'));
        let (Some(hosts), Some(kind), Some(key)) = (words.next(), words.next(), words.next())
        else {
            continue;
        };
        let names: BTreeSet<&str> = if hosts.starts_with('#') {
            continue;
        } else if hosts.contains(['|', '*', '?', '!']) {
            let fitting = candidates.iter().filter(|name| fits(hosts, name));
            fitting.map(String::as_str).collect()
        } else {
            hosts
                .split(',')
                .filter(|name| is_listed(policy, name))
                .collect()
        };
        for name in names {
            let words: Vec<_> = marker.into_iter().chain([name, kind, key]).collect();
            kept += &(words.join(" ") + "\n");
        }
    }
    (!kept.is_empty()).then_some(kept)
}

/// The names that rules spell out with a port that ssh could use, as ssh spells them.
pub fn candidates(policy: &Policy) -> Vec<String> {
    let rules = policy.rules().iter();
    let rules = rules.filter(|it| matches!(it.scheme(), Scheme::Bare | Scheme::Tcp | Scheme::Ssh));
    let spelled = rules.flat_map(|rule| {
        let host = match rule.host() {
            Host::Exact(name) | Host::Tree(name) => name.as_str().to_owned(),
            Host::Net(net) if net.prefix_len() == net.max_prefix_len() => net.addr().to_string(),
            _ => return Vec::new(),
        };
        let other = rule
            .ports()
            .map(|ports| ports.first)
            .filter(|port| *port != SSH_PORT);
        let other = other.map(|port| format!("[{host}]:{port}"));
        other.into_iter().chain([host]).collect()
    });
    spelled
        .filter(|name| is_listed(policy, name))
        .take(MAX_CANDIDATES)
        .collect()
}

/// `spelled` is `HOST` or `[HOST]:PORT`.
fn is_listed(policy: &Policy, spelled: &str) -> bool {
    let with_port = spelled.strip_prefix('[').and_then(|it| it.split_once("]:"));
    let (host, port) =
        with_port.map_or((spelled, Ok(SSH_PORT)), |(host, port)| (host, port.parse()));
    port.is_ok_and(|port| is_open(policy, host, port))
}

pub fn is_open(policy: &Policy, host: &str, port: u16) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => policy
            .dial_address(SocketAddr::new(address, port), &[])
            .is_ok(),
        Err(_) => Name::parse(host).is_ok_and(|name| policy.name_port(&name, port).is_ok()),
    }
}

/// Whether a hashed name, or a list of patterns, stands for `name`.
pub fn fits(hosts: &str, name: &str) -> bool {
    if let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|it| it.split_once('|')) {
        let [Ok(salt), Ok(hash)] = [salt, hash].map(|it| BASE64.decode(it.as_bytes())) else {
            return false;
        };
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        return hmac::verify(&key, name.as_bytes(), &hash).is_ok();
    }
    let matches = |pattern: &str| {
        if !pattern.contains(['*', '?']) {
            return pattern == name;
        }
        let glob = globset::Glob::new(&pattern.replace('[', "\\[").replace(']', "\\]"));
        glob.is_ok_and(|glob| glob.compile_matcher().is_match(name))
    };
    let mut excluded = hosts.split(',').filter_map(|it| it.strip_prefix('!'));
    hosts.split(',').any(matches) && !excluded.any(matches)
}

//! `fence why`: the verdict on a destination, and the rule behind it, without traffic.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::inspected::Inspected;
use crate::misuse::Denial;
use crate::name::Name;
use crate::policy::{LOCALHOST, Net, Policy};
use crate::request::{Action, Asked, GIT_PUSH, GIT_READ, WEBSOCKET};
use crate::rule::{Host, METHODS, Rule, Scheme, has_path};
use crate::text::printable;
use crate::verdict::{Reason, Refusal, RuleText, Via};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    pub allowed: bool,
    /// The rule that decided, if one did.
    pub rule: Option<RuleText>,
    pub line: String,
}

/// `target` is a name, an address or a URL, with or without a port or a method. The error says what is wrong with it.
pub fn explain(policy: &Policy, target: &str, own: &[IpAddr]) -> Result<Explanation, String> {
    explain_within(policy, target, own, |_| Ok(()))
}

/// As `explain`, for a live run, whose `limits` may refuse a destination that its policy allows.
pub fn explain_within(
    policy: &Policy,
    target: &str,
    own: &[IpAddr],
    limits: impl Fn(&Refusal) -> Result<(), Reason>,
) -> Result<Explanation, String> {
    let (method, target) = match target.trim().split_once(' ') {
        Some((GIT_PUSH, url)) => return explain_push(policy, url.trim()),
        Some((method, url)) if METHODS.contains(&method) => (Some(method), url.trim()),
        _ => (None, target),
    };
    let mut asked =
        parse(target).map_err(|cause| format!("{}: {cause}", printable(origin(target))))?;
    let local = Name::localhost();
    // The parser gives one name for both, and only the sandbox's loopback is always open.
    let by_alias = !origin(target).to_lowercase().contains("localhost");
    let open = |name: &_, port, via| policy.open(name, port, via).map(|it| it.rule().clone());
    let is_hosts = |port| open(&local, port, Via::Tcp).is_ok();
    let verdict = match (&asked.name, asked.addr, asked.port) {
        (Some(name), _, Some(port)) if asked.via == Via::Udp => open(name, port, Via::Udp),
        (None, Some(addr), Some(port)) if asked.via == Via::Udp => {
            let permit = policy.udp().dial_address((addr, port).into(), own);
            permit.map(|it| it.rule().clone()).map_err(Reason::for_udp)
        }
        _ if asked.via == Via::Udp => Err(Reason::NotTcp),
        (Some(name), _, Some(port)) if name.is_localhost() && (by_alias || is_hosts(port)) => {
            open(name, port, Via::Tcp)
        }
        (_, Some(addr), Some(port)) if LOCALHOST.contains(&addr) && is_hosts(port) => {
            open(&local, port, Via::Tcp)
        }
        (Some(name), _, None) if name.is_host_alias() => {
            return Err(format!(
                "{name}: the host is opened a port at a time; ask about one"
            ));
        }
        (Some(name), ..) if name.labels().next_back() == Some("localhost") => {
            return Ok(loopback(&asked));
        }
        (_, Some(addr), _) if addr.is_loopback() => return Ok(loopback(&asked)),
        (Some(name), _, Some(port)) => {
            let host = Inspected {
                name: name.clone(),
                port,
            };
            let is_request = method.is_some() || has_path(target) && target.contains("://");
            match is_request && policy.inspected().contains(&host) {
                true => {
                    let request = request(method.unwrap_or("GET"), target);
                    match policy.push(&host, &request, method == Some("POST")) {
                        Ok((rule, _)) => Ok(rule),
                        Err(Denial::Reason(reason)) => Err(reason),
                        Err(Denial::Misuse(_)) => policy.request(&host, &request),
                    }
                }
                false if target.trim().starts_with("http://") => open(name, port, Via::Http),
                // Unless the target says otherwise, the client speaks whatever the port takes.
                false => open(name, port, Via::Tls),
            }
        }
        (Some(name), _, None) => policy.resolvable(name).map(|listed| listed.rule().clone()),
        (None, addr, _) => {
            let target = SocketAddr::new(
                addr.expect("a target has a name or an address"),
                *asked.port.get_or_insert(443),
            );
            policy
                .dial_address(target, own)
                .map(|permit| permit.rule().clone())
        }
    };
    let verdict = verdict.and_then(|rule| limits(&asked).map(|()| rule));
    let (allowed, target) = (verdict.is_ok(), asked.target());
    let rule = match &verdict {
        Ok(rule) | Err(Reason::Denied(rule)) => Some(rule.clone()),
        Err(_) => None,
    };
    let line = match verdict {
        Ok(rule) => format!("allowed {target}: by the rule {rule}"),
        Err(Reason::Unlisted) if policy.options().net == Net::None => {
            format!("refused {target}: the run has --net none")
        }
        Err(reason) => Refusal { reason, ..asked }.to_string(),
    };
    Ok(Explanation {
        allowed,
        rule,
        line,
    })
}

/// `target` is a repository's URL, and then `refs=BRANCH`.
fn explain_push(policy: &Policy, target: &str) -> Result<Explanation, String> {
    const HOW: &str =
        "ask about one branch, as in 'GIT-PUSH https://example.com/acme/app refs=main'";
    let (url, branch) = target.split_once(" refs=").ok_or(HOW)?;
    let at = parse(url)?;
    let (Some(name), Some(port)) = (at.name.clone(), at.port) else {
        return Err(HOW.to_owned());
    };
    let asked = request("POST", &format!("{url}/git-receive-pack"));
    let branch = format!("refs/heads/{}", branch.trim_start_matches("refs/heads/"));
    let verdict = policy.push(&Inspected { name, port }, &asked, true);
    let verdict = verdict.and_then(|(rule, refs)| {
        refs.map_or(Ok(()), |it| it.judge_ref(branch.as_bytes(), false))?;
        Ok(rule)
    });
    let line = match verdict.clone() {
        Ok(rule) => format!("allowed {}: by the rule {rule}", at.target()),
        Err(Denial::Misuse(misuse)) => misuse.for_user(&at),
        Err(Denial::Reason(reason)) => Refusal { reason, ..at }.to_string(),
    };
    let (allowed, rule) = (verdict.is_ok(), verdict.ok());
    Ok(Explanation {
        allowed,
        rule,
        line,
    })
}

fn request(method: &str, url: &str) -> Asked {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let rest = rest.split(['?', '#']).next().unwrap_or(rest);
    let path = rest.find('/').map_or("/", |at| &rest[at..]);
    match method {
        GIT_READ => Asked::new("GET", &format!("{path}/info/refs"), Action::GitRead),
        WEBSOCKET => Asked::new("GET", path, Action::WebSocket),
        _ => Asked::new(method, path, Action::Plain),
    }
}

fn loopback(asked: &Refusal) -> Explanation {
    Explanation {
        allowed: true,
        rule: None,
        line: format!(
            "allowed {}: it is the sandbox's own loopback, not the host's",
            asked.target()
        ),
    }
}

/// A URL without its user, path and query, which may hold secrets.
fn origin(target: &str) -> String {
    let (scheme, rest) = target
        .trim()
        .split_once("://")
        .map_or((None, target.trim()), |(scheme, rest)| (Some(scheme), rest));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    match (scheme, authority.rsplit_once('@')) {
        (Some(scheme), host) => format!("{scheme}://{}", host.map_or(authority, |(_, host)| host)),
        // As git writes it: user@host:path.
        (None, Some((_, host))) => format!("ssh://{}", host.split(':').next().unwrap_or(host)),
        (None, None) => authority.to_owned(),
    }
}

/// The destination, as the refusal that it would be if nothing listed it.
fn parse(target: &str) -> Result<Refusal, String> {
    const ONE: &str = "that is a pattern; ask about one host, such as api.example.com:443";
    let origin = origin(target);
    let unlisted = |via, name, addr, port| {
        Ok(Refusal {
            via,
            name,
            addr,
            port,
            reason: Reason::Unlisted,
        })
    };
    // Not through the grammar, which refuses names that a rule cannot have.
    if let Ok(name) = Name::parse(&origin) {
        return unlisted(Via::Dns, Some(name), None, None);
    }
    let rule = Rule::parse(&origin).map_err(|error| error.to_string())?;
    let port = match rule.ports() {
        Some(ports) if ports.first != ports.last => return Err(ONE.to_owned()),
        ports => ports.map(|ports| ports.first),
    };
    let via = match (rule.scheme(), port) {
        (Scheme::Udp, _) => Via::Udp,
        (Scheme::Https, _) | (Scheme::Bare, Some(443)) => Via::Tls,
        (Scheme::Http, _) | (Scheme::Bare, Some(80)) => Via::Http,
        _ => Via::Tcp,
    };
    match rule.host() {
        _ if rule.is_deny() => Err(ONE.to_owned()),
        Host::Exact(name) | Host::Tree(name) => unlisted(via, Some(name.clone()), None, port),
        Host::Localhost => unlisted(via, Some(Name::localhost()), None, port),
        Host::Net(net) if net.prefix_len() == net.max_prefix_len() => {
            unlisted(via, None, Some(net.addr()), port)
        }
        _ => Err(ONE.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Options;

    fn why(target: &str) -> Result<(bool, String), String> {
        let rules =
            ["a.test", "!ads.a.test", "203.0.113.0/24:5432"].map(|rule| Rule::parse(rule).unwrap());
        explain(&Policy::new(rules.into(), Options::default()), target, &[])
            .map(|it| (it.allowed, it.line))
    }

    #[test]
    fn each_form_of_target_gets_its_verdict_and_rule() {
        for (target, allowed, part) in [
            (
                "API.a.test.",
                true,
                "allowed api.a.test: by the rule a.test",
            ),
            (
                "https://user:hunter2@a.test/x?y",
                true,
                "allowed a.test:443: by the rule a.test",
            ),
            ("git@a.test:me/repo.git", false, "--allow ssh://a.test"),
            ("ads.a.test", false, "the rule !ads.a.test denies it"),
            ("b.test:443", false, "--allow https://b.test"),
            ("203.0.113.9:5432", true, "by the rule 203.0.113.0/24:5432"),
            ("203.0.113.9", false, "--allow 203.0.113.9:443"),
            ("udp://a.test:123", false, "only TCP"),
            ("localhost:3000", true, "own loopback"),
        ] {
            let (verdict, line) = why(target).unwrap();
            assert!(
                verdict == allowed && line.contains(part),
                "{target}: {line}"
            );
        }
    }

    #[test]
    fn a_pattern_or_nonsense_is_an_error_that_shows_no_password() {
        assert!(why("*.a.test").unwrap_err().contains("pattern"));
        let error = why("ftp://me:hunter2@a.test/\x1b").unwrap_err();
        assert!(
            error.starts_with("ftp://a.test: ") && !error.contains("hunter2"),
            "{error}"
        );
    }
}

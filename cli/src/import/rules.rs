//! Spells another tool's entry as rules. In all of these tools a plain name is
//! exact, so it never becomes a bare rule, which would cover the names below it.

use std::net::Ipv6Addr;

use fence_config::problem::Problem;
use fence_core::rule::{Host, Rule};

use super::{Entry, Format};

pub struct Spelled {
    pub rules: Vec<Rule>,
    /// The entry opened other ports too.
    pub web_only: bool,
    pub caveat: Option<&'static str>,
}

/// The error says why there is no such rule.
pub fn spell(entry: &Entry, format: Format, all_ports: bool) -> Result<Spelled, Problem> {
    let text = entry.text.trim();
    let bracketed = text.parse::<Ipv6Addr>().map(|addr| format!("[{addr}]"));
    let text = bracketed.as_deref().unwrap_or(text);
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let is_squid = format == Format::Squid;
    let whole_label = host
        .strip_prefix("*.")
        .is_some_and(|rest| !rest.contains('*'));
    let odd_star = host.contains('*') && !whole_label;
    let refusal = match () {
        () if text.contains(['/', '@']) => "this is not a host name",
        () if host == "*" => "no rule covers every name",
        () if port.is_some_and(|port| port.parse::<u16>().is_err()) => "its port is not a number",
        () if is_squid && port.is_some() => "a dstdomain entry has no port",
        () if is_squid && host.contains('*') => "squid has no stars; it takes a leading dot",
        () if !is_squid && host.starts_with('.') => "a leading dot is no wildcard in this format",
        () if odd_star && format == Format::SandboxRuntime => "only *. is a wildcard there",
        () => "",
    };
    if !refusal.is_empty() {
        return Err(Problem::whole(refusal));
    }

    let port = port.or((format == Format::HardenRunner).then_some("443"));
    let tree = host.starts_with('.');
    let texts = match (entry.deny, port) {
        (true, None) if tree || whole_label => vec![format!("!{host}")],
        (true, None) => vec![format!("!tcp://{host}")],
        (true, Some(port)) => vec![format!("!tcp://{host}:{port}")],
        (false, Some("443")) => vec![format!("https://{host}")],
        (false, Some("80")) => vec![format!("http://{host}")],
        (false, Some(port)) => vec![format!("tcp://{host}:{port}")],
        (false, None) if tree || whole_label => {
            vec![format!("{host}{}", if all_ports { ":*" } else { "" })]
        }
        (false, None) => {
            // Around 80 and 443, so that those stay checked.
            let others = ["1-79", "81-442", "444-65535"].iter().filter(|_| all_ports);
            [format!("https://{host}"), format!("http://{host}")]
                .into_iter()
                .chain(others.map(|ports| format!("tcp://{host}:{ports}")))
                .collect()
        }
    };
    let rules: Result<Vec<_>, _> = texts.iter().map(|text| Rule::parse(text)).collect();
    let rules = rules.map_err(|error| Problem::whole(error.cause))?;
    if !entry.deny && port.is_none() && *rules[0].host() == Host::Localhost {
        let cause = "the host's loopback is opened a port at a time";
        return Err(Problem::new(cause, "write localhost:PORT"));
    }
    Ok(Spelled {
        rules,
        web_only: !entry.deny && port.is_none() && !all_ports,
        caveat: odd_star.then_some("here this star stays within one label"),
    })
}

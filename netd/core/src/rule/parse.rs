//! Cuts an entry into `[!][scheme://]host[:ports]`, and checks that the parts agree.

use super::error::Around;
use super::{
    Entry, Host, MAX_RULE, RequestPattern, Rule, RuleError, Scheme, address, pattern, request,
    typos,
};
use crate::ports::PortRange;

const PRESET: &str = "preset:";
const MAX_PRESET_NAME: usize = 64;
const NEEDS_INSPECTION: &str =
    "a rule cannot hold a path or a method unless it is for https and one inspected name";
const HOW_TO_WRITE: &str = "drop them, or write it as in GET https://api.example.com/repos/**";

pub(super) fn entry(text: &str) -> Result<Entry, RuleError> {
    let deny = text.starts_with('!');
    let body = &text[usize::from(deny)..];
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    if let Some((word, url)) = body.split_once(' ')
        && word.starts_with(|c: char| c.is_ascii_alphabetic())
        && is_word(word)
        && text.len() <= MAX_RULE
    {
        return request_rule(deny, Some(request::method(word)?), url).map(Entry::Rule);
    }
    typos::check(text)?;
    if has_path(body) && body.to_ascii_lowercase().starts_with("https://") {
        return request_rule(deny, None, body).map(Entry::Rule);
    }
    match body.split_at_checked(PRESET.len()) {
        Some((word, name)) if word.eq_ignore_ascii_case(PRESET) => {
            let name = preset_name(name)?;
            Ok(Entry::Preset { deny, name })
        }
        _ => rule(text, deny).map(Entry::Rule),
    }
}

/// Whether a URL goes on after its host and a slash.
pub fn has_path(url: &str) -> bool {
    !matches!(split_path(url).1, "" | "/")
}

fn split_path(url: &str) -> (&str, &str) {
    let host = url.find("://").map_or(0, |at| at + 3);
    let path = url[host..].find(['/', '?', '#']);
    url.split_at(path.map_or(url.len(), |at| host + at))
}

fn request_rule(deny: bool, method: Option<&'static str>, url: &str) -> Result<Rule, RuleError> {
    typos::check(url)?;
    if url.starts_with('!') {
        let fix = "put it before the method, as in !DELETE https://example.com/**";
        return Err(RuleError::new("the '!' is in the wrong place", fix));
    }
    let (origin, path) = split_path(url);
    let rule = rule(origin, false)?;
    let rule = match (rule.scheme, &rule.host) {
        (Scheme::Https, Host::Exact(_)) => Rule {
            deny,
            request: Some(Box::new(RequestPattern::parse(method, path)?)),
            ..rule
        },
        _ => return Err(RuleError::new(NEEDS_INSPECTION, HOW_TO_WRITE)),
    };
    // Escapes may have lengthened it, and it has to read back.
    typos::check_length(&rule.to_string())?;
    Ok(rule)
}

/// The name becomes a file name, so it must not be able to lead anywhere else.
fn preset_name(name: &str) -> Result<String, RuleError> {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.chars().all(plain) && name.len() <= MAX_PRESET_NAME {
        return Ok(name.to_ascii_lowercase());
    }
    Err(RuleError::new(
        format!(
            "a preset's name is a letter or digit, then up to {} more or '-', '_', '.'",
            MAX_PRESET_NAME - 1
        ),
        "write it as in preset:github; for a file elsewhere, use --allow-file",
    ))
}

fn rule(text: &str, deny: bool) -> Result<Rule, RuleError> {
    let (bang, body) = text.split_at(usize::from(deny));
    let (mut scheme, rest) = split_scheme(bang, body)?;
    let before = &text[..text.len() - rest.len()];
    let rest = rest.strip_suffix('/').unwrap_or(rest);
    refuse_user(before, scheme, rest)?;

    let is_address = address::starts(rest);
    refuse_path(before, rest, is_address && !scheme.is_web())?;
    let (host, after) = match is_address {
        true => address::split(before, rest)?,
        false => rest.split_at(rest.find(':').unwrap_or(rest.len())),
    };
    let around = Around { before, after };
    let host = match is_address {
        true => Host::Net(address::parse(host, around)?),
        false => pattern::parse(host, scheme, deny, around)?,
    };

    let written = after.strip_prefix(':').map(|text| ports(text, &host));
    let ports = written.transpose()?.or(scheme.default_port());
    if scheme.is_web() && ports.is_some_and(|ports| ports.first != ports.last) {
        let meant = format!("{bang}tcp://{rest}");
        let fix = format!("write a rule for each port, or {meant} for no name check");
        return Err(RuleError::new("an http or https rule takes one port", fix));
    }
    if ports.is_none() && scheme != Scheme::Bare && !deny {
        let fix = format!("write {before}{rest}:PORT");
        return Err(RuleError::new("this scheme has no usual port", fix));
    }
    // With no name to check, all the TCP schemes mean the same.
    if matches!(host, Host::Net(_) | Host::Localhost) && scheme != Scheme::Udp {
        scheme = Scheme::Bare;
    }
    Ok(Rule {
        deny,
        scheme,
        host,
        ports,
        request: None,
        upload: None,
    })
}

fn split_scheme<'a>(bang: &str, body: &'a str) -> Result<(Scheme, &'a str), RuleError> {
    let end = body.find([':', '/']).unwrap_or(body.len());
    let (word, tail) = body.split_at(end);
    let word = word.to_ascii_lowercase();
    let scheme = Scheme::WRITTEN.into_iter().find(|s| s.as_str() == word);
    let rest = tail.trim_start_matches([':', '/']);
    let separator = &tail[..tail.len() - rest.len()];
    // A host may be called `ssh`, so `ssh:22` and `ssh/` are not typos.
    let is_ports = separator == ":" && rest.chars().all(|c| "0123456789-*/".contains(c));
    match (scheme, tail.strip_prefix("://")) {
        (Some(scheme), Some(rest)) => Ok((scheme, rest)),
        (None, Some(rest)) => Err(unknown_scheme(bang, &word, rest)),
        (Some(_), None) if !rest.is_empty() && !is_ports => Err(RuleError::meant(
            "a scheme is followed by ://",
            format!("{bang}{word}://{rest}"),
        )),
        (None, None) if word.is_empty() && separator == "//" => Err(RuleError::meant(
            "the scheme is missing",
            format!("{bang}https://{rest}"),
        )),
        _ => Ok((Scheme::Bare, body)),
    }
}

fn unknown_scheme(bang: &str, word: &str, rest: &str) -> RuleError {
    let cause = format!("the scheme '{word}' is not one of https, http, tcp, ssh and udp");
    let names = Scheme::WRITTEN.map(Scheme::as_str);
    let near = |name: &&str| word.len() > 3 && strsim::damerau_levenshtein(word, name) == 1;
    let scheme = match word {
        "wss" | "git+https" => Some("https"),
        "ws" => Some("http"),
        "sftp" | "scp" | "git+ssh" => Some("ssh"),
        _ => names.into_iter().find(near),
    };
    // The user part and the path of a database URL often hold a password.
    let host = rest.rsplit('@').next().unwrap_or(rest);
    let host = host.split(['/', '?']).next().unwrap_or(host);
    let meant = match scheme {
        Some(scheme) => format!("{bang}{scheme}://{host}"),
        None if host.contains(':') => format!("{bang}tcp://{host}"),
        None => format!("{bang}tcp://{host}:PORT"),
    };
    RuleError::meant(cause, meant)
}

fn refuse_user(before: &str, scheme: Scheme, rest: &str) -> Result<(), RuleError> {
    let authority = rest.split('/').next().unwrap_or(rest);
    let Some((_, host)) = authority.rsplit_once('@') else {
        return Ok(());
    };
    let meant = match scheme {
        // `git@host:path` is ssh, and what follows the colon is not a port.
        Scheme::Bare => format!("{before}ssh://{}", host.split(':').next().unwrap_or(host)),
        _ => format!("{before}{host}"),
    };
    Err(RuleError::meant("a rule cannot name a user", meant))
}

fn refuse_path(before: &str, rest: &str, may_be_network: bool) -> Result<(), RuleError> {
    let Some(at) = rest.find(['/', '?', '#']) else {
        return Ok(());
    };
    let (host, path) = rest.split_at(at);
    let is_prefix = |length: &str| length.starts_with(|c: char| c.is_ascii_digit());
    if may_be_network && path.strip_prefix('/').is_some_and(is_prefix) {
        return Ok(());
    }
    if host.is_empty() {
        return Err(RuleError::new(
            "this is a path, not a host",
            "name a host, as in example.com; to read a file of rules, use --allow-file",
        ));
    }
    Err(RuleError::new(
        "a rule cannot hold a path unless it starts with https:// and its host is inspected",
        format!("write {before}{host}, which covers the whole host"),
    ))
}

fn ports(text: &str, host: &Host) -> Result<PortRange, RuleError> {
    if text == "*" {
        return Ok(PortRange::ALL);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    if !is_number(first) || !is_number(last) {
        let fix = match strsim::damerau_levenshtein(&host.to_string(), "preset") {
            0..=2 => format!("for a preset, write {PRESET}{text}"),
            _ => "after the colon put a number, a range such as 8000-8100, or *".to_owned(),
        };
        return Err(RuleError::new(format!("'{text}' is not a port"), fix));
    }
    let (first, last) = (port(first)?, port(last)?);
    if first > last {
        let fix = format!("write the ports as {last}-{first}");
        return Err(RuleError::new("the range runs backwards", fix));
    }
    Ok(PortRange { first, last })
}

fn port(digits: &str) -> Result<u16, RuleError> {
    digits
        .parse()
        .ok()
        .filter(|&port| port != 0)
        .ok_or_else(|| {
            RuleError::new(
                format!("there is no port {digits}"),
                "use one from 1 to 65535, or * for all of them",
            )
        })
}

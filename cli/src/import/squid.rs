//! squid's `dstdomain` lists: a file of names, or the `acl` lines of a squid.conf.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use fence_config::problem::Problem;

use super::squid_regex::is_for_addresses;
use super::{Entry, Found, bare_list};

/// Types that say who asks, or on which port. The first is moot in a sandbox, and
/// the second gets a note.
const MOOT: [&str; 2] = ["src", "port"];
/// Types that name destinations in ways that rules cannot.
const OTHER_DESTINATIONS: [&str; 5] = [
    "dst",
    "dstdom_regex",
    "url_regex",
    "urlpath_regex",
    "ssl::server_name",
];

#[derive(Default)]
struct Acl<'a> {
    kind: &'a str,
    /// Each with its line.
    values: Vec<(usize, &'a str)>,
    /// As allowed, and as refused. Each is read once, however many lines use it.
    used: [bool; 2],
}

impl Acl<'_> {
    fn is_for_addresses(&self) -> bool {
        ["dstdom_regex", "url_regex"].contains(&self.kind)
            && self.values.iter().all(|(_, it)| is_for_addresses(it))
    }
}

pub fn is_configuration(text: &str) -> bool {
    lines(text).any(|(_, words)| matches!(words[..], ["acl" | "http_access", _, _, ..]))
}

/// Each line's words, less its comment, with continued lines joined.
fn lines(text: &str) -> impl Iterator<Item = (usize, Vec<&str>)> {
    let mut rest = (1..).zip(text.lines());
    std::iter::from_fn(move || {
        let (number, mut line) = rest.next()?;
        let mut words = Vec::new();
        loop {
            let continued = line.trim_end().strip_suffix('\\');
            let these = continued.unwrap_or(line).split_whitespace();
            words.extend(these.take_while(|word| !word.starts_with('#')));
            match continued.and_then(|_| rest.next()) {
                Some((_, next)) => line = next,
                None => return Some((number, words)),
            }
        }
    })
}

pub fn read(text: &str) -> Result<Found, Problem> {
    if !is_configuration(text) {
        return bare_list(text);
    }
    let mut found = Found::default();
    let mut acls = BTreeMap::<&str, Acl<'_>>::new();
    let mut accesses = Vec::new();
    for (line, words) in lines(text) {
        match words[..] {
            ["acl", name, kind, ref values @ ..] => {
                let acl = acls.entry(name).or_default();
                acl.kind = kind;
                let values = values.iter().filter(|value| !value.starts_with('-'));
                acl.values.extend(values.map(|value| (line, *value)));
            }
            ["http_access", verb, ref names @ ..] => {
                accesses.push((line, verb == "deny", names.to_vec()));
            }
            ["include", path, ..] => {
                let why = "included files are not read; import each by itself";
                found.leave(Entry::on_line(line, path), why);
            }
            _ => {}
        }
    }
    if accesses.is_empty() {
        let note = "there is no http_access line, so each dstdomain list is read as allowed";
        found.notes.push(note.to_owned());
        accesses.extend(acls.keys().map(|name| (0, false, vec![*name])));
    }
    // squid stops at the first line that matches, and these match everything.
    let end = accesses.iter().position(|(.., names)| names == &["all"]);
    let for_addresses = acls.iter().filter(|(_, acl)| acl.is_for_addresses());
    let for_addresses: BTreeSet<_> = for_addresses.map(|(name, _)| *name).collect();
    let mut shuts_addresses = false;
    for (line, deny, names) in &accesses[..end.unwrap_or(accesses.len())] {
        // Whatever else the line asks, it refuses no more than those.
        if *deny && names.iter().any(|name| for_addresses.contains(name)) {
            shuts_addresses = true;
            found.notes.push(format!(
                "line {line}: this is taken to refuse only bare addresses, which fence refuses anyway"
            ));
        } else {
            access(&mut found, &mut acls, *line, *deny, names);
        }
    }
    let is_shut = |it: &mut Entry| {
        shuts_addresses && !it.deny && it.text.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    for entry in Vec::from_iter(found.entries.extract_if(.., is_shut)) {
        found.leave(entry, "the file also refuses bare addresses");
    }
    for (name, acl) in acls {
        if let (Some((line, _)), "dstdomain", [false, false]) =
            (acl.values.first(), acl.kind, acl.used)
        {
            let why = "no http_access line that is reached uses this list";
            found.leave(Entry::on_line(*line, name), why);
        }
    }
    Ok(found)
}

fn access(
    found: &mut Found,
    acls: &mut BTreeMap<&str, Acl<'_>>,
    line: usize,
    deny: bool,
    names: &[&str],
) {
    let kind = |name: &str| acls.get(name.trim_start_matches('!')).map(|acl| acl.kind);
    let is_moot = |name: &str| {
        ["all", "localhost", "CONNECT"].contains(&name)
            || kind(name).is_some_and(|kind| MOOT.contains(&kind))
    };
    let conditions: Vec<_> = names.iter().filter(|name| !is_moot(name)).collect();
    let about_hosts = conditions.iter().any(|name| {
        kind(name).is_some_and(|kind| kind == "dstdomain" || OTHER_DESTINATIONS.contains(&kind))
    });
    let whole_line = |deny| Entry::new(format!("line {line}"), &names.join(" "), deny);
    let port = names.iter().find(|name| kind(name) == Some("port"));
    let name = match conditions[..] {
        _ if !about_hosts => return,
        [name] if kind(name) == Some("dstdomain") => name,
        _ => {
            let why = "only a dstdomain list by itself has rules of the same meaning";
            return found.leave(whole_line(deny), why);
        }
    };
    // `deny !list` is the usual way to allow only the list.
    let deny = match (deny, name.starts_with('!')) {
        (false, true) => {
            return found.leave(whole_line(false), "no rule allows all but some names");
        }
        (deny, negated) => deny && !negated,
    };
    let Some(acl) = acls.get_mut(name.trim_start_matches('!')) else {
        return;
    };
    if std::mem::replace(&mut acl.used[usize::from(deny)], true) {
        return;
    }
    if port.is_some() {
        let note = format!("line {line}: its condition on ports is dropped");
        found.notes.push(note);
    }
    if deny && found.entries.iter().any(|entry| !entry.deny) {
        found.notes.push(format!(
            "line {line}: here this refusal also beats the allow lines before it"
        ));
    }
    for (line, value) in &acl.values {
        let entry = Entry::new(format!("line {line}"), value, deny);
        if value.starts_with(['"', '\'']) {
            found.leave(entry, "this file is not read; import it by itself");
        } else {
            found.entries.push(entry);
        }
    }
}

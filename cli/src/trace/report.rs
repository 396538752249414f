//! A trace as text: the table, and the policy as an allow file.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use fence_runtime::messages;

use super::seen::Seen;
use super::suggest::{Aside, Host, Line, Origin, Suggestion, origin};
use super::usage::Usage;
use crate::ui::table;

/// On a terminal. A file gets every line.
pub const MAX_SHOWN: usize = 200;
/// Comments line up after entries of up to this length.
const MAX_ALIGNED: usize = 40;

/// It leaves room for the prefix of fence's messages, in 80 columns.
pub fn traffic(seen: &Seen) -> String {
    let mut totals = BTreeMap::<Origin, Usage>::new();
    for (contact, usage) in &seen.contacts {
        totals.entry(origin(contact)).or_default().merge(usage);
    }
    let row = |(destination, usage): (String, &Usage)| {
        let bytes = |count| match usage.reached() {
            true => messages::bytes(count),
            false => "-".to_owned(),
        };
        [
            table::tail(&destination, DESTINATION),
            usage.programs.to_string(),
            usage.connections.to_string(),
            bytes(usage.sent),
            bytes(usage.received),
        ]
    };
    let dialled = totals.iter().map(|((host, port), usage)| match host {
        Host::Name(name) => (format!("{name}:{port}"), usage),
        Host::Address(addr) => (SocketAddr::new(*addr, *port).to_string(), usage),
    });
    let by_rule = seen
        .by_rule
        .iter()
        .map(|(entry, it)| (entry.clone(), &it.usage));
    let rows: Vec<_> = dialled.chain(by_rule).take(MAX_SHOWN).map(row).collect();
    let widest = rows.iter().map(|row| row[0].len()).max().unwrap_or(0);
    let headings = [
        ("DESTINATION", DESTINATION),
        ("PROGRAM", NAMES - widest.clamp(11, DESTINATION)),
        ("CONNS", 5),
        ("SENT", 10),
        ("RECEIVED", 10),
    ];
    table::columns(headings, &rows) + &more(totals.len() + seen.by_rule.len())
}

const DESTINATION: usize = 32;
/// What the destination and the program have between them.
const NAMES: usize = 40;

fn more(count: usize) -> String {
    match count.saturating_sub(MAX_SHOWN) {
        0 => String::new(),
        rest => format!("# and {rest} more, which -o FILE lists\n"),
    }
}

/// With `whole`, no list is cut short.
pub fn policy(suggestion: &Suggestion, whole: bool) -> String {
    let mut text = lines(&suggestion.needed, "", whole);
    for (aside, list) in &suggestion.aside {
        let heading = match aside {
            Aside::Wildcard => "Shorter, but open to more than was needed:",
            Aside::SameAddress => "Open already, while they share an address with a rule above:",
            Aside::Telemetry => "Telemetry. With ! before it, a rule refuses it quietly:",
            Aside::LookedUp => "Only looked up. With ! before it, a rule refuses it quietly:",
            Aside::Unreachable => "Tried, but could not be reached:",
            Aside::Refused => "Refused. If you trust one, --allow it and trace again:",
            Aside::Incurable => "Refused, and no rule would help:",
            Aside::Budget => "To limit uploads too, with room for ten times what was sent:",
        };
        text += &format!("\n# {heading}\n{}", lines(list, "# ", whole));
    }
    text
}

pub fn lines(list: &[Line], prefix: &str, whole: bool) -> String {
    let shown = &list[..list.len().min(if whole { usize::MAX } else { MAX_SHOWN })];
    let lengths = shown.iter().map(|line| line.entry.len());
    let width = lengths.filter(|&length| length <= MAX_ALIGNED).max();
    let width = width.unwrap_or(0);
    let line = |Line { entry, comment }: &Line| format!("{prefix}{entry:width$}  # {comment}\n");
    let text: String = shown.iter().map(line).collect();
    if whole {
        text
    } else {
        text + &more(list.len())
    }
}

pub fn allow_file(seen: &Seen, suggestion: &Suggestion) -> String {
    let mut text = format!(
        "# fence-allow: {}\n# Written by fence trace. Read it before you rely on it.\n",
        fence_core::allowfile::VERSION
    );
    text.extend(gaps(seen).map(|gaps| format!("# {gaps}\n")));
    text + "\n" + &policy(suggestion, true)
}

pub fn gaps(seen: &Seen) -> Option<String> {
    let gaps = Vec::from_iter(seen.gaps.iter().copied()).join("; ");
    (!gaps.is_empty()).then(|| format!("the event log is incomplete: {gaps}"))
}

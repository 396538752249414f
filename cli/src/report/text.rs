//! The report for a terminal of 80 columns.

use fence_core::text::printable;
use fence_runtime::messages::bytes;

use super::{Attempted, Destination, Report, words};
use crate::ui::table::{self, WIDTH};

/// Of each list but the warnings, which are all shown.
const MAX_SHOWN: usize = 20;
/// A prompt can make a command pages long.
const MAX_COMMAND: usize = 3 * WIDTH;
const DESTINATION_WIDTH: usize = 34;

pub fn describe(report: &Report) -> String {
    let mut text = table::hanging("", &printable(report.headline())) + "\n";
    for (label, fact) in report.facts(MAX_COMMAND) {
        text += &table::hanging(&table::padded(label, 10), &printable(fact));
    }
    if !report.destinations.is_empty() {
        text += &format!("\n{}", destinations(&report.destinations));
    }
    text += &section(words::BUDGETS, &report.budgets, MAX_SHOWN, |it| {
        let start = format!("{:>11} of {:<10} ", bytes(it.used), bytes(it.limit));
        table::hanging(&start, &it.rule.to_string())
    });
    text += &section(words::REFUSED, &report.refusals, MAX_SHOWN, |refused| {
        // Never folded, so that it can be copied.
        let cure = (report.cure(refused))
            .map(|(lead, cure)| format!("{:8}{lead} {}\n", "", printable(cure)));
        attempts(refused) + &cure.unwrap_or_default()
    });
    text += &section(words::FAILED, &report.failures, MAX_SHOWN, attempts);
    text += &section(words::CHANGES, &report.changes, MAX_SHOWN, |change| {
        table::hanging(&format!("  {}  ", change.time), &printable(change.words()))
    });
    text + &section(words::WARNINGS, &report.warnings, usize::MAX, |warning| {
        table::hanging(&format!("  {}  ", warning.time), &warning.text)
    })
}

fn destinations(all: &[Destination]) -> String {
    let row = |Destination { subject, usage }: &Destination| {
        [
            table::tail(&subject.destination, DESTINATION_WIDTH),
            bytes(usage.sent),
            bytes(usage.received),
            words::connections(usage),
            words::programs(&usage.programs),
        ]
    };
    let headings = ["DESTINATION", "SENT", "RECEIVED", "CONNS", "PROGRAMS"];
    let rows = Vec::from_iter(all.iter().take(MAX_SHOWN).map(row));
    table::columns(headings.map(|it| (it, WIDTH)), &rows) + &rest(all.len() - rows.len())
}

fn attempts(it: &Attempted) -> String {
    let by = match words::programs(&it.programs) {
        names if names.is_empty() => names,
        names => format!(" ({names})"),
    };
    let line = format!("{}{by}: {}", it.subject.destination, it.cause);
    table::hanging(&format!("{:>6}  ", it.count), &printable(line))
}

fn section<T>(title: &str, all: &[T], most: usize, lines: impl Fn(&T) -> String) -> String {
    if all.is_empty() {
        return String::new();
    }
    let shown: String = all.iter().take(most).map(lines).collect();
    format!(
        "\n{title}:\n{shown}{}",
        rest(all.len().saturating_sub(most))
    )
}

fn rest(count: usize) -> String {
    match count {
        0 => String::new(),
        _ => format!("  and {count} more, which --json and --html show\n"),
    }
}

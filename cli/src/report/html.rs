//! The report as one page, which runs nothing and loads nothing.

use fence_core::uploads::Budget;
use fence_runtime::messages::bytes;

use super::chart::chart;
use super::markup::{Markup, join, tag};
use super::{Attempted, Change, Destination, Report, Time, Warning, words};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"#;
const TEXT: &str = "td";
const NUMBER: &str = "td class=number";

pub fn page(report: &Report) -> String {
    let fact = |(label, fact)| join([tag("dt", label), tag("dd", fact)]);
    let change = |it: &Change| join([time(Some(it.time)), tag(TEXT, it.words())]);
    let warning = |it: &Warning| {
        let lines = it.text.lines().map(|line| tag("div", line));
        join([time(Some(it.time)), tag(TEXT, join(lines))])
    };
    let attempted = ["Destination", "#Count", "Last (UTC)", "Programs", "Cause"];
    let attempts = |it| attempts(report, it);
    let body = [
        tag("h1", report.headline()),
        tag("dl", join(report.facts(usize::MAX).into_iter().map(fact))),
        tag("h2", "Traffic over time"),
        chart(&report.timeline),
        section(
            "Destinations",
            &[
                "Destination",
                "#Sent",
                "#Received",
                "#Connections",
                "Programs",
            ],
            report.destinations.iter().map(destination),
        ),
        section(
            words::BUDGETS,
            &["Rule", "#Used", "#Budget"],
            report.budgets.iter().map(budget),
        ),
        section(
            words::REFUSED,
            &attempted,
            report.refusals.iter().map(attempts),
        ),
        section(
            words::FAILED,
            &attempted,
            report.failures.iter().map(attempts),
        ),
        section(
            words::CHANGES,
            &["Time (UTC)", "Change"],
            report.changes.iter().map(change),
        ),
        section(
            words::WARNINGS,
            &["Time (UTC)", "Warning"],
            report.warnings.iter().map(warning),
        ),
    ];
    let page = join([
        Markup::literal(HEAD),
        tag("title", format!("fence run {}", report.run.id)),
        tag("style", Markup::literal(include_str!("page.css"))),
        tag("body", join(body)),
    ]);
    page.into_string() + "\n"
}

fn destination(Destination { subject, usage }: &Destination) -> Markup {
    join([
        tag(TEXT, &subject.destination),
        tag(NUMBER, bytes(usage.sent)),
        tag(NUMBER, bytes(usage.received)),
        tag(NUMBER, words::connections(usage)),
        tag(TEXT, words::programs(&usage.programs)),
    ])
}

fn budget(it: &Budget) -> Markup {
    join([
        tag(TEXT, it.rule.to_string()),
        tag(NUMBER, bytes(it.used)),
        tag(NUMBER, bytes(it.limit)),
    ])
}

fn attempts(report: &Report, it: &Attempted) -> Markup {
    let cure = (report.cure(it)).map(|(lead, cure)| {
        tag(
            "div class=cure",
            join([lead.into(), " ".into(), tag("code", cure)]),
        )
    });
    join([
        tag(TEXT, &it.subject.destination),
        tag(NUMBER, it.count.to_string()),
        time(it.last),
        tag(TEXT, words::programs(&it.programs)),
        tag(TEXT, join([(&it.cause).into(), cure.unwrap_or_default()])),
    ])
}

fn time(time: Option<Time>) -> Markup {
    tag(
        "td class=time",
        time.map(|it| it.to_string()).unwrap_or_default(),
    )
}

/// A heading that starts with `#` is of a column of numbers.
fn section(title: &str, headings: &[&str], rows: impl ExactSizeIterator<Item = Markup>) -> Markup {
    if rows.len() == 0 {
        return Markup::default();
    }
    let heading = |text: &&str| match text.strip_prefix('#') {
        Some(text) => tag("th class=number", text),
        None => tag("th", text),
    };
    let rows = [join(headings.iter().map(heading))].into_iter().chain(rows);
    let table = tag("table", join(rows.map(|row| tag("tr", row))));
    join([tag("h2", title), tag("div class=scrolls", table)])
}

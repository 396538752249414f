//! A bench's report, for a terminal.

use fence_bench::measure::subjects::FENCE;
use fence_bench::measure::{MEASURES, Measure, Report, Series, Target, Unit};
use fence_runtime::messages;

use crate::ui::table::{self, WIDTH};

const BAR: u64 = 50;

pub fn report(report: &Report, peers: bool) -> String {
    let machine = format!(
        "Linux {}, {} cores of {}",
        report.kernel, report.cores, report.processor
    );
    let mut out = table::hanging("", &format!("fence {}, {machine}", report.fence));
    if !report.optimised || report.quick {
        out += "A debug build or --quick: these figures say little.\n";
    }
    out.extend(MEASURES.iter().map(|measure| section(report, measure)));
    let rows: Vec<_> = report.targets.iter().map(target).collect();
    if !rows.is_empty() {
        let headings = ["TARGET", "LEVEL", "FOUND", "WANTED", "MET"];
        out += &format!(
            "\n{}",
            table::columns(headings.map(|it| (it, WIDTH)), &rows)
        );
    }
    if !peers && report.targets.iter().any(|it| it.met.is_none()) {
        out += "\n--peers adds the ratios to other DNS servers, proxies and sandboxes.\n";
    }
    out
}

fn section(report: &Report, &Measure { name, about, .. }: &Measure) -> String {
    let mut out = String::new();
    let series = report.series.iter().filter(|it| it.measure == name);
    for (index, it) in series.enumerate() {
        if matches!(it.unit, Unit::Bytes | Unit::PerMinute) {
            out += &format!("  {:24}{:>12}\n", it.subject, shown(it.p50, it.unit));
            continue;
        }
        // The bad end of a rate is its low one.
        let (headings, figures) = match it.unit {
            Unit::Nanoseconds => (
                &["median", "p90", "p99", "max"][..],
                vec![it.p50, it.p90, it.p99, it.max],
            ),
            _ => (&["median", "min", "max"][..], vec![it.p50, it.min, it.max]),
        };
        if index == 0 {
            out += &line("", headings.iter().map(|&it| it.to_owned()), "samples");
        }
        let figures = figures.into_iter().map(|figure| shown(figure, it.unit));
        out += &line(&it.subject, figures, &it.samples.to_string());
    }
    for it in report.unmeasured.iter().filter(|it| it.measure == name) {
        out += &table::hanging(
            &format!("  {:18}  ", it.subject),
            &format!("not measured: {}", it.why),
        );
    }
    match (name, report.find(name, FENCE), &report.races) {
        ("set-update", Some(series), _) => out += &histogram(series),
        ("first-connect", _, Some(races)) => {
            out += &format!(
                "  {} of {} connects lost the race with the set\n",
                races.lost, races.connects
            );
        }
        _ => {}
    }
    match out.is_empty() {
        true => out,
        false => format!("\n{name}: {about}\n{out}"),
    }
}

fn line(subject: &str, cells: impl Iterator<Item = String>, last: &str) -> String {
    let cells: String = cells.map(|cell| format!("{cell:>12}")).collect();
    format!("  {subject:18}{cells}{last:>9}\n")
}

fn histogram(series: &Series) -> String {
    let most = series.histogram.iter().map(|it| it.count).max();
    let bars = series.histogram.iter().map(|it| {
        let bar = "█".repeat((it.count * BAR).div_ceil(most.unwrap_or(1)) as usize);
        let line = format!(
            "  from {:>8} {:6} {bar}",
            shown(it.from, series.unit),
            it.count
        );
        format!("{}\n", line.trim_end())
    });
    format!("\n{}", bars.collect::<String>())
}

fn target(target: &Target) -> [String; 5] {
    let what = match (target.subject, target.statistic) {
        (FENCE, "p50") => target.measure.to_owned(),
        (FENCE, statistic) => format!("{} {statistic}", target.measure),
        (subject, _) => subject.replace(FENCE, target.measure),
    };
    let sign = if target.at_least { '≥' } else { '≤' };
    let times = if target.is_multiple { "× " } else { "" };
    let wanted = format!("{sign} {} {times}{}", target.bound, target.against);
    let found = target.value.map_or("-".to_owned(), number);
    let met = match target.met {
        Some(true) => "yes",
        Some(false) => "no",
        None => "not measured",
    };
    [what, target.level.to_owned(), found, wanted, met.to_owned()]
}

fn shown(figure: u64, unit: Unit) -> String {
    let steps = match unit {
        Unit::Nanoseconds => [" ns", " µs", " ms", " s"].as_slice(),
        Unit::PerSecond => &["/s", "k/s", "M/s"],
        Unit::Megabits => &[" Mbit/s", " Gbit/s"],
        Unit::PerMinute => return format!("{:.2}/s", figure as f64 / 60.0),
        Unit::Bytes => return messages::bytes(figure),
    };
    let step = (figure.max(1).ilog10() as usize / 3).min(steps.len() - 1);
    format!(
        "{}{}",
        number(figure as f64 / 1000_f64.powi(step as i32)),
        steps[step]
    )
}

/// To three significant digits.
fn number(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 5.0) as usize;
    format!("{value:.decimals$}")
}

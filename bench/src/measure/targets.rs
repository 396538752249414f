//! What fence should reach, and what it aims for.

use serde::Serialize;

use super::report::{Report, Series, Unit};
use super::subjects::*;

const MIB: f64 = 1024.0 * 1024.0;
const PROXIES: &[&str] = &[HAPROXY, NGINX, SQUID];
const REACH: &str = "reach";
const AIM: &str = "aim";

#[derive(Serialize)]
pub struct Target {
    pub measure: &'static str,
    pub subject: &'static str,
    /// `p50` or `p99`.
    pub statistic: &'static str,
    /// `reach` or `aim`.
    pub level: &'static str,
    /// The subject that `value` is a multiple of, or else its unit: `MiB` or `ms more`.
    pub against: &'static str,
    pub bound: f64,
    /// Whether `bound` is a floor, not a ceiling.
    pub at_least: bool,
    /// Both are absent if either side was not measured.
    pub value: Option<f64>,
    pub met: Option<bool>,
}

/// A measure, its subject, the statistic, the level, the bound, and the rivals of which the best counts.
type Row = (
    &'static str,
    &'static str,
    &'static str,
    &'static str,
    f64,
    &'static [&'static str],
);

#[rustfmt::skip]
const ROWS: [Row; 34] = [
    ("set-update",   FENCE,       "p50", REACH, 0.01,  &[NFT]),
    ("set-update",   FENCE,       "p50", AIM,   2.0,   &[NETLINK]),
    ("first-answer", FENCE,       "p50", REACH, 0.75,  &[DNSMASQ_NFTSET]),
    ("first-answer", FENCE,       "p99", REACH, 0.75,  &[DNSMASQ_NFTSET]),
    ("first-answer", FENCE,       "p50", AIM,   1.0,   &[DNSMASQ]),
    ("first-answer", FENCE,       "p99", AIM,   1.0,   &[DNSMASQ]),
    ("cached",       FENCE,       "p50", REACH, 1.0,   &[DNSMASQ]),
    ("cached",       FENCE,       "p50", AIM,   1.5,   &[DNSMASQ]),
    ("bulk",         FENCE,       "p50", REACH, 1.2,   PROXIES),
    ("bulk",         FENCE,       "p50", REACH, 0.8,   &[FORWARDING]),
    ("bulk",         FENCE,       "p50", AIM,   1.0,   &[FORWARDING]),
    ("upload-budget", FENCE,      "p50", REACH, 0.97,  &[NO_BUDGET]),
    ("connections",  FENCE,       "p50", REACH, 1.0,   PROXIES),
    ("connections",  FENCE,       "p50", AIM,   0.9,   &[FORWARDING]),
    ("secret-bulk",  FENCE,       "p50", REACH, 5.0,   &[MITMPROXY]),
    ("provider-tools", FENCE,     "p50", REACH, 5.0,   &[UNJUDGED]),
    ("start-native", FENCE,       "p50", REACH, 5.0,   &[UNSHARE]),
    ("start-native", FENCE,       "p50", AIM,   2.0,   &[UNSHARE]),
    ("start-docker", FENCE,       "p50", REACH, 1.1,   &[DOCKER]),
    ("start-docker", FENCE,       "p50", AIM,   1.0,   &[DOCKER]),
    ("copy-start",   FENCE,       "p50", REACH, 1.5,   &[WORKTREE]),
    ("copy-diff",    FENCE,       "p50", REACH, 3.0,   &[STATUS]),
    ("copy-scale",   START_TIME[1],   "p50", REACH, 10.0, &[START_TIME[0]]),
    ("copy-scale",   DIFF_TIME[1],    "p50", REACH, 10.0, &[DIFF_TIME[0]]),
    ("copy-scale",   START_MEMORY[1], "p50", REACH, 10.0, &[START_MEMORY[0]]),
    ("copy-scale",   DIFF_MEMORY[1],  "p50", REACH, 10.0, &[DIFF_MEMORY[0]]),
    ("memory",       IDLE,        "p50", REACH, 20.0,  &[]),
    ("memory",       IDLE,        "p50", AIM,   10.0,  &[]),
    ("memory",       CONNECTED,   "p50", REACH, 100.0, &[]),
    ("memory",       CONNECTED,   "p50", AIM,   40.0,  &[]),
    ("rules",        MANY_RULES,  "p50", REACH, 1.5,   &[FEW_RULES]),
    ("rules",        MANY_RULES,  "p50", AIM,   1.1,   &[FEW_RULES]),
    ("leases",       MANY_LEASES, "p50", REACH, 1.5,   &[FEW_LEASES]),
    ("leases",       MANY_LEASES, "p50", AIM,   1.1,   &[FEW_LEASES]),
];

pub(super) fn judge(report: &Report, measure: &str) -> Vec<Target> {
    let rows = ROWS.iter().filter(|row| row.0 == measure);
    rows.map(|row| target(report, row)).collect()
}

fn target(report: &Report, &(measure, subject, statistic, level, bound, rivals): &Row) -> Target {
    let figure = |it: &Series| (if statistic == "p99" { it.p99 } else { it.p50 }) as f64;
    let subject = match subject {
        CONNECTED if report.find(measure, SCALED).is_some() => SCALED,
        _ => subject,
    };
    let own = report.find(measure, subject);
    // Only rates have several rivals, so the best is the highest.
    let best = (rivals
        .iter()
        .filter_map(|&name| Some((name, report.find(measure, name)?))))
    .max_by_key(|(_, series)| series.p50);
    let (against, base) = match (rivals, best) {
        ([], _) => ("MiB", Some(MIB)),
        (_, Some((name, series))) => (name, Some(figure(series))),
        ([only], None) => (*only, None),
        (_, None) => ("the best proxy", None),
    };
    let at_least = own.is_some_and(|it| matches!(it.unit, Unit::PerSecond | Unit::Megabits));
    let is_difference = against == UNJUDGED;
    let value = own.zip(base).map(|(own, base)| match is_difference {
        true => (figure(own) - base) / 1e6,
        false => figure(own) / base,
    });
    let against = if is_difference { "ms more" } else { against };
    let met = value.map(|value| {
        if at_least {
            value >= bound
        } else {
            value <= bound
        }
    });
    Target {
        measure,
        subject,
        statistic,
        level,
        against,
        bound,
        at_least,
        value,
        met,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(
        measure: &'static str,
        unit: Unit,
        figures: &[(&str, u64)],
    ) -> Vec<(&'static str, Option<bool>)> {
        let mut report = Report::new(true);
        for &(subject, figure) in figures {
            report
                .series
                .push(Series::new(measure, subject, unit, &[figure]).unwrap());
        }
        let targets = judge(&report, measure).into_iter();
        targets.map(|it| (it.against, it.met)).collect()
    }

    #[test]
    fn a_rate_must_pass_the_best_proxy_and_an_absent_rival_gives_no_verdict() {
        assert_eq!(
            verdicts(
                "connections",
                Unit::PerSecond,
                &[(FENCE, 90), (HAPROXY, 50), (NGINX, 100)]
            ),
            [(NGINX, Some(false)), (FORWARDING, None)]
        );
    }

    #[test]
    fn a_time_must_stay_under_its_bound() {
        assert_eq!(
            verdicts(
                "start-native",
                Unit::Nanoseconds,
                &[(FENCE, 30), (UNSHARE, 10)]
            ),
            [(UNSHARE, Some(true)), (UNSHARE, Some(false))]
        );
    }
}

//! What fence should reach, and what it aims for.

use serde::Serialize;

use self::Against::*;
use super::report::{Report, Series, Unit};
use super::subjects::*;

const PROXIES: Against = Best("the best proxy", &[HAPROXY, NGINX, SQUID]);
const BY_NAME: Against = Best("nono or sandlock", &[NONO, SANDLOCK]);
const MIB: Against = Amount("MiB", 1024.0 * 1024.0);
const A_SECOND: Against = Amount("a second", 60.0);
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
    /// The subject that `value` is a multiple of, or else its unit, such as `MiB`.
    pub against: &'static str,
    #[serde(skip)]
    pub is_multiple: bool,
    pub bound: f64,
    /// Whether `bound` is a floor, not a ceiling.
    pub at_least: bool,
    /// Both are absent if either side was not measured.
    pub value: Option<f64>,
    pub met: Option<bool>,
}

#[derive(Clone, Copy)]
enum Against {
    /// A multiple of this subject's figure.
    Times(&'static str),
    /// A multiple of the best of several, with their name for when none was measured.
    Best(&'static str, &'static [&'static str]),
    /// Milliseconds more than this subject's figure.
    Above(&'static str),
    /// A unit, and its size in the series' own.
    Amount(&'static str, f64),
}

/// A measure, its subject, the statistic, what it is held against, and the bounds to reach and to aim for.
type Row = (
    &'static str,
    &'static str,
    &'static str,
    Against,
    Option<f64>,
    Option<f64>,
);

#[rustfmt::skip]
const ROWS: [Row; 29] = [
    ("pip-install",    FENCE,           "p50", Times(NO_FENCE),        Some(1.05), Some(1.01)),
    ("npm-ci",         FENCE,           "p50", Times(NO_FENCE),        Some(1.05), Some(1.01)),
    ("git-clone",      FENCE,           "p50", Times(NO_FENCE),        Some(1.05), Some(1.01)),
    ("set-update",     FENCE,           "p50", Times(NFT),             Some(0.01), None),
    ("set-update",     FENCE,           "p50", Times(NETLINK),         Some(2.5),  Some(1.5)),
    ("first-answer",   FENCE,           "p50", Times(DNSMASQ),         Some(1.5),  Some(1.0)),
    ("first-answer",   FENCE,           "p99", Times(DNSMASQ_NFTSET),  Some(0.75), Some(0.5)),
    ("bulk",           FENCE,           "p50", PROXIES,                Some(1.0),  None),
    ("bulk",           FENCE,           "p50", Times(FORWARDING),      None,       Some(1.0)),
    ("upload-budget",  FENCE,           "p50", Times(NO_BUDGET),       Some(0.97), None),
    ("connections",    FENCE,           "p50", PROXIES,                Some(1.0),  Some(1.3)),
    ("secret-bulk",    FENCE,           "p50", Times(MITMPROXY),       Some(5.0),  None),
    ("provider-tools", FENCE,           "p50", Above(UNJUDGED),        Some(5.0),  None),
    ("start-native",   FENCE,           "p50", Times(UNSHARE),         Some(5.0),  Some(2.0)),
    ("start-user",     FENCE,           "p50", Times(BUBBLEWRAP),      Some(1.5),  Some(1.0)),
    ("start-user",     FENCE,           "p50", BY_NAME,                None,       Some(1.0)),
    ("exec",           FENCE,           "p50", Times(BUBBLEWRAP),      Some(1.0),  Some(0.5)),
    ("start-docker",   FENCE,           "p50", Times(DOCKER),          Some(1.1),  Some(1.0)),
    ("copy-start",     FENCE,           "p50", Times(WORKTREE),        Some(1.5),  None),
    ("copy-diff",      FENCE,           "p50", Times(STATUS),          Some(3.0),  None),
    ("copy-scale",     START_TIME[1],   "p50", Times(START_TIME[0]),   Some(10.0), None),
    ("copy-scale",     DIFF_TIME[1],    "p50", Times(DIFF_TIME[0]),    Some(10.0), None),
    ("copy-scale",     START_MEMORY[1], "p50", Times(START_MEMORY[0]), Some(10.0), None),
    ("copy-scale",     DIFF_MEMORY[1],  "p50", Times(DIFF_MEMORY[0]),  Some(10.0), None),
    ("idle",           RSS,             "p50", MIB,                    Some(14.0), Some(8.0)),
    ("idle",           WAKE_UPS,        "p50", A_SECOND,               Some(1.0),  Some(0.0)),
    ("memory",         CONNECTED,       "p50", MIB,                    Some(50.0), Some(30.0)),
    ("rules",          MANY_RULES,      "p50", Times(FEW_RULES),       Some(1.5),  Some(1.1)),
    ("leases",         MANY_LEASES,     "p50", Times(FEW_LEASES),      Some(1.5),  Some(1.1)),
];

pub(super) fn judge(report: &Report, measure: &str) -> Vec<Target> {
    let rows = ROWS.iter().filter(|row| row.0 == measure);
    let levels = rows.flat_map(|row| [(row, REACH, row.4), (row, AIM, row.5)]);
    (levels.filter_map(|(row, level, bound)| Some(target(report, row, level, bound?)))).collect()
}

fn target(report: &Report, row: &Row, level: &'static str, bound: f64) -> Target {
    let &(measure, subject, statistic, kind, ..) = row;
    let subject = match subject {
        CONNECTED if report.find(measure, SCALED).is_some() => SCALED,
        _ => subject,
    };
    let is_rate = |it: &Series| matches!(it.unit, Unit::PerSecond | Unit::Megabits);
    let at_least = report.find(measure, subject).is_some_and(is_rate);
    let figure = |subject| {
        let it = report.find(measure, subject)?;
        Some((if statistic == "p99" { it.p99 } else { it.p50 }) as f64)
    };
    let times = |rival| {
        figure(subject)
            .zip(figure(rival))
            .map(|(own, its)| own / its)
    };
    let (against, value) = match kind {
        Times(rival) => (rival, times(rival)),
        Best(all, rivals) => {
            let mut found = Vec::from_iter(rivals.iter().filter_map(|&it| Some((it, times(it)?))));
            found.sort_by(|a, b| a.1.total_cmp(&b.1));
            let best = if at_least {
                found.first()
            } else {
                found.last()
            };
            best.map_or((all, None), |&(name, value)| (name, Some(value)))
        }
        Above(rival) => {
            let both = figure(subject).zip(figure(rival));
            ("ms more", both.map(|(own, its)| (own - its) / 1e6))
        }
        Amount(unit, size) => (unit, figure(subject).map(|own| own / size)),
    };
    Target {
        measure,
        subject,
        statistic,
        level,
        against,
        is_multiple: matches!(kind, Times(_) | Best(..)),
        bound,
        at_least,
        value,
        met: value.map(|it| if at_least { it >= bound } else { it <= bound }),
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
                "bulk",
                Unit::Megabits,
                &[(FENCE, 90), (HAPROXY, 50), (NGINX, 100)]
            ),
            [(NGINX, Some(false)), (FORWARDING, None)]
        );
    }

    #[test]
    fn a_time_must_beat_the_quickest_rival() {
        let times = [(FENCE, 30), (NONO, 80), (SANDLOCK, 20)];
        let found = verdicts("start-user", Unit::Nanoseconds, &times);
        assert_eq!(found.last(), Some(&(SANDLOCK, Some(false))));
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

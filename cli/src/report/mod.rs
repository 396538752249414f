//! The account of a run, as one value. `--json` prints it as it is, so docs/reference/report.md
//! describes each field, and any change but a new field needs a new `VERSION`.

mod chart;
pub mod html;
mod markup;
mod sources;
pub mod text;
mod words;

use std::time::{Duration, SystemTime};

use fence_config::failure::Failure;
use fence_core::uploads::{Budget, without_size};
use fence_protocol::event::Code;
use fence_protocol::totals::{Attempts, Bucket, Cause, Programs, Rows, Sum, Target, Usage};
use fence_runtime::state::{End, Found, Status};
use serde::{Serialize, Serializer};

use self::sources::Sources;
use crate::live::lines;

const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    run: Run,
    source: Source,
    /// When the totals were taken.
    time: Time,
    /// What the report may lack, and why.
    notes: Vec<String>,
    total: Total,
    destinations: Vec<Destination>,
    budgets: Vec<Budget>,
    refusals: Vec<Attempted>,
    failures: Vec<Attempted>,
    changes: Vec<Change>,
    warnings: Vec<Warning>,
    timeline: Timeline,
}

#[derive(Serialize)]
struct Run {
    id: String,
    name: Option<String>,
    project: String,
    command: Vec<String>,
    backend: String,
    policy: String,
    status: Status,
    /// The status and the end, as words that follow the run's name.
    outcome: String,
    started: Time,
    ended: Option<Time>,
    seconds: u64,
    exit_code: Option<u8>,
    end: Option<End>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Live,
    Final,
    Saved,
    Log,
}

#[derive(Serialize)]
struct Total {
    connections: u64,
    open: u64,
    sent: u64,
    received: u64,
    refusals: u64,
    failures: u64,
}

/// What a row is about.
#[derive(Default, Serialize)]
struct Subject {
    destination: String,
    host: Option<String>,
    port: Option<u16>,
    udp: bool,
    /// The row is the sum of those for which there was no room.
    others: bool,
}

#[derive(Serialize)]
struct Destination {
    #[serde(flatten)]
    subject: Subject,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Serialize)]
struct Attempted {
    #[serde(flatten)]
    subject: Subject,
    count: u64,
    last: Option<Time>,
    #[serde(flatten)]
    programs: Programs,
    reason: Option<Code>,
    cause: String,
    rule: Option<String>,
    suggestion: Option<String>,
    /// The suggested rule was added after the last attempt.
    allowed_since: bool,
}

#[derive(Serialize)]
struct Change {
    time: Time,
    rule: String,
    once: bool,
}

#[derive(Serialize)]
struct Warning {
    time: Time,
    text: String,
}

#[derive(Serialize)]
struct Timeline {
    start: Time,
    bucket_seconds: u64,
    buckets: Vec<Bucket>,
}

/// One that RFC 3339 can write.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Time(SystemTime);

impl Report {
    pub fn of(found: &Found) -> Result<Self, Failure> {
        let Sources {
            totals,
            source,
            notes,
            changes,
            warnings,
            last_sign,
        } = Sources::read(found)?;
        let all = totals.destinations.total();
        let attempts = |rows: Rows<Cause, Attempts>| {
            let row = |(cause, attempts)| Attempted::new(cause, attempts, &changes);
            Vec::from_iter(with_others(rows).map(row))
        };
        let destination = |(target, usage): (Option<Target>, _)| Destination {
            subject: Subject::new(target.as_ref()),
            usage,
        };
        Ok(Self {
            version: VERSION,
            run: Run::new(found, last_sign),
            source,
            time: Time::new(totals.time),
            notes,
            total: Total {
                connections: all.connections,
                open: all.open,
                sent: all.sent,
                received: all.received,
                refusals: totals.refusals.total().count,
                failures: totals.failures.total().count,
            },
            destinations: with_others(totals.destinations).map(destination).collect(),
            budgets: totals.budgets,
            refusals: attempts(totals.refusals),
            failures: attempts(totals.failures),
            changes,
            warnings,
            timeline: Timeline {
                start: Time::new(totals.timeline.start),
                bucket_seconds: totals.timeline.bucket_seconds,
                buckets: totals.timeline.buckets,
            },
        })
    }
}

/// The last row has no key if it stands for the others.
fn with_others<K, V: Sum>(all: Rows<K, V>) -> impl Iterator<Item = (Option<K>, V)> {
    let rows = all.rows.into_iter().map(|(key, row)| (Some(key), row));
    rows.chain(all.others.map(|row| (None, row)))
}

impl Run {
    /// `last_sign` is the latest time at which it is known to have been alive.
    fn new(found: &Found, last_sign: Time) -> Self {
        let (record, status) = (&found.record, found.status());
        let started = Time::parse(&record.started).unwrap_or(last_sign);
        let ended = record.ended.as_deref().and_then(Time::parse);
        let (outcome, until) = match status {
            Status::Running => ("is running".to_owned(), Time::new(SystemTime::now())),
            _ => (
                (record.ending())
                    .unwrap_or("ended when fence was killed, or the host went down".into()),
                ended.unwrap_or(last_sign),
            ),
        };
        Self {
            id: found.id.clone(),
            name: record.name.clone(),
            project: record.project.clone(),
            command: record.command.clone(),
            backend: record.backend.clone(),
            policy: record.policy.summary.clone(),
            status,
            outcome,
            started,
            ended,
            seconds: (until.0.duration_since(started.0)).map_or(0, |it| it.as_secs()),
            exit_code: record.exit_code,
            end: record.end.clone(),
        }
    }
}

impl Subject {
    fn new(target: Option<&Target>) -> Self {
        let Some(target) = target else {
            return Self {
                destination: "(others)".to_owned(),
                others: true,
                ..Self::default()
            };
        };
        let name = target.name.as_ref().map(ToString::to_string);
        let host = name.or(target.addr.map(|it| it.to_string()));
        Self {
            destination: match (&host, target.udp) {
                (None, _) => "(unknown)".to_owned(),
                (_, true) => format!("udp://{target}"),
                _ => target.to_string(),
            },
            host,
            port: target.port,
            udp: target.udp,
            others: false,
        }
    }
}

impl Attempted {
    fn new(cause: Option<Cause>, attempts: Attempts, changes: &[Change]) -> Self {
        let (cause, last) = (cause.as_ref(), attempts.last.map(Time::new));
        let suggestion = cause.and_then(|it| it.suggestion.clone());
        let allows = |it: &Change| {
            !it.once
                && Some(it.time) >= last
                && Some(without_size(&it.rule)) == suggestion.as_deref().map(without_size)
        };
        let explain =
            |it: &Cause| lines::explain(it.reason, it.rule.as_deref(), it.detail.as_deref());
        Self {
            subject: Subject::new(cause.map(|it| &it.target)),
            count: attempts.count,
            last,
            programs: attempts.programs,
            reason: cause.and_then(|it| it.reason),
            cause: cause.map_or("there were too many to list".to_owned(), explain),
            rule: cause.and_then(|it| it.rule.as_deref().map(str::to_owned)),
            allowed_since: changes.iter().any(allows),
            suggestion,
        }
    }
}

impl Time {
    /// The start of the year 9999.
    const MAX_SECONDS: u64 = 253_370_764_800;

    /// To the millisecond, as in the log.
    fn new(time: SystemTime) -> Self {
        let since = (time.duration_since(SystemTime::UNIX_EPOCH)).unwrap_or_default();
        let since = since.min(Duration::from_secs(Self::MAX_SECONDS));
        Self(SystemTime::UNIX_EPOCH + Duration::from_millis(since.as_millis() as u64))
    }

    fn parse(text: &str) -> Option<Self> {
        humantime::parse_rfc3339(text).ok().map(Self::new)
    }

    fn after(self, seconds: u64) -> Self {
        Self::new(self.0 + Duration::from_secs(seconds.min(Self::MAX_SECONDS)))
    }
}

/// For a person, in UTC.
impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = humantime::format_rfc3339_seconds(self.0).to_string();
        f.write_str(&text.trim_end_matches('Z').replace('T', " "))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(self.0))
    }
}

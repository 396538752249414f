//! Turns events into totals. It has no clock, so it gives the same for a log as for a live run.

use std::time::SystemTime;

use super::table::Table;
use super::{
    Attempts, Bucket, Cause, MAX_TEXT, Target, Timeline, Totals, Usage, VERSION, grow, shortened,
};
use crate::event::{Code, Event, Kind};

#[derive(Clone)]
pub struct Fold {
    destinations: Table<Target, Usage>,
    refusals: Table<Cause, Attempts>,
    failures: Table<Cause, Attempts>,
    timeline: Timeline,
}

impl Fold {
    pub fn new(start: SystemTime) -> Self {
        Self {
            destinations: Table::new(),
            refusals: Table::new(),
            failures: Table::new(),
            timeline: Timeline::new(start),
        }
    }

    /// Counts the event `count` times. Returns whether it is of a kind that counts.
    pub fn add(&mut self, event: &Event, time: SystemTime, count: u64) -> bool {
        match (event.kind, event.reason) {
            _ if event.is_noise() => return false,
            _ if event.is_refusal() => {
                attempted(&mut self.refusals, event, time, count);
                let more = Bucket {
                    refusals: count,
                    ..Bucket::default()
                };
                self.timeline.add(time, more);
            }
            (Kind::Connect, None) => {
                let usage = self.destinations.row(event.into());
                grow(&mut usage.connections, count);
                event.program.iter().for_each(|it| usage.programs.add(it));
            }
            (Kind::Close, _) => {
                let bytes = (event.sent.unwrap_or(0), event.received.unwrap_or(0));
                self.add_bytes(event.into(), time, bytes);
            }
            (Kind::Connect | Kind::Request, Some(_)) => {
                attempted(&mut self.failures, event, time, count)
            }
            // Some resolvers fail on every other type, and the host is reached all the same.
            (Kind::Dns, Some(Code::UpstreamFailure)) if event.query.as_deref() == Some("A") => {
                attempted(&mut self.failures, event, time, count)
            }
            _ => return false,
        }
        true
    }

    /// Whoever counts a connection's bytes as they pass must not `add` its `close` event too.
    pub fn add_bytes(&mut self, to: Target, time: SystemTime, (sent, received): (u64, u64)) {
        if (sent, received) == (0, 0) {
            return;
        }
        let usage = self.destinations.row(to);
        grow(&mut usage.sent, sent);
        grow(&mut usage.received, received);
        let more = Bucket {
            sent,
            received,
            refusals: 0,
        };
        self.timeline.add(time, more);
    }

    /// `open` has the destination of each connection that is open at that time.
    pub fn totals(mut self, time: SystemTime, open: &[Target]) -> Totals {
        for target in open {
            self.destinations.row_or_others(target).open += 1;
        }
        self.timeline.add(time, Bucket::default());
        Totals {
            version: VERSION,
            time,
            is_final: false,
            destinations: self.destinations.into_rows(),
            refusals: self.refusals.into_rows(),
            failures: self.failures.into_rows(),
            timeline: self.timeline,
            budgets: Vec::new(),
        }
    }
}

fn attempted(table: &mut Table<Cause, Attempts>, event: &Event, time: SystemTime, count: u64) {
    let attempts = table.row(Cause {
        target: event.into(),
        reason: event.reason,
        detail: event.detail.as_deref().map(|it| shortened(it).to_owned()),
        rule: event.rule.clone(),
        // A part of a rule would be another rule.
        suggestion: event.suggestion.clone().filter(|it| it.len() <= MAX_TEXT),
    });
    grow(&mut attempts.count, count);
    attempts.last = attempts.last.max(Some(time));
    (event.program.iter()).for_each(|it| attempts.programs.add(it));
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use fence_core::name::Name;

    use super::super::table::MAX_ROWS;
    use super::super::timeline::MAX_BUCKETS;
    use super::super::{MAX_BYTES, MAX_PROGRAMS};
    use super::*;
    use crate::event::Verdict;

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn event(kind: Kind, name: &str, sent: u64) -> Event {
        Event {
            name: Name::parse(name).ok(),
            sent: Some(sent),
            ..Event::new(kind)
        }
    }

    #[test]
    fn a_flood_of_names_keeps_the_sums_exact_and_hides_no_large_transfer() {
        let mut fold = Fold::new(at(0));
        for number in 0..5000 {
            let name = format!("n{number}.test");
            let sent = if number == 3000 { 1_000_001 } else { 1 };
            fold.add(&event(Kind::Connect, &name, 0), at(number), 2);
            fold.add(&event(Kind::Close, &name, sent), at(number), 1);
        }
        let gone = Target::from(&event(Kind::Connect, "n2000.test", 0));
        let rows = fold.totals(at(5000), &[gone]).destinations;
        assert!(rows.rows.len() <= MAX_ROWS);
        assert_eq!(rows.rows[0].0.to_string(), "n3000.test");
        let all = rows.total();
        assert_eq!(
            (all.connections, all.open, all.sent),
            (10_000, 1, 1_005_000)
        );
    }

    #[test]
    fn buckets_widen_and_keep_each_byte_at_its_time() {
        let mut fold = Fold::new(at(100));
        for (time, sent) in [(0, 1), (101, 2), (100 + 3600, 4), (100 + 86_400, 8)] {
            fold.add(&event(Kind::Close, "a.test", sent), at(time), 1);
        }
        let timeline = fold.totals(at(100 + 90_000), &[]).timeline;
        assert_eq!(timeline.bucket_seconds, 1024);
        assert!(timeline.buckets.len() as u64 <= MAX_BUCKETS);
        let sent = timeline.buckets.iter().map(|it| it.sent).enumerate();
        let busy = Vec::from_iter(sent.filter(|(_, sent)| *sent > 0));
        assert_eq!(busy, [(0, 3), (3, 4), (84, 8)]);
    }

    #[test]
    fn long_texts_and_many_programs_stay_within_the_limit() {
        let (mut fold, long) = (Fold::new(at(0)), "é".repeat(MAX_TEXT));
        for number in 0..MAX_ROWS * (MAX_PROGRAMS + 1) {
            let refusal = Event {
                verdict: Some(Verdict::Deny),
                program: Some(format!("{number}{long}")),
                suggestion: Some(long.clone()),
                ..Event::new(Kind::Connect).detail(format!("{}{long}", number % MAX_ROWS))
            };
            fold.add(&refusal, at(0), u64::MAX);
        }
        let totals = fold.totals(at(0), &[]);
        let (cause, attempts) = &totals.refusals.rows[0];
        assert!(cause.suggestion.is_none() && attempts.programs.has_more);
        // There are three tables.
        assert!(crate::json::line(&totals).len() < MAX_BYTES / 3);
    }
}

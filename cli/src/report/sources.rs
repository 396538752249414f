//! Finds the best totals that there are of a run, and reads the rest from its log.

use std::time::SystemTime;

use fence_config::failure::Failure;
use fence_protocol::control::{Request, Response};
use fence_protocol::event::{Code, Entry, Kind, Reader};
use fence_protocol::totals::{Fold, SAVE_EVERY, Totals};
use fence_runtime::state::totals::{self, Saved};
use fence_runtime::state::{Found, Status};

use super::{Change, Source, Time, Warning};
use crate::live;

/// Of added rules, and of warnings. A run records no more warnings than this.
const MAX_LISTED: usize = 2000;

pub(super) struct Sources {
    pub totals: Totals,
    pub source: Source,
    pub notes: Vec<String>,
    pub changes: Vec<Change>,
    pub warnings: Vec<Warning>,
    /// The latest time at which the run is known to have been alive.
    pub last_sign: Time,
}

struct Log {
    fold: Fold,
    changes: Vec<Change>,
    warnings: Vec<Warning>,
    unlisted: u64,
    has_gaps: bool,
    /// It has the run's start, and no orderly end.
    is_unfinished: bool,
    damaged: u64,
    last: Time,
}

impl Sources {
    pub fn read(run: &Found) -> Result<Self, Failure> {
        let mut notes = Vec::new();
        let counted = counted_by_netd(run, &mut notes)?;
        let log = Log::read(run, counted.is_none())?;
        let (totals, source) = counted.unwrap_or_else(|| {
            if log.is_unfinished {
                notes.push("The totals come from the event log, which lacks the bytes of connections that had not closed.".into());
            }
            if log.has_gaps {
                notes.push("The totals come from the event log, and events are missing from that, so they are too low.".into());
            }
            (log.fold.totals(log.last.0, &[]), Source::Log)
        });
        if totals.destinations.others.is_some() {
            notes.push("There were too many destinations to list. The sums are exact, but a part of a destination's traffic may be under (others).".into());
        }
        if let count @ 1.. = log.damaged {
            notes.push(format!(
                "{count} of the log's lines are not events, and were left out."
            ));
        }
        if let count @ 1.. = log.unlisted {
            notes.push(format!(
                "{count} later policy changes or warnings are only in `fence log`."
            ));
        }
        Ok(Self {
            last_sign: log.last.max(Time::new(totals.time)),
            totals,
            source,
            notes,
            changes: log.changes,
            warnings: log.warnings,
        })
    }
}

fn counted_by_netd(
    run: &Found,
    notes: &mut Vec<String>,
) -> Result<Option<(Totals, Source)>, Failure> {
    // It may be starting, ending, or of an earlier release. Its files then say what they can.
    if let Ok(Response::Totals(totals)) = live::call(run, &Request::Totals) {
        return Ok(Some((*totals, Source::Live)));
    }
    Ok(match totals::load(&run.dir)? {
        Saved::Totals(totals) if totals.is_final => Some((*totals, Source::Final)),
        Saved::Totals(totals) => {
            let why = match run.status() {
                Status::Running => "The run did not answer",
                _ => "The run left no final totals",
            };
            notes.push(format!(
                "{why}, so these are the last that it saved, at {} UTC. It saves them every {} seconds while they change.",
                Time::new(totals.time),
                SAVE_EVERY.as_secs()
            ));
            Some((*totals, Source::Saved))
        }
        Saved::Unreadable(cause) => {
            notes.push(format!(
                "The totals come from the event log, since fence cannot read {cause}."
            ));
            None
        }
        Saved::Missing => None,
    })
}

impl Log {
    fn read(run: &Found, with_traffic: bool) -> Result<Self, Failure> {
        let started = Time::parse(&run.record.started).unwrap_or(Time::new(SystemTime::now()));
        let mut log = Self {
            fold: Fold::new(started.0),
            changes: Vec::new(),
            warnings: Vec::new(),
            unlisted: 0,
            has_gaps: false,
            is_unfinished: false,
            damaged: 0,
            last: started,
        };
        let mut reader = Reader::of_run(&run.dir);
        if !with_traffic {
            reader = reader.without_traffic();
        }
        for entry in reader.by_ref() {
            log.add(entry?);
        }
        log.damaged = reader.damaged;
        Ok(log)
    }

    fn add(&mut self, entry: Entry) {
        let time = Time::parse(&entry.time).unwrap_or(self.last);
        self.last = self.last.max(time);
        self.fold.add(&entry, time.0, entry.count);
        match (entry.kind, entry.reason) {
            (Kind::Run, Some(Code::Start | Code::Exit)) => {
                self.is_unfinished = entry.code.is_none()
            }
            (Kind::Run, Some(Code::Dropped | Code::Overflow)) => self.has_gaps = true,
            (Kind::Policy, Some(how @ (Code::Added | Code::AddedOnce))) => {
                let rule = entry.rule.as_deref().unwrap_or_default().to_owned();
                let once = how == Code::AddedOnce;
                self.unlisted += list(&mut self.changes, Change { time, rule, once });
            }
            (Kind::Warning, _) => {
                let text = entry.event.detail.unwrap_or_default();
                self.unlisted += list(&mut self.warnings, Warning { time, text });
            }
            _ => {}
        }
    }
}

/// Returns how many were left out.
fn list<T>(all: &mut Vec<T>, item: T) -> u64 {
    let has_room = all.len() < MAX_LISTED;
    all.extend(has_room.then_some(item));
    u64::from(!has_room)
}

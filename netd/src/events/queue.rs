//! Folds repeated events, and hands the rest to a thread that writes one log.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use fence_protocol::event::{Event, Kind};

use super::log::{LeftOut, Log};
use super::notices::Notices;

/// Repeats within this time become one line with a count.
const FOLD_FOR: Duration = Duration::from_secs(1);
const MAX_FOLDED: usize = 16_384;
/// The writer rests this long when it has caught up, or each event of a burst would have to wake it.
const GATHER_FOR: Duration = Duration::from_millis(2);
/// Events that wait for the disk.
const MAX_QUEUED: usize = 65_536;

#[allow(clippy::large_enum_variant, reason = "nearly all are events")]
enum Entry {
    /// With its time and count. The `Arc` counts the entries in the queue.
    Event(Event, SystemTime, u64, Arc<()>),
    Switch(File),
}

pub struct Queue {
    sender: mpsc::Sender<Entry>,
    writer: JoinHandle<()>,
    notices: Arc<Notices>,
    length: Arc<()>,
    /// Events written since `since`, and how often each has recurred.
    repeats: HashMap<Event, u64>,
    since: Instant,
    pub unseen_refusals: u64,
}

impl Queue {
    pub fn start(log: Log, notices: Arc<Notices>) -> io::Result<Self> {
        let (sender, entries) = mpsc::channel();
        let theirs = notices.clone();
        let writer = thread::Builder::new().spawn(move || write(log, &entries, &theirs))?;
        Ok(Self {
            sender,
            writer,
            notices,
            length: Arc::new(()),
            repeats: HashMap::new(),
            since: Instant::now(),
            unseen_refusals: 0,
        })
    }

    pub fn record(&mut self, event: &Event) {
        if let Some(repeats) = self.repeats.get_mut(event) {
            *repeats += 1;
            return;
        }
        if self.repeats.len() == MAX_FOLDED {
            self.flush();
        }
        // A count would make byte counts ambiguous, and hide the order of a policy's changes.
        if matches!(event.kind, Kind::Dns | Kind::Connect) {
            self.repeats.insert(event.clone(), 0);
        }
        self.push(event.clone(), 1);
    }

    pub fn switch_to(&self, file: File) {
        let _ = self.sender.send(Entry::Switch(file));
    }

    pub fn is_folding(&self) -> bool {
        !self.repeats.is_empty() || self.unseen_refusals > 0
    }

    pub fn flush_if_due(&mut self) {
        if self.since.elapsed() >= FOLD_FOR {
            self.flush();
        }
    }

    /// Waits until all is written, with `last` at the end.
    pub fn finish(mut self, last: Event) {
        self.flush();
        self.send(last, 1);
        drop(self.sender);
        self.writer.thread().unpark();
        let _ = self.writer.join();
    }

    fn push(&mut self, event: Event, count: u64) {
        if Arc::strong_count(&self.length) <= MAX_QUEUED || event.is_always_kept() {
            return self.send(event, count);
        }
        self.notices.warn(
            "the event log cannot keep up; some events are left out, and refusals are counted"
                .to_owned(),
        );
        if event.is_refusal() {
            self.unseen_refusals += count;
        }
    }

    fn send(&self, event: Event, count: u64) {
        let _ = self.sender.send(Entry::Event(
            event,
            SystemTime::now(),
            count,
            self.length.clone(),
        ));
    }

    fn flush(&mut self) {
        self.since = Instant::now();
        for (event, count) in std::mem::take(&mut self.repeats) {
            if count > 0 {
                self.push(event, count);
            }
        }
        if let count @ 1.. = std::mem::take(&mut self.unseen_refusals) {
            self.send(Event::overflow(Kind::Connect), count);
        }
    }
}

fn write(mut log: Log, entries: &mpsc::Receiver<Entry>, notices: &Notices) {
    let report = |outcome: Result<(), LeftOut>| {
        (outcome.err().iter()).for_each(|why| notices.warn(why.to_string()))
    };
    let mut next = entries.recv().ok();
    while let Some(entry) = next {
        report(match entry {
            Entry::Switch(file) => log.switch_to(file),
            Entry::Event(event, time, count, _queued) => log.append(&event, time, count),
        });
        next = match entries.try_recv() {
            Err(mpsc::TryRecvError::Empty) => {
                report(log.flush());
                thread::park_timeout(GATHER_FOR);
                entries.recv().ok()
            }
            entry => entry.ok(),
        };
    }
    report(log.flush());
    let lost = log.lost_refusals;
    if lost > 0 {
        notices.warn(format!("{lost} refusals are missing from {}", log.name));
        let _ = log.append(&Event::overflow(Kind::Run), SystemTime::now(), lost);
        let _ = log.flush();
    }
}

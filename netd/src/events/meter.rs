//! Keeps the run's totals, and knows when they are due to be saved.

use std::time::{Duration, Instant, SystemTime};

use fence_protocol::event::Event;
use fence_protocol::totals::{Fold, SAVE_EVERY, Target, Totals};

pub struct Meter {
    fold: Fold,
    has_changed: bool,
    saved: Instant,
}

impl Meter {
    pub fn new() -> Self {
        Self {
            fold: Fold::new(SystemTime::now()),
            has_changed: false,
            saved: Instant::now(),
        }
    }

    pub fn add(&mut self, event: &Event, count: u64) {
        self.has_changed |= self.fold.add(event, SystemTime::now(), count);
    }

    pub fn add_bytes(&mut self, to: Target, bytes: (u64, u64)) {
        self.fold.add_bytes(to, SystemTime::now(), bytes);
        self.has_changed = true;
    }

    pub fn totals(&self, open: &[Target]) -> Totals {
        self.fold.clone().totals(SystemTime::now(), open)
    }

    /// Nothing, if all is saved.
    pub fn due_in(&self) -> Option<Duration> {
        (self.has_changed).then(|| SAVE_EVERY.saturating_sub(self.saved.elapsed()))
    }

    /// If so, the caller must save them.
    pub fn take_due(&mut self) -> bool {
        let is_due = self.due_in() == Some(Duration::ZERO);
        if is_due {
            (self.has_changed, self.saved) = (false, Instant::now());
        }
        is_due
    }
}

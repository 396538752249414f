//! Traffic over time, in buckets that double in width as the run grows.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::grow;

pub const MAX_BUCKETS: u64 = 120;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timeline {
    pub start: SystemTime,
    pub bucket_seconds: u64,
    pub buckets: Vec<Bucket>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Bucket {
    pub sent: u64,
    pub received: u64,
    pub refusals: u64,
}

impl Timeline {
    pub(super) fn new(start: SystemTime) -> Self {
        Self {
            start,
            bucket_seconds: 1,
            buckets: Vec::new(),
        }
    }

    /// A time before the start, as after a change of the clock, counts as the start.
    pub(super) fn add(&mut self, time: SystemTime, more: Bucket) {
        let seconds = (time.duration_since(self.start)).map_or(0, |it| it.as_secs());
        while seconds / self.bucket_seconds >= MAX_BUCKETS {
            let sum = |pair: &[Bucket]| pair.iter().copied().fold(Bucket::default(), Bucket::plus);
            self.buckets = self.buckets.chunks(2).map(sum).collect();
            self.bucket_seconds *= 2;
        }
        let place = (seconds / self.bucket_seconds) as usize;
        if place >= self.buckets.len() {
            self.buckets.resize(place + 1, Bucket::default());
        }
        self.buckets[place] = self.buckets[place].plus(more);
    }
}

impl Bucket {
    fn plus(mut self, other: Self) -> Self {
        grow(&mut self.sent, other.sent);
        grow(&mut self.received, other.received);
        grow(&mut self.refusals, other.refusals);
        self
    }
}

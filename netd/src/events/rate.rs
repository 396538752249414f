//! Bounds how often something costly is done.

use std::time::{Duration, Instant};

pub struct RateLimit {
    per_second: u32,
    left: u32,
    since: Instant,
}

impl RateLimit {
    pub fn new(per_second: u32) -> Self {
        Self {
            per_second,
            left: per_second,
            since: Instant::now(),
        }
    }

    /// Returns whether there was any left.
    pub fn spend(&mut self) -> bool {
        if self.since.elapsed() >= Duration::from_secs(1) {
            *self = Self::new(self.per_second);
        }
        let had_any = self.left > 0;
        self.left = self.left.saturating_sub(1);
        had_any
    }
}

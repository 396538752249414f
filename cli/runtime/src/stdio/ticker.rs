//! Waits for descriptors, and says when to look for what wakes nobody, such as `fg` on a running job.

use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_protocol::Context;
use fence_protocol::channel::retry;
use nix::poll::{PollFd, PollTimeout, poll};

const TICK: Duration = Duration::from_millis(250);
/// Between ticks while nothing happens. It bounds how late fence sees a new resolver.
const LONGEST_REST: Duration = Duration::from_secs(2);

pub struct Ticker {
    ticked: Instant,
    /// A descriptor has been ready since the last tick.
    is_busy: bool,
}

impl Ticker {
    pub fn start() -> Self {
        Self {
            ticked: Instant::now(),
            is_busy: true,
        }
    }

    /// Returns which are ready, and whether a tick is due. The caller can do without one for `may_rest`.
    pub fn wait(
        &mut self,
        watched: &mut [PollFd<'_>],
        may_rest: Duration,
    ) -> Result<(Vec<bool>, bool), Failure> {
        let rest = match self.is_busy {
            true => TICK,
            false => may_rest.clamp(TICK, LONGEST_REST),
        };
        // Rounded up, since poll counts in milliseconds.
        let left = rest.saturating_sub(self.ticked.elapsed()) + Duration::from_millis(1);
        let timeout = PollTimeout::try_from(left).expect("it is a few seconds at most");
        let count = retry(|| poll(watched, timeout)).context("waiting for the command");
        self.is_busy |= count.map_err(Failure::other)? > 0;
        let is_due = self.ticked.elapsed() >= TICK;
        if is_due {
            (self.ticked, self.is_busy) = (Instant::now(), false);
        }
        let ready = watched.iter().map(|fd| fd.any().unwrap_or(true));
        Ok((ready.collect(), is_due))
    }
}

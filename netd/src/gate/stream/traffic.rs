//! The bytes that have passed a socket, and those that still may.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fence_core::judge::Dial;
use tokio::task::JoinHandle;

use crate::state::Allowance;

/// Shared, since a relay may be cut at any moment.
#[derive(Default)]
pub struct Traffic {
    sent: AtomicU64,
    received: AtomicU64,
    /// How much of each is in the run's totals.
    counted: (AtomicU64, AtomicU64),
    /// Set for a server that a rule let the sandbox reach.
    allowance: Option<Arc<Allowance>>,
}

/// Ends in whether an upload budget that was spent has been raised. If not, the connection is cut.
pub type Appeal = JoinHandle<bool>;

impl Traffic {
    pub fn paying(allowance: impl Into<Arc<Allowance>>) -> Self {
        Self {
            allowance: Some(allowance.into()),
            ..Self::default()
        }
    }

    /// Nothing for a published port's client, which no rule let in.
    pub fn dial(&self) -> Option<&Dial> {
        self.allowance.as_ref().map(|it| &it.dial)
    }

    /// How many bytes may be sent, if at least `least` may. No await may come between this and `add_sent`.
    pub fn room(&self, least: usize) -> Result<usize, Appeal> {
        match &self.allowance {
            Some(allowance) => allowance.room(least).map_err(|it| allowance.appeal(it)),
            None => Ok(usize::MAX),
        }
    }

    /// Returns how many had been sent before.
    pub fn add_sent(&self, len: usize) -> u64 {
        // Even an empty datagram tells its receiver something.
        (self.allowance.iter()).for_each(|it| it.spend(len.max(1)));
        self.count(&self.sent, len)
    }

    pub fn add_received(&self, len: usize) {
        self.count(&self.received, len);
    }

    fn count(&self, total: &AtomicU64, len: usize) -> u64 {
        // The run's totals take these bytes at the next tick.
        (self.allowance.iter()).for_each(|it| it.state.events.activity.notify_one());
        total.fetch_add(len as u64, Relaxed)
    }

    /// Sent to the peer, and received from it.
    pub fn totals(&self) -> (u64, u64) {
        (self.sent.load(Relaxed), self.received.load(Relaxed))
    }

    /// As `totals`, since the last call.
    pub fn take_uncounted(&self) -> (u64, u64) {
        let (sent, received) = self.totals();
        (
            sent - self.counted.0.swap(sent, Relaxed),
            received - self.counted.1.swap(received, Relaxed),
        )
    }
}

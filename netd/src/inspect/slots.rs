//! Bounds the memory of inspection, which holds buffers where a spliced stream holds none.
//!
//! Most slots are shared. Each host also has some of its own, so that a host which is dead or
//! slow cannot starve another.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

const SHARED_CONNECTIONS: usize = 448;
const SHARED_REQUESTS: usize = 960;
/// Of each kind, for each host.
const RESERVED: usize = 64;
/// Node and Go give a handshake ten seconds, and the 503 should come before they give up.
const MAX_WAIT: Duration = Duration::from_secs(8);

/// Given back when it is dropped.
pub type Slot = OwnedSemaphorePermit;

/// What one host can use.
pub struct Slots {
    connections: Pool,
    /// For connections that wait for a slot, or are being told that there is none.
    queue: Pool,
    requests: Pool,
    /// Has a receiver for each connection that waits, for any host.
    waiting: watch::Sender<()>,
}

pub enum Turn {
    Served(Slot),
    /// No slot came free in time. This one covers the 503.
    Overloaded(Slot),
    /// Even the queue is full.
    Refused,
}

struct Pool {
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
}

impl Slots {
    /// Each call of the result gives a further host's slots.
    pub fn sharing() -> impl Fn() -> Self {
        let shared = [SHARED_CONNECTIONS, SHARED_CONNECTIONS, SHARED_REQUESTS];
        let shared = shared.map(|count| Arc::new(Semaphore::new(count)));
        let waiting = watch::Sender::new(());
        move || {
            let [connections, queue, requests] = shared.clone().map(|shared| Pool {
                own: Arc::new(Semaphore::new(RESERVED)),
                shared,
            });
            Self {
                connections,
                queue,
                requests,
                waiting: waiting.clone(),
            }
        }
    }

    pub async fn connection(&self) -> Turn {
        if let Some(slot) = self.connections.try_take() {
            return Turn::Served(slot);
        }
        let Some(place) = self.queue.try_take() else {
            return Turn::Refused;
        };
        let _waiting = self.waiting.subscribe();
        match timeout(MAX_WAIT, self.connections.take()).await {
            Ok(Some(slot)) => Turn::Served(slot),
            _ => Turn::Overloaded(place),
        }
    }

    /// A request cannot wait, since its body would pile up meanwhile.
    pub fn request(&self) -> Option<Slot> {
        self.requests.try_take()
    }

    /// Whether a connection is waiting for a slot.
    pub fn are_wanted(&self) -> bool {
        !self.waiting.is_closed()
    }
}

impl Pool {
    fn try_take(&self) -> Option<Slot> {
        let take = |from: &Arc<Semaphore>| from.clone().try_acquire_owned().ok();
        take(&self.own).or_else(|| take(&self.shared))
    }

    async fn take(&self) -> Option<Slot> {
        tokio::select! {
            slot = self.own.clone().acquire_owned() => slot.ok(),
            slot = self.shared.clone().acquire_owned() => slot.ok(),
        }
    }
}

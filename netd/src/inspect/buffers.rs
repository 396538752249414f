//! Bounds the memory of the bodies and messages that are held whole, to be judged or sent again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// In bytes, for all that are held at once. A larger one is held alone.
const CAPACITY: usize = 128 << 20;
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Buffers(Arc<Semaphore>);

/// Given back when it is dropped.
pub struct Room(OwnedSemaphorePermit);

struct Held {
    bytes: Vec<u8>,
    _room: Room,
}

impl Buffers {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(CAPACITY)))
    }

    pub async fn reserve(&self, len: usize) -> Option<Room> {
        let reserving = self.0.clone().acquire_many_owned(len.min(CAPACITY) as u32);
        Some(Room(timeout(MAX_WAIT, reserving).await.ok()?.ok()?))
    }
}

impl Room {
    /// The most that `resize` would take now.
    pub fn most(&self) -> usize {
        match self.0.num_permits() + self.0.semaphore().available_permits() {
            CAPACITY => usize::MAX,
            less => less,
        }
    }

    /// It does not wait, since two that each held half would wait for ever.
    pub fn resize(&mut self, len: usize) -> Option<()> {
        let (wanted, held) = (len.min(CAPACITY), self.0.num_permits());
        match wanted.checked_sub(held) {
            Some(more) => {
                let pool = self.0.semaphore().clone();
                self.0.merge(pool.try_acquire_many_owned(more as u32).ok()?);
            }
            None => drop(self.0.split(held - wanted)),
        }
        Some(())
    }

    /// The room lasts as long as any part of the result does.
    pub fn holding(self, bytes: Vec<u8>) -> Bytes {
        Bytes::from_owner(Held { bytes, _room: self })
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

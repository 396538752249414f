//! Bounds the memory of all connections' buffers together.
//!
//! A relay needs no large buffer, so reads become small once many are held. A
//! hello or a head has to be held whole, so there the largest gives way. One
//! that fits a small read, as ordinary ones do, is never touched.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::runtime::lock;

const LARGE_READ: usize = 64 * 1024;
const SMALL_READ: usize = 2 * 1024;
const MAX_IN_LARGE_READS: usize = 16 << 20;
const MAX_IN_HEADS: usize = 32 << 20;

#[derive(Default)]
pub struct Memory {
    buffered: AtomicUsize,
    heads: Mutex<Heads>,
}

#[derive(Default)]
struct Heads {
    /// By size, and then by owner.
    held: BTreeMap<(usize, usize), Arc<Notify>>,
    total: usize,
}

/// One connection's share of the memory for heads.
pub struct Claim<'a> {
    memory: &'a Memory,
    size: usize,
    pub revoked: Arc<Notify>,
}

impl Memory {
    pub fn read_size(&self) -> usize {
        match self.buffered.load(Relaxed) < MAX_IN_LARGE_READS {
            true => LARGE_READ,
            false => SMALL_READ,
        }
    }

    pub fn resized(&self, from: usize, to: usize) {
        self.buffered.fetch_add(to.wrapping_sub(from), Relaxed);
    }

    pub fn claim(&self) -> Claim<'_> {
        Claim {
            memory: self,
            size: 0,
            revoked: Arc::default(),
        }
    }
}

impl Claim<'_> {
    pub fn set(&mut self, size: usize) {
        let size = if size > SMALL_READ { size } else { 0 };
        if size == self.size {
            return;
        }
        let Heads { held, total } = &mut *lock(&self.memory.heads);
        let owner = Arc::as_ptr(&self.revoked).addr();
        if held.remove(&(self.size, owner)).is_some() {
            *total -= self.size;
        }
        self.size = size;
        if size > 0 {
            held.insert((size, owner), self.revoked.clone());
            *total += size;
        }
        while *total > MAX_IN_HEADS
            && let Some(((size, _), revoked)) = held.pop_last()
        {
            *total -= size;
            revoked.notify_one();
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn reads_are_small_for_as_long_as_much_is_held() {
        let memory = Memory::default();
        memory.resized(0, MAX_IN_LARGE_READS);
        assert_eq!(memory.read_size(), SMALL_READ);
        memory.resized(LARGE_READ, 0);
        assert_eq!(memory.read_size(), LARGE_READ);
    }

    #[test]
    fn the_largest_head_is_dropped_when_memory_is_full() {
        let memory = Memory::default();
        let claims = [
            MAX_IN_HEADS / 4,
            MAX_IN_HEADS / 2,
            SMALL_READ,
            MAX_IN_HEADS / 3,
        ]
        .map(|size| {
            let mut claim = memory.claim();
            claim.set(size);
            claim
        });
        let revoked = claims
            .each_ref()
            .map(|claim| claim.revoked.notified().now_or_never().is_some());
        assert_eq!(revoked, [false, true, false, false]);
        drop(claims);
        assert_eq!(lock(&memory.heads).total, 0);
    }
}

//! The pipes that splice moves bulk data through.
//!
//! Pipe memory counts against a per-user budget, past which every new pipe of
//! that user's shrinks, in any program. So there are few of them, a stream
//! borrows one only from a read to the end of the matching write, and unused
//! ones are closed. Nobody waits for a pipe: without one, a stream copies.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use tokio::time::{Instant, sleep};

use super::memory::Memory;
use crate::runtime::lock;

pub(super) const MAX_PIPES: usize = 8;
const PIPE_SIZE: usize = 1 << 20;

/// A pipe that was not used for this long is closed at the next sweep.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// The pool that all connections share, and the buffers that stand in for it.
#[derive(Default)]
pub struct Pipes {
    pool: Arc<Mutex<Pool>>,
    pub(super) memory: Memory,
}

#[derive(Default)]
struct Pool {
    /// The most recently used is last, so that spare ones grow old.
    idle: Vec<(Ends, Instant)>,
    lent: usize,
    sweeping: bool,
}

struct Ends {
    read: OwnedFd,
    write: OwnedFd,
}

/// A borrowed pipe, which goes back when dropped.
pub(super) struct Pipe {
    ends: Option<Ends>,
    held: usize,
    pool: Arc<Mutex<Pool>>,
}

impl Pipes {
    pub(super) fn take(&self) -> Option<Pipe> {
        let mut pool = lock(&self.pool);
        let ends = match pool.idle.pop() {
            Some((ends, _)) => ends,
            None if pool.lent < MAX_PIPES => open()?,
            None => return None,
        };
        pool.lent += 1;
        if !std::mem::replace(&mut pool.sweeping, true) {
            tokio::spawn(sweep(self.pool.clone()));
        }
        Some(Pipe {
            ends: Some(ends),
            held: 0,
            pool: self.pool.clone(),
        })
    }

    /// How many pipes are lent, and how many idle.
    #[cfg(test)]
    pub(super) fn counts(&self) -> (usize, usize) {
        let pool = lock(&self.pool);
        (pool.lent, pool.idle.len())
    }
}

fn open() -> Option<Ends> {
    let (read, write) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok()?;
    // Over the budget this is refused, and a small pipe still works.
    let _ = fcntl(&write, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as libc::c_int));
    Some(Ends { read, write })
}

/// Runs for as long as any pipe is open.
async fn sweep(pool: Arc<Mutex<Pool>>) {
    loop {
        sleep(IDLE_TIME).await;
        let mut pool = lock(&pool);
        pool.idle.retain(|(_, since)| since.elapsed() < IDLE_TIME);
        if pool.idle.is_empty() && pool.lent == 0 {
            pool.sweeping = false;
            return;
        }
    }
}

impl Pipe {
    pub(super) fn fill(&mut self, from: impl AsFd, limit: u64) -> io::Result<usize> {
        let limit = limit.min(PIPE_SIZE as u64) as usize;
        let len = transfer(from, &self.ends().write, limit)?;
        self.held += len;
        Ok(len)
    }

    /// splice has no MSG_NOSIGNAL, so this counts on SIGPIPE being ignored, as
    /// the Rust runtime leaves it.
    pub(super) fn drain(&mut self, to: impl AsFd, most: usize) -> io::Result<usize> {
        let len = transfer(&self.ends().read, to, self.held.min(most))?;
        self.held -= len;
        Ok(len)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held == 0
    }

    fn ends(&self) -> &Ends {
        self.ends.as_ref().expect("only drop takes the ends")
    }
}

fn transfer(from: impl AsFd, to: impl AsFd, len: usize) -> io::Result<usize> {
    let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
    Ok(splice(from, None, to, None, len, flags)?)
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut pool = lock(&self.pool);
        pool.lent -= 1;
        // Bytes left in a pipe would surface in somebody else's connection.
        if let Some(ends) = self.ends.take().filter(|_| self.is_empty()) {
            pool.idle.push((ends, Instant::now()));
        }
    }
}

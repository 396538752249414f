//! What a socket has sent and we have not yet passed on.
//!
//! The buffer exists only while it holds something, so an idle connection costs
//! no memory here. It never outgrows a parser's limit by more than a few reads,
//! since nothing is read until the parser asks for more.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::timeout;

use super::memory::Claim;
use super::pipes::Pipes;
use super::socket::{Broken, Socket};

/// After a read this large more is likely to follow, and splice pays.
const BULK: u64 = 16 * 1024;

/// How long a client that we have finished with may go on sending: in all, and
/// with nothing arriving.
const LINGER_TIME: Duration = Duration::from_secs(30);
const LINGER_IDLE: Duration = Duration::from_secs(2);

pub struct Reader<'a> {
    pub socket: &'a Socket,
    pub pipes: &'a Pipes,
    buffer: Vec<u8>,
    start: usize,
    /// For the sandbox's side, which may leave a head unfinished on purpose.
    claim: Option<Claim<'a>>,
}

impl<'a> Reader<'a> {
    pub fn new(socket: &'a Socket, pipes: &'a Pipes) -> Self {
        Self {
            socket,
            pipes,
            buffer: Vec::new(),
            start: 0,
            claim: None,
        }
    }

    pub fn claiming(mut self, claim: Claim<'a>) -> Self {
        self.claim = Some(claim);
        self
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
        if self.bytes().is_empty() {
            self.resize(|buffer| *buffer = Vec::new());
            self.start = 0;
        }
    }

    /// Waits for more bytes; false at the end of the stream. Safe to cancel.
    pub async fn fill(&mut self) -> Result<bool, Broken> {
        loop {
            self.readable().await?;
            if let Some(len) = self.try_fill()? {
                self.claim_buffer();
                return Ok(len > 0);
            }
        }
    }

    /// Holds, and claims, only what is left over. So a head stays claimed until it is delivered.
    async fn readable(&mut self) -> Result<(), Broken> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.resize(Vec::shrink_to_fit);
        self.claim_buffer();
        self.socket.readable().await
    }

    fn claim_buffer(&mut self) {
        if let Some(claim) = &mut self.claim {
            claim.set(self.buffer.len());
        }
    }

    fn resize(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        let before = self.buffer.capacity();
        change(&mut self.buffer);
        self.pipes.memory.resized(before, self.buffer.capacity());
    }

    fn try_fill(&mut self) -> Result<Option<usize>, Broken> {
        let size = self.pipes.memory.read_size();
        self.resize(|buffer| buffer.reserve_exact(size));
        let read = self.socket.try_read(&mut self.buffer);
        if let Ok(Some(len)) = read {
            (self.socket.is_bulk).store(len as u64 >= BULK.min(size as u64), Relaxed);
        }
        // Frees the buffer if nothing came.
        self.consume(0);
        read
    }

    /// Passes on the first `len` of the bytes held.
    pub async fn pass(&mut self, to: &Socket, len: usize) -> Result<(), Broken> {
        to.write_all(&self.bytes()[..len]).await?;
        self.consume(len);
        Ok(())
    }

    /// Passes on `limit` bytes unread; false if the stream ends first.
    pub async fn forward(&mut self, to: &Socket, limit: u64) -> Result<bool, Broken> {
        let mut left = limit;
        while left > 0 {
            let held = left.min(self.bytes().len() as u64);
            if held > 0 {
                self.pass(to, held as usize).await?;
                left -= held;
                continue;
            }
            self.readable().await?;
            match self.splice(to, left).await? {
                0 if self.try_fill()? == Some(0) => return Ok(false),
                len => left -= len,
            }
        }
        Ok(true)
    }

    /// Passes on the rest of the stream, and then its FIN.
    pub async fn forward_all(&mut self, to: &Socket) -> Result<(), Broken> {
        let mut has_ended = false;
        loop {
            to.write_all_then(self.bytes(), has_ended).await?;
            self.consume(self.bytes().len());
            self.claim_buffer();
            has_ended = self.socket.idle().await?;
            if self.splice(to, u64::MAX).await? == 0 && self.try_fill()? == Some(0) {
                return to.send_fin();
            }
        }
    }

    /// Moves one pipeful, or returns 0 if a plain read is the better next step.
    async fn splice(&mut self, to: &Socket, limit: u64) -> Result<u64, Broken> {
        let worth_it = self.socket.is_bulk.load(Relaxed) && limit >= BULK;
        let Some(mut pipe) = worth_it.then(|| self.pipes.take()).flatten() else {
            return Ok(0);
        };
        let len = self.socket.try_splice(&mut pipe, limit)? as u64;
        if len > 0 {
            self.socket.is_bulk.store(len >= BULK, Relaxed);
            to.write_pipe(&mut pipe).await?;
        }
        Ok(len)
    }

    /// Says `last` and ends the stream so that the peer gets to read it.
    /// Closing with bytes unread would send a reset instead, and many clients
    /// read nothing until their upload is written; so take that, and drop it.
    pub async fn close_with(&mut self, last: &[u8]) {
        if self.socket.write_all(last).await.is_err() {
            return;
        }
        // This fails if both FINs have passed already, which leaves nothing to do.
        if self.socket.send_fin().is_err() {
            return;
        }
        let discard = async {
            loop {
                self.consume(self.bytes().len());
                match timeout(LINGER_IDLE, self.fill()).await {
                    Ok(Ok(true)) => {}
                    ended => return ended.is_ok(),
                }
            }
        };
        if timeout(LINGER_TIME, discard).await != Ok(true) {
            self.socket.flush().await;
        }
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.pipes.memory.resized(self.buffer.capacity(), 0);
    }
}

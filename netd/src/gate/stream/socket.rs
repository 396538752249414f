//! One end of a connection, and the ways that it can finish.
//!
//! The kernel reports a reset once, to whichever call comes first; after that a
//! read returns 0, just as for a FIN. If the call that came first was a write,
//! the reading direction would take a cut stream for a whole one. So every call
//! goes through `Socket`, which remembers the fault and tells both directions.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::{coop, yield_now};
use tokio::time::sleep;

use super::pipes::Pipe;
use super::{Traffic, reset_on_close};

/// How long a reset waits for a peer that takes none of the data before it.
const STALL_TIME: Duration = Duration::from_secs(2);

/// How often to look whether that data has arrived. No event says so.
const FLUSH_POLL: Duration = Duration::from_millis(5);

/// Other tasks get a turn after this many bytes. tokio's own budget counts
/// calls, and one splice may move a megabyte.
const TURN_BYTES: u64 = 256 * 1024;

/// The connection cannot go on. The socket at fault has been marked.
#[derive(Debug)]
pub struct Broken;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// What the peer was sending may be incomplete.
    Cut,
    /// The peer sent all it had and a FIN, and then refused what we sent.
    AfterFin,
}

pub struct Socket {
    stream: TcpStream,
    fault: OnceLock<Fault>,
    faulted: Notify,
    traffic: Arc<Traffic>,
    /// Its last read was large, so more is likely to follow.
    pub is_bulk: AtomicBool,
    /// All that it has sent is passed on, and the rest needs no reading.
    is_idle: AtomicBool,
}

/// Ends a socket's idleness, however the wait does.
struct Idle<'a>(&'a AtomicBool);

impl Drop for Idle<'_> {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self::counted(stream, Arc::default())
    }

    pub fn counted(stream: TcpStream, traffic: Arc<Traffic>) -> Self {
        // Until a FIN has been passed on, any close is a cut: by a deny, at the exit, or by netd's death.
        reset_on_close(&stream);
        Self {
            stream,
            fault: OnceLock::new(),
            faulted: Notify::new(),
            traffic,
            is_bulk: AtomicBool::new(false),
            is_idle: AtomicBool::new(false),
        }
    }

    pub fn into_stream(self) -> TcpStream {
        self.end_cleanly();
        self.stream
    }

    pub async fn readable(&self) -> Result<(), Broken> {
        coop::consume_budget().await;
        self.stream.readable().await.map_err(|e| self.failed(&e))
    }

    /// As `readable`, for a caller that holds nothing and has only to pass on what comes. Returns
    /// whether the stream's end has come too.
    pub async fn idle(&self) -> Result<bool, Broken> {
        coop::consume_budget().await;
        self.is_idle.store(true, Relaxed);
        let _idle = Idle(&self.is_idle);
        let ready = self.stream.ready(Interest::READABLE).await;
        (ready.map(|it| it.is_read_closed())).map_err(|e| self.failed(&e))
    }

    pub fn is_idle(&self) -> bool {
        self.is_idle.load(Relaxed) && !self.is_broken()
    }

    /// Ready for bytes, a FIN or a reset. Unlike a future, it takes no room while it waits.
    pub fn poll_readable(&self, context: &mut Context<'_>) -> Poll<()> {
        self.stream.poll_read_ready(context).map(drop)
    }

    /// Appends to `buffer`. `None` if nothing is there yet, 0 only for a true FIN.
    pub fn try_read(&self, buffer: &mut Vec<u8>) -> Result<Option<usize>, Broken> {
        match self.stream.try_read_buf(buffer) {
            Ok(0) if self.fault.get() == Some(&Fault::Cut) => Err(Broken),
            result => self.count_read(result),
        }
    }

    /// Moves up to `limit` bytes into the pipe. 0 means only "ask `try_read`":
    /// splice also stops short at urgent data, which a plain read steps over.
    pub fn try_splice(&self, pipe: &mut Pipe, limit: u64) -> Result<usize, Broken> {
        let moved = self.count_read(pipe.fill(&self.stream, limit))?;
        Ok(moved.unwrap_or(0))
    }

    fn count_read(&self, result: io::Result<usize>) -> Result<Option<usize>, Broken> {
        match result {
            Ok(len) => {
                self.traffic.add_received(len);
                Ok(Some(len))
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(self.failed(&error)),
        }
    }

    pub async fn write_all(&self, bytes: &[u8]) -> Result<(), Broken> {
        self.write_all_then(bytes, false).await
    }

    /// If the `end` follows at once, the last bytes wait to share its packet.
    pub async fn write_all_then(&self, mut bytes: &[u8], end: bool) -> Result<(), Broken> {
        let flags = libc::MSG_NOSIGNAL | if end { libc::MSG_MORE } else { 0 };
        while !bytes.is_empty() {
            let send = |room: usize| {
                let allowed = &bytes[..room.min(bytes.len())];
                SockRef::from(&self.stream).send_with_flags(allowed, flags)
            };
            bytes = &bytes[self.write_with(send).await?..];
        }
        Ok(())
    }

    pub async fn write_pipe(&self, pipe: &mut Pipe) -> Result<(), Broken> {
        while !pipe.is_empty() {
            let drain = |room| {
                let len = pipe.drain(&self.stream, room)?;
                // A splice that meets a reset part-way returns its count and
                // loses the error. Only the socket's state still shows it.
                if !pipe.is_empty() && self.stream.peer_addr().is_err() {
                    self.take_error();
                }
                Ok(len)
            };
            self.write_with(drain).await?;
        }
        Ok(())
    }

    /// `write` is told how many bytes it may send.
    async fn write_with(
        &self,
        mut write: impl FnMut(usize) -> io::Result<usize>,
    ) -> Result<usize, Broken> {
        let (len, before) = loop {
            let pay = || match self.traffic.room(1) {
                Ok(room) => write(room).map(|len| Ok((len, self.traffic.add_sent(len)))),
                Err(appeal) => Ok(Err(appeal)),
            };
            let written = self.stream.async_io(Interest::WRITABLE, pay).await;
            match written.map_err(|e| self.failed(&e))? {
                Ok(paid) => break paid,
                Err(appeal) => {
                    if !appeal.await.unwrap_or(false) {
                        return Err(self.fail());
                    }
                }
            }
        };
        if before % TURN_BYTES + len as u64 >= TURN_BYTES {
            yield_now().await;
        }
        Ok(len)
    }

    /// Makes the coming close an ordinary one.
    pub fn end_cleanly(&self) {
        let _ = SockRef::from(&self.stream).set_linger(None);
    }

    pub fn send_fin(&self) -> Result<(), Broken> {
        self.end_cleanly();
        let sent = SockRef::from(&self.stream).shutdown(Shutdown::Write);
        sent.map_err(|_| self.take_error())
    }

    /// Gives up on this peer, which ends both directions.
    pub fn fail(&self) -> Broken {
        self.mark(Fault::Cut)
    }

    fn take_error(&self) -> Broken {
        match self.stream.take_error() {
            Ok(Some(error)) => self.failed(&error),
            _ => self.fail(),
        }
    }

    fn failed(&self, error: &io::Error) -> Broken {
        // Linux reports a reset that follows a FIN as EPIPE.
        self.mark(match error.kind() {
            io::ErrorKind::BrokenPipe => Fault::AfterFin,
            _ => Fault::Cut,
        })
    }

    fn mark(&self, fault: Fault) -> Broken {
        // Only the first report says what happened.
        let _ = self.fault.set(fault);
        self.faulted.notify_waiters();
        Broken
    }

    pub fn is_broken(&self) -> bool {
        self.fault.get().is_some()
    }

    /// Waits for a fault, even while nobody reads or writes.
    pub async fn broken(&self) -> Broken {
        let faulted = self.faulted.notified();
        if self.is_broken() {
            return Broken;
        }
        tokio::select! {
            () = faulted => Broken,
            _ = self.stream.ready(Interest::ERROR) => self.take_error(),
        }
    }

    /// Waits until the peer has taken nothing for `STALL_TIME`, and gives up on it.
    pub async fn stalled(&self) -> Broken {
        let taken = || self.traffic.totals().0.wrapping_sub(self.unacked());
        loop {
            let before = taken();
            sleep(STALL_TIME).await;
            if taken() == before {
                return self.fail();
            }
        }
    }

    /// Waits, within reason, until the peer has all that was written.
    pub async fn flush(&self) {
        // This sends what was waiting for a FIN.
        let _ = self.stream.set_nodelay(true);
        let flushed = async {
            while !self.is_broken() && self.unacked() > 0 {
                sleep(FLUSH_POLL).await;
            }
        };
        tokio::select! {
            biased;
            () = flushed => {}
            _ = self.broken() => {}
            _ = self.stalled() => {}
        }
    }

    /// Makes the coming close a reset. A reset discards unsent data, hence the wait.
    pub async fn abort(&self) {
        reset_on_close(&self.stream);
        self.flush().await;
    }

    fn unacked(&self) -> u64 {
        crate::gate::tcp::unacked(self.stream.as_raw_fd())
    }
}

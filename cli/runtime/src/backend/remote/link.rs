//! Many byte streams over one connection, with notes between them.
//!
//! Each stream has a window of its own, so a stdout that nobody reads holds up neither a signal
//! nor the log. The thread that reads the connection never writes to it or to a stream's
//! descriptor, so the two sides cannot wait for each other. Streams use threads and blocking
//! calls, since the caller's standard streams are shared, and must not be made non-blocking.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use fence_protocol::channel::{Channel, retry};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Shutdown, shutdown};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::protocol::Purpose;
use crate::sys::signals::spawn_with_signals_blocked;
use crate::sys::worker::lock;

/// As much as a pipe holds, so that a line that was written whole is passed on whole.
const CHUNK: usize = 64 << 10;
/// Sent, and not yet written at the other end. A last chunk may go beyond it.
const WINDOW: usize = 256 << 10;
/// Of one purpose, so that the sandbox's connections leave room for the user's.
const MAX_STREAMS: usize = 128;

#[derive(Serialize, Deserialize)]
enum Frame<Note> {
    Note(Note),
    Open(u64, Purpose),
    Data(u64, Vec<u8>),
    /// The sender has no more.
    End(u64),
    /// The receiver has written so many bytes.
    Taken(u64, usize),
    /// The receiver can write no more.
    Shut(u64),
}

/// This side's descriptors for a stream.
#[derive(Default)]
pub struct Ends {
    source: Option<File>,
    sink: Option<File>,
}

impl Ends {
    pub fn reading(source: impl Into<OwnedFd>) -> Self {
        Self {
            source: Some(source.into().into()),
            sink: None,
        }
    }

    pub fn writing(sink: impl Into<OwnedFd>) -> Self {
        Self {
            source: None,
            sink: Some(sink.into().into()),
        }
    }

    pub fn both(stream: impl Into<OwnedFd>) -> io::Result<Self> {
        let stream = File::from(stream.into());
        Ok(Self {
            source: Some(stream.try_clone()?),
            sink: Some(stream),
        })
    }

    /// With a socket that stands for the other side's descriptor.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self::both(ours)?, theirs.into()))
    }
}

#[derive(Default)]
pub struct Stream {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    arrived: VecDeque<Vec<u8>>,
    arrived_bytes: usize,
    /// Nothing more will arrive.
    ended: bool,
    delivered: bool,
    in_flight: usize,
    /// Nothing more will be taken.
    shut: bool,
    sent: bool,
}

impl Stream {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn when(&self, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = (self.changed).wait_while(lock(&self.state), |state| !holds(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the other side has ended the stream, or gone, and all that it sent is written.
    pub fn await_delivery(&self) {
        drop(self.when(|state| state.delivered));
    }

    /// Waits until the source has ended, and the other side has written all of it.
    pub fn await_receipt(&self, patience: Duration) {
        let pending = |state: &mut State| !(state.shut || state.sent && state.in_flight == 0);
        drop((self.changed).wait_timeout_while(lock(&self.state), patience, pending));
    }
}

pub struct Link<Out> {
    frames: Mutex<Channel<Frame<Out>, ()>>,
    table: Mutex<Table>,
}

struct Table {
    streams: HashMap<u64, (Purpose, Weak<Stream>)>,
    /// One side numbers its streams evenly, and the other oddly.
    next: u64,
    broken: bool,
}

/// What the other side has done.
pub trait Listener<In>: Send + 'static {
    fn note(&mut self, note: In);
    /// It must not wait. After an error the stream is closed at once.
    fn open(&mut self, purpose: Purpose) -> io::Result<Ends>;
}

impl<Out: Serialize + Send + 'static> Link<Out> {
    /// Exactly one of the two sides is `odd`.
    pub fn new(connection: &UnixStream, odd: bool) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            frames: Mutex::new(Channel::new(connection.try_clone()?)),
            table: Mutex::new(Table {
                streams: HashMap::new(),
                next: odd.into(),
                broken: false,
            }),
        }))
    }

    /// Returns when the connection has ended, or the other side has broken the rules.
    pub fn serve<In: DeserializeOwned>(
        self: &Arc<Self>,
        connection: UnixStream,
        listener: &mut impl Listener<In>,
    ) {
        let frames = Channel::<(), Frame<In>>::new(connection);
        while let Ok(frame) = frames.recv()
            && self.take(frame, listener).is_ok()
        {}
        let _ = shutdown(frames.as_fd().as_raw_fd(), Shutdown::Both);
        let mut table = lock(&self.table);
        table.broken = true;
        for stream in table
            .streams
            .values()
            .filter_map(|(_, stream)| stream.upgrade())
        {
            stream.change(|state| (state.ended, state.shut) = (true, true));
        }
    }

    pub fn is_broken(&self) -> bool {
        lock(&self.table).broken
    }

    /// If the connection has ended, `serve` hears of it.
    pub fn note(&self, note: Out) {
        self.send(&Frame::Note(note));
    }

    pub fn open(self: &Arc<Self>, purpose: Purpose, ends: Ends) -> io::Result<Arc<Stream>> {
        let id = {
            let mut table = lock(&self.table);
            table.next += 2;
            table.next
        };
        let stream = self.enter(id, purpose, MAX_STREAMS)?;
        self.send(&Frame::Open(id, purpose));
        self.carry(id, &stream, ends)?;
        Ok(stream)
    }

    fn take<In>(
        self: &Arc<Self>,
        frame: Frame<In>,
        listener: &mut impl Listener<In>,
    ) -> io::Result<()> {
        let change = |id, change: &mut dyn FnMut(&mut State)| {
            let stream =
                (lock(&self.table).streams.get(&id)).and_then(|(_, stream)| stream.upgrade());
            if let Some(stream) = stream {
                stream.change(change);
            }
        };
        match frame {
            Frame::Note(note) => listener.note(note),
            Frame::Open(id, purpose) => {
                // A stream that has ended there may still be ending here.
                let stream = self.enter(id, purpose, 4 * MAX_STREAMS)?;
                self.carry(id, &stream, listener.open(purpose).unwrap_or_default())?;
            }
            Frame::Data(id, mut bytes) => {
                let mut held = 0;
                change(id, &mut |state| {
                    state.arrived_bytes += bytes.len();
                    held = state.arrived_bytes.max(state.arrived.len());
                    state.arrived.push_back(std::mem::take(&mut bytes));
                });
                if held > WINDOW + CHUNK {
                    return Err(ErrorKind::InvalidData.into());
                }
            }
            Frame::End(id) => change(id, &mut |state| state.ended = true),
            Frame::Shut(id) => change(id, &mut |state| state.shut = true),
            Frame::Taken(id, count) => change(id, &mut |state| {
                state.in_flight = state.in_flight.saturating_sub(count);
            }),
        }
        Ok(())
    }

    fn enter(&self, id: u64, purpose: Purpose, limit: usize) -> io::Result<Arc<Stream>> {
        let mut table = lock(&self.table);
        if table.broken {
            return Err(io::Error::other("netd's container is gone"));
        }
        table
            .streams
            .retain(|_, (_, stream)| stream.strong_count() > 0);
        let kind = std::mem::discriminant::<Purpose>;
        let alike = (table.streams.values()).filter(|(other, _)| kind(other) == kind(&purpose));
        if alike.count() >= limit || table.streams.contains_key(&id) {
            return Err(io::Error::other("too many connections"));
        }
        let stream = Arc::default();
        table.streams.insert(id, (purpose, Arc::downgrade(&stream)));
        Ok(stream)
    }

    fn carry(self: &Arc<Self>, id: u64, stream: &Arc<Stream>, ends: Ends) -> io::Result<()> {
        let Ends { source, sink } = ends;
        // A standard stream may be a socket too, and others still write to that.
        let half_close = source.is_some();
        let (link, ours) = (self.clone(), stream.clone());
        spawn_with_signals_blocked(move || {
            let _ = source.map(|source| link.send_all(id, &ours, source));
            link.send(&Frame::End(id));
            ours.change(|state| state.sent = true);
        })?;
        let (link, ours) = (self.clone(), stream.clone());
        spawn_with_signals_blocked(move || {
            if (sink.as_ref()).is_none_or(|sink| link.deliver_all(id, &ours, sink).is_err()) {
                link.send(&Frame::Shut(id));
            }
            if let Some(sink) = sink.filter(|_| half_close) {
                let _ = shutdown(sink.as_raw_fd(), Shutdown::Write);
            }
            ours.change(|state| state.delivered = true);
        })
    }

    fn send_all(&self, id: u64, stream: &Stream, source: File) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        while !stream.when(|it| it.shut || it.in_flight < WINDOW).shut {
            let length = patiently(&source, PollFlags::POLLIN, |mut it| it.read(&mut buffer))?;
            if length == 0 {
                break;
            }
            stream.change(|state| state.in_flight += length);
            self.send(&Frame::Data(id, buffer[..length].to_vec()));
        }
        Ok(())
    }

    fn deliver_all(&self, id: u64, stream: &Stream, sink: &File) -> io::Result<()> {
        loop {
            let next = (stream.when(|it| it.ended || !it.arrived.is_empty()).arrived).pop_front();
            let Some(bytes) = next else {
                return Ok(());
            };
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                rest = &rest[patiently(sink, PollFlags::POLLOUT, |mut it| it.write(rest))?..];
            }
            stream.change(|state| state.arrived_bytes -= bytes.len());
            self.send(&Frame::Taken(id, bytes.len()));
        }
    }

    fn send(&self, frame: &Frame<Out>) {
        let _ = lock(&self.frames).send(frame);
    }
}

/// Blocks, even where whoever shares the descriptor has made it non-blocking.
fn patiently(
    file: &File,
    events: PollFlags,
    mut call: impl FnMut(&File) -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match call(file) {
            Err(it) if matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                retry(|| poll(&mut [PollFd::new(file.as_fd(), events)], PollTimeout::NONE))?;
            }
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    struct Accepting(mpsc::Sender<UnixStream>);

    impl Listener<()> for Accepting {
        fn note(&mut self, (): ()) {}

        fn open(&mut self, _: Purpose) -> io::Result<Ends> {
            let (ends, socket) = Ends::pair()?;
            let _ = self.0.send(socket.into());
            Ok(ends)
        }
    }

    fn side(connection: UnixStream, odd: bool) -> (Arc<Link<()>>, mpsc::Receiver<UnixStream>) {
        let (link, (sender, opened)) = (Link::new(&connection, odd).unwrap(), mpsc::channel());
        let served = link.clone();
        std::thread::spawn(move || served.serve(connection, &mut Accepting(sender)));
        (link, opened)
    }

    #[test]
    fn an_unread_stream_blocks_no_other_and_loses_nothing() {
        let (left, right) = UnixStream::pair().unwrap();
        let ((link, _), (_, opened)) = (side(left, false), side(right, true));
        let open = || {
            let (ends, socket) = Ends::pair().unwrap();
            link.open(Purpose::Control, ends).unwrap();
            (UnixStream::from(socket), opened.recv().unwrap())
        };
        let (mut flood, mut flooded) = open();
        let bytes: Vec<_> = (0..8 * WINDOW).map(|index| (index % 251) as u8).collect();
        let sent = bytes.clone();
        std::thread::spawn(move || flood.write_all(&sent));

        let (mut local_end, mut remote_end) = open();
        local_end.write_all(b"ask").unwrap();
        local_end.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(io::read_to_string(&remote_end).unwrap(), "ask");
        remote_end.write_all(b"answer").unwrap();
        drop(remote_end);
        assert_eq!(io::read_to_string(local_end).unwrap(), "answer");

        let mut arrived = Vec::new();
        flooded.read_to_end(&mut arrived).unwrap();
        assert!(arrived == bytes);
    }

    #[test]
    fn a_side_that_ignores_the_window_is_cut_off() {
        let (left, right) = UnixStream::pair().unwrap();
        let (_link, _unread) = side(left, false);
        let rude = Channel::<Frame<()>, ()>::new(right);
        rude.send(&Frame::Open(1, Purpose::Agent)).unwrap();
        let flood = (0..100).try_for_each(|_| rude.send(&Frame::Data(1, vec![0; CHUNK])));
        assert!(flood.is_err());
    }
}

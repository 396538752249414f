//! Signals as a descriptor, where there is no signalfd: a handler writes each to a socket.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction};
use nix::unistd::Pid;

/// A process has one inbox at a time.
static SLOT: AtomicI32 = AtomicI32::new(-1);

pub struct SignalQueue {
    reader: UnixStream,
    _writer: UnixStream,
    before: Vec<(Signal, SigAction)>,
}

extern "C" fn handle(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid `info`, and `write` may be called in a handler.
    unsafe {
        // No process sends a terminal's signals.
        let record = [signal as u8, u8::from((*info).si_pid == 0)];
        libc::write(SLOT.load(Ordering::SeqCst), record.as_ptr().cast(), 2);
    }
    Errno::set_raw(errno);
}

fn install(signal: Signal, handler: SigHandler) -> nix::Result<SigAction> {
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler is the default, or `handle`.
    unsafe { sigaction(signal, &action) }
}

impl SignalQueue {
    pub fn open(signals: SigSet) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        SLOT.store(writer.as_raw_fd(), Ordering::SeqCst);
        let take = |signal| Ok((signal, install(signal, SigHandler::SigAction(handle))?));
        Ok(Self {
            reader,
            _writer: writer,
            before: signals.iter().map(take).collect::<io::Result<_>>()?,
        })
    }

    /// A signal, and whether a terminal sent it.
    pub fn next(&self) -> Option<(i32, bool)> {
        let mut record = [0; 2];
        (&self.reader).read_exact(&mut record).ok()?;
        Some((record[0].into(), record[1] != 0))
    }

    /// Sends a signal that reaches this process too, where it has its usual effect.
    pub fn suffer(&self, target: Pid, signal: Signal) {
        if let Ok(before) = install(signal, SigHandler::SigDfl) {
            let _ = kill(target, signal);
            let _ = install(signal, before.handler());
        }
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for SignalQueue {
    fn drop(&mut self) {
        for (signal, action) in &self.before {
            let _ = install(*signal, action.handler());
        }
        SLOT.store(-1, Ordering::SeqCst);
    }
}

//! Signals as a descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

pub struct SignalQueue(SignalFd, SigSet);

impl SignalQueue {
    pub fn open(signals: SigSet) -> io::Result<Self> {
        signals.thread_block()?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self(SignalFd::with_flags(&signals, flags)?, signals))
    }

    /// A signal, and whether a terminal sent it.
    pub fn next(&self) -> Option<(i32, bool)> {
        let info = self.0.read_signal().ok()??;
        Some((info.ssi_signo as i32, info.ssi_code == libc::SI_KERNEL))
    }

    /// Sends a signal that reaches this process too, where it has its usual effect.
    pub fn suffer(&self, target: Pid, signal: Signal) {
        let _ = kill(target, signal);
        if let Ok(before) = SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_UNBLOCK) {
            let _ = before.thread_set_mask();
        }
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for SignalQueue {
    fn drop(&mut self) {
        // Those that are pending were meant for the command.
        while self.next().is_some() {}
        let _ = self.1.thread_unblock();
    }
}

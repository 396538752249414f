//! The signals that fence takes on the command's behalf.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::Pid;

use super::signal_queue::SignalQueue;

const PASSED: [Signal; 10] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];

/// What the caller has set to be ignored, as `nohup` does. The command inherits that.
pub fn ignored() -> Vec<i32> {
    let is_ignored = |&signal: &i32| {
        // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    };
    // Rust's runtime ignores SIGPIPE before we can look.
    let ignored = (1..32)
        .filter(|&signal| signal != libc::SIGPIPE)
        .filter(is_ignored)
        .collect();
    // SAFETY: installs no handler. If SIGCHLD stayed ignored, we could not wait for our children.
    let _ = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) };
    ignored
}

/// A thread that takes no signal, so that it may start before `Signals::take`.
pub fn spawn_with_signals_blocked(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let before = SigSet::from_iter(PASSED).thread_swap_mask(signal::SigmaskHow::SIG_BLOCK)?;
    let spawned = std::thread::Builder::new().spawn(work);
    before.thread_set_mask()?;
    spawned.map(drop)
}

/// The command died of Ctrl-C. A script or a loop around fence stops only if fence does too.
pub struct Interrupt {
    /// The terminal was raw, so the key has reached nobody else.
    pub whole_job: bool,
}

impl Interrupt {
    pub fn pass_on(self) {
        let _ = signal::kill(target(self.whole_job), Signal::SIGINT);
    }
}

/// Once it is dropped, a signal may end fence again.
pub struct Signals(SignalQueue);

impl Signals {
    pub fn take() -> std::io::Result<Self> {
        SignalQueue::open(SigSet::from_iter(PASSED)).map(Self)
    }

    /// A signal, and whether a terminal sent it.
    pub fn next(&self) -> Option<(i32, bool)> {
        self.0.next()
    }

    /// Stops this process, or its `whole_job`, and returns when it is continued.
    pub fn stop(&self, signal: Signal, whole_job: bool) {
        self.0.suffer(target(whole_job), signal);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn target(whole_job: bool) -> Pid {
    match whole_job {
        true => Pid::from_raw(0),
        false => Pid::this(),
    }
}

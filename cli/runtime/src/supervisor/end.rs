//! A run's last steps, once its sandbox and netd have gone: its exit code, its record, and the last words.

use std::path::PathBuf;
use std::sync::Arc;

use fence_config::failure::Failure;
use fence_protocol::exit;

use super::journal::Journal;
use super::notify::Notifier;
use crate::messages;
use crate::state::{End, EndReason, Run};
use crate::sys::signals::Interrupt;

/// A run that has ended, however that was.
pub struct Finished {
    /// The directory with its record and its event log.
    pub dir: PathBuf,
    pub outcome: Result<u8, Failure>,
    interrupt: Option<Interrupt>,
}

impl Finished {
    /// The last thing that fence does, since it may end the process.
    pub fn exit(self) -> Result<u8, Failure> {
        if let Some(interrupt) = self.interrupt {
            interrupt.pass_on();
        }
        self.outcome
    }
}

/// The ways in which a run reaches its user.
#[derive(Clone)]
pub struct Voice {
    pub journal: Arc<Journal>,
    pub notifier: Arc<Notifier>,
}

pub struct Ended {
    pub outcome: Result<u8, Failure>,
    pub signs: Signs,
    pub interrupt: Option<Interrupt>,
    /// The run has left its caller.
    pub is_alone: bool,
    pub voice: Option<Voice>,
}

impl Ended {
    /// Before netd was started.
    pub fn early(failure: Failure) -> Self {
        Self {
            outcome: Err(failure),
            signs: Signs::default(),
            interrupt: None,
            is_alone: false,
            voice: None,
        }
    }

    pub fn record(self, run: Run) -> Finished {
        let alone = self.voice.as_ref().filter(|_| self.is_alone);
        // `fence output -f` stops reading when the record has the end.
        if let Some(voice) = alone {
            self.outcome.as_ref().err().iter().for_each(messages::say);
            voice.journal.release();
        }
        let dir = run.dir.clone();
        run.finish(code_of(&self.outcome), self.signs.explain(&self.outcome));
        alone.iter().for_each(|voice| voice.notifier.ended());
        // Last, since stderr may be blocked.
        if let Some(voice) = self.voice {
            voice.notifier.wait();
            // A notification may have failed since netd closed the log.
            voice.journal.complete_log(false);
            voice.journal.finish();
        }
        Finished {
            dir,
            outcome: self.outcome,
            interrupt: self.interrupt,
        }
    }
}

/// What the supervisor saw of the end, beside the outcome.
#[derive(Default)]
pub struct Signs {
    pub timed_out: bool,
    pub was_stopped: bool,
    pub oom_killed: bool,
    /// Whether init reported the command's exit, and so was not itself killed.
    pub has_exited: bool,
    pub signal: Option<i32>,
}

impl Signs {
    fn explain(&self, outcome: &Result<u8, Failure>) -> End {
        // A shell passes on the code of a child that was killed.
        let was_killed = match outcome {
            Ok(code) => *code == exit::by_signal(libc::SIGKILL),
            Err(failure) => !self.has_exited && failure.code == exit::FAILED,
        };
        let reason = match outcome {
            _ if self.timed_out => EndReason::Timeout,
            _ if self.was_stopped => EndReason::Stopped,
            _ if self.oom_killed && was_killed => EndReason::OutOfMemory,
            Err(_) => EndReason::Error,
            Ok(_) if self.signal.is_some() => EndReason::Signal,
            Ok(_) => EndReason::Exit,
        };
        End {
            reason,
            signal: self.signal,
            oom_killed: self.oom_killed,
            message: outcome.as_ref().err().map(Failure::to_string),
        }
    }
}

/// netd reports no failure that another process caused, so one that it reports is the first.
pub fn blame_netd(
    outcome: Result<u8, Failure>,
    netd_failure: Option<String>,
    has_command: bool,
) -> Result<u8, Failure> {
    match (outcome, netd_failure) {
        (Err(failure), Some(cause)) if failure.code == exit::NOT_ENFORCED => {
            Err(Failure::not_enforced(match has_command {
                true => {
                    format!("{cause}\nthe policy could not be enforced, so the command was stopped")
                }
                false => cause,
            }))
        }
        // The command's own code would vouch for its output, the log and `--fail-on-deny`.
        (Ok(code), Some(cause)) => Err(Failure::other(format_args!(
            "{cause}\nthe run ended with {code}, but its output or its log may be incomplete"
        ))),
        (outcome, _) => outcome,
    }
}

pub fn code_of(outcome: &Result<u8, Failure>) -> u8 {
    outcome
        .as_ref()
        .map_or_else(|failure| failure.code, |code| *code)
}

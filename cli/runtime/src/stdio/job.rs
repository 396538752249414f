//! A command in the sandbox, as a job of the caller's shell: its streams, its terminal, its signals,
//! and Ctrl-Z. The first command of a run is one, and so is each `fence exec`.

use std::os::fd::AsFd;
use std::time::Duration;

use fence_config::failure::Failure;
use fence_protocol::Context;
use fence_protocol::channel::Channel;
use fence_protocol::handover::{FromInit, ToInit};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal;

use super::{Master, Streams, Terminal};
use crate::messages;
use crate::sys::signals::{Interrupt, Signals};

pub struct Job {
    pub init: Channel<ToInit, FromInit>,
    streams: Streams,
    /// fence has a timeout or files to watch, so only the user may suspend it.
    pub is_guarded: bool,
    /// There is no shell above the command that could continue it.
    pub is_detached: bool,
    terminal: Option<Terminal>,
    /// From its start until its end.
    signals: Option<Signals>,
    /// We passed on a request to stop, so the command's stop is ours too.
    stopping: bool,
    /// The terminal has sent us Ctrl-C.
    interrupted: bool,
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub code: u8,
    pub signal: Option<i32>,
    /// init's word on a container's memory.
    pub out_of_memory: bool,
}

pub enum Step {
    Nothing,
    Started,
    /// fence may have been suspended. The caller catches up, and then calls `resume`.
    Woke,
    Exited(u8),
    /// The connection to init has ended with no word.
    Lost,
}

impl Job {
    /// init has said that it is ready.
    pub fn new(init: Channel<ToInit, FromInit>, streams: Streams) -> Self {
        Self {
            init,
            streams,
            is_guarded: false,
            is_detached: false,
            terminal: None,
            signals: None,
            stopping: false,
            interrupted: false,
            exit: None,
        }
    }

    /// `master` is the command's terminal, if it has one that is to be relayed to ours.
    pub fn start(&mut self, master: Option<Master>) -> Result<(), Failure> {
        let connect = || {
            // Before the streams' threads start, which inherit the mask.
            self.signals = Some(Signals::take().context("watching signals")?);
            self.terminal = (master.map_or(Ok(None), |it| self.streams.stand_in_for_terminal(it)))
                .and_then(|master| master.map(Terminal::new).transpose())
                .context("sharing the terminal")?;
            (self.streams.start()).context("connecting the standard streams")
        };
        connect().map_err(Failure::other)?;
        let foreground = (self.terminal.as_mut()).is_none_or(Terminal::take_if_wanted);
        self.tell(&ToInit::Start { foreground });
        Ok(())
    }

    /// init, the signals, and then the terminal.
    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let own = [self.init.as_fd()].into_iter();
        own.chain(self.signals.iter().map(AsFd::as_fd))
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .chain(self.terminal.iter().flat_map(Terminal::watched))
    }

    pub fn is_full_screen(&self) -> bool {
        self.terminal.as_ref().is_some_and(Terminal::is_full_screen)
    }

    /// Handles what is `ready` of `watched`.
    pub fn step(&mut self, ready: &[bool]) -> Result<Step, Failure> {
        self.terminal.iter_mut().for_each(Terminal::relay);
        if ready[1] && self.pass_signal() {
            return Ok(Step::Woke);
        }
        Ok(match ready[0].then(|| self.init.recv()) {
            None => Step::Nothing,
            Some(Ok(FromInit::Note(line))) => {
                messages::say(line);
                Step::Nothing
            }
            Some(Ok(FromInit::Started)) => Step::Started,
            Some(Ok(FromInit::Exited {
                code,
                signal,
                out_of_memory,
            })) => {
                self.exit = Some(Exit {
                    code,
                    signal,
                    out_of_memory,
                });
                Step::Exited(code)
            }
            Some(Ok(FromInit::Stopped { signal })) => match self.follow_stop(signal) {
                true => Step::Woke,
                false => Step::Nothing,
            },
            Some(Ok(FromInit::Failed { code, message })) => {
                return Err(Failure::new(code, message));
            }
            Some(Ok(FromInit::Ready) | Err(_)) => Step::Lost,
        })
    }

    /// How long it can do without a tick.
    pub fn may_rest(&self) -> Duration {
        match self.terminal.as_ref().is_none_or(Terminal::is_settled) {
            true => Duration::MAX,
            false => Duration::ZERO,
        }
    }

    pub fn tick(&mut self) {
        (self.terminal.iter_mut()).for_each(Terminal::notice_waiting_input);
        self.offer_terminal();
    }

    pub fn resume(&mut self) {
        self.stopping = false;
        self.offer_terminal();
        self.signal(libc::SIGCONT);
    }

    pub fn signal(&self, signal: i32) {
        let group = true;
        self.tell(&ToInit::Signal { signal, group });
    }

    /// After this a signal ends fence as it would any program.
    pub fn release_terminal(&mut self) -> Option<Interrupt> {
        let typed = (self.terminal.as_mut()).is_some_and(|it| it.release() && it.interrupted);
        self.signals = None;
        let of_interrupt = self.exit.is_some_and(|it| it.signal == Some(libc::SIGINT));
        (of_interrupt && (typed || self.interrupted)).then_some(Interrupt { whole_job: typed })
    }

    /// For when the command has ended. Waits until its output is written.
    pub fn finish(mut self) -> Result<(), Failure> {
        self.terminal.iter_mut().for_each(|it| it.flush(None));
        self.streams.finish()
    }

    /// Returns whether it was the signal to continue.
    fn pass_signal(&mut self) -> bool {
        let Some((signal, from_terminal)) = self.signals.as_ref().and_then(Signals::next) else {
            return false;
        };
        match (signal, &self.terminal) {
            // The command's terminal sends its own.
            (libc::SIGWINCH, Some(terminal)) if from_terminal => terminal.copy_size(),
            (libc::SIGCONT, _) => return true,
            _ => {
                self.stopping |= signal == libc::SIGTSTP;
                self.interrupted |= signal == libc::SIGINT && from_terminal;
                // A terminal signals a whole job, and `kill` one process.
                self.tell(&ToInit::Signal {
                    signal,
                    group: from_terminal || signal == libc::SIGTSTP,
                });
            }
        }
        false
    }

    /// The command has stopped. If the caller's shell would have seen that, we stop too. Returns
    /// whether the command is to go on now.
    fn follow_stop(&mut self, signal: i32) -> bool {
        let for_terminal = signal == libc::SIGTTIN || signal == libc::SIGTTOU;
        let (own_signal, whole_job) = match &mut self.terminal {
            None if self.is_detached => return true,
            None if self.stopping => (Signal::SIGTSTP, false),
            None => return false,
            Some(terminal) => {
                if for_terminal && terminal.want() {
                    return true;
                }
                // Or the command could put its guard to sleep, while its other processes run on.
                let by_user = std::mem::take(&mut terminal.suspended) || self.stopping;
                if self.is_guarded && !by_user {
                    return !for_terminal;
                }
                // With our terminal raw, Ctrl-Z reached only the command, and the rest of our job is due it.
                let was_raw = terminal.release();
                match for_terminal {
                    true => (Signal::SIGTTIN, true),
                    false => (Signal::SIGTSTP, was_raw),
                }
            }
        };
        (self.signals.iter()).for_each(|it| it.stop(own_signal, whole_job));
        // A job with no shell above it cannot stop. One that waits for its terminal is left until the next tick.
        !for_terminal
    }

    fn offer_terminal(&mut self) {
        if self.terminal.as_mut().is_some_and(Terminal::take_if_wanted) {
            self.tell(&ToInit::Foreground);
            self.signal(libc::SIGCONT);
        }
    }

    /// If init has gone, the next step hears of it.
    fn tell(&self, request: &ToInit) {
        let _ = self.init.send(request);
    }
}

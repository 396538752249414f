//! The command in a sandbox, as seen through init: its start, its signals and terminal, and the
//! limits that end it.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_config::spec::{RunSpec, Seccomp};
use fence_protocol::handover::{FromInit, Spec, ToInit};
use fence_protocol::{Context, exit};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal;

use crate::backend::{Init, NETWORK, Started};
use crate::messages;
use crate::stdio::{Master, Streams, Terminal};
use crate::sys::signals::{Interrupt, Signals};
use crate::workspace::{Layout, Watch, environment, inside};

/// Between the TERM and the KILL of `--timeout`.
const TIME_TO_END: Duration = Duration::from_secs(5);

pub struct Command {
    init: Init,
    streams: Streams,
    files: Watch,
    timeout: Option<Duration>,
    /// fence must stay awake to enforce a timeout or to watch redacted files.
    is_guarded: bool,
    started: Instant,
    /// The command's terminal, until it starts.
    master: Option<Master>,
    terminal: Option<Terminal>,
    /// From its start until its end.
    signals: Option<Signals>,
    /// We passed on a request to stop, so the command's stop is ours too.
    stopping: bool,
    timed_out: bool,
    /// The terminal has sent us Ctrl-C.
    interrupted: bool,
    fatal_signal: Option<i32>,
    /// init's word on a container's memory.
    pub out_of_memory: bool,
}

impl Command {
    /// Tells init what to run, and returns once the network rules are in place.
    pub fn set_up(
        started: Started,
        spec: &RunSpec,
        layout: &Layout,
        ignored_signals: Vec<i32>,
    ) -> Result<Self, Failure> {
        let mut streams = Streams::inspect(spec.settings.tty)?;
        let mut provided = started.env;
        provided.extend(layout.env.clone());
        let mut env = environment::compose(provided, &spec.env, &layout.cwd);
        inside::add_to_path(&mut env);
        let command = Spec {
            argv: spec.argv.clone(),
            env: env.into_iter().collect(),
            cwd: layout.cwd.clone(),
            uid: started.ids.0,
            gid: started.ids.1,
            umask: crate::sys::umask(),
            ignored_signals,
            streams: streams.kinds(),
            no_new_privileges: spec.settings.no_new_privileges(),
            seccomp: spec.settings.seccomp() != Seccomp::Unconfined,
            network: NETWORK,
            image: started.image,
        };

        let init = started.init;
        let passed = [started.to_netd].into_iter().chain(streams.take_passed());
        let passed: Vec<OwnedFd> = passed.collect();
        // If this fails, init has ended, and its reason is waiting to be read.
        let _ = init.send_with(
            &ToInit::Spec(Box::new(command)),
            &Vec::from_iter(passed.iter().map(AsFd::as_fd)),
        );
        // A copy kept here would hide init's end from netd, and the command's from its pipes.
        drop(passed);
        let files = Watch::start(spec, layout);
        let master = match init.recv_with() {
            Ok((FromInit::Ready, mut terminal)) => terminal.pop(),
            Ok((FromInit::Failed { code, message }, _)) => return Err(Failure::new(code, message)),
            _ => {
                return Err(Failure::not_enforced(
                    "the sandbox exited before its network rules were in place\n\
                     run with --debug to see the last step",
                ));
            }
        };
        Ok(Self {
            init,
            streams,
            files,
            timeout: spec.settings.timeout,
            is_guarded: spec.settings.timeout.is_some() || !spec.files.redact.is_empty(),
            started: Instant::now(),
            master: master.map(|file| Master::new(file, started.screen)),
            terminal: None,
            signals: None,
            stopping: false,
            timed_out: false,
            interrupted: false,
            fatal_signal: None,
            out_of_memory: false,
        })
    }

    pub fn start(&mut self) -> Result<(), Failure> {
        let has_terminal = self.master.is_some();
        let mut connect = || {
            // Before the streams' threads start, which inherit the mask.
            self.signals = Some(Signals::take().context("watching signals")?);
            self.terminal = (self.master.take())
                .map_or(Ok(None), |it| self.streams.stand_in_for_terminal(it))
                .and_then(|master| master.map(Terminal::new).transpose())
                .context("sharing the terminal")?;
            (self.streams.start()).context("connecting the standard streams")
        };
        connect().map_err(Failure::other)?;
        let foreground = (self.terminal.as_mut()).map_or(has_terminal, Terminal::take_if_wanted);
        self.started = Instant::now();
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

    /// Handles what is `ready` of `watched`. Returns the exit code once the command has ended.
    pub fn step(&mut self, ready: &[bool], is_tick: bool) -> Result<Option<u8>, Failure> {
        self.terminal.iter_mut().for_each(Terminal::relay);
        if ready[1] {
            self.pass_signal()?;
        }
        match ready[0].then(|| self.init.recv()) {
            None => {}
            Some(Ok(FromInit::Exited { .. })) if self.timed_out => return Err(timed_out()),
            Some(Ok(FromInit::Exited {
                code,
                signal,
                out_of_memory,
            })) => {
                (self.fatal_signal, self.out_of_memory) = (signal, out_of_memory);
                return Ok(Some(code));
            }
            Some(Ok(FromInit::Stopped { signal })) => self.follow_stop(signal)?,
            Some(Ok(FromInit::Failed { code, message })) => {
                return Err(Failure::new(code, message));
            }
            Some(Ok(FromInit::Ready) | Err(_)) => {
                return Err(Failure::other("the sandbox was ended from outside"));
            }
        }
        if is_tick {
            self.enforce_limits()?;
            (self.terminal.iter_mut()).for_each(Terminal::notice_waiting_input);
            self.offer_terminal();
        }
        Ok(None)
    }

    /// init exits when its connection ends, and the kernel then kills the rest.
    pub fn kill(&self) {
        self.init.close();
    }

    /// After this a signal ends fence as it would any program.
    pub fn release_terminal(&mut self) -> Option<Interrupt> {
        let typed = (self.terminal.as_mut()).is_some_and(|it| it.release() && it.interrupted);
        self.signals = None;
        let by_key = self.fatal_signal == Some(libc::SIGINT) && (typed || self.interrupted);
        by_key.then_some(Interrupt { whole_job: typed })
    }

    /// For when the sandbox has ended. Looks at its files once more, and waits until its output
    /// is written.
    pub fn finish(mut self) -> Result<(), Failure> {
        let warnings = self.files.check(true).unwrap_or_default();
        warnings.iter().for_each(messages::warn);
        self.terminal.iter_mut().for_each(|it| it.flush(None));
        self.streams.finish()
    }

    /// An error ends the run.
    fn enforce_limits(&mut self) -> Result<(), Failure> {
        self.files.check(false)?.iter().for_each(messages::warn);
        let over = (self.timeout).and_then(|limit| self.started.elapsed().checked_sub(limit));
        if over.is_some() && !std::mem::replace(&mut self.timed_out, true) {
            self.signal_job(libc::SIGTERM);
        }
        match over {
            Some(over) if over >= TIME_TO_END => Err(timed_out()),
            _ => Ok(()),
        }
    }

    fn pass_signal(&mut self) -> Result<(), Failure> {
        let Some((signal, from_terminal)) = self.signals.as_ref().and_then(Signals::next) else {
            return Ok(());
        };
        match (signal, &self.terminal) {
            // The command's terminal sends its own.
            (libc::SIGWINCH, Some(terminal)) if from_terminal => terminal.copy_size(),
            (libc::SIGCONT, _) => self.resume()?,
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
        Ok(())
    }

    /// The command has stopped. If the caller's shell would have seen that, we stop too.
    fn follow_stop(&mut self, signal: i32) -> Result<(), Failure> {
        let for_terminal = signal == libc::SIGTTIN || signal == libc::SIGTTOU;
        let (own_signal, whole_job) = match &mut self.terminal {
            None if self.stopping => (Signal::SIGTSTP, false),
            None => return Ok(()),
            Some(terminal) => {
                if for_terminal && terminal.want() {
                    return self.resume();
                }
                // Or the command could put its guard to sleep, while its other processes run on.
                let by_user = std::mem::take(&mut terminal.suspended) || self.stopping;
                if self.is_guarded && !by_user {
                    return if for_terminal { Ok(()) } else { self.resume() };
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
        if for_terminal { Ok(()) } else { self.resume() }
    }

    /// Nothing was watched while fence was stopped, so that comes first.
    fn resume(&mut self) -> Result<(), Failure> {
        self.enforce_limits()?;
        self.stopping = false;
        self.offer_terminal();
        self.signal_job(libc::SIGCONT);
        Ok(())
    }

    fn offer_terminal(&mut self) {
        if self.terminal.as_mut().is_some_and(Terminal::take_if_wanted) {
            self.tell(&ToInit::Foreground);
            self.signal_job(libc::SIGCONT);
        }
    }

    fn signal_job(&self, signal: i32) {
        let group = true;
        self.tell(&ToInit::Signal { signal, group });
    }

    /// If init has gone, the loop hears of it next.
    fn tell(&self, request: &ToInit) {
        let _ = self.init.send(request);
    }
}

fn timed_out() -> Failure {
    Failure::new(
        exit::TIMEOUT,
        "the command ran past --timeout, and was ended",
    )
}

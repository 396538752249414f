//! A run's first command: its start, and the limits that end it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_config::spec::{RunSpec, Seccomp};
use fence_protocol::exit;
use fence_protocol::handover::{FromInit, Spec, ToInit};
use nix::poll::{PollFd, PollFlags};

use crate::backend::{self, Backend, NETWORK, Started};
use crate::console::Console;
use crate::messages;
use crate::stdio::{Job, Master, Step, Streams};
use crate::workspace::{Layout, Watch, environment, inside};

/// Between the TERM and the KILL of `--timeout`.
const TIME_TO_END: Duration = Duration::from_secs(5);

pub struct Command {
    pub job: Job,
    files: Watch,
    timeout: Option<Duration>,
    started: Instant,
    /// The command's terminal, until it starts.
    master: Option<Master>,
    pub timed_out: bool,
}

impl Command {
    /// Tells init what to run, and returns once the network rules are in place. A detached run has
    /// a `console`.
    pub fn set_up(
        started: Started,
        backend: &mut dyn Backend,
        spec: &RunSpec,
        layout: &Layout,
        ignored_signals: Vec<i32>,
        console: Option<&Arc<Console>>,
    ) -> Result<Self, Failure> {
        let is_root =
            started.ids.0 == 0 || started.image.is_some() && !spec.settings.no_new_privileges();
        if spec.settings.nested() && is_root {
            return Err(backend::nested_as_root());
        }
        let cannot_keep =
            |error| Failure::other(format!("cannot keep the command's output: {error}"));
        let mut streams = match console {
            None => Streams::inspect(spec.settings.tty)?,
            Some(it) => Streams::detached(spec.settings.tty, it.pipe().map_err(cannot_keep)?)?,
        };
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
            nested: spec.settings.nested(),
            devices: layout.devices.clone(),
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
        backend.before_confinement(&init)?;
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
        let mut master = master.map(|file| Master::new(file, started.screen));
        if let Some(console) = console
            && let Some(master) = master.take()
        {
            console.keep_terminal(master).map_err(cannot_keep)?;
        }
        let mut job = Job::new(init, streams);
        job.is_guarded = spec.settings.timeout.is_some() || !spec.files.redact.is_empty();
        job.is_detached = console.is_some();
        Ok(Self {
            job,
            files,
            timeout: spec.settings.timeout,
            started: Instant::now(),
            master,
            timed_out: false,
        })
    }

    pub fn start(&mut self) -> Result<(), Failure> {
        self.started = Instant::now();
        self.job.start(self.master.take())
    }

    /// How long it can do without a tick.
    pub fn may_rest(&self) -> Duration {
        let left = (self.timeout).map(|limit| limit.saturating_sub(self.started.elapsed()));
        match self.files.may_rest() {
            true => self.job.may_rest().min(left.unwrap_or(Duration::MAX)),
            false => Duration::ZERO,
        }
    }

    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let wake_fd = self.files.wake_fd();
        (self.job.watched()).chain(wake_fd.map(|fd| PollFd::new(fd, PollFlags::POLLIN)))
    }

    /// Handles what is `ready` of `watched`.
    pub fn step(&mut self, ready: &[bool], is_tick: bool) -> Result<Step, Failure> {
        // `wake_fd` comes last, if there is one.
        if ready.last() == Some(&true) {
            self.files.drain();
        }
        let step = self.job.step(ready)?;
        match step {
            Step::Exited(_) if self.timed_out => return Err(timed_out()),
            Step::Lost => return Err(Failure::other("the sandbox was ended from outside")),
            // Nothing was watched while fence was stopped, so that comes first.
            Step::Woke => self.enforce_limits().map(|()| self.job.resume())?,
            Step::Nothing | Step::Started if is_tick => {
                self.enforce_limits().map(|()| self.job.tick())?
            }
            _ => {}
        }
        Ok(step)
    }

    /// init exits when its connection ends, and the kernel then kills the rest.
    pub fn kill(&self) {
        self.job.init.close();
    }

    /// For when the sandbox has ended. Looks at its files once more, and waits until its output
    /// is written.
    pub fn finish(mut self) -> Result<(), Failure> {
        let moved = self.files.check_moved();
        let warnings = self.files.check(true).unwrap_or_default();
        warnings.iter().for_each(messages::warn);
        moved.and(self.job.finish())
    }

    /// An error ends the run.
    fn enforce_limits(&mut self) -> Result<(), Failure> {
        self.files.check(false)?.iter().for_each(messages::warn);
        let over = (self.timeout).and_then(|limit| self.started.elapsed().checked_sub(limit));
        if over.is_some() && !std::mem::replace(&mut self.timed_out, true) {
            self.job.signal(libc::SIGTERM);
        }
        match over {
            Some(over) if over >= TIME_TO_END => Err(timed_out()),
            _ => Ok(()),
        }
    }
}

fn timed_out() -> Failure {
    Failure::new(
        exit::TIMEOUT,
        "the command ran past --timeout, and was ended",
    )
}

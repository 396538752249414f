//! The one order in which every run starts, is watched and ends. `supervise` is the place to begin
//! reading. What differs from one way of running to another is behind the `Backend` trait.

mod command;
mod journal;
mod log_file;
mod netd_setup;
mod stop;
mod summary;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_config::spec::RunSpec;
use fence_protocol::channel::retry;
use fence_protocol::{Context, Request, exit};
use nix::poll::{PollFd, PollFlags, poll};

use self::command::Command;
use self::journal::Journal;
use self::netd_setup::Network;
pub use self::stop::stop;
use crate::backend::{self, Backend, Blueprint};
use crate::messages;
use crate::state::{Attachment, Run, event_log};
use crate::sys::signals::Interrupt;
use crate::workspace::Layout;

/// How often we look for what wakes nobody: a new resolver, or `fg` on a running job.
const TICK_MS: u16 = 250;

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

/// Runs a command in a new sandbox. Once a process: the run takes over stdin and stdout.
pub fn run(spec: &RunSpec) -> Result<Finished, Failure> {
    supervise(spec, None, |run| backend::open(spec, run))
}

/// Enforces the policy in a network namespace that exists already.
#[cfg(target_os = "linux")]
pub fn attach<'a>(
    spec: &'a RunSpec,
    site: impl backend::attached::Site<'a> + 'a,
) -> Result<Finished, Failure> {
    let attachment = Some(site.attachment());
    supervise(spec, attachment, |_| {
        Ok((backend::attached::open(spec, site)?, Layout::default()))
    })
}

/// `open` gives the backend, and the files that the sandbox is to see.
fn supervise<'a>(
    spec: &RunSpec,
    attachment: Option<Attachment>,
    open: impl FnOnce(&Run) -> Result<(Box<dyn Backend + 'a>, Layout), Failure>,
) -> Result<Finished, Failure> {
    let ignored_signals = crate::sys::signals::ignored();
    let run = Run::begin(spec, attachment)?;
    // netd starts before the sandbox, so that it gets ready while that is made.
    let prepared = open(&run).and_then(|(backend, mut layout)| {
        let network = Network::start(spec, &run, backend.as_ref(), &mut layout)?;
        Ok(Supervisor {
            spec,
            run: &run,
            backend,
            layout,
            network,
            command: None,
            journal: None,
        })
    });
    let (outcome, interrupt, journal) = match prepared {
        Err(failure) => {
            let warnings = messages::divert(None).into_iter().map(|(text, _)| text);
            event_log::add_missing_warnings(&run.dir, warnings.collect());
            (Err(failure), None, None)
        }
        Ok(mut supervisor) => {
            let outcome = (supervisor.start(ignored_signals)).and_then(|()| supervisor.watch());
            let journal = supervisor.journal();
            let (outcome, interrupt) = supervisor.finish(outcome, &journal);
            (outcome, interrupt, Some(journal))
        }
    };
    let dir = run.dir.clone();
    run.finish(code_of(&outcome));
    // Last, since stderr may be blocked.
    journal.into_iter().for_each(Journal::finish);
    Ok(Finished {
        dir,
        outcome,
        interrupt,
    })
}

struct Supervisor<'a, 'r> {
    spec: &'r RunSpec,
    run: &'r Run,
    backend: Box<dyn Backend + 'a>,
    layout: Layout,
    network: Network,
    /// There is none when fence is attached to something that was running already.
    command: Option<Command>,
    journal: Option<Arc<Journal>>,
}

impl Supervisor<'_, '_> {
    /// Makes the sandbox, waits until its network rules are in place, and starts the command.
    fn start(&mut self, ignored_signals: Vec<i32>) -> Result<(), Failure> {
        let (spec, run) = (self.spec, self.run);
        let to_netd = self.network.configure()?;
        let ca_certificate = match spec.policy.is_inspecting() {
            true => self.network.netd.ca_certificate()?,
            false => "",
        };
        if self.layout.has_bundle() {
            self.layout.extend_bundle(ca_certificate)?;
        }
        // No thread may run before this, since the native backend forks.
        let started = self.backend.start(Blueprint {
            spec,
            layout: &self.layout,
            run,
            resolv_conf: &self.network.resolv_conf,
            ca_certificate,
            to_netd,
        })?;
        let mut warnings = self.layout.warnings.clone();
        if let Some(mut started) = started {
            warnings.splice(0..0, std::mem::take(&mut started.warnings));
            warnings.extend((spec.network.publish.iter()).filter_map(|it| it.warning()));
            let command = Command::set_up(started, spec, &self.layout, ignored_signals);
            self.command = Some(command?);
        }
        messages::debug("the network rules are in place");
        self.backend.before_command()?;

        let journal = self.journal();
        if !spec.quiet {
            let (backend, through) = (self.backend.describe(run), &self.network.proxy_note);
            messages::say(format_args!("{backend}, {}{through}", spec.policy_summary));
        }
        warnings.iter().for_each(messages::warn);
        if let Some(command) = &mut self.command {
            // So that these lines come before any of the command's.
            journal.flush();
            command.start()?;
        }
        Ok(())
    }

    /// Returns once the run is to end. Nothing here may wait for a terminal, a pipe or a log.
    fn watch(&mut self) -> Result<u8, Failure> {
        let journal = self.journal();
        let mut ticked = Instant::now();
        loop {
            let own = [self.network.netd.channel.as_fd()];
            let own = own.into_iter().chain(self.backend.descriptors());
            let mut watched = Vec::from_iter(own.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
            let first_of_command = watched.len();
            watched.extend(self.command.iter().flat_map(Command::watched));
            retry(|| poll(&mut watched, TICK_MS))
                .context("waiting for the command")
                .map_err(Failure::other)?;
            let ready = Vec::from_iter(watched.iter().map(|fd| fd.any().unwrap_or(true)));
            let is_due = ticked.elapsed() >= Duration::from_millis(TICK_MS.into());

            if is_due || ready[0] {
                journal.hold(self.command.as_ref().is_some_and(Command::is_full_screen));
            }
            if (is_due || ready[1..first_of_command].contains(&true)) && !self.backend.check()? {
                return Ok(0);
            }
            if ready[0] && !self.network.netd.take_report() {
                return Err(Failure::not_enforced(
                    "netd, which serves the network, has ended",
                ));
            }
            if let Some(command) = &mut self.command
                && let Some(code) = command.step(&ready[first_of_command..], is_due)?
            {
                return Ok(code);
            }
            if is_due {
                ticked = Instant::now();
                let network = &mut self.network;
                if let Some(files) = network.resolver.as_mut().and_then(|it| it.changed()) {
                    network.netd.requests.send(Request::Resolver(files));
                }
                if let Some(file) = network.log.rotate() {
                    network.netd.switch_log(file);
                }
            }
        }
    }

    /// Kills the sandbox before anything else, so that netd, the streams and the watch on its files
    /// see all that it did, and so that nothing which blocks can keep it alive.
    fn finish(
        mut self,
        mut outcome: Result<u8, Failure>,
        journal: &Journal,
    ) -> (Result<u8, Failure>, Option<Interrupt>) {
        self.command.iter().for_each(Command::kill);
        self.backend.kill();

        journal.hold(true);
        if let (Err(failure), Some(_)) = (&outcome, &self.command) {
            journal.record(&failure.to_string());
        }
        let interrupt = self.command.as_mut().and_then(Command::release_terminal);
        let has_command = self.command.is_some();
        (self.backend).clean_up(self.command.as_ref().is_some_and(|it| it.out_of_memory));
        messages::debug("the sandbox has ended");
        if let Some(command) = self.command {
            outcome = command.finish().and(outcome);
        }

        let Network { mut netd, log, .. } = self.network;
        let refused = netd.sum_up();
        if matches!(outcome, Ok(0)) && self.spec.settings.fail_on_deny() && refused.total > 0 {
            outcome = Ok(exit::FOUND_SOMETHING);
        }
        drop(log);
        journal.leave_netd();
        let netd_failure = netd.finish(code_of(&outcome));
        if !self.spec.quiet || self.spec.settings.fail_on_deny() {
            messages::say(summary::describe(&refused, &self.run.id));
        }
        drop(self.backend);
        journal.complete_log(netd_failure.is_some());
        (blame_netd(outcome, netd_failure, has_command), interrupt)
    }

    /// It starts threads, so it is not made before it is needed.
    fn journal(&mut self) -> Arc<Journal> {
        let start = || Journal::start(self.run, self.network.netd.requests.clone());
        self.journal.get_or_insert_with(start).clone()
    }
}

/// netd reports no failure that another process caused, so one that it reports is the first.
fn blame_netd(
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

fn code_of(outcome: &Result<u8, Failure>) -> u8 {
    outcome
        .as_ref()
        .map_or_else(|failure| failure.code, |code| *code)
}

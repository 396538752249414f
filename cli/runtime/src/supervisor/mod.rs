//! The one order in which every run starts, is watched and ends. `supervise` is the place to begin
//! reading. What differs from one way of running to another is behind the `Backend` trait.

mod clients;
mod command;
mod detach;
mod end;
mod journal;
mod log_file;
mod netd_setup;
mod notify;
mod renew;
mod stop;
mod summary;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use fence_config::failure::Failure;
use fence_config::spec::RunSpec;
use fence_protocol::{Report, Request, exit};
use nix::poll::{PollFd, PollFlags};

use self::clients::{Clients, Offer};
use self::command::Command;
use self::detach::{Caller, Forked};
pub use self::end::Finished;
use self::end::{Ended, Signs, Voice, blame_netd, code_of};
use self::journal::Journal;
use self::netd_setup::Network;
use self::notify::Notifier;
pub use self::stop::stop;
use crate::backend::{self, Backend, Blueprint};
use crate::console::Console;
use crate::messages;
use crate::state::{self, Attachment, Run, event_log};
use crate::stdio::{Step, Ticker};
use crate::workspace::Layout;

/// Runs a command in a new sandbox. Once a process: the run takes over stdin and stdout.
pub fn run(spec: &RunSpec) -> Result<Finished, Failure> {
    supervise(spec, None, None, |run| backend::open(spec, run))
}

/// As `run`, in a process of its own. Returns the run's id once the command has started, or else the
/// exit code of a start that failed and has said why.
pub fn run_detached(spec: &RunSpec) -> Result<Result<String, u8>, Failure> {
    let caller = match detach::fork()? {
        Forked::Caller(started) => return Ok(started),
        Forked::Supervisor(caller) => caller,
    };
    let finished = supervise(spec, None, Some(caller), |run| backend::open(spec, run));
    let outcome = finished
        .and_then(Finished::exit)
        .inspect_err(|it| messages::say(it));
    std::process::exit(code_of(&outcome).into())
}

/// Enforces the policy in a network namespace that exists already.
#[cfg(target_os = "linux")]
pub fn attach<'a>(
    spec: &'a RunSpec,
    site: impl backend::attached::Site<'a> + 'a,
) -> Result<Finished, Failure> {
    let attachment = Some(site.attachment());
    supervise(spec, attachment, None, |_| {
        Ok((backend::attached::open(spec, site)?, Layout::default()))
    })
}

/// `open` gives the backend, and the files that the sandbox is to see. With a `caller`, the run is
/// to be detached from it.
fn supervise<'a>(
    spec: &RunSpec,
    attachment: Option<Attachment>,
    caller: Option<Caller>,
    open: impl FnOnce(&Run) -> Result<(Box<dyn Backend + 'a>, Layout), Failure>,
) -> Result<Finished, Failure> {
    let ignored_signals = crate::sys::signals::ignored();
    let run = Run::begin(spec, attachment, caller.is_some())?;
    #[cfg(target_os = "linux")]
    if caller.is_some() {
        // First, so that all of the run's processes start where it is to live.
        crate::limits::outlive_logout(&run.id)
            .iter()
            .for_each(messages::warn);
    }
    // netd starts before the sandbox, so that it gets ready while that is made.
    let prepared = open(&run).and_then(|(backend, mut layout)| {
        let network = Network::start(spec, &run, backend.as_ref(), &mut layout)?;
        let console = caller.as_ref().map(|_| Console::create(&run.dir));
        Ok(Supervisor {
            spec,
            run: &run,
            backend,
            layout,
            network,
            command: None,
            console: console.transpose().map_err(state::cannot_write(&run.dir))?,
            caller,
            clients: None,
            voice: None,
        })
    });
    let ended = match prepared {
        Err(failure) => {
            let warnings = messages::divert(None).into_iter().map(|(text, _)| text);
            event_log::add_missing_warnings(&run.dir, warnings.collect());
            Ended::early(failure)
        }
        Ok(mut supervisor) => {
            let outcome = (supervisor.start(ignored_signals)).and_then(|()| supervisor.watch());
            supervisor.finish(outcome)
        }
    };
    Ok(ended.record(run))
}

struct Supervisor<'a, 'r> {
    spec: &'r RunSpec,
    run: &'r Run,
    backend: Box<dyn Backend + 'a>,
    layout: Layout,
    network: Network,
    /// There is none when fence is attached to something that was running already.
    command: Option<Command>,
    /// A detached run has one.
    console: Option<Arc<Console>>,
    /// A detached run's, until its command has started.
    caller: Option<Caller>,
    clients: Option<Clients>,
    voice: Option<Voice>,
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
            let console = self.console.as_ref();
            let command = Command::set_up(
                started,
                self.backend.as_mut(),
                spec,
                &self.layout,
                ignored_signals,
                console,
            )?;
            let init = self.command.insert(command).job.init.try_clone();
            let clients = init.and_then(|init| self.listen(init));
            self.clients = Some(clients.map_err(state::cannot_write(&run.scratch))?);
        }
        messages::debug("the network rules are in place");
        self.backend.before_command()?;

        let journal = self.voice().journal;
        if !spec.quiet {
            let (backend, through) = (self.backend.describe(run), &self.network.proxy_note);
            let agent = self.command.as_ref().map(|_| summary::agent(spec));
            let (policy, agent) = (&spec.policy_summary, agent.unwrap_or_default());
            messages::say(format_args!("{backend}, {policy}{through}{agent}"));
            for it in &self.network.published {
                messages::say(format_args!(
                    "the sandbox's port {} is at {}",
                    it.port,
                    it.url()
                ));
            }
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
        let journal = self.voice().journal;
        let mut ticker = Ticker::start();
        loop {
            let own = [self.network.netd.channel.as_fd()];
            let own = own.into_iter().chain(self.backend.descriptors());
            let own = own.chain(self.clients.iter().map(AsFd::as_fd));
            let mut watched = Vec::from_iter(own.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
            let first_of_command = watched.len();
            watched.extend(self.command.iter().flat_map(Command::watched));
            // With no command of its own, fence has a container to look after.
            let may_rest = (self.command.as_ref()).map_or(Duration::ZERO, Command::may_rest);
            let (ready, is_due) = ticker.wait(&mut watched, may_rest)?;

            if is_due || ready[0] {
                journal.hold(
                    self.command
                        .as_ref()
                        .is_some_and(|it| it.job.is_full_screen()),
                );
            }
            if (is_due || ready[1..first_of_command].contains(&true)) && !self.backend.check()? {
                return Ok(0);
            }
            if ready[0] && !self.network.netd.take_report() {
                return Err(Failure::not_enforced(
                    "netd, which serves the network, has ended",
                ));
            }
            if let Some(clients) = self
                .clients
                .as_ref()
                .filter(|_| ready[first_of_command - 1])
            {
                clients.accept();
            }
            let step = |it: &mut Command| it.step(&ready[first_of_command..], is_due);
            match self.command.as_mut().map(step).transpose()? {
                Some(Step::Exited(code)) => return Ok(code),
                Some(Step::Started) => self.leave_caller(&journal)?,
                _ => {}
            }
            if is_due {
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
    fn finish(mut self, mut outcome: Result<u8, Failure>) -> Ended {
        self.command.iter().for_each(Command::kill);
        self.backend.kill();

        let voice = self.voice();
        let journal = &voice.journal;
        journal.hold(true);
        self.clients = None;
        if let (Err(failure), Some(_)) = (&outcome, &self.command) {
            journal.record(&failure.to_string());
        }
        let interrupt = self
            .command
            .as_mut()
            .and_then(|it| it.job.release_terminal());
        let has_command = self.command.is_some();
        let exit = self.command.as_ref().and_then(|it| it.job.exit);
        let signs = Signs {
            oom_killed: self
                .backend
                .clean_up(exit.is_some_and(|it| it.out_of_memory)),
            timed_out: self.command.as_ref().is_some_and(|it| it.timed_out),
            was_stopped: self.run.was_asked_to_stop(),
            has_exited: exit.is_some(),
            signal: exit.and_then(|it| it.signal),
        };
        messages::debug("the sandbox has ended");
        if let Some(command) = self.command {
            outcome = command.finish().and(outcome);
        }
        self.console.iter().for_each(|it| it.finish());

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
        let about_copy = self.layout.copy.take().map(|copy| copy.finish());
        if has_command && !self.spec.quiet {
            about_copy.iter().for_each(messages::say);
        }
        journal.complete_log(netd_failure.is_some());
        Ended {
            outcome: blame_netd(outcome, netd_failure, has_command),
            signs,
            interrupt,
            is_alone: self.console.is_some() && self.caller.is_none(),
            voice: Some(voice),
        }
    }

    fn listen(&self, init: backend::Init) -> std::io::Result<Clients> {
        let netd = &self.network.netd;
        let offer = Offer {
            sandbox: netd.is_local().then(|| (init, netd.requests.clone())),
            console: self.console.clone(),
            record: self.run.record.clone(),
            publishing: Default::default(),
        };
        Clients::listen(&self.run.scratch, offer)
    }

    fn leave_caller(&mut self, journal: &Journal) -> Result<(), Failure> {
        let (Some(caller), Some(console)) = (self.caller.take(), &self.console) else {
            return Ok(());
        };
        journal.print_to(console.clone());
        caller.leave(&self.run.id).map_err(Failure::other)
    }

    /// It starts threads, so it is not made before it is needed.
    fn voice(&mut self) -> Voice {
        let netd = &mut self.network.netd;
        let start = || {
            let journal = Journal::start(self.run, netd.requests.clone());
            let notifier = Notifier::new(self.spec, self.run.record.clone(), journal.clone());
            let (alerted, renewer) = (
                notifier.clone(),
                renew::start(self.spec, netd.requests.clone()),
            );
            netd.on_alert = Box::new(move |report| match report {
                Report::SecretRejected(host) => _ = renewer.send(host),
                report => alerted.alert(report),
            });
            Voice { journal, notifier }
        };
        self.voice.get_or_insert_with(start).clone()
    }
}

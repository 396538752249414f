//! Passes signals on and reaps orphans, until the command ends or fence does.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};

use fence_protocol::channel::retry;
use fence_protocol::handover::{FromInit, ToInit};
use fence_protocol::{Context, StepError, exit};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Pid};
use rustix::process::{WaitOptions, wait};

use crate::channels::{Cli, Netd};
use crate::command::{Command, Failure};
use crate::opener::{self, Opener};
use crate::process_lookup::Identity;
use crate::refused_calls;

pub fn take_signals() -> Result<SignalFd, StepError> {
    let all = SigSet::all();
    all.thread_block().context("blocking signals")?;
    SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC).context("watching signals")
}

/// The command's exit code, and the signal that ended it.
pub type Ended = (u8, Option<i32>);

/// What init itself serves beside its command, and the leader of an `exec` does not.
pub struct Sandbox<'a> {
    /// Takes a connection from `fence exec`, and returns the process that serves it.
    pub exec: &'a dyn Fn(OwnedFd) -> Option<Pid>,
    pub netd: Netd,
    pub opener: Opener,
    /// Until the filter first holds a call back, which in most runs it never does.
    pub held_calls: Option<OwnedFd>,
    pub stderr: Identity,
}

/// Tells the cli how it went, and returns the exit code.
pub fn report(cli: &Cli, outcome: Result<Ended, Failure>) -> u8 {
    let (code, report) = match outcome {
        Ok((code, signal)) => {
            let out_of_memory = fence_init::memory::ran_out();
            let report = FromInit::Exited {
                code,
                signal,
                out_of_memory,
            };
            (code, report)
        }
        Err(Failure { code, message }) => (code, FromInit::Failed { code, message }),
    };
    let _ = cli.send(&report);
    code
}

pub fn until_exit(
    command: &Command,
    signals: &SignalFd,
    cli: &Cli,
    mut sandbox: Option<Sandbox<'_>>,
) -> Result<Ended, StepError> {
    let mut leaders = HashSet::new();
    loop {
        let of_netd = sandbox
            .iter()
            .flat_map(|it| [it.netd.as_fd(), it.opener.as_fd()]);
        let all = [cli.as_fd(), signals.as_fd()].into_iter().chain(of_netd);
        let all = all.chain(
            sandbox
                .iter()
                .flat_map(|it| &it.held_calls)
                .map(AsFd::as_fd),
        );
        let mut watched = Vec::from_iter(all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        retry(|| poll(&mut watched, PollTimeout::NONE)).context("waiting")?;
        let [from_cli, signalled, from_netd, wants_socket, holds_call] =
            std::array::from_fn(|index| {
                (watched.get(index)).is_some_and(|fd| fd.any().unwrap_or(true))
            });
        // netd has nothing more to say on its first connection, so that is the end of it.
        if from_netd
            || sandbox
                .as_ref()
                .is_some_and(|it| wants_socket && opener::answer(&it.opener).is_err())
        {
            return Err("netd is gone, so the command was stopped".into());
        }
        if let Some(sandbox) = sandbox.as_mut().filter(|_| holds_call) {
            let listener = sandbox.held_calls.take();
            (listener.into_iter()).for_each(|it| refused_calls::start(it, cli, sandbox.stderr));
        }
        if from_cli {
            match (cli.recv_with().context("listening to fence")?, &sandbox) {
                ((ToInit::Client, passed), Some(sandbox)) => {
                    leaders.extend(passed.into_iter().filter_map(sandbox.exec).map(Pid::as_raw));
                }
                ((request, _), _) => handle(request, command),
            }
        }
        if signalled && let Some(info) = signals.read_signal().context("reading a signal")? {
            let signal = info.ssi_signo as i32;
            if signal == libc::SIGCHLD {
                if let Some(code) = reap(command.pid, cli, &mut leaders) {
                    return Ok(code);
                }
            } else if info.ssi_pid == 0 && info.ssi_code == libc::SI_USER {
                // From outside the namespace, as `docker stop` sends.
                send(command.pid.as_raw(), signal);
            }
        }
    }
}

fn handle(request: ToInit, command: &Command) {
    // The command may have put a job of its own in the foreground.
    let foreground = command
        .terminal
        .as_ref()
        .and_then(|terminal| unistd::tcgetpgrp(terminal).ok());
    let job = foreground.filter(|group| group.as_raw() > 1);
    match request {
        ToInit::Signal {
            signal,
            group: false,
        } => send(command.pid.as_raw(), signal),
        ToInit::Signal {
            signal: libc::SIGCONT,
            ..
        } => send(-command.pid.as_raw(), libc::SIGCONT),
        ToInit::Signal { signal, .. } => send(-job.unwrap_or(command.pid).as_raw(), signal),
        ToInit::Foreground => {
            if let (Some(terminal), None) = (&command.terminal, job) {
                let _ = unistd::tcsetpgrp(terminal, command.pid);
            }
        }
        ToInit::Spec(_)
        | ToInit::Limited
        | ToInit::Client
        | ToInit::Exec(_)
        | ToInit::Start { .. } => {}
    }
}

pub fn hang_up(command: &Command) {
    for signal in [libc::SIGHUP, libc::SIGCONT] {
        send(-command.pid.as_raw(), signal);
    }
}

/// Neither nix nor rustix sends real-time signals safely.
fn send(target: i32, signal: i32) {
    // SAFETY: takes integers only.
    unsafe { libc::kill(target, signal) };
}

/// Returns how the command ended, if it was among those that did.
fn reap(command: Pid, cli: &Cli, leaders: &mut HashSet<i32>) -> Option<Ended> {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        if pid.as_raw_pid() != command.as_raw() {
            // A stopped one would leave its `fence exec` waiting, and deaf to signals.
            if leaders.remove(&pid.as_raw_pid()) && status.stopped() {
                leaders.insert(pid.as_raw_pid());
                send(pid.as_raw_pid(), libc::SIGCONT);
            }
        } else if let Some(signal) = status.stopping_signal() {
            let _ = cli.send(&FromInit::Stopped { signal });
        } else if let Some(signal) = status.terminating_signal() {
            return Some((exit::by_signal(signal), Some(signal)));
        } else {
            return Some((status.exit_status()? as u8, None));
        }
    }
    None
}

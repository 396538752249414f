//! Passes signals on and reaps orphans, until the command ends or fence does.

use std::os::fd::AsFd;

use fence_protocol::channel::{Channel, retry};
use fence_protocol::handover::{FromInit, FromNetd, ToInit, ToNetd};
use fence_protocol::{Context, StepError, exit};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Pid};
use rustix::process::{WaitOptions, wait};

use crate::command::Command;

pub type Cli = Channel<FromInit, ToInit>;
pub type Netd = Channel<ToNetd, FromNetd>;

pub fn take_signals() -> Result<SignalFd, StepError> {
    let all = SigSet::all();
    all.thread_block().context("blocking signals")?;
    SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC).context("watching signals")
}

pub fn until_exit(
    command: &Command,
    signals: &SignalFd,
    cli: &Cli,
    netd: &Netd,
) -> Result<(u8, Option<i32>), StepError> {
    loop {
        let mut watched = [netd.as_fd(), cli.as_fd(), signals.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        retry(|| poll(&mut watched, PollTimeout::NONE)).context("waiting")?;
        let [from_netd, from_cli, signalled] = watched.map(|fd| fd.any().unwrap_or(true));
        // netd has nothing more to say, so this is the end of its connection.
        if from_netd {
            return Err("netd is gone, so the command was stopped".into());
        }
        if from_cli {
            handle(cli.recv().context("listening to fence")?, command);
        }
        if signalled && let Some(info) = signals.read_signal().context("reading a signal")? {
            let signal = info.ssi_signo as i32;
            if signal == libc::SIGCHLD {
                if let Some(code) = reap(command.pid, cli) {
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
        ToInit::Spec(_) | ToInit::Start { .. } => {}
    }
}

/// Neither nix nor rustix sends real-time signals safely.
fn send(target: i32, signal: i32) {
    // SAFETY: takes integers only.
    unsafe { libc::kill(target, signal) };
}

/// Returns the command's exit code and fatal signal, if it was among those that ended.
fn reap(command: Pid, cli: &Cli) -> Option<(u8, Option<i32>)> {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        if pid.as_raw_pid() != command.as_raw() {
            continue;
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

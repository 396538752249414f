//! Starts a further command for `fence exec`. It descends from init, so it has the namespaces, the
//! user, the filter and the limits that the first one has.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use fence_protocol::handover::{Spec, ToInit};
use fence_protocol::{Context, exit};
use nix::unistd::{self, ForkResult, Pid, fork};

use crate::channels::Cli;
use crate::command::{self, Failure, Streams, out_of_order};
use crate::descriptors;
use crate::supervise::{self, Ended};

/// Each has a process of its own to lead its session, since a session has only one terminal.
/// Returns that process.
pub fn start(connection: OwnedFd, first: &Spec) -> Option<Pid> {
    let client = Cli::new(connection);
    // SAFETY: init's other thread holds no lock but the allocator's, which fork takes care of.
    match unsafe { fork() } {
        Ok(ForkResult::Parent { child }) => Some(child),
        Ok(ForkResult::Child) => {
            supervise::report(&client, lead(&client, first));
            // SAFETY: ends the child without running init's destructors on closed descriptors.
            unsafe { libc::_exit(0) }
        }
        Err(errno) => {
            let cause = errno.desc();
            let failure = Failure {
                code: exit::FAILED,
                message: format!(
                    "cannot start a process in the sandbox: {cause}\nit may have as many as --pids allows"
                ),
            };
            supervise::report(&client, Err(failure));
            None
        }
    }
}

fn lead(client: &Cli, first: &Spec) -> Result<Ended, Failure> {
    let null = File::open("/dev/null").context("opening /dev/null")?;
    unistd::dup2_stdin(null).context("closing init's connection")?;
    descriptors::close_all_but(&mut [0, 1, 2, client.as_fd().as_raw_fd()]);

    let (ToInit::Exec(exec), passed) = client.recv_with().context("waiting for the command")?
    else {
        return Err(out_of_order());
    };
    let mut spec = Spec {
        argv: exec.argv,
        ignored_signals: exec.ignored_signals,
        ..first.clone()
    };
    spec.env.extend(exec.term.map(|term| ("TERM".into(), term)));
    let (streams, foreground) = Streams::offer(client, exec.streams, passed.into_iter())?;
    let signals = supervise::take_signals()?;
    let command = command::start(client, &spec, streams, foreground)?;
    let ended = supervise::until_exit(&command, &signals, client, None);
    // The client has gone, as when a terminal is closed.
    Ok(ended.inspect_err(|_| supervise::hang_up(&command))?)
}

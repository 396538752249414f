//! The control socket, through which the run's owner changes and questions its policy.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use fence_protocol::control::{MAX_MESSAGE, PATIENCE, Request, Response, line};
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::gate::Gate;
use crate::runtime::{BoxError, PAUSE_AFTER_ERROR};
use crate::state::State;

pub fn serve(listener: OwnedFd, state: Arc<State>, gate: Gate) -> io::Result<()> {
    let listener = UnixListener::from_std(listener.into())?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let serving = serve_client(stream, state.clone(), gate.clone());
                    tokio::spawn(timeout(PATIENCE, serving));
                }
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    });
    Ok(())
}

async fn serve_client(mut stream: UnixStream, state: Arc<State>, gate: Gate) -> io::Result<()> {
    // A sandbox has its caller's uid, so the pid matters: it must be from our own PID namespace.
    let peer = stream.peer_cred()?;
    if peer.uid() != nix::unistd::geteuid().as_raw() || !shares_our_processes(peer.pid()) {
        return Ok(());
    }
    let mut request = Vec::new();
    BufReader::new((&mut stream).take(MAX_MESSAGE))
        .read_until(b'\n', &mut request)
        .await?;
    let response = match serde_json::from_slice(&request) {
        Ok(request) => answer(request, &state, &gate).await,
        Err(error) => Err(format!(
            "the run does not understand the request ({error}); it may be of an older fence"
        )
        .into()),
    };
    let response = response.unwrap_or_else(|error| Response::Error {
        message: error.to_string(),
    });
    stream.write_all(&line(&response)).await
}

/// Whether the process is in our own PID namespace, and not in one below it.
pub fn shares_our_processes(pid: Option<i32>) -> bool {
    let theirs = pid.and_then(Pid::from_raw).and_then(namespace_depth);
    theirs.is_some() && theirs == namespace_depth(getpid())
}

fn namespace_depth(pid: Pid) -> Option<usize> {
    let read = |path: String| std::fs::read_to_string(path).ok();
    // `hidepid` hides other processes from netd. The kernel describes a pidfd with the same line,
    // but before Linux 5.14 not to a process that has made itself undumpable.
    let fields = read(format!("/proc/{}/status", pid.as_raw_pid())).or_else(|| {
        let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        read(format!("/proc/self/fdinfo/{}", process.as_raw_fd()))
    })?;
    let pids = fields.lines().find_map(|it| it.strip_prefix("NSpid:"))?;
    // A process that has ended shows a single -1, whatever its namespace was.
    let is_live = |pid: &&str| pid.parse::<i32>().is_ok_and(|pid| pid > 0);
    Some(pids.split_whitespace().filter(is_live).count())
}

async fn answer(request: Request, state: &State, gate: &Gate) -> Result<Response, BoxError> {
    let policy = state.policy();
    Ok(match request {
        Request::Add { rules } => {
            let before = state.local_ports();
            let added = state.add_rules(&rules);
            // Even if the sets could not be written: the gate has the new rules.
            let cut = gate.cut_denied().await;
            added?;
            let taken = state
                .processes
                .listening(&state.local_ports() - &before)
                .await;
            Response::Added { cut, taken }
        }
        Request::Why { target } => {
            Response::Why(state.explain(&target, &state.upstream.host.addresses())?)
        }
        Request::Policy => Response::Policy {
            rules: policy.rules().to_vec(),
            options: policy.options(),
            tracing: policy.is_tracing(),
        },
        Request::Questions => Response::Questions {
            asking: state.questions.is_asking(),
            questions: state.questions.list(),
            budgets: state.budgets(),
        },
        Request::Answer { id, decision } => {
            state.answer(id, decision)?;
            Response::Answered
        }
        Request::Totals => Response::Totals(Box::new(gate.totals())),
    })
}

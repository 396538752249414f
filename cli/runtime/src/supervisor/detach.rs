//! `--detach`. The supervisor is a child that starts as any other does, with its caller's terminal,
//! so that errors and Ctrl-C work as usual. It leaves once the command runs.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use fence_config::failure::Failure;
use fence_protocol::channel::retry;
use fence_protocol::{Context, StepError, exit};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};

pub enum Forked {
    Supervisor(Caller),
    /// The run's id, or the exit code of a start that failed and has said why.
    Caller(Result<String, u8>),
}

/// The process that waits for the run's id.
pub struct Caller {
    pipe: PipeWriter,
    /// Its further descriptors. They stay open for the start, since `--log` may name one.
    inherited: Vec<OwnedFd>,
}

pub fn fork() -> Result<Forked, Failure> {
    let cannot = |error: io::Error| Failure::other(format_args!("cannot detach: {error}"));
    let (mut reader, writer) = io::pipe().map_err(cannot)?;
    // SAFETY: fence has no other thread before a run starts.
    let forked = unsafe { unistd::fork() }.map_err(|errno| cannot(errno.into()))?;
    let ForkResult::Parent { child } = forked else {
        return Ok(Forked::Supervisor(Caller {
            pipe: writer,
            inherited: take_inherited(),
        }));
    };
    drop(writer);
    let mut id = String::new();
    reader.read_to_string(&mut id).map_err(cannot)?;
    if !id.is_empty() {
        return Ok(Forked::Caller(Ok(id)));
    }
    Ok(Forked::Caller(Err(match retry(|| waitpid(child, None)) {
        Ok(WaitStatus::Exited(_, code)) => code as u8,
        Ok(WaitStatus::Signaled(_, signal, _)) => exit::by_signal(signal as i32),
        _ => exit::FAILED,
    })))
}

impl Caller {
    /// An error ends the run, since nobody would know of it.
    pub fn leave(mut self, run: &str) -> Result<(), StepError> {
        unistd::setsid().context("leaving the terminal's session")?;
        let null = File::options().read(true).write(true).open("/dev/null");
        let null = null.context("opening /dev/null")?;
        // Whoever reads a pipe that we hold would wait for the whole run.
        (unistd::dup2_stdin(&null).and(unistd::dup2_stdout(&null)))
            .and(unistd::dup2_stderr(&null))
            .context("leaving the standard streams")?;
        self.inherited.clear();
        (self.pipe.write_all(run.as_bytes())).context("the command that started the run has gone")
    }
}

/// Keeps them from the programs that the run starts, such as Podman's service.
fn take_inherited() -> Vec<OwnedFd> {
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let take = |number: RawFd| {
        // SAFETY: it has just been listed, and this process has no other thread to close it.
        let fd = unsafe { BorrowedFd::borrow_raw(number) };
        // All that fence opens itself is marked to close at exec.
        let is_inherited = fcntl(fd, FcntlArg::F_GETFD).ok()? & libc::FD_CLOEXEC == 0;
        (is_inherited && fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).is_ok())
            // SAFETY: so nothing in fence owns it.
            .then(|| unsafe { OwnedFd::from_raw_fd(number) })
    };
    numbers
        .filter(|&number| number > 2)
        .filter_map(take)
        .collect()
}

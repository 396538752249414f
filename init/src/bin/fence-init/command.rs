//! Starts the command as a shell would: in a process group of its own, with
//! init as the leader of its session.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process;

use fence_protocol::handover::{FromInit, Spec, Stream, ToInit};
use fence_protocol::{Context, StepError, exit};
use nix::fcntl::{OFlag, open};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Pid};

use crate::channels::Cli;

/// Why init gave up, as the exit code that the caller should see.
pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl From<StepError> for Failure {
    fn from(error: StepError) -> Self {
        Self {
            code: exit::NOT_ENFORCED,
            message: error.to_string(),
        }
    }
}

pub fn out_of_order() -> Failure {
    StepError::from("init got a start-up message out of order").into()
}

pub struct Streams {
    standard: Vec<OwnedFd>,
    terminal: Option<OwnedFd>,
}

impl Streams {
    pub fn stderr(&self) -> BorrowedFd<'_> {
        self.standard[2].as_fd()
    }

    /// Opens them, and waits for the word to start. Also returns whether the command is to start in
    /// its terminal's foreground.
    pub fn offer(
        cli: &Cli,
        kinds: [Stream; 3],
        passed: impl Iterator<Item = OwnedFd>,
    ) -> Result<(Self, bool), Failure> {
        let (streams, master) = Self::open(kinds, passed)?;
        let master = Vec::from_iter(master.iter().map(OwnedFd::as_fd));
        (cli.send_with(&FromInit::Ready, &master)).context("reporting to fence")?;
        match cli.recv().context("waiting for the start")? {
            ToInit::Start { foreground } => Ok((streams, foreground)),
            _ => Err(out_of_order()),
        }
    }

    /// Also returns the master side of the terminal, if any stream is one.
    fn open(
        kinds: [Stream; 3],
        mut passed: impl Iterator<Item = OwnedFd>,
    ) -> Result<(Self, Option<OwnedFd>), StepError> {
        // Fails only where the engine has done it already.
        let _ = unistd::setsid();
        let pty = kinds
            .contains(&Stream::Terminal)
            .then(open_terminal)
            .transpose();
        let (master, terminal) = pty.context("opening a terminal")?.unzip();
        let standard = kinds.iter().map(|kind| match (kind, &terminal) {
            (Stream::Terminal, Some(terminal)) => terminal.try_clone(),
            (Stream::Null, _) => File::options()
                .read(true)
                .write(true)
                .open("/dev/null")
                .map(Into::into),
            _ => passed
                .next()
                .ok_or_else(|| io::Error::other("one was not passed")),
        });
        let standard = standard
            .collect::<io::Result<_>>()
            .context("opening the standard streams")?;
        Ok((Self { standard, terminal }, master))
    }
}

/// Opens a pty, and makes it the controlling terminal of init's session.
fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlag::O_RDWR | OFlag::O_CLOEXEC;
    let master = nix::pty::posix_openpt(flags | OFlag::O_NOCTTY)?;
    nix::pty::unlockpt(&master)?;
    let slave = open(nix::pty::ptsname_r(&master)?.as_str(), flags, Mode::empty())?;
    rustix::process::ioctl_tiocsctty(&slave)?;
    Ok((master.into(), slave))
}

pub struct Command {
    pub pid: Pid,
    pub terminal: Option<OwnedFd>,
}

pub fn start(
    cli: &Cli,
    spec: &Spec,
    streams: Streams,
    foreground: bool,
) -> Result<Command, Failure> {
    let Streams { standard, terminal } = streams;
    let [stdin, stdout, stderr] =
        <[OwnedFd; 3]>::try_from(standard).expect("there are three streams");
    let (program, args) = spec
        .argv
        .split_first()
        .ok_or(StepError::from("there is no command"))?;
    std::env::set_current_dir(&spec.cwd).map_err(|error| Failure {
        code: exit::FAILED,
        message: format!("cannot enter {}: {error}", spec.cwd.display()),
    })?;
    umask(Mode::from_bits_truncate(spec.umask));

    let mut command = process::Command::new(program);
    command
        .args(args)
        .env_clear()
        .envs(spec.env.clone())
        .process_group(0);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    let claim = terminal
        .as_ref()
        .filter(|_| foreground)
        .map(OwnedFd::try_clone)
        .transpose();
    let claim = claim.context("sharing the terminal")?;
    let ignored = spec.ignored_signals.clone();
    // SAFETY: this process has a single thread, so the child may do anything before exec.
    unsafe { command.pre_exec(move || prepare(claim.as_ref().map(OwnedFd::as_fd), &ignored)) };

    let child = command.spawn().map_err(|error| {
        let (code, cause) = match error.kind() {
            io::ErrorKind::NotFound => (exit::NOT_FOUND, "not found in the sandbox".to_owned()),
            _ => (exit::CANNOT_EXECUTE, format!("cannot be executed: {error}")),
        };
        Failure {
            code,
            message: format!("{}: {cause}", program.to_string_lossy().escape_debug()),
        }
    })?;
    // If the cli has gone, the wait for the command finds that.
    let _ = cli.send(&FromInit::Started);
    Ok(Command {
        pid: Pid::from_raw(child.id() as i32),
        terminal,
    })
}

fn prepare(terminal: Option<BorrowedFd<'_>>, ignored: &[i32]) -> io::Result<()> {
    // While SIGTTOU is still blocked.
    if let Some(terminal) = terminal {
        unistd::tcsetpgrp(terminal, unistd::getpid())?;
    }
    for signal in 1..32 {
        let action = if ignored.contains(&signal) {
            libc::SIG_IGN
        } else {
            libc::SIG_DFL
        };
        // SAFETY: installs no handler.
        unsafe { libc::signal(signal, action) };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

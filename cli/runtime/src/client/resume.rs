//! `fence resume`: connects this terminal to a detached run's.

use std::io::{self, Write};
use std::os::fd::AsFd;

use fence_config::failure::Failure;
use fence_protocol::channel::retry;
use fence_protocol::supervisor::{ToClient, ToSupervisor};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use super::Connection;
use super::keys::find_leave_key;
use crate::console::Modes;
use crate::state::Found;
use crate::sys::signals::Signals;
use crate::sys::terminal_size;

const CHUNK: usize = 4096;
/// Chunks of a paste that the command has not read. The terminal holds the rest.
const MAX_UNSENT: usize = 4096;

/// Why the client is no longer connected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Left {
    ByKey,
    /// A hangup counts as one.
    BySignal(i32),
    TakenOver,
    RunEnded,
    /// The run has gone without sending all of its output.
    CutOff,
    /// It never was, since the command has no terminal.
    NoTerminal,
}

/// stdin and stdout are the terminal.
pub fn resume(run: &Found) -> Result<Left, Failure> {
    let cannot =
        |error: io::Error| Failure::other(format_args!("cannot use the terminal: {error}"));
    let before = tcgetattr(io::stdin()).map_err(|it| cannot(it.into()))?;
    let (connection, answer) =
        super::call(run, &ToSupervisor::Resume(terminal_size(io::stdout())))?;
    if matches!(answer, ToClient::NoTerminal) {
        return Ok(Left::NoTerminal);
    }
    let signals = Signals::take().map_err(cannot)?;
    let mut raw = before.clone();
    cfmakeraw(&mut raw);
    tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).map_err(|it| cannot(it.into()))?;
    let mut modes = Modes::default();
    // The terminal's only errors are those of a hangup.
    let left = relay(&connection, &signals, &mut modes).unwrap_or(Left::BySignal(libc::SIGHUP));
    drop(connection);
    // A program that is still running may have text below its cursor.
    let to_last_line = left != Left::RunEnded && !modes.is_alternate();
    let _ = show(&(modes.undo() + if to_last_line { "\x1b[999B\r\n" } else { "" }));
    // Answers to the program's questions must not reach the shell.
    let _ = tcsetattr(io::stdin(), SetArg::TCSAFLUSH, &before);
    Ok(left)
}

fn relay(connection: &Connection, signals: &Signals, modes: &mut Modes) -> io::Result<Left> {
    let stdin = io::stdin();
    // Sent only when there is room, so that a command that reads nothing cannot stop its output.
    let mut unsent = Vec::new();
    loop {
        let mut of_run = PollFlags::POLLIN;
        of_run.set(PollFlags::POLLOUT, !unsent.is_empty());
        let mut of_keys = PollFlags::empty();
        of_keys.set(PollFlags::POLLIN, unsent.len() < MAX_UNSENT);
        let mut watched = [
            PollFd::new(connection.as_fd(), of_run),
            PollFd::new(stdin.as_fd(), of_keys),
            PollFd::new(signals.as_fd(), PollFlags::POLLIN),
        ];
        retry(|| poll(&mut watched, PollTimeout::NONE))?;
        let [of_run, typed, _] = watched.map(|it| it.revents().unwrap_or(PollFlags::POLLERR));
        match signals.next() {
            Some((libc::SIGWINCH, _)) => {
                unsent.push(ToSupervisor::Resize(terminal_size(io::stdout())))
            }
            Some((libc::SIGCONT | libc::SIGTSTP, _)) | None => {}
            Some((signal, _)) => return Ok(Left::BySignal(signal)),
        }
        if !typed.is_empty() {
            let mut keys = vec![0; CHUNK];
            let length @ 1.. = retry(|| nix::unistd::read(&stdin, &mut keys))? else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            let leave = find_leave_key(&keys[..length]);
            keys.truncate(leave.unwrap_or(length));
            unsent.push(ToSupervisor::Keys(keys));
            if leave.is_some() {
                send_some(connection, &mut unsent);
                return Ok(Left::ByKey);
            }
        }
        send_some(connection, &mut unsent);
        if !(of_run - PollFlags::POLLOUT).is_empty() {
            match connection.recv() {
                Ok(ToClient::Output(text)) => {
                    modes.feed(&text);
                    show(&text)?;
                }
                Ok(ToClient::Ended) => return Ok(Left::RunEnded),
                Ok(_) => return Ok(Left::TakenOver),
                Err(_) => return Ok(Left::CutOff),
            }
        }
    }
}

/// If the run has gone, the next read finds that.
fn send_some(connection: &Connection, unsent: &mut Vec<ToSupervisor>) {
    let has_room = || {
        poll(
            &mut [PollFd::new(connection.as_fd(), PollFlags::POLLOUT)],
            0u8,
        ) == Ok(1)
    };
    while !unsent.is_empty() && has_room() {
        let _ = connection.send(&unsent.remove(0));
    }
}

fn show(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
}

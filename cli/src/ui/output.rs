//! The only printer. The command owns stdout, so fence speaks on stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;

use fence_config::failure::Failure;
use fence_runtime::messages::Message;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{OutputFlags, tcgetattr};

const FOLLOW_EVERY_MS: u8 = 100;

/// Returns whether it worked.
pub fn write(message: &Message) -> bool {
    // A terminal in raw mode does not return the cursor by itself.
    let raw =
        tcgetattr(io::stderr()).is_ok_and(|modes| !modes.output_flags.contains(OutputFlags::OPOST));
    let end = if raw { "\r\n" } else { "\n" };
    io::stderr()
        .write_all(message.render(end).as_bytes())
        .is_ok()
}

pub fn write_unless_warning(message: &Message) -> bool {
    matches!(message, Message::Warning(_)) || write(message)
}

/// Prints a result that was asked for, on stdout, and gives the exit code.
pub fn print(result: impl Display) -> Result<u8, Failure> {
    print_bytes(result.to_string().as_bytes())
}

/// So that a command that follows a run ends with `head`, even if it has nothing more to print.
/// With `pause`, it first waits as long as such a command does between two looks.
pub fn reader_has_left(pause: bool) -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    poll(&mut watched, if pause { FOLLOW_EVERY_MS } else { 0 }) == Ok(1)
}

pub fn print_bytes(result: &[u8]) -> Result<u8, Failure> {
    let mut stdout = io::stdout();
    unless_closed(stdout.write_all(result).and_then(|()| stdout.flush())).map(|()| 0)
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(super) fn unless_closed(written: io::Result<()>) -> Result<(), Failure> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::other(
            format_args!("cannot write to stdout: {error}"),
        )),
        _ => Ok(()),
    }
}

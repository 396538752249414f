//! The only printer. The command owns stdout, so fence speaks on stderr.

use std::fmt::Display;
use std::io::{self, Write};

use fence_config::failure::Failure;
use fence_core::text::printable;
use fence_runtime::messages::Message;
use nix::sys::termios::{OutputFlags, tcgetattr};

/// Prints each line with fence's prefix, and returns whether that worked. Whatever the lines hold
/// stays text.
pub fn write(message: &Message) -> bool {
    // A terminal in raw mode does not return the cursor by itself.
    let raw =
        tcgetattr(io::stderr()).is_ok_and(|modes| !modes.output_flags.contains(OutputFlags::OPOST));
    let end = if raw { "\r\n" } else { "\n" };
    let message = message.to_string();
    let lines = message.lines().filter(|line| !line.is_empty());
    let text: String = lines
        .map(|line| format!("fence: {}{end}", printable(line)))
        .collect();
    io::stderr().write_all(text.as_bytes()).is_ok()
}

pub fn write_unless_warning(message: &Message) -> bool {
    matches!(message, Message::Warning(_)) || write(message)
}

/// Prints a result that was asked for, on stdout, and gives the exit code.
pub fn print(result: impl Display) -> Result<u8, Failure> {
    let mut stdout = io::stdout();
    match stdout
        .write_all(result.to_string().as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::other(
            format_args!("cannot write to stdout: {error}"),
        )),
        _ => Ok(0),
    }
}

//! The only printer. The command owns stdout, so fence speaks on stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use fence_core::text::printable;
use nix::sys::termios::{OutputFlags, tcgetattr};

use crate::failure::Failure;
pub use crate::paths::shown;
use crate::worker::lock;

pub enum Message {
    Note(String),
    Warning(String),
}

impl Display for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Note(text) => f.write_str(text),
            Self::Warning(text) => write!(f, "warning: {text}"),
        }
    }
}

type Sink = Arc<dyn Fn(Message) + Send + Sync>;

static SINK: Mutex<Option<Sink>> = Mutex::new(None);
/// Warnings that came while there was no sink, each with whether it reached stderr.
static EARLY: Mutex<Vec<(String, bool)>> = Mutex::new(Vec::new());

pub fn say(message: impl Display) {
    let text = message.to_string();
    match text.starts_with("warning: ") {
        true => warn(text),
        false => send(Message::Note(text)),
    }
}

/// In a run, this is also an event in its log.
pub fn warn(message: impl Display) {
    let text = message.to_string();
    send(Message::Warning(
        text.trim_start_matches("warning: ").to_owned(),
    ));
}

fn send(message: Message) {
    let sink = lock(&SINK).clone();
    if let Some(sink) = sink {
        return sink(message);
    }
    let shown = write(&message);
    if let Message::Warning(text) = message {
        lock(&EARLY).push((text, shown));
    }
}

/// Sends messages to `sink` from now on, and returns the warnings that it has missed.
pub fn divert(sink: Option<Sink>) -> Vec<(String, bool)> {
    *lock(&SINK) = sink;
    std::mem::take(&mut lock(&EARLY))
}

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

static DEBUG_SINCE: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();

/// Turns `debug` on.
pub fn start_debugging() {
    DEBUG_SINCE.get_or_init(std::time::Instant::now);
}

/// For `--debug`. Never give it a variable's value.
pub fn debug(message: impl Display) {
    if let Some(since) = DEBUG_SINCE.get() {
        say(format_args!(
            "debug: {:7.1} ms: {message}",
            since.elapsed().as_secs_f64() * 1e3
        ));
    }
}

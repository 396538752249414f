//! What fence has to say to the user. The binary supplies the printer, and while a run lives its
//! journal stands between the two.

use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use fence_core::text::printable;

use crate::sys::worker::lock;

pub enum Message {
    Note(String),
    Warning(String),
    /// Not a line to show, but a notification for the terminal to raise.
    Alert(String),
}

impl Message {
    /// What to write: each line with fence's prefix and with `end`. Whatever the lines hold stays text.
    pub fn render(&self, end: &str) -> String {
        if let Self::Alert(text) = self {
            // The bell is for terminals that do not know the sequence.
            return format!("\x1b]9;fence: {}\x1b\\\x07", printable(text));
        }
        let text = self.to_string();
        let lines = text.lines().filter(|line| !line.is_empty());
        (lines.map(|line| format!("fence: {}{end}", printable(line)))).collect()
    }
}

impl Display for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Note(text) | Self::Alert(text) => f.write_str(text),
            Self::Warning(text) => write!(f, "warning: {text}"),
        }
    }
}

type Sink = Arc<dyn Fn(Message) + Send + Sync>;

static PRINTER: OnceLock<fn(&Message) -> bool> = OnceLock::new();
static SINK: Mutex<Option<Sink>> = Mutex::new(None);
/// Warnings that came while there was no sink, each with whether it reached stderr.
static EARLY: Mutex<Vec<(String, bool)>> = Mutex::new(Vec::new());

/// `printer` returns whether the message reached the user.
pub fn set_printer(printer: fn(&Message) -> bool) {
    PRINTER.get_or_init(|| printer);
}

/// Goes straight to the printer, and may block.
pub(crate) fn write(message: &Message) -> bool {
    PRINTER.get().is_some_and(|printer| printer(message))
}

pub fn say(message: impl Display) {
    send(Message::Note(message.to_string()));
}

/// In a run, this is also an event in its log.
pub fn warn(message: impl Display) {
    send(Message::Warning(message.to_string()));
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
pub(crate) fn divert(sink: Option<Sink>) -> Vec<(String, bool)> {
    *lock(&SINK) = sink;
    std::mem::take(&mut lock(&EARLY))
}

static DEBUG_SINCE: OnceLock<Instant> = OnceLock::new();

/// Turns `debug` on.
pub fn start_debugging() {
    DEBUG_SINCE.get_or_init(Instant::now);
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

/// Such as `512 MiB` or `17.7 GiB`.
pub fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    let number = format!("{:.1}", count as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {unit}", number.trim_end_matches(".0"))
}

//! Why fence gave up, with the exit code that says so.

use std::fmt::Display;

use fence_protocol::exit;

#[derive(Debug, thiserror::Error)]
#[error("{cause}{}{hint}", if hint.is_empty() { "" } else { "\n" })]
pub struct Failure {
    pub code: u8,
    pub cause: String,
    /// What the user can do about it. It may be empty, or have several lines.
    pub hint: String,
}

impl Failure {
    /// The message's first line is the cause, and any further lines are the hint.
    pub fn new(code: u8, message: impl Display) -> Self {
        let message = message.to_string();
        let (cause, hint) = message.split_once('\n').unwrap_or((&message, ""));
        let (cause, hint) = (cause.to_owned(), hint.to_owned());
        Self { code, cause, hint }
    }

    /// Adds a line to the hint.
    pub fn hint(mut self, line: impl Display) -> Self {
        self.hint = format!("{}\n{line}", self.hint)
            .trim_start_matches('\n')
            .to_owned();
        self
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(exit::USAGE, message)
    }

    pub fn config(message: impl Display) -> Self {
        Self::new(exit::CONFIG, message)
    }

    pub fn not_enforced(message: impl Display) -> Self {
        Self::new(exit::NOT_ENFORCED, message)
    }

    pub fn other(message: impl Display) -> Self {
        Self::new(exit::FAILED, message)
    }
}

impl From<fence_protocol::event::ReadError> for Failure {
    fn from(error: fence_protocol::event::ReadError) -> Self {
        match error {
            fence_protocol::event::ReadError::Read(..) => Self::other(error),
            _ => Self::config(error),
        }
    }
}

//! Why fence gave up, with the exit code that says so.

use std::fmt::Display;

use fence_init::exit;

/// The message's first line is the cause; any further lines are the cure.
#[derive(Debug)]
pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
        }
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

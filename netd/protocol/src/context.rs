//! The error of a step in setting up a sandbox, which says what was being done.

use std::error::Error;
use std::fmt::Display;

/// Its message has the whole chain. Whoever gives up because of it chooses the exit code.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("{doing}: {source}")]
    Failed {
        doing: String,
        source: Box<dyn Error + Send + Sync>,
    },
    /// Nothing failed underneath: fence itself found that it cannot go on.
    #[error("{0}")]
    Refused(String),
}

impl From<String> for StepError {
    fn from(reason: String) -> Self {
        Self::Refused(reason)
    }
}

impl From<&str> for StepError {
    fn from(reason: &str) -> Self {
        Self::Refused(reason.to_owned())
    }
}

pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T, StepError>;
}

impl<T, E: Into<Box<dyn Error + Send + Sync>>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T, StepError> {
        self.map_err(|source| StepError::Failed {
            doing: doing.to_string(),
            source: source.into(),
        })
    }
}

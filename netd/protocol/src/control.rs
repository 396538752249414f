//! The control socket's messages: one JSON line each way. A run may outlive an
//! upgrade of fence, so fields are only ever added, with defaults.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use fence_core::policy::Options;
use fence_core::rule::Rule;
use fence_core::uploads::Budget;
use fence_core::why::Explanation;
use serde::{Deserialize, Serialize};

pub use crate::json::line;
use crate::totals::Totals;

const SOCKET_NAME: &str = "control";
pub const MAX_MESSAGE: u64 = 64 << 20;
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Request {
    /// Allow and deny rules. An allow also lifts the same rule's deny, if that was added this way.
    Add {
        rules: Vec<Rule>,
    },
    Why {
        target: String,
    },
    Policy,
    /// Also tells netd that someone is there to answer.
    Questions,
    Answer {
        id: u64,
        decision: Decision,
    },
    Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// For the next connection.
    Once,
    /// For the rest of the run.
    Run,
    No,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "lowercase")]
pub enum Response {
    /// `cut` counts the connections that a deny ended.
    Added {
        cut: usize,
        /// Ports that the sandbox listens on, and that a new `localhost` rule has taken from it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        taken: Vec<u16>,
    },
    Why(Explanation),
    Policy {
        rules: Vec<Rule>,
        options: Options,
        tracing: bool,
    },
    /// `asking` is whether the run has `--ask`.
    Questions {
        asking: bool,
        questions: Vec<Question>,
        /// As in `Totals`, which cost too much to poll for.
        #[serde(default)]
        budgets: Vec<Budget>,
    },
    Answered,
    Totals(Box<Totals>),
    Error {
        message: String,
    },
}

/// Oldest first. One that is allowed leaves the list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub id: u64,
    pub target: String,
    pub program: Option<String>,
    /// What a yes adds.
    pub rules: Vec<Rule>,
    pub state: QuestionState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "lowercase")]
pub enum QuestionState {
    Waiting {
        seconds_left: u64,
    },
    /// Refused for want of an answer. A yes holds for the next try.
    Missed,
    Declined,
}

/// `dir` is the run's scratch directory, which only its owner can enter.
pub fn listen(dir: &Path) -> io::Result<UnixListener> {
    let listener = at(dir, |path| UnixListener::bind(path))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub fn connect(dir: &Path) -> io::Result<UnixStream> {
    at(dir, |path| UnixStream::connect(path))
}

pub fn call(dir: &Path, request: &Request) -> io::Result<Response> {
    let mut stream = connect(dir)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(&line(request))?;
    let mut reply = String::new();
    if BufReader::new(stream.take(MAX_MESSAGE)).read_line(&mut reply)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(serde_json::from_str(&reply)?)
}

fn at<T>(dir: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    open(&crate::held::path(&dir).join(SOCKET_NAME))
}

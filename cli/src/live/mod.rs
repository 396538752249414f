//! What the commands that look at a live run, or change it, have in common.

pub mod lines;

use std::io::ErrorKind;
use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_core::rule::Rule;
use fence_protocol::control::{self, Request, Response};
use fence_runtime::state::{self, Found};

/// The run that was named, or else the one that lives in this directory, if any does.
pub fn find(selector: Option<&str>) -> Result<Option<Found>, Failure> {
    if selector.is_none() {
        let here = here()?;
        let lives_here = |run: &Found| run.scratch.is_some() && run.project == here;
        if !state::list()?.runs.iter().any(lives_here) {
            return Ok(None);
        }
    }
    state::find(selector).map(Some)
}

pub fn here() -> Result<PathBuf, Failure> {
    std::env::current_dir()
        .map_err(|error| Failure::other(format_args!("cannot read the current directory: {error}")))
}

/// An error that the run gives is a usage error: it understood, and said no.
pub fn call(run: &Found, request: &Request) -> Result<Response, Failure> {
    let label = run.label();
    let ended = || Failure::usage(format_args!("run {label} has ended"));
    match control::call(run.scratch.as_ref().ok_or_else(ended)?, request) {
        Ok(Response::Error { message }) => Err(Failure::usage(message)),
        Ok(response) => Ok(response),
        Err(_) if !state::is_live(&run.id) => Err(ended()),
        Err(error) => Err(Failure::other(match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                format!(
                    "run {label} gave no answer\nit answers only the user who started it, from outside any sandbox"
                )
            }
            _ => format!(
                "cannot reach run {label}: {error}\nif it is just starting, try again in a moment"
            ),
        })),
    }
}

pub struct Added {
    /// How many connections a deny ended.
    pub cut: usize,
    /// The sandbox's own servers that a `localhost` rule has cut off, by port.
    pub taken: Vec<u16>,
}

pub fn add(run: &Found, rules: Vec<Rule>) -> Result<Added, Failure> {
    match call(run, &Request::Add { rules })? {
        Response::Added { cut, taken } => Ok(Added { cut, taken }),
        _ => Err(unexpected()),
    }
}

/// The rules that are in force.
pub fn rules(run: &Found) -> Result<Vec<Rule>, Failure> {
    match call(run, &Request::Policy)? {
        Response::Policy { rules, .. } => Ok(rules),
        _ => Err(unexpected()),
    }
}

pub fn unexpected() -> Failure {
    Failure::other("the run's answer does not fit the question\nit may be of another fence version")
}

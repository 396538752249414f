//! Finds runs for the commands that look at them.

use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_core::text::printable;
use nix::fcntl::FlockArg;
use serde::Serialize;
use serde_json::Value;

use super::{LIVE, RUNS, Record, STOP_MARK, ids_in, is_held, lock, state_dir};

/// How many runs a message names.
const MAX_NAMED: usize = 8;

/// A run that another command has asked for.
pub struct Found {
    pub id: String,
    pub dir: PathBuf,
    /// While it lives.
    pub scratch: Option<PathBuf>,
    pub project: PathBuf,
    pub record: Record,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Exited,
    /// fence itself was, or the host went down, so no end is recorded.
    Killed,
}

#[derive(Default)]
pub struct Listing {
    /// Newest first.
    pub runs: Vec<Found>,
    /// Ids, each with its cause and cure.
    pub unreadable: Vec<(String, Failure)>,
}

impl Found {
    pub fn status(&self) -> Status {
        match (&self.scratch, &self.record.ended) {
            (Some(_), _) => Status::Running,
            (None, Some(_)) => Status::Exited,
            (None, None) => Status::Killed,
        }
    }

    /// The record, and what is true only for now.
    pub fn json(&self) -> Value {
        let mut json = serde_json::json!(self.record);
        json["status"] = serde_json::json!(self.status());
        json["directory"] = self.dir.to_string_lossy().into();
        json
    }

    /// Returns once the run has ended, with its last record.
    pub fn wait(&self) -> Result<Self, Failure> {
        let state = state_dir()?;
        // A live run holds the lock, and one that has ended may have removed the directory.
        let _ = lock(&state.join(LIVE).join(&self.id), FlockArg::LockShared);
        load(&state, &self.id)?.ok_or_else(|| {
            Failure::other(format_args!(
                "the record of run {} has been removed",
                self.label()
            ))
        })
    }

    /// So that the record can tell `fence stop` from any other signal. A stop works without it.
    pub fn mark_stopping(&self) {
        let _ = (self.scratch.as_ref()).map(|it| std::fs::write(it.join(STOP_MARK), ""));
    }

    /// For a message.
    pub fn label(&self) -> String {
        match &self.record.name {
            Some(name) => format!("{} ({})", self.id, printable(name)),
            None => self.id.clone(),
        }
    }
}

pub fn list() -> Result<Listing, Failure> {
    let state = state_dir()?;
    let mut listing = Listing::default();
    for id in ids_in(&state.join(RUNS)) {
        match load(&state, &id) {
            Ok(found) => listing.runs.extend(found),
            Err(problem) => listing.unreadable.push((id, problem)),
        }
    }
    (listing.runs).sort_by(|a, b| b.record.started.cmp(&a.record.started));
    Ok(listing)
}

fn load(state: &Path, id: &str) -> Result<Option<Found>, Failure> {
    let (dir, scratch) = (state.join(RUNS).join(id), state.join(LIVE).join(id));
    // In this order, or a run that ends between the two would seem killed.
    let held = is_held(&scratch);
    Ok(Record::load(&dir)?.map(|record| Found {
        id: id.to_owned(),
        dir,
        scratch: (held && record.ended.is_none()).then_some(scratch),
        project: record.project.clone().into(),
        record,
    }))
}

/// By id prefix or name. The default is this directory's latest, and an error if several are live.
pub fn find(selector: Option<&str>) -> Result<Found, Failure> {
    let Listing { runs, unreadable } = list()?;
    let Some(selector) = selector else {
        let here = std::env::current_dir().map_err(|error| {
            Failure::other(format_args!("cannot read the current directory: {error}"))
        })?;
        let here = here.to_string_lossy();
        let own = runs.into_iter().filter(|run| run.record.project == here);
        return live_or_latest(own.collect())?.ok_or_else(|| {
            Failure::usage(
                "no run was started in this directory\nname one: `fence ps --all` lists them",
            )
        });
    };
    let fits = |id: &str| !selector.is_empty() && id.starts_with(selector);
    // A whole id comes before a name, and a name before the start of an id.
    let is_id = runs.iter().any(|run| run.id == selector);
    let (named, mut others): (Vec<_>, Vec<_>) =
        (runs.into_iter()).partition(|run| !is_id && run.record.name.as_deref() == Some(selector));
    if let Some(run) = live_or_latest(named)? {
        return Ok(run);
    }
    others.retain(|run| fits(&run.id));
    if others.len() > 1 {
        return Err(several(&format!("start with {selector}"), &others));
    }
    others
        .pop()
        .ok_or_else(|| match unreadable.into_iter().find(|(id, _)| fits(id)) {
            Some((_, problem)) => problem,
            None => Failure::usage(format_args!(
                "no run has the name or id '{}'\n`fence ps --all` lists them",
                printable(selector)
            )),
        })
}

fn live_or_latest(runs: Vec<Found>) -> Result<Option<Found>, Failure> {
    let (live, ended): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.scratch.is_some());
    if live.len() > 1 {
        return Err(several("are live here", &live));
    }
    Ok(live.into_iter().chain(ended).next())
}

fn several(what: &str, runs: &[Found]) -> Failure {
    let labels: Vec<_> = runs.iter().take(MAX_NAMED).map(Found::label).collect();
    Failure::usage(format_args!(
        "{} runs {what}\nname one, such as {}",
        runs.len(),
        labels.join(" or ")
    ))
}

//! Makes an apply all or nothing. The steps, with both sides of each file, are on disk before the
//! first is taken, and one rename says that the last has been. Whoever finds them without that
//! rename takes them back.

use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use nix::unistd::{ForkResult, fork, setsid};
use serde::{Deserialize, Serialize};

use super::branch::Branch;
use super::steps::{Step, Writer};
use crate::contents::Contents;
use crate::store::{APPLIED, Applied, forget_status};
use crate::stored;
use crate::tree::{Tree, cannot};

/// A journal's directory has each of these names in turn.
const DRAFT: &str = "draft";
const UNDER_WAY: &str = "under-way";
const DONE: &str = "done";
const LAST: &str = "last";
const STEPS: &str = "steps";

#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    pub copy: OsString,
    pub steps: Vec<Step>,
    pub branches: Vec<Branch>,
    /// Before and after.
    applied: [Applied; 2],
    /// An undo cannot itself be undone.
    is_undo: bool,
    /// A file's name until it is whole. It is random, so that no sandbox can have a file by it.
    draft: String,
}

impl Journal {
    pub fn new(
        copy: PathBuf,
        steps: Vec<Step>,
        branches: Vec<Branch>,
        applied: [Applied; 2],
    ) -> Self {
        Self {
            copy: copy.into(),
            steps,
            branches,
            applied,
            is_undo: false,
            draft: format!(".fence-{:016x}", RandomState::new().hash_one(())),
        }
    }

    pub fn reversed(mut self) -> Self {
        (self.steps.iter_mut()).for_each(|it| std::mem::swap(&mut it.from, &mut it.to));
        (self.branches.iter_mut()).for_each(|it| std::mem::swap(&mut it.from, &mut it.to));
        self.applied.reverse();
        self.is_undo = !self.is_undo;
        self
    }

    /// In a process of its own, which finishes even if fence is interrupted or killed.
    pub fn carry_out(&self, checkout: &Tree, dir: &Path) -> Result<(), Failure> {
        stored::save(&dir.join(DRAFT).join(STEPS), self)?;
        let (mut reports, mut report) = io::pipe().map_err(Failure::other)?;
        // SAFETY: fence has one thread here, and the child leaves by `_exit`.
        let ForkResult::Parent { child } = unsafe { fork() }.map_err(Failure::other)? else {
            let _ = setsid();
            let done = rename(dir, DRAFT, UNDER_WAY)
                .and_then(|()| self.take(checkout, dir, false))
                .and_then(|()| rename(dir, UNDER_WAY, DONE));
            let _ = report.write_all(done.map_or_else(|it| it.cause, |()| DONE.into()).as_bytes());
            // A failure here is met again by the parent, or by the next command.
            let _ = recover(checkout, dir);
            // SAFETY: it only ends the process.
            unsafe { nix::libc::_exit(0) }
        };
        drop(report);
        let mut said = String::new();
        let _ = reports.read_to_string(&mut said);
        let _ = nix::sys::wait::waitpid(child, None);
        let was_taken_back = recover(checkout, dir)?;
        match &*said {
            DONE => Ok(()),
            "" if !was_taken_back && !dir.join(DRAFT).exists() => Ok(()),
            "" => Err(Failure::other(
                "the process that writes the files was killed",
            )),
            cause => Err(Failure::other(cause)),
        }
        .map_err(|it| it.hint("the checkout is as it was before"))
    }

    fn take(&self, checkout: &Tree, dir: &Path, is_taking_back: bool) -> Result<(), Failure> {
        for branch in &self.branches {
            if !is_taking_back || branch.obstacle(dir)?.is_none() {
                branch.set(dir)?;
            }
        }
        let writer = Writer {
            checkout,
            contents: &contents(&dir.join(UNDER_WAY))?,
            draft: &self.draft,
            is_taking_back,
        };
        writer.take(&self.steps)?;
        let copy = Path::new(&self.copy);
        if copy.exists() {
            forget_status(copy)?;
            stored::save(&copy.join(APPLIED), &self.applied[1])?;
        }
        Ok(())
    }
}

/// An empty directory for the next journal.
pub fn draft(dir: &Path) -> Result<(PathBuf, Contents), Failure> {
    let draft = dir.join(DRAFT);
    remove(&draft)?;
    fs::create_dir(&draft).map_err(cannot("make", &draft))?;
    contents(&draft).map(|it| (draft, it))
}

pub fn last(dir: &Path) -> Result<Option<(Journal, Contents)>, Failure> {
    match stored::load::<Journal>(&dir.join(LAST).join(STEPS))? {
        Some(journal) if !journal.is_undo => Ok(Some((journal, contents(&dir.join(LAST))?))),
        _ => Ok(None),
    }
}

pub fn is_under_way(dir: &Path) -> bool {
    dir.join(UNDER_WAY).exists()
}

pub fn is_any(dir: &Path) -> bool {
    [UNDER_WAY, DONE, LAST]
        .iter()
        .any(|it| dir.join(it).exists())
}

/// Returns whether there was something to take back. It may itself be killed at any point.
pub fn recover(checkout: &Tree, dir: &Path) -> Result<bool, Failure> {
    if dir.join(DONE).exists() {
        remove(&dir.join(LAST))?;
        rename(dir, DONE, LAST)?;
    }
    let journal = stored::load::<Journal>(&dir.join(UNDER_WAY).join(STEPS))?;
    let is_needed = journal.is_some();
    if let Some(journal) = journal {
        journal.reversed().take(checkout, dir, true).map_err(|it| {
            it.hint("an apply is half done; put that right, and `fence apply --undo` takes it back")
        })?;
        // First, since the steps are no use without their contents.
        let steps = dir.join(UNDER_WAY).join(STEPS);
        fs::remove_file(&steps).map_err(cannot("remove", &steps))?;
    }
    remove(&dir.join(UNDER_WAY)).map(|()| is_needed)
}

fn contents(journal: &Path) -> Result<Contents, Failure> {
    Contents::open(&journal.join("contents")).map_err(cannot("open", journal))
}

fn rename(dir: &Path, from: &str, to: &str) -> Result<(), Failure> {
    fs::rename(dir.join(from), dir.join(to)).map_err(cannot("write to", dir))
}

fn remove(dir: &Path) -> Result<(), Failure> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot("remove", dir)(error)),
        _ => Ok(()),
    }
}

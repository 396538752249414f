//! Merges changes with what the checkout has now. It changes nothing there.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use fence_config::failure::Failure;

use super::steps::Step;
use super::{journal, refusal};
use crate::contents::{Contents, Entry, Held, with_executable};
use crate::git::Git;
use crate::path::RelPath;
use crate::review::Change;
use crate::tree::{Kind, MAX_ENTRIES, Stat, Tree, cannot};

pub struct Planner<'a> {
    checkout: &'a Tree,
    /// Of both sides of every step.
    contents: Contents,
    merger: Git,
    steps: BTreeMap<RelPath, (Option<Entry>, Option<Entry>)>,
    pub conflicts: Vec<String>,
}

impl<'a> Planner<'a> {
    pub fn new(checkout: &'a Tree, journals: &Path) -> Result<Self, Failure> {
        let (draft, contents) = journal::draft(journals)?;
        Ok(Self {
            checkout,
            contents,
            merger: Git::create(draft.join("merge"), false)?,
            steps: BTreeMap::new(),
            conflicts: Vec::new(),
        })
    }

    pub fn add(
        &mut self,
        changes: &[Change],
        old: &Contents,
        new: &Contents,
    ) -> Result<(), Failure> {
        for change in changes {
            let (old, new) = (
                change.old.map(|it| old.get(it)),
                change.new.map(|it| new.get(it)),
            );
            let at = self.checkout.at(&change.path);
            self.add_one(&change.path, old, new)
                .map_err(cannot("merge", &at))?;
        }
        Ok(())
    }

    fn add_one(&mut self, path: &RelPath, old: Option<Held>, new: Option<Held>) -> io::Result<()> {
        let found = self.checkout.stat(path)?;
        let now = found
            .map(|it| self.contents.add_from(self.checkout, path, &it))
            .transpose()?;
        let is_now = |other: Option<Held>| match (now, other) {
            (Some(now), Some(other)) => self.contents.get(now).is_like(other),
            _ => Ok(now.is_none() && other.is_none()),
        };
        let is_file = |it: &Entry| it.kind == Kind::File;
        let to = match (old, now, new) {
            _ if is_now(new)? => return Ok(()),
            (Some(old), Some(now), Some(new))
                if [old.entry, now, new.entry].iter().all(is_file) =>
            {
                let Some(merged) = self.merge(old, now, new)? else {
                    self.conflict(path, "the two sets of changes to it overlap");
                    return Ok(());
                };
                Some(merged.with_mode(match new.entry.is_executable() {
                    _ if now.mode == old.entry.mode => new.entry.mode,
                    same if same == old.entry.is_executable() => now.mode,
                    executable => with_executable(now.mode, executable),
                }))
            }
            _ if is_now(old)? => new.map(|it| it.copy_to(&mut self.contents)).transpose()?,
            _ => {
                self.conflict(
                    path,
                    match (old, now) {
                        (None, _) => "the checkout has something else there",
                        (_, None) => "it has gone from the checkout",
                        _ => "it has changed in the checkout",
                    },
                );
                return Ok(());
            }
        };
        self.steps.insert(path.clone(), (now, to));
        Ok(())
    }

    /// The bytes of a file with both sets of changes, if they can be merged.
    fn merge(&mut self, old: Held, now: Entry, new: Held) -> io::Result<Option<Entry>> {
        let ours = self.contents.get(now);
        if ours.has_bytes_of(old)? {
            return new.copy_to(&mut self.contents).map(Some);
        }
        if new.has_bytes_of(old)? || new.has_bytes_of(ours)? {
            return Ok(Some(now));
        }
        for (name, mut side) in [("ours", ours), ("base", old), ("theirs", new)] {
            io::copy(&mut side, &mut File::create(self.merger.dir.join(name))?)?;
        }
        // It fails on a conflict, and on a binary file.
        let merged = self
            .merger
            .run(&["merge-file", "-p", "ours", "base", "theirs"], None);
        let add = |file: File| {
            let len = file.metadata()?.len();
            self.contents.add(Kind::File, now.mode, file.take(len))
        };
        merged.ok().map(add).transpose()
    }

    fn conflict(&mut self, path: &RelPath, why: &str) {
        self.conflicts.push(format!("{path}: {why}"));
    }

    /// Returns the steps in order, or the conflicts under `heading`.
    pub fn finish(mut self, heading: &str) -> Result<Vec<Step>, Failure> {
        let settled = self.spare_full_dirs().and_then(|()| self.add_parents());
        settled.map_err(cannot("read", &self.checkout.0))?;
        if !self.conflicts.is_empty() {
            self.conflicts.sort();
            self.conflicts.dedup();
            return Err(refusal(heading, self.conflicts));
        }
        self.contents
            .sync()
            .map_err(cannot("write to", &self.merger.dir))?;
        let steps = self.steps.into_iter();
        Ok(steps
            .map(|(path, (from, to))| Step { path, from, to })
            .collect())
    }

    /// A directory goes only if all that is in it goes.
    fn spare_full_dirs(&mut self) -> io::Result<()> {
        let dirs = self
            .steps
            .iter()
            .rev()
            .filter(|(_, (from, _))| from.is_some_and(|it| it.kind == Kind::Dir));
        for (dir, is_replaced) in
            Vec::from_iter(dirs.map(|(path, (_, to))| (path.clone(), to.is_some())))
        {
            let goes =
                |(path, _): &(RelPath, Stat)| self.steps.get(path).is_some_and(|it| it.1.is_none());
            if self
                .checkout
                .list(&dir, &mut { MAX_ENTRIES })?
                .iter()
                .all(goes)
            {
                continue;
            }
            self.steps.remove(&dir);
            if is_replaced {
                self.conflict(
                    &dir,
                    "it is to stop being a directory, but has other files in it",
                );
            }
        }
        Ok(())
    }

    fn add_parents(&mut self) -> io::Result<()> {
        let written = self.steps.iter().filter(|(_, (_, to))| to.is_some());
        let parents =
            std::collections::BTreeSet::from_iter(written.flat_map(|(path, _)| path.parents()));
        for dir in parents {
            let kind = match self.steps.get(&dir) {
                Some((_, to)) => to.map(|it| it.kind),
                None => self.checkout.stat(&dir)?.map(|it| it.kind),
            };
            match kind {
                Some(Kind::Dir) => {}
                Some(_) => self.conflict(&dir, "it is not a directory in the checkout"),
                None => {
                    let mode = Stat::of(self.checkout.dir(&RelPath::default())?)?.mode;
                    self.steps
                        .insert(dir, (None, Some(Entry::empty(Kind::Dir, mode))));
                }
            }
        }
        Ok(())
    }
}

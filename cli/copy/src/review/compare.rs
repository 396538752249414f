//! Walks the copy, and takes what differs from the start.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use gix_validate::path::component;
use nix::sys::stat::{Mode, umask};

use super::{Change, LeftBehind, Rules, Snapshot};
use crate::contents::{Entry, with_executable};
use crate::ignore::Ignore;
use crate::path::RelPath;
use crate::store::Applied;
use crate::tree::{Kind, MAX_DEPTH, MAX_ENTRIES, Stamp, Stat, Tree};

const MAX_FILE_MIB: u64 = 512;
const MAX_TOTAL_GIB: u64 = 8;
const MAX_TIME: Duration = Duration::from_secs(600);
/// The kernel takes 4,096, with the path of the checkout or of the copy.
const MAX_PATH: usize = 3000;

struct Walk<'a, 'b> {
    snapshot: &'a mut Snapshot<'b>,
    rules: &'a dyn Rules,
    tree: Tree,
    /// What the walk has yet to meet.
    base: BTreeMap<RelPath, (Entry, Option<Stamp>)>,
    budget: usize,
    deadline: Instant,
    umask: u32,
}

/// Returns the links that the start had.
pub fn files(
    snapshot: &mut Snapshot,
    applied: &Applied,
    rules: &dyn Rules,
) -> Result<Vec<(RelPath, Entry)>, Failure> {
    let start = snapshot.copy.start()?.into_iter();
    let mut base = BTreeMap::from_iter(start.map(|(path, entry, stamp)| (path, (entry, stamp))));
    for (path, entry) in &applied.files {
        match entry {
            Some(entry) => base.insert(path.clone(), (*entry, None)),
            None => base.remove(path),
        };
    }
    let links = base
        .iter()
        .filter(|(_, (entry, _))| entry.kind == Kind::Link);
    let links = links
        .map(|(path, (entry, _))| (path.clone(), *entry))
        .collect();
    let mask = umask(Mode::empty());
    umask(mask);
    let mut walk = Walk {
        tree: Tree(snapshot.copy.tree()),
        snapshot,
        rules,
        base,
        budget: MAX_ENTRIES,
        deadline: Instant::now() + MAX_TIME,
        umask: mask.bits() as _,
    };
    walk.dir(&RelPath::default(), Ignore::default(), 0)?;
    walk.deletions();
    snapshot
        .changes
        .sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(links)
}

impl Walk<'_, '_> {
    /// Returns whether the directory is empty.
    fn dir(&mut self, dir: &RelPath, mut ignore: Ignore, depth: usize) -> Result<bool, Failure> {
        let entries = match self.tree.list(dir, &mut self.budget) {
            Ok(entries) => entries,
            Err(_) if self.budget == 0 => {
                return Err(too_much(format!("it has more than {MAX_ENTRIES} files")));
            }
            Err(error) => {
                self.leave(dir, format!("it cannot be read: {error}"));
                return Ok(false);
            }
        };
        let about = &self.snapshot.copy.about;
        if let Some(excludes) = about.excludes.get(dir) {
            ignore = Ignore::new(dir, excludes);
        }
        ignore.read(&self.tree, dir, &entries);
        for (path, stat) in &entries {
            let known = self.base.remove(path);
            if known.is_some_and(|(_, stamp)| stamp == Some(stat.stamp)) {
                continue;
            }
            if Instant::now() > self.deadline {
                return Err(too_much(format!(
                    "comparing it takes more than {MAX_TIME:?}"
                )));
            }
            let old = known.map(|(entry, _)| entry);
            if about.left_out.contains(path)
                && old.is_none()
                && self.is_no_longer_ignored(path, stat, &ignore)
            {
                self.leave(path, "it was ignored when the copy was made".into());
                continue;
            }
            if about.left_out.contains(path)
                || old.is_none() && (stat.kind == Kind::Special || ignore.covers(path, stat.kind))
            {
                continue;
            }
            let is_same = |old| self.snapshot.old.get(old).is_at(&self.tree, path, stat);
            let is_same = old.is_some_and(|old| is_same(old).unwrap_or(false));
            if !is_same && let Some(why) = self.objection(path, stat, depth) {
                self.leave(path, why);
                continue;
            }
            if stat.kind == Kind::Dir {
                let before = self.snapshot.changes.len();
                let is_empty = self.dir(path, ignore.inside(path), depth + 1)?;
                // One that has only ignored files in it is not worth making.
                if old.is_none() && !is_empty && self.snapshot.changes.len() == before {
                    continue;
                }
            }
            if !is_same {
                self.take(path, stat, old)?;
            }
        }
        Ok(entries.is_empty())
    }

    /// For what was left out at the start. The command may now count on its coming back.
    fn is_no_longer_ignored(&self, path: &RelPath, stat: &Stat, ignore: &Ignore) -> bool {
        let is_dir = stat.kind == Kind::Dir;
        let is_empty = || {
            !self.snapshot.copy.about.overlays.contains(path)
                && self
                    .tree
                    .list(path, &mut { 1 })
                    .is_ok_and(|it| it.is_empty())
        };
        !(path.name() == b".git"
            || ignore.covers(path, stat.kind)
            || self.rules.is_redacted(path.as_path(), is_dir)
            || is_dir && is_empty())
    }

    /// Why something that has changed must not come back.
    fn objection(&self, path: &RelPath, stat: &Stat, depth: usize) -> Option<String> {
        let options = component::Options {
            protect_windows: false,
            ..Default::default()
        };
        let mode = (stat.kind == Kind::Link).then_some(component::Mode::Symlink);
        let protected = &self.snapshot.copy.about.protected;
        let leads_to_protected =
            stat.kind == Kind::Link && protected.range(path.inside()).next().is_some();
        Some(if component(path.name().into(), mode, options).is_err() {
            "it is a new repository, or has a name that git keeps for itself".into()
        } else if leads_to_protected || self.is_protected(path) {
            PROTECTED.into()
        } else if self
            .rules
            .is_redacted(path.as_path(), stat.kind == Kind::Dir)
        {
            "it matches `redact`".into()
        } else if stat.kind == Kind::Special {
            "it is not a file, a link or a directory".into()
        } else if stat.len > MAX_FILE_MIB << 20 {
            format!("it is larger than {MAX_FILE_MIB} MiB")
        } else if depth >= MAX_DEPTH || path.bytes().len() > MAX_PATH {
            "its path is too long".into()
        } else {
            return None;
        })
    }

    fn is_protected(&self, path: &RelPath) -> bool {
        let protected = &self.snapshot.copy.about.protected;
        protected.iter().any(|it| path.is_within(it))
    }

    fn take(&mut self, path: &RelPath, stat: &Stat, old: Option<Entry>) -> Result<(), Failure> {
        if self.snapshot.new.len() + stat.len > MAX_TOTAL_GIB << 30 {
            return Err(too_much(format!(
                "more than {MAX_TOTAL_GIB} GiB has changed in it"
            )));
        }
        let new = match self.snapshot.new.add_from(&self.tree, path, stat) {
            Ok(new) => new,
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                return Err(Failure::other(format_args!(
                    "cannot compare the copy: {error}"
                )));
            }
            Err(error) => {
                self.leave(path, format!("it cannot be read: {error}"));
                return Ok(());
            }
        };
        // Of the permissions, only what a patch shows comes back.
        let mode = match (new.kind, old) {
            (Kind::File, Some(old)) if old.kind == Kind::File => {
                with_executable(old.mode, new.is_executable())
            }
            (Kind::File, _) => with_executable(0o666 & !self.umask, new.is_executable()),
            _ => 0o777 & !self.umask,
        };
        let (path, new) = (path.clone(), Some(new.with_mode(mode)));
        self.snapshot.changes.push(Change { path, old, new });
        Ok(())
    }

    /// Neither it nor what was below it is a change.
    fn leave(&mut self, path: &RelPath, why: String) {
        match path.is_top() {
            true => self.base.clear(),
            false => self
                .base
                .extract_if(path.inside(), |_, _| true)
                .for_each(drop),
        }
        let path = path.clone();
        self.snapshot.left_behind.push(LeftBehind { path, why });
    }

    fn deletions(&mut self) {
        let about = &self.snapshot.copy.about;
        while let Some((path, (old, _))) = self.base.pop_first() {
            // The checkout's directory still holds something.
            let stays = about.left_out.contains(&path)
                || (about.left_out.range(path.inside()))
                    .chain(about.protected.range(path.inside()))
                    .any(|_| old.kind == Kind::Dir);
            if self.is_protected(&path) {
                self.leave(&path, PROTECTED.into());
            } else if !stays
                && !self
                    .rules
                    .is_redacted(path.as_path(), old.kind == Kind::Dir)
            {
                let (old, new) = (Some(old), None);
                self.snapshot.changes.push(Change { path, old, new });
            }
        }
    }
}

pub const PROTECTED: &str = "it is among git's hooks and settings, or fence's own";

fn too_much(cause: String) -> Failure {
    Failure::other(format_args!(
        "cannot compare the copy: {cause}\nremove or ignore what is not needed, in `fence shell --reuse-copy RUN`"
    ))
}

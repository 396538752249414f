//! What has changed in a copy. `fence diff` shows a snapshot and `fence apply` takes one, and a
//! snapshot holds its own bytes, so a live sandbox cannot change it after it was checked.

mod callouts;
mod commits;
mod compare;
mod patch;
mod shown;

use std::path::Path;

use fence_config::failure::Failure;
use tempfile::TempDir;

pub use self::callouts::Callout;
pub use self::commits::{Commit, Commits};
pub use self::patch::Format;
use crate::contents::{Contents, Entry};
use crate::path::RelPath;
use crate::store::PrivateCopy;
use crate::tree::{Kind, cannot};

/// What the rest of fence knows about paths in a workspace.
pub trait Rules {
    fn is_redacted(&self, path: &Path, is_dir: bool) -> bool;
    /// Why the host may run or obey a file. A link counts for all that could lie behind it.
    fn why_run(&self, path: &Path, is_link: bool) -> Option<&'static str>;
}

/// One side is None for a path that was added or deleted.
pub struct Change {
    pub path: RelPath,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// Something in the copy that does not come back.
pub struct LeftBehind {
    pub path: RelPath,
    pub why: String,
}

pub struct Snapshot<'a> {
    pub copy: &'a PrivateCopy,
    /// In order, against the start and whatever has been applied since.
    pub changes: Vec<Change>,
    pub commits: Vec<Commits>,
    pub callouts: Vec<Callout>,
    pub left_behind: Vec<LeftBehind>,
    selection: Selection,
    pub(crate) old: Contents,
    pub(crate) new: Contents,
    pub(crate) scratch: TempDir,
}

/// The part of a snapshot that the user has asked for.
#[derive(Clone)]
pub enum Selection {
    All,
    Commits,
    /// These, and what lies below them.
    Paths(Vec<RelPath>),
}

impl Selection {
    fn has_file(&self, path: &RelPath) -> bool {
        match self {
            Self::Paths(paths) => paths.iter().any(|it| path.is_within(it)),
            _ => matches!(self, Self::All),
        }
    }

    fn has_commits(&self) -> bool {
        !matches!(self, Self::Paths(_))
    }
}

impl<'a> Snapshot<'a> {
    pub fn take(copy: &'a PrivateCopy, rules: &dyn Rules) -> Result<Self, Failure> {
        let scratch = tempfile::Builder::new()
            .prefix("scratch-")
            .tempdir_in(&copy.dir);
        let scratch = scratch.map_err(cannot("write to", &copy.dir))?;
        let new = Contents::open(&scratch.path().join("new"));
        let applied = copy.applied()?;
        let mut snapshot = Self {
            copy,
            changes: Vec::new(),
            commits: Vec::new(),
            callouts: Vec::new(),
            left_behind: Vec::new(),
            selection: Selection::All,
            old: copy.contents()?,
            new: new.map_err(cannot("write to", &copy.dir))?,
            scratch,
        };
        let links = compare::files(&mut snapshot, &applied, rules)?;
        commits::find(&mut snapshot, &applied);
        let callouts = callouts::find(&mut snapshot, &links, rules);
        snapshot.callouts = callouts.map_err(cannot("read", &copy.dir))?;
        snapshot.left_behind.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(snapshot)
    }

    /// Whether nothing would be lost with the copy, but for ignored files.
    pub fn is_spent(&self) -> bool {
        self.is_empty() && self.left_behind.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.commits.is_empty()
    }

    /// The changes that a patch can hold, which are all but those of directories.
    pub fn files(&self) -> impl Iterator<Item = &Change> {
        let is_file = |side: Option<Entry>| side.is_some_and(|it| it.kind != Kind::Dir);
        (self.changes.iter()).filter(move |it| is_file(it.old) || is_file(it.new))
    }

    /// The directories that are added or removed with nothing in them.
    pub fn empty_dirs(&self) -> impl Iterator<Item = &Change> {
        let is_dir = |side: Option<Entry>| side.is_some_and(|it| it.kind == Kind::Dir);
        let dirs = (self.changes.iter()).filter(move |it| is_dir(it.old) || is_dir(it.new));
        dirs.filter(|dir| {
            let inside = dir.path.inside();
            let next = self.changes.partition_point(|it| it.path < inside.start);
            !self
                .changes
                .get(next)
                .is_some_and(|it| inside.contains(&it.path))
        })
    }

    /// It is an error to name a path that has no change, since that is likely a typo.
    pub fn select(&mut self, selection: &Selection) -> Result<(), Failure> {
        if let Selection::Paths(paths) = selection {
            let all = self.changes.iter().map(|it| &it.path);
            let all = all.chain(self.left_behind.iter().map(|it| &it.path));
            if let Some(idle) = paths
                .iter()
                .find(|it| !all.clone().any(|path| path.is_within(it)))
            {
                return Err(Failure::usage(format_args!(
                    "the copy has no change at {idle}\n`fence diff --stat` lists the changes"
                )));
            }
            self.left_behind.retain(|it| selection.has_file(&it.path));
        }
        self.selection = selection.clone();
        self.changes.retain(|it| selection.has_file(&it.path));
        self.commits.retain(|_| selection.has_commits());
        self.callouts.retain(|it| match it.in_commits {
            true => selection.has_commits(),
            false => selection.has_file(&it.path),
        });
        Ok(())
    }
}

//! Makes a copy: `walk` lists what goes in it, and `write` writes that.

mod repository;
mod survey;
mod walk;
mod write;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;

use self::survey::Survey;
use self::write::Written;
use crate::contents::SMALL_FILE;
use crate::path::RelPath;
use crate::store::{Claim, PrivateCopy, START, Start};
use crate::stored;
use crate::tree::{Kind, Stat, Tree, cannot};

/// What an entry takes on disk besides its bytes, at most.
const OVERHEAD: u64 = 4096;

/// What to copy. Paths have no links in them.
pub struct Source<'a> {
    pub workspace: &'a Path,
    pub redact: &'a [String],
    /// Not copied.
    pub absent: BTreeSet<RelPath>,
    /// Copied, and never brought back.
    pub protected: BTreeSet<RelPath>,
    /// The repository that a directory's `.git` is or leads to, if that is to be believed.
    pub locate: &'a dyn Fn(&Path) -> Option<Located>,
    /// Whether a directory of the checkout can be shown by an overlay. It is also given a scratch directory.
    pub can_overlay: &'a dyn Fn(&Path, &Path) -> bool,
    /// The sandbox will see each repository's objects below this.
    pub objects_at: &'a str,
}

pub struct Located {
    pub gitdir: PathBuf,
    /// Differs from `gitdir` for a linked worktree.
    pub common: PathBuf,
    /// Files of ignore rules, the weakest first.
    pub excludes: Vec<PathBuf>,
    /// Its hooks, and its files of settings.
    pub obeyed: Vec<PathBuf>,
    pub is_reftable: bool,
}

pub struct Made {
    pub copy: PrivateCopy,
    pub claim: Claim,
    pub warnings: Vec<String>,
}

/// `progress` gets the number of entries done, and of all. `size` words a number of bytes. A failure
/// leaves [rubbish](PrivateCopy::rubbish).
pub fn make(
    source: &Source,
    (run, name): (&str, Option<&str>),
    progress: &mut dyn FnMut(usize, usize),
    size: fn(u64) -> String,
) -> Result<Made, Failure> {
    crate::git::program()?;
    let (dir, claim) = Claim::create(run)?;
    let mut survey = walk::survey(source, &dir)?;
    if let Some((needed, free)) = shortage(&survey, &dir)? {
        return Err(Failure::config(format_args!(
            "the copy needs {}, and the disk that holds fence's state has {} free\n\
             make room, as with `fence clean`, or set XDG_STATE_HOME to a directory on a larger disk",
            size(needed),
            size(free)
        )));
    }
    let about = std::mem::take(&mut survey.about);
    let mut copy = PrivateCopy { dir, about };
    (copy.about.runs, copy.about.name) = (vec![run.to_owned()], name.map(str::to_owned));

    let tree = Tree(copy.tree());
    fs::create_dir(&tree.0).map_err(cannot("make", &tree.0))?;
    let Written {
        mut start,
        unreadable,
    } = write::all(&survey, &tree, copy.contents()?, progress)?;
    copy.about.left_out.extend(unreadable.iter().cloned());
    survey.unreadable.extend(unreadable);
    for (index, path) in copy.about.overlays.iter().enumerate() {
        let (layer, lower) = (copy.layer(index), source.workspace.join(path.as_path()));
        let make = || {
            fs::create_dir_all(layer.join("work"))?;
            fs::create_dir(layer.join("upper"))?;
            fs::set_permissions(layer.join("upper"), lower.metadata()?.permissions())
        };
        make().map_err(cannot("make", &layer))?;
    }
    for (repository, found) in copy.about.repositories.iter_mut().zip(&survey.repositories) {
        repository::finish(repository, found, source, &tree, &copy.dir)?;
    }
    drop_racy_stamps(&mut start, &copy.dir).map_err(cannot("write to", &copy.dir))?;
    start.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    stored::save(&copy.dir.join(START), &start)?;
    copy.save()?;
    Ok(Made {
        copy,
        claim,
        warnings: survey.warnings(),
    })
}

/// A file that is changed within the tick of the clock in which it was made would keep its stamp.
fn drop_racy_stamps(start: &mut Start, dir: &Path) -> io::Result<()> {
    let now = Stat::of(tempfile::tempfile_in(dir)?)?.stamp.changed;
    for (_, _, stamp) in start {
        stamp.take_if(|it| it.changed >= now);
    }
    Ok(())
}

/// The bytes that are needed and those that are free, if the copy would not fit.
fn shortage(survey: &Survey, dir: &Path) -> Result<Option<(u64, u64)>, Failure> {
    let disk = rustix::fs::statvfs(dir).map_err(cannot("measure", dir))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let needed = |largest_written: u64| {
        let each = survey.items.iter().map(|item| match item.stat.len {
            len if len > largest_written || item.stat.kind != Kind::File => OVERHEAD,
            len => OVERHEAD.saturating_add(len.saturating_mul(1 + u64::from(item.comes_back))),
        });
        each.fold(0, u64::saturating_add)
    };
    let needed = match needed(u64::MAX) {
        all if all > free && has_reflinks(survey, dir) => needed(SMALL_FILE),
        all => all,
    };
    Ok((needed > free).then_some((needed, free)))
}

#[cfg(target_os = "linux")]
fn has_reflinks(survey: &Survey, dir: &Path) -> bool {
    let file = survey
        .items
        .iter()
        .find(|it| it.stat.kind == Kind::File && it.stat.len > 0);
    let original = file
        .map(|it| survey.origin(it))
        .and_then(|(from, path)| from.open(&path).ok());
    (original.zip(tempfile::tempfile_in(dir).ok()))
        .is_some_and(|((original, _), clone)| rustix::fs::ioctl_ficlone(clone, original).is_ok())
}

#[cfg(not(target_os = "linux"))]
fn has_reflinks(_: &Survey, _: &Path) -> bool {
    false
}

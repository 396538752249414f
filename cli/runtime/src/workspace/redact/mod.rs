//! Finds the workspace's files that `redact` names, and notices when one is no longer hidden.
//!
//! A mount covers a file, not a name: it vanishes when the host puts a new file there.
//! inotify does not say who made a file, so its place decides. A match in a directory that
//! the run began with stops the run. One in a newer directory, such as a virtualenv, warns.

mod patterns;
mod typos;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Display;
use std::fs::{self, DirEntry, ReadDir};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fence_config::failure::Failure;
use fence_config::paths::{Link, Route, shown};
use fence_config::spec::Workspace;
use fence_core::text::printable;
use nix::errno::Errno;
use nix::unistd::geteuid;

pub use self::patterns::Patterns;
use self::patterns::Progress;
use super::arrivals::Arrivals;
use super::guards::MAX_MOUNTS;

/// In the walk at the start.
const MAX_ENTRIES: usize = 2_000_000;
/// New directories that wait to be listed. Past it, the whole workspace is searched again.
const MAX_WAITING: usize = 100_000;
const TIME_PER_TICK: Duration = Duration::from_millis(25);
const TIME_AT_EXIT: Duration = Duration::from_secs(2);
/// Hidden files looked at in turn in one tick, for file systems on which inotify misses a change.
const POLLED_PER_TICK: usize = 256;
const MAX_WARNINGS: usize = 10;

pub struct Redaction {
    root: Rc<Dir>,
    /// If it is not, every new file is the host's.
    writable: bool,
    patterns: Patterns,
    /// Each match, links included, and each other name that a match has.
    known: BTreeMap<PathBuf, Option<Inode>>,
    /// Those of them whose directory may have no watch.
    unwatched: BTreeSet<PathBuf>,
    /// The links by which something was hidden. No mount can hold one in place.
    links: Vec<Link>,
    arrivals: Option<Arrivals<Rc<Dir>>>,
    waiting: VecDeque<Rc<Dir>>,
    listing: Option<(Rc<Dir>, ReadDir)>,
    search_again: bool,
    /// Whether a hidden file has left its place. Worked out at most once a tick.
    any_gone: Option<bool>,
    /// Zero until the command runs.
    ticks: usize,
    /// Under `--copy`: the only directories of the checkout that the sandbox sees.
    shown_live: Option<Vec<PathBuf>>,
    warnings: Vec<String>,
}

#[derive(Clone)]
struct Dir {
    path: PathBuf,
    progress: Progress,
    /// Whether a new match here stops the run.
    strict: bool,
    /// The link that led here. Such a directory is not watched, since it may be under its own name.
    via: Option<PathBuf>,
}

/// With the time of birth, since numbers are used again.
type Inode = (u64, Option<SystemTime>);

impl Redaction {
    /// Without `watch` it only counts.
    pub fn find(workspace: &Workspace, globs: &[String], watch: bool) -> Result<Self, Failure> {
        let (path, patterns) = (&workspace.path, Patterns::parse(globs)?);
        let arrivals = watch.then(Arrivals::new).transpose();
        let root = Rc::new(Dir {
            path: path.clone(),
            progress: patterns.at_root(),
            strict: true,
            via: None,
        });
        let mut this = Self {
            writable: workspace.writable,
            patterns,
            known: BTreeMap::new(),
            unwatched: BTreeSet::new(),
            links: Vec::new(),
            arrivals: arrivals.map_err(|errno| cannot_watch(path, errno))?,
            waiting: [root.clone()].into(),
            listing: None,
            search_again: false,
            any_gone: None,
            ticks: 0,
            shown_live: None,
            warnings: Vec::new(),
            root,
        };
        let (mut found, mut budget) = (Vec::new(), MAX_ENTRIES);
        while let Some(dir) = this.waiting.pop_back() {
            let dir = this.watch(dir)?;
            for (entry, kind) in list(&dir.path, &mut budget)? {
                let Some(path) = this.visit(&dir, &entry, kind) else {
                    continue;
                };
                if let Some(route) = dir.via.as_deref().and_then(|it| Route::to(it).ok()) {
                    this.links.extend(route.links);
                    this.unwatched.insert(path.clone());
                }
                found.push(path);
            }
        }
        this.unwatched
            .extend(other_names(path, &found, &mut this.links)?);
        found.extend(this.unwatched.iter().cloned());
        if found.len().max(this.links.len()) > MAX_MOUNTS {
            let cause = format_args!("{} files match, and the limit is {MAX_MOUNTS}", found.len());
            return Err(problem(
                path,
                cause,
                "redact whole directories, or narrow the globs",
            ));
        }
        this.known = (found.into_iter())
            .map(|path| (path.clone(), inode(&path)))
            .collect();
        Ok(this)
    }

    /// How many files and directories each glob matches, and a warning for each likely typo.
    pub fn survey(&self, workspace: &Workspace, globs: &[String]) -> (Vec<usize>, Vec<String>) {
        let counts = self.patterns.counts();
        let idle = globs.iter().zip(&counts).filter(|(_, count)| **count == 0);
        let warnings = idle.filter_map(|(glob, _)| {
            let hint = typos::likely(glob, workspace)?;
            Some(printable(format!(
                "redact `{glob}` matches nothing; {hint}"
            )))
        });
        let warnings = warnings.collect();
        (counts, warnings)
    }

    /// A link cannot be covered, but what it leads to is.
    pub fn hidden(&self) -> impl Iterator<Item = &PathBuf> {
        (self.known.keys()).filter(|path| path.symlink_metadata().is_ok_and(|it| !it.is_symlink()))
    }

    /// For a sandbox that sees only these directories, in which nothing matches yet. A match that
    /// the host adds there is a warning, and nothing stops the run.
    pub fn limit_to(mut self, dirs: Vec<PathBuf>) -> Option<Self> {
        (self.known, self.unwatched, self.links) = Default::default();
        self.shown_live = Some(dirs).filter(|it| !it.is_empty());
        self.shown_live.is_some().then_some(self)
    }

    /// Returns all the warnings so far.
    pub fn check(&mut self, ended: bool) -> Result<Vec<String>, Failure> {
        self.ticks += 1;
        self.any_gone = None;
        if let Some(link) = self.links.iter().find(|link| link.has_changed()) {
            return Err(Failure::not_enforced(format_args!(
                "the link {} has changed, so the next run would not redact {}\nthe run is stopped; restore the link, or redact that path too",
                shown(&link.at),
                shown(&link.target)
            )));
        }
        let (arrivals, lost) = (self.arrivals.as_mut().map(Arrivals::take)).unwrap_or_default();
        self.search_again |= lost;
        let mut look_at_all = lost || ended;
        for arrival in arrivals {
            let probed_by = (arrival.name.to_str()).and_then(|it| it.strip_prefix(super::PROBE));
            if !arrival.is_dir && probed_by.is_some_and(crate::state::is_id) {
                continue;
            }
            let (dir, path) = (&arrival.dir, arrival.dir.path.join(&arrival.name));
            look_at_all |= self.leads_to_hidden(&path);
            match self
                .patterns
                .step(&dir.progress, &arrival.name, arrival.is_dir)
            {
                // Even if it has gone again: the command may have moved it.
                (true, _) => self.appeared(dir, &path)?,
                (_, inside) => self.queue(path, inside, None),
            }
        }
        let stride = if look_at_all {
            1
        } else {
            1 + self.known.len() / POLLED_PER_TICK
        };
        let polled = self.known.keys().skip(self.ticks % stride).step_by(stride);
        let is_replaced =
            |path: &&PathBuf| inode(path).is_some_and(|now| Some(now) != self.known[*path]);
        if let Some(path) = polled.chain(&self.unwatched).find(is_replaced) {
            return Err(self.exposed(path));
        }
        let deadline = Instant::now() + if ended { TIME_AT_EXIT } else { TIME_PER_TICK };
        while self.search_on()? {
            if Instant::now() > deadline {
                let line = "the run ended before all of its new directories were searched for files to redact";
                self.warnings.extend(ended.then(|| line.to_owned()));
                break;
            }
        }
        Ok(self.warnings.clone())
    }

    /// Opens a directory or looks at one entry. Returns false if there is nothing to do.
    fn search_on(&mut self) -> Result<bool, Failure> {
        if let Some((dir, entries)) = &mut self.listing {
            let Some(Ok(entry)) = entries.next() else {
                self.listing = None;
                return Ok(true);
            };
            let dir = dir.clone();
            let found = (entry.file_type().ok()).and_then(|kind| self.visit(&dir, &entry, kind));
            if let Some(path) = found.filter(|it| self.known.get(it) != Some(&inode(it))) {
                self.appeared(&dir, &path)?;
            }
        } else if let Some(dir) = self.waiting.pop_front() {
            let (strict, dir) = (dir.strict, self.watch(dir));
            let strict = dir.as_ref().map_or(strict, |it| it.strict);
            match dir.and_then(|dir| Ok(open(&dir.path)?.map(|entries| (dir, entries)))) {
                Ok(listing) => self.listing = listing,
                Err(failure) if strict && self.shown_live.is_none() => return Err(failure),
                Err(failure) => self.warn(&failure.to_string()),
            }
        } else if std::mem::take(&mut self.search_again) {
            self.waiting.push_back(self.root.clone());
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Call it before listing. A directory that was strict stays so, under whatever name.
    fn watch(&mut self, dir: Rc<Dir>) -> Result<Rc<Dir>, Failure> {
        let Some(arrivals) = self.arrivals.as_mut().filter(|_| dir.via.is_none()) else {
            return Ok(dir);
        };
        match arrivals.watch(&dir.path, dir.clone(), false) {
            Ok((held, Some(before))) if before.strict => {
                *held = Rc::new(Dir {
                    strict: true,
                    ..Dir::clone(&dir)
                });
                Ok(held.clone())
            }
            Ok(_) | Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => Ok(dir),
            Err(errno) => Err(cannot_watch(&dir.path, errno)),
        }
    }

    /// Returns the entry's path if it matches, and queues it if something inside could.
    fn visit(&mut self, dir: &Dir, entry: &DirEntry, kind: fs::FileType) -> Option<PathBuf> {
        // `keys/` also means a link to a directory, which is not entered.
        let is_dir =
            kind.is_dir() || dir.via.is_none() && kind.is_symlink() && entry.path().is_dir();
        match self
            .patterns
            .step(&dir.progress, &entry.file_name(), is_dir)
        {
            (true, _) => return Some(entry.path()),
            (_, inside) if inside.is_empty() => {}
            (_, inside) if kind.is_dir() => self.queue(entry.path(), inside, dir.via.clone()),
            // `config/key` where `config` is a link. Only the rest of the pattern goes along.
            (_, mut inside) => {
                inside.retain(|state| !dir.progress.contains(state));
                let end = Route::to(&entry.path()).ok()?.end;
                if end.starts_with(&self.root.path) {
                    self.queue(end, inside, Some(entry.path()));
                }
            }
        }
        None
    }

    fn queue(&mut self, path: PathBuf, progress: Progress, via: Option<PathBuf>) {
        if progress.is_empty() {
            return;
        }
        let holds_hidden = self.leads_to_hidden(&path);
        let strict = self.ticks == 0 || !self.writable || holds_hidden;
        let dir = Rc::new(Dir {
            path,
            progress,
            strict,
            via,
        });
        if holds_hidden {
            self.waiting.push_front(dir);
        } else if self.ticks == 0 || self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(dir);
        } else {
            self.search_again = true;
        }
    }

    fn leads_to_hidden(&self, path: &Path) -> bool {
        let next = self.known.range(path.to_owned()..).next();
        next.is_some_and(|(known, _)| known.starts_with(path))
    }

    fn appeared(&mut self, dir: &Dir, path: &Path) -> Result<(), Failure> {
        if let Some(dirs) = &self.shown_live {
            if dirs.iter().any(|dir| path.starts_with(dir)) {
                self.warn(&format!(
                    "{} is new and matches `redact`, but the command can read it: its ignored directory is shown as it is, and not copied",
                    shown(path)
                ));
            }
            return Ok(());
        }
        // Only the host can move a hidden file, and this may be where it went.
        let is_gone =
            |(path, was): (&PathBuf, &Option<Inode>)| was.is_some() && inode(path).is_none();
        if dir.strict || *(self.any_gone).get_or_insert_with(|| self.known.iter().any(is_gone)) {
            return Err(self.exposed(path));
        }
        self.warn(&format!(
            "{} matches `redact`, but is in a directory that was made during the run, so it is not hidden until the next run",
            shown(path)
        ));
        Ok(())
    }

    fn warn(&mut self, text: &str) {
        let line = match self.warnings.len() {
            ..MAX_WARNINGS => text.to_string(),
            _ => "more files in new directories match `redact`, and are not hidden".to_owned(),
        };
        if !self.warnings.contains(&line) {
            self.warnings.push(line);
        }
    }

    fn exposed(&self, path: &Path) -> Failure {
        let what = match self.known.contains_key(path) {
            true => "was replaced",
            false => "is new",
        };
        Failure::not_enforced(format_args!(
            "{} is to be redacted, but {what} and so was not hidden\nthe run is stopped; run again, and it will be hidden",
            shown(path)
        ))
    }
}

/// Where matching links lead inside the workspace, and the hard links of what is hidden.
fn other_names(
    root: &Path,
    matches: &[PathBuf],
    links: &mut Vec<Link>,
) -> Result<Vec<PathBuf>, Failure> {
    let (mut names, mut linked, mut budget) = (Vec::new(), BTreeSet::new(), MAX_ENTRIES);
    let (mut ahead, mut seen) = (matches.to_vec(), BTreeSet::new());
    while let Some(path) = ahead.pop() {
        let (Ok(found), true) = (path.symlink_metadata(), seen.insert(path.clone())) else {
            continue;
        };
        if found.is_dir() {
            ahead.extend(list(&path, &mut budget)?.iter().map(|(it, _)| it.path()));
        } else if !found.is_symlink() {
            linked.extend((found.nlink() > 1).then_some((found.ino(), found.dev())));
        } else if let Ok(Route {
            end,
            links: on_the_way,
        }) = Route::to(&path)
            && end.starts_with(root)
            && end != root
        {
            links.extend(on_the_way);
            names.push(end.clone());
            ahead.push(end);
        }
    }
    // Only then is the whole tree walked.
    ahead.extend((!linked.is_empty()).then(|| root.to_owned()));
    let numbers: BTreeSet<_> = linked.iter().map(|(number, _)| *number).collect();
    while let Some(dir) = ahead.pop() {
        for (entry, kind) in list(&dir, &mut budget)? {
            if kind.is_dir() {
                ahead.push(entry.path());
            } else if numbers.contains(&entry.ino())
                && (entry.metadata()).is_ok_and(|it| linked.contains(&(it.ino(), it.dev())))
            {
                names.push(entry.path());
            }
        }
    }
    Ok(names)
}

/// None if it has gone, or if the command cannot enter it either.
fn open(dir: &Path) -> Result<Option<ReadDir>, Failure> {
    // The command could open up a directory of the caller's, but not a stranger's that it cannot enter.
    let out_of_reach = || {
        (dir.symlink_metadata()).is_ok_and(|it| it.uid() != geteuid().as_raw())
            && dir.join(".").metadata().is_err()
    };
    fs::read_dir(dir)
        .map(Some)
        .or_else(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(None),
            ErrorKind::PermissionDenied if out_of_reach() => Ok(None),
            _ => Err(problem(dir, error, "make it readable, or redact it whole")),
        })
}

fn list(dir: &Path, budget: &mut usize) -> Result<Vec<(DirEntry, fs::FileType)>, Failure> {
    let typed =
        |entry: io::Result<DirEntry>| entry.and_then(|it| it.file_type().map(|kind| (it, kind)));
    let entries = open(dir)?.into_iter().flatten().take(*budget).map(typed);
    let entries = entries.collect::<io::Result<Vec<_>>>();
    let entries = entries.map_err(|error| problem(dir, error, "run again"))?;
    *budget -= entries.len();
    if *budget == 0 {
        let cause = format_args!("the search has passed {MAX_ENTRIES} files");
        return Err(problem(
            dir,
            cause,
            "anchor the globs, as in /.env or config/*.key",
        ));
    }
    Ok(entries)
}

fn inode(path: &Path) -> Option<Inode> {
    let found = path.symlink_metadata().ok()?;
    Some((found.ino(), found.created().ok()))
}

fn cannot_watch(dir: &Path, errno: Errno) -> Failure {
    let cure = match errno {
        Errno::ENOSYS => {
            "redaction needs it; move the files out of the workspace, and drop `redact`"
        }
        _ => "raise the limits in /proc/sys/fs/inotify, or anchor the globs, as in /.env",
    };
    problem(dir, format_args!("inotify: {}", errno.desc()), cure)
}

fn problem(dir: &Path, cause: impl Display, cure: &str) -> Failure {
    Failure::config(format_args!(
        "cannot look for files to redact in {}: {cause}\n{cure}",
        shown(dir)
    ))
}

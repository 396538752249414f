//! Finds what the sandbox has left for the host to run, anywhere in the workspace.
//!
//! It has a thread of its own, so that no size of tree or file delays a stop. It walks the
//! workspace once, and from then on reads only what inotify says has changed. At the exit
//! it reads every subject again, so a missed event costs only the early warning.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant, SystemTime};

use fence_config::paths::{Route, shown};
use fence_protocol::channel::retry;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::arrivals::Arrivals;
use super::audit::{ANY_ENTRY, Audit, Finding, Subject};
use super::{Layout, autorun};
use crate::sys::stamp::{self, Stamp};

/// Leaves the processor to the command.
const TIME_PER_TURN: Duration = Duration::from_millis(50);
const BETWEEN_TURNS_MS: u16 = 200;
/// Watches come out of a budget that the user's editor needs too. Deeper directories wait for the exit.
const MAX_WALK_WATCHES: usize = 8192;
/// With those on the directories that audits read.
const MAX_WATCHES: usize = 2 * MAX_WALK_WATCHES;
const MAX_DIRS: usize = 200_000;
const MAX_SUBJECTS: usize = 20_000;
/// Pairs of a path and a subject that read it.
const MAX_READS: usize = 200_000;

#[derive(Default)]
pub struct Auditor {
    /// Paths that the supervisor looks at itself, once it has been woken.
    pub polled: Vec<PathBuf>,
    since: Option<SystemTime>,
    /// The host's paths that the sandbox can write.
    writable: BTreeSet<PathBuf>,
    workspace: Option<PathBuf>,
    /// What each subject held at the start. None is a repository that is new.
    baselines: BTreeMap<Subject, Option<BTreeSet<Finding>>>,
    stale: BTreeSet<Subject>,
    readers: BTreeMap<PathBuf, BTreeSet<Subject>>,
    reads: usize,
    unlisted: VecDeque<PathBuf>,
    /// Made at the first turn: closing one takes the kernel longer than a short run lasts.
    arrivals: Option<Arrivals<PathBuf>>,
    /// Whether a directory went unwatched, or an event was lost.
    must_walk_again: bool,
    gave_up: bool,
}

impl Auditor {
    /// Before the command starts. `projects` are the writable directories that the user works in.
    pub fn new(layout: &Layout, workspace: Option<&Path>, projects: &BTreeSet<&PathBuf>) -> Self {
        let writable = layout.mounts.iter().filter(|mount| mount.writable);
        let workspace = workspace.filter(|dir| layout.can_write(dir));
        let mut auditor = Self {
            since: Some(stamp::now()),
            writable: writable.map(|mount| mount.source.clone()).collect(),
            workspace: workspace.map(Path::to_owned),
            unlisted: workspace.map(Path::to_owned).into_iter().collect(),
            ..Self::default()
        };
        let repositories = layout.repositories.iter().cloned();
        auditor.stale.extend(repositories.map(Subject::Repository));
        for &dir in projects {
            auditor.stale.insert(Subject::GitSettings(dir.clone()));
            let names = autorun::first_names().map(|name| Subject::Autorun(dir.join(name)));
            auditor.stale.extend(names);
        }
        let baseline = |it: &Subject| (it.clone(), Some(Audit::of(it).findings));
        auditor.baselines = auditor.stale.iter().map(baseline).collect();
        auditor
    }

    /// Works in turns while there is work, and to the end once `supervisor` is closed. A byte on
    /// that says that something may have changed. A warning may be sent twice.
    pub fn run(mut self, mut supervisor: UnixStream, warnings: SyncSender<String>) {
        let mut pause = PollTimeout::ZERO;
        while !is_ready(&[supervisor.as_fd()], pause) {
            if self.arrivals.is_none() {
                self.arrivals = Arrivals::new().ok();
            }
            self.take_events();
            let is_covered = self.watch_polled();
            let start = Instant::now();
            while start.elapsed() < TIME_PER_TURN && self.step(&warnings, true) {}
            let _ = supervisor.write(&[0]);
            pause = BETWEEN_TURNS_MS.into();
            let is_done = is_covered && self.stale.is_empty() && self.unlisted.is_empty();
            if is_done && !is_ready(&[supervisor.as_fd()], pause) {
                let changes = self.arrivals.iter().map(AsFd::as_fd);
                is_ready(
                    &Vec::from_iter(changes.chain([supervisor.as_fd()])),
                    PollTimeout::NONE,
                );
                pause = PollTimeout::ZERO;
            }
        }
        self.take_events();
        if std::mem::take(&mut self.must_walk_again) {
            self.unlisted = self.workspace.iter().cloned().collect();
        }
        self.stale.extend(self.baselines.keys().cloned());
        let finished = (0..MAX_DIRS + 2 * MAX_SUBJECTS).any(|_| !self.step(&warnings, false));
        if !finished || self.gave_up || self.must_walk_again {
            let _ = warnings.send(format!(
                "not all of the workspace was checked for files that the host would run: \
                 the limits are {MAX_DIRS} directories, and {MAX_SUBJECTS} repositories and settings files"
            ));
        }
        // Closing inotify is slow, and nobody need wait for it.
        drop(warnings);
    }

    /// Returns whether inotify will tell of a change to any of them.
    fn watch_polled(&mut self) -> bool {
        let paths = Vec::from_iter(self.polled.iter().flat_map(|it| steps(it)));
        (paths.iter()).all(|path| !self.can_write(path) || self.watch_around(path))
    }

    /// Watches for changes in the nearest directory above `path` that exists.
    fn watch_around(&mut self, path: &Path) -> bool {
        let dir = path.ancestors().skip(1).find(|dir| dir.is_dir());
        dir.is_some_and(|dir| self.watch(dir, MAX_WATCHES, true))
    }

    fn take_events(&mut self) {
        let Some((arrivals, lost)) = self.arrivals.as_mut().map(Arrivals::take) else {
            return;
        };
        if lost {
            self.must_walk_again = true;
            self.stale.extend(self.baselines.keys().cloned());
        }
        // A removal has only to wake the supervisor.
        for it in arrivals.into_iter().filter(|it| !it.is_gone) {
            let path = it.dir.join(&it.name);
            let below = self.readers.range(path.clone()..);
            let below = below.take_while(|(read, _)| read.starts_with(&path));
            let readers = below.chain(self.readers.get_key_value(&it.dir.join(ANY_ENTRY)));
            self.stale.extend(readers.flat_map(|it| it.1).cloned());
            let inside = (self.workspace.iter()).find_map(|it| path.strip_prefix(it).ok());
            if inside.is_some_and(|it| !it.iter().rev().skip(1).any(|name| name == ".git")) {
                self.discover(&it.dir, &it.name, it.is_dir);
            }
        }
    }

    /// Audits one subject or lists one directory. Returns false if there is nothing to do.
    fn step(&mut self, warnings: &SyncSender<String>, live: bool) -> bool {
        if let Some(subject) = self.stale.pop_first() {
            let mut lines = self.audit(subject, live).into_iter();
            return lines.all(|line| warnings.send(line).is_ok());
        }
        let Some(dir) = self.unlisted.pop_front() else {
            return false;
        };
        if live && !self.watch(&dir, MAX_WALK_WATCHES, false) {
            self.must_walk_again = true;
            return true;
        }
        for entry in fs::read_dir(&dir).into_iter().flatten().flatten() {
            let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
            self.discover(&dir, &entry.file_name(), is_dir);
        }
        true
    }

    fn watch(&mut self, dir: &Path, limit: usize, writes: bool) -> bool {
        let arrivals = self.arrivals.as_mut().filter(|it| it.count() < limit);
        arrivals.is_some_and(|it| it.watch(dir, dir.into(), writes).is_ok())
    }

    /// `git status` at the top runs git in each repository that is added as a submodule.
    fn discover(&mut self, dir: &Path, name: &OsStr, is_dir: bool) {
        let is_bare = || dir.join("HEAD").is_file() && dir.join("refs").is_dir();
        if name == ".git" {
            return self.add(Subject::Repository(dir.join(name)));
        } else if (name == "HEAD" || name == "refs") && is_bare() {
            return self.add(Subject::Repository(dir.to_owned()));
        }
        let inside = (self.workspace.iter()).find_map(|it| dir.strip_prefix(it).ok());
        let listed = autorun::starting_with(name).next().zip(inside);
        if listed.is_some_and(|(path, inside)| autorun::reason(&inside.join(path)).is_some()) {
            self.add(Subject::Autorun(dir.join(name)));
        }
        if is_dir && self.unlisted.len() < MAX_DIRS {
            self.unlisted.push_back(dir.join(name));
        } else if is_dir {
            self.must_walk_again = true;
        }
    }

    fn add(&mut self, subject: Subject) {
        let is_full = self.baselines.len().max(self.stale.len()) >= MAX_SUBJECTS;
        if is_full && !self.baselines.contains_key(&subject) {
            self.gave_up = true;
        } else {
            self.stale.insert(subject);
        }
    }

    fn audit(&mut self, subject: Subject, live: bool) -> Vec<String> {
        let audit = Audit::of(&subject);
        // A file may have changed between the reading and a new watch.
        if live && self.follow(&subject, &audit.read) {
            self.stale.insert(subject.clone());
        }
        if !self.baselines.contains_key(&subject) {
            let baseline = self.guess_baseline(&subject, &audit);
            self.baselines.insert(subject.clone(), baseline);
        }
        let (entry, baseline) = (subject.path(), &self.baselines[&subject]);
        let is_new = baseline.is_none();
        let new_repository = Finding::git(entry, "is a new repository");
        let findings = audit.findings.iter().filter(|it| match baseline {
            Some(old) => !old.contains(it) && self.could_change(&it.file),
            None => it.file != entry && self.could_change(&it.file),
        });
        let exists = Stamp::of(entry).exists();
        let lines = (is_new && exists).then_some(&new_repository).into_iter();
        let line = |it: &Finding| format!("{} {}", shown(&it.file), it.what);
        let mut lines: Vec<_> = lines.chain(findings).map(line).collect();
        // Without its URL, a remote's name is taken for a path.
        let lost = baseline.iter().flatten().filter(|it| audit.has_lost(it));
        let lost = lost.filter(|it| exists && self.could_change(&it.file));
        lines.extend(lost.map(|it| line(it).replacen(" now sets ", " no longer sets ", 1)));
        if is_new && !exists {
            self.baselines.remove(&subject);
        }
        lines
    }

    /// Has a change to any of `paths` make the subject stale. Returns whether that took a new watch.
    fn follow(&mut self, subject: &Subject, paths: &BTreeSet<PathBuf>) -> bool {
        let count = |this: &Self| (this.arrivals.as_ref().map(Arrivals::count), this.reads);
        let before = count(self);
        for path in paths.iter().flat_map(|it| steps(it)) {
            if self.reads < MAX_READS && self.can_write(&path) && self.watch_around(&path) {
                let readers = self.readers.entry(path).or_default();
                self.reads += usize::from(readers.insert(subject.clone()));
            }
        }
        count(self) != before
    }

    fn can_write(&self, path: &Path) -> bool {
        path.ancestors().any(|it| self.writable.contains(it))
    }

    fn could_change(&self, path: &Path) -> bool {
        self.can_write(path) || steps(path).any(|step| self.can_write(&step))
    }

    /// Nobody looked at the start, so the files' times must tell what was there.
    fn guess_baseline(&self, subject: &Subject, audit: &Audit) -> Option<BTreeSet<Finding>> {
        let (entry, since) = (subject.path(), self.since?);
        let changed = |path: &Path| Stamp::of(path).changed_since(since);
        // A rename keeps the birth and the times of what is inside, but changes the parent.
        let maybe_moved = changed(entry) && entry.parent().is_some_and(changed);
        let found = entry.symlink_metadata();
        // Unlike a new entry in it, a rename leaves a directory's time of modification.
        let only_touched =
            (found.iter()).any(|it| (it.ctime(), it.ctime_nsec()) == (it.mtime(), it.mtime_nsec()));
        let born = found.and_then(|it| it.created());
        if matches!(subject, Subject::Repository(_)) && born.map_or(maybe_moved, |it| it >= since) {
            return None;
        }
        // A commit in an old repository looks like a move, and must not make its remotes news.
        let is_old = |it: &&Finding| {
            !changed(&it.file) && (!maybe_moved || only_touched && it.is_destination())
        };
        Some(audit.findings.iter().filter(is_old).cloned().collect())
    }
}

fn is_ready(any_of: &[BorrowedFd<'_>], within: PollTimeout) -> bool {
    let mut watched = Vec::from_iter(any_of.iter().map(|&it| PollFd::new(it, PollFlags::POLLIN)));
    retry(|| poll(&mut watched, within)).is_ok_and(|count| count > 0)
}

/// Each link on the way to a file, and the file.
fn steps(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let all = |it: Route| it.links.into_iter().map(|link| link.at).chain([it.end]);
    Route::to(path).into_iter().flat_map(all)
}

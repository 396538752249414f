//! Where a copy is kept, and what fence knows about it. docs/reference/state.md lists the files.
//! A sandbox sees only `tree` and `layers`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use serde::{Deserialize, Serialize};

use crate::contents::{Contents, Entry};
use crate::ignore::Excludes;
use crate::path::RelPath;
use crate::refs::Refs;
use crate::stored;
use crate::tree::{Kind, MAX_ENTRIES, Stamp, Tree, cannot};

const COPIES: &str = "copies";
/// Written last and removed first, so a directory without it is rubbish.
const ABOUT: &str = "about";
const STATUS: &str = "status";
pub(crate) const START: &str = "start";
pub(crate) const APPLIED: &str = "applied";
pub(crate) const SHOWN: &str = "shown";

pub struct PrivateCopy {
    pub dir: PathBuf,
    pub about: About,
}

#[derive(Default, Serialize, Deserialize)]
pub struct About {
    pub(crate) workspace: OsString,
    /// The ids of the runs that have had it, the latest last.
    pub runs: Vec<String>,
    /// The latest name that one of them had.
    pub name: Option<String>,
    /// The globs that were in force when it was made.
    pub redact: Vec<String>,
    pub repositories: Vec<Repository>,
    /// Ignored directories that are empty in the tree, and are shown by an overlay on the checkout's.
    pub overlays: Vec<RelPath>,
    /// What was ignored, redacted or unreadable at the start. It never comes back.
    pub(crate) left_out: BTreeSet<RelPath>,
    /// What git or fence obeys. A change there is reported, and does not come back.
    pub(crate) protected: BTreeSet<RelPath>,
    pub(crate) excludes: BTreeMap<RelPath, Vec<Excludes>>,
}

/// The workspace's repository, a submodule, or another that lies in the workspace.
#[derive(Serialize, Deserialize)]
pub struct Repository {
    pub path: RelPath,
    pub(crate) gitdir: OsString,
    pub(crate) common: OsString,
    /// Where the sandbox must see the user's objects.
    pub objects_at: String,
    pub(crate) start: Refs,
}

impl Repository {
    pub fn objects(&self) -> PathBuf {
        Path::new(&self.common).join("objects")
    }
}

/// As of the last time that a run ended or an apply finished.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Status {
    bytes: u64,
    /// Whether nothing would be lost with it.
    is_spent: bool,
}

/// Every entry at the start, in order, each with the stamp that shows it to be unchanged.
pub(crate) type Start = Vec<(RelPath, Entry, Option<Stamp>)>;

/// What `apply` has brought back, and so is no longer a change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub files: BTreeMap<RelPath, Option<Entry>>,
    /// By repository: the branch, and the commit that it was set to.
    pub branches: BTreeMap<RelPath, (String, String)>,
}

/// While it is held, no other run uses the copy and nothing removes it.
pub struct Claim(#[allow(dead_code, reason = "it holds the lock")] File);

impl Claim {
    /// None if another process has it.
    pub fn on(dir: &Path) -> Result<Option<Self>, Failure> {
        let file = File::open(dir).map_err(cannot("open", dir))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(error) => Err(cannot("lock", dir)(error)),
        }
    }

    /// Makes a new copy's directory.
    pub(crate) fn create(id: &str) -> Result<(PathBuf, Self), Failure> {
        let (all, _held) = lock_all()?;
        let dir = all.join(id);
        paths::make_private_dir(&dir).map_err(cannot("make", &dir))?;
        let claim = Self::on(&dir)?.ok_or_else(|| Failure::other("the new copy is in use"))?;
        Ok((dir, claim))
    }
}

/// Or a new directory could be taken for rubbish before it is claimed.
fn lock_all() -> Result<(PathBuf, File), Failure> {
    let all = paths::real_state_dir()?.join(COPIES);
    let held = paths::make_private_dir(&all).and_then(|()| File::open(&all));
    let held = held.and_then(|it| it.lock().map(|()| it));
    held.map_err(cannot("lock", &all))
        .map(|it| (all.clone(), it))
}

fn dirs() -> Vec<PathBuf> {
    let all = paths::real_state_dir().map(|state| state.join(COPIES));
    all.map_or(Vec::new(), |all| {
        fence_config::files::list(&all, usize::MAX)
    })
}

impl PrivateCopy {
    /// Those that can be read.
    pub fn all() -> Vec<Self> {
        let loaded = dirs().into_iter().map(Self::load);
        loaded.flatten().flatten().collect()
    }

    /// The directory that a run would have made, whether or not it can be read.
    pub fn dir_of(run: &str) -> Result<PathBuf, Failure> {
        Ok(paths::real_state_dir()?.join(COPIES).join(run))
    }

    pub fn of_run(run: &str) -> Result<Option<Self>, Failure> {
        let reused =
            || (Self::all().into_iter()).find(|it| it.about.runs.iter().any(|id| id == run));
        Ok(Self::load(Self::dir_of(run)?)?.or_else(reused))
    }

    /// The runs that have a copy, even one that is damaged.
    pub fn runs() -> BTreeSet<String> {
        let makers = dirs().into_iter().filter(|dir| dir.join(ABOUT).exists());
        let makers = makers.filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned()));
        (makers.chain(Self::all().into_iter().flat_map(|it| it.about.runs))).collect()
    }

    /// What a killed fence had half made or half removed.
    pub fn rubbish() -> Vec<(PathBuf, Claim)> {
        let is_rubbish = |dir: &PathBuf| matches!(dir.join(ABOUT).try_exists(), Ok(false));
        let found = Vec::from_iter(dirs().into_iter().filter(is_rubbish));
        let Some(_held) = found.first().and_then(|_| lock_all().ok()) else {
            return Vec::new();
        };
        let claim = |dir: PathBuf| Claim::on(&dir).ok()?.map(|claim| (dir, claim));
        (found
            .into_iter()
            .filter_map(claim)
            .filter(|it| is_rubbish(&it.0)))
        .collect()
    }

    /// Turns a copy into rubbish, for the caller to remove.
    pub fn give_up(dir: &Path, _: &Claim) -> io::Result<()> {
        remove_if_there(&dir.join(ABOUT))
    }

    fn load(dir: PathBuf) -> Result<Option<Self>, Failure> {
        Ok(stored::load(&dir.join(ABOUT))?.map(|about| Self { dir, about }))
    }

    pub(crate) fn save(&self) -> Result<(), Failure> {
        stored::save(&self.dir.join(ABOUT), &self.about)
    }

    /// Hands it to another run.
    pub fn reuse(&mut self, run: &str, name: Option<&str>, _: &Claim) -> Result<(), Failure> {
        forget_status(&self.dir)?;
        self.about.runs.push(run.to_owned());
        self.about.name = name.map(str::to_owned).or(self.about.name.take());
        self.save()
    }

    pub fn workspace(&self) -> &Path {
        self.about.workspace.as_ref()
    }

    pub fn tree(&self) -> PathBuf {
        self.dir.join("tree")
    }

    /// Holds the `upper` and `work` directories of an overlay.
    pub fn layer(&self, overlay: usize) -> PathBuf {
        self.dir.join(format!("layers/{overlay}"))
    }

    fn status(&self) -> Option<Status> {
        stored::load(&self.dir.join(STATUS)).ok()?
    }

    pub fn has_status(&self) -> bool {
        self.status().is_some()
    }

    /// Also if that is not known, as while a run has it.
    pub fn has_work(&self) -> bool {
        self.status().is_none_or(|it| !it.is_spent)
    }

    pub fn bytes(&self) -> u64 {
        self.status().map_or_else(|| self.weigh(), |it| it.bytes)
    }

    pub fn set_status(&self, is_spent: bool, _: &Claim) -> Result<(), Failure> {
        let bytes = self.weigh();
        stored::save(&self.dir.join(STATUS), &Status { bytes, is_spent })
    }

    /// The length of all its files that can be reached.
    fn weigh(&self) -> u64 {
        let (tree, mut ahead) = (Tree(self.dir.clone()), vec![RelPath::default()]);
        let (mut bytes, mut budget) = (0_u64, MAX_ENTRIES);
        while let Some(dir) = ahead.pop() {
            for (path, stat) in tree.list(&dir, &mut budget).unwrap_or_default() {
                bytes = bytes.saturating_add(stat.len);
                ahead.extend((stat.kind == Kind::Dir).then_some(path));
            }
        }
        bytes
    }

    /// Of the entries in `START` and `APPLIED`.
    pub(crate) fn contents(&self) -> Result<Contents, Failure> {
        let path = self.dir.join("contents");
        Contents::open(&path).map_err(cannot("open", &path))
    }

    pub(crate) fn start(&self) -> Result<Start, Failure> {
        let path = self.dir.join(START);
        let missing = || Failure::config(format_args!("{} is missing", shown(&path)));
        stored::load(&path)?.ok_or_else(missing)
    }

    pub(crate) fn applied(&self) -> Result<Applied, Failure> {
        Ok(stored::load(&self.dir.join(APPLIED))?.unwrap_or_default())
    }
}

/// Call it before anything that could give the copy work to lose.
pub(crate) fn forget_status(dir: &Path) -> Result<(), Failure> {
    remove_if_there(&dir.join(STATUS)).map_err(cannot("write to", dir))
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

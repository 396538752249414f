//! Protects host paths at every place where the sandbox sees them.
//!
//! A mount moves with a renamed parent, which would leave the path free for a
//! new file, and the old one unguarded in the next run. The kernel renames no
//! mount point, so each directory above a guarded path is *pinned*: mounted on itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, Route, shown};
use fence_config::spec::Mount;
use nix::sys::resource::{Resource, getrlimit};

use super::provided::Provided;
use super::shares::{below, showing};
use super::untrusted;

/// The kernel allows 100,000 in a namespace, and a root caller's container has each twice.
pub const MAX_MOUNTS: usize = 20_000;

/// The stronger comes later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    /// Read-only, but for a share that is mounted inside it.
    Frame,
    ReadOnly,
    Hidden,
}

/// By host path, which has no links in it. A missing one is made as a directory.
#[derive(Default)]
pub struct Guards(BTreeMap<PathBuf, Guard>);

impl Guards {
    pub fn add(&mut self, path: PathBuf, guard: Guard) {
        let held = self.0.entry(path).or_insert(guard);
        *held = guard.max(*held);
    }

    /// Trust records and control sockets are in the state, and the user's rules in the config.
    pub fn protect_fence(&mut self, state: &Path) {
        self.add(state.to_owned(), Guard::Hidden);
        for path in user_policies() {
            self.add(path, Guard::ReadOnly);
        }
    }

    /// The shares with the guards' mounts among them, in the order of mounting.
    pub fn apply(
        &self,
        mut mounts: Vec<Mount>,
        state: &Path,
        provided: &Provided,
    ) -> Result<Vec<Mount>, Failure> {
        let is_own = |source: &Path| source.starts_with(state) || provided.holds(source);
        // Each takes a descriptor while the sandbox is made. Some are left for the rest.
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(_, hard)| hard);
        let limit = (descriptors - (descriptors / 8).min(1024)).min(MAX_MOUNTS as u64) as usize;
        // Indexes into `mounts`, since there may be thousands.
        let (mut targets, mut sources) = (HashMap::new(), BTreeSet::new());
        for (index, mount) in mounts.iter().enumerate() {
            targets.insert(mount.target.clone(), index);
            sources.insert((mount.source.clone(), index));
        }
        // A directory comes before what is in it, so each guard sees the work of those around it.
        for (path, &guard) in &self.0 {
            let mut added = Vec::new();
            let from =
                |dir: &Path| sources.range((dir.to_owned(), 0)..(dir.to_owned(), usize::MAX));
            for &(_, index) in path.ancestors().flat_map(from) {
                let mount = &mounts[index];
                let (Ok(rest), false) = (path.strip_prefix(&mount.source), is_own(&mount.source))
                else {
                    continue;
                };
                let place = below(&mount.target, rest);
                let matters = mount.writable || guard == Guard::Hidden && path.exists();
                if !matters || place == mount.target || showing(&targets, &place) != Some(index) {
                    continue;
                }
                if !provided.dry {
                    untrusted::make(path, true).map_err(|error| {
                        Failure::config(format_args!(
                            "cannot protect {}: {error}\nmake it a directory, or share it read-only",
                            shown(path)
                        ))
                    })?;
                }
                // The last part is the guard's own mount, and the rest are pins.
                let parts = rest.ancestors().filter(|part| *part != Path::new(""));
                let parts = parts.take(if mount.writable { usize::MAX } else { 1 });
                added.extend(parts.map(|part| Mount {
                    source: mount.source.join(part),
                    target: mount.target.join(part),
                    writable: mount.writable,
                }));
            }
            for mount in added {
                targets.insert(mount.target.clone(), mounts.len());
                sources.insert((mount.source.clone(), mounts.len()));
                mounts.push(mount);
            }
            let inside = sources.range((path.clone(), 0)..);
            for (source, index) in inside.take_while(|it| it.0.starts_with(path)) {
                let mount = &mut mounts[*index];
                // The home and the run's own files lie in the state, and are shown all the same.
                if mount.source == *path || guard != Guard::Frame && !is_own(&mount.source) {
                    mount.writable = false;
                    if guard == Guard::Hidden {
                        mount.source = empty_like(source, provided)?;
                    }
                }
            }
            if mounts.len() > limit {
                return Err(self.too_many(limit));
            }
        }
        mounts.sort_by_key(|mount| mount.target.components().count());
        Ok(mounts)
    }

    /// For `--nested`: the guarded paths that the command could rename or remove. The kernel protects
    /// a mount point only from the namespaces that have the mount, and a nested one can drop it.
    pub fn movable(&self, shares: &[Mount], state: &Path) -> Result<Vec<PathBuf>, Failure> {
        let in_reach = |path: &&PathBuf| {
            let is_around = |it: &Mount| path.starts_with(&it.source) && **path != it.source;
            shares.iter().any(|it| it.writable && is_around(it))
        };
        let mut own = user_policies().into_iter().chain([state.to_owned()]);
        match own.find(|path| in_reach(&path)) {
            Some(path) => Err(Failure::config(format_args!(
                "--nested cannot protect {}, which is fence's own and lies in a writable mount\nshare a smaller directory, or share it read-only",
                shown(&path)
            ))),
            None => {
                let guarded = self.0.keys().filter(in_reach).cloned();
                let points = read_only_points(shares).filter(|it| !it.starts_with(state));
                Ok(Vec::from_iter(BTreeSet::from_iter(guarded.chain(points))))
            }
        }
    }

    fn too_many(&self, limit: usize) -> Failure {
        let hidden = self.0.values().filter(|it| **it == Guard::Hidden).count();
        let (what, cure) = match self.0.len() - hidden {
            others if others > hidden => (
                "the hooks of so many submodules, or the records of so many worktrees, read-only",
                "choose a smaller workspace, or pass --read-only",
            ),
            _ => (
                "so many redacted files hidden",
                "redact whole directories, or narrow the globs",
            ),
        };
        let (cause, raise) = match limit {
            MAX_MOUNTS => ("which is fence's limit", ""),
            _ => (
                "which is all that the hard limit on open files allows",
                "raise `ulimit -Hn`, ",
            ),
        };
        Failure::config(format_args!(
            "keeping {what} takes more than {limit} mounts, {cause}\n{raise}{cure}"
        ))
    }
}

/// On the host, the mount point of each read-only share that lies in a writable one.
fn read_only_points(shares: &[Mount]) -> impl Iterator<Item = PathBuf> {
    let targets = shares.iter().map(|it| it.target.clone()).zip(0..).collect();
    let point = move |share: &Mount| {
        let outer = &shares[showing(&targets, share.target.parent()?)?];
        let rest = share.target.strip_prefix(&outer.target).ok()?;
        outer.writable.then(|| below(&outer.source, rest))
    };
    shares.iter().filter(|it| !it.writable).filter_map(point)
}

/// Where the rules lie that a run takes as the user's own, by paths with no links in them.
pub fn user_policies() -> Vec<PathBuf> {
    let config = paths::config_dir();
    let others = [
        config.as_ref().map(|dir| dir.with_file_name("ai-sandbox")),
        paths::home().map(|home| home.join(".config/ai-sandbox")),
    ];
    let presets = config
        .as_ref()
        .map(|dir| dir.join("presets"))
        .filter(|dir| dir.exists());
    let mut found = Vec::new();
    for dir in others.into_iter().chain([config, presets]).flatten() {
        // Dotfile managers leave links here, to files in a repository.
        let entries = dir.read_dir().into_iter().flatten().flatten();
        let links = entries.map(|entry| entry.path());
        let links = links.filter(|path| path.is_symlink() && path.exists());
        let routes = links.chain([dir]).filter_map(|path| Route::to(&path).ok());
        found.extend(routes.map(|route| route.end));
    }
    found
}

fn empty_like(path: &Path, provided: &Provided) -> Result<PathBuf, Failure> {
    if path.is_dir() {
        // One each, since a mount point may be made in it.
        provided.fresh_dir()
    } else {
        provided.file("empty", b"")
    }
}

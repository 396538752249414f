//! Makes git work inside, and keeps the sandbox from leaving something that git would run outside.

mod audit;
mod config;
mod keys;
mod linked;
pub mod user;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, Route, shown};
use fence_config::spec::{Mount, Workspace};
use fence_copy::make::Located;

use super::audit::MAX_LISTED;
use super::guards::{Guard, Guards};
use super::provided::Provided;
use super::untrusted;

/// What git adds to the layout.
pub struct Plan<'a> {
    pub shares: &'a mut Vec<Mount>,
    pub guards: &'a mut Guards,
    pub warnings: &'a mut Vec<String>,
    pub provided: &'a Provided,
}

#[derive(Clone, Default)]
pub struct Repositories {
    /// The workspace's own.
    pub gitdir: Option<PathBuf>,
    /// Every git directory that is known at the start, to be watched.
    pub all: Vec<PathBuf>,
}

impl Plan<'_> {
    pub fn add(
        mut self,
        workspace: Option<&Workspace>,
        places: &[PathBuf],
    ) -> Result<Repositories, Failure> {
        let mut trees: Vec<_> = (self.shares.iter().filter(|share| share.writable))
            .map(|share| share.source.clone())
            .collect();
        let mut found = Repositories::default();
        if let Some(workspace) = workspace {
            found.gitdir = linked::share(&mut self, workspace, places)?;
            // A repository around the workspace may keep its hooks in it.
            let around = (workspace.path.ancestors()).find(|dir| dir.join(".git").exists());
            trees.extend(around.map(Path::to_owned));
            if found.gitdir.is_none() {
                found.gitdir = around.map(|it| it.join(".git")).filter(|it| it.is_dir());
            }
        }
        trees.sort();
        trees.dedup();
        for tree in trees {
            let Some(gitdir) = gitdir_of(&tree) else {
                continue;
            };
            if tree
                .join(".git")
                .symlink_metadata()
                .is_ok_and(|it| it.is_file())
            {
                self.guards.add(tree.join(".git"), Guard::ReadOnly);
            }
            let common = common_dir(&gitdir);
            self.guard_hooks(&gitdir, Some(&tree));
            if !self.can_write(&gitdir) {
                continue;
            }
            self.spare_worktrees(&common, &gitdir, places);
            let mut all = vec![gitdir.clone()];
            all.extend((common != gitdir).then_some(common));
            for module in all
                .iter()
                .flat_map(|it| inner(it, "modules", &mut Vec::new()))
            {
                self.guard_hooks(&module, None);
            }
            found.all.extend(all);
        }
        Ok(found)
    }

    fn can_write(&self, path: &Path) -> bool {
        (self.shares.iter()).any(|share| share.writable && path.starts_with(&share.source))
    }

    fn guard_hooks(&mut self, gitdir: &Path, tree: Option<&Path>) {
        for hooks in hook_dirs(gitdir, tree) {
            let Ok(Route { end, .. }) = Route::to(&hooks) else {
                continue;
            };
            if tree.is_some_and(|tree| tree.starts_with(&end)) {
                self.warnings.push(format!(
                    "git's hooks are in {}, which stays writable",
                    shown(&end)
                ));
            } else if self.can_write(&end) || end.exists() {
                self.guards.add(end, Guard::ReadOnly);
            }
        }
    }

    /// `git worktree prune` would delete the record of each checkout that it cannot see.
    fn spare_worktrees(&mut self, common: &Path, own: &Path, places: &[PathBuf]) {
        if common != own {
            self.guards.add(common.join("worktrees"), Guard::Frame);
            return;
        }
        for sibling in inner(common, "worktrees", &mut Vec::new()) {
            let in_sight = path_in(&sibling.join("gitdir"), "").is_some_and(|checkout| {
                (places.iter())
                    .any(|place| checkout.starts_with(place) && common.starts_with(place))
            });
            if !in_sight {
                self.guards.add(sibling, Guard::ReadOnly);
            }
        }
    }
}

/// The repository whose checkout is `tree`, for a private copy. As for a share, one that lies
/// elsewhere must name the checkout in return.
pub fn locate(tree: &Path) -> Option<Located> {
    let gitdir =
        gitdir_of(tree).filter(|it| it.starts_with(tree) || linked::names_in_return(it, tree))?;
    let common = common_dir(&gitdir);
    let mut files = config::user_files();
    files.extend([common.join("config"), gitdir.join("config.worktree")]);
    let settings = config::load(&files, Some(&gitdir));
    let own_excludes = config::last(&settings, "core", "excludesfile").map(|it| it.path(tree));
    let usual_excludes = || Some(paths::config_dir()?.with_file_name("git").join("ignore"));
    let excludes = own_excludes.or_else(usual_excludes).into_iter();

    let hook_dirs = hook_dirs(&gitdir, Some(tree));
    // A hook may be a link to a script in the checkout.
    let hooks = hook_dirs.iter().filter(|dir| !tree.starts_with(dir));
    let hooks = Vec::from_iter(hooks.flat_map(|dir| fence_config::files::list(dir, MAX_LISTED)));
    let obeyed = [config::with_included(files), hook_dirs, hooks].concat();
    let routes = Vec::from_iter(obeyed.iter().filter_map(|it| Route::to(it).ok()));
    let obeyed = routes
        .iter()
        .flat_map(Route::steps)
        .filter(|it| !tree.starts_with(it));
    Some(Located {
        excludes: excludes.chain([common.join("info/exclude")]).collect(),
        obeyed: obeyed.map(Path::to_owned).collect(),
        is_reftable: common.join("reftable").is_dir(),
        gitdir,
        common,
    })
}

/// Where git on the host would look, whether or not that is to be trusted.
fn gitdir_of(tree: &Path) -> Option<PathBuf> {
    let entry = Route::to(&tree.join(".git")).ok()?.end;
    let gitdir = match entry.is_dir() {
        true => entry,
        false => path_in(&entry, "gitdir: ")?,
    };
    gitdir
        .join("HEAD")
        .symlink_metadata()
        .is_ok()
        .then_some(gitdir)
}

/// Where the path in a file of git's leads.
fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = untrusted::read(file).ok()?;
    let path = OsStr::from_bytes(text.strip_prefix(prefix.as_bytes())?.trim_ascii_end());
    Some(Route::to(&file.parent()?.join(path)).ok()?.end)
}

/// The repository that a linked worktree belongs to, by where its directory
/// lies. `commondir` says so too, but a sandbox could have written that.
fn common_dir(gitdir: &Path) -> PathBuf {
    let common = (gitdir.parent().filter(|dir| dir.ends_with("worktrees"))).and_then(Path::parent);
    let common = common.filter(|dir| dir.join("HEAD").exists() && dir.join("objects").is_dir());
    common.unwrap_or(gitdir).to_owned()
}

/// The usual directory, and the one that core.hooksPath names.
fn hook_dirs(gitdir: &Path, tree: Option<&Path>) -> Vec<PathBuf> {
    let common = common_dir(gitdir);
    let mut files = config::user_files();
    files.extend([common.join("config"), gitdir.join("config.worktree")]);
    let settings = config::load(&files, Some(gitdir));
    let named_tree = config::last(&settings, "core", "worktree").map(|it| it.path(gitdir));
    let named = config::last(&settings, "core", "hookspath")
        .filter(|setting| !setting.value.is_empty())
        .zip(tree.or(named_tree.as_deref()))
        .map(|(setting, tree)| setting.path(tree));
    [common.join("hooks")].into_iter().chain(named).collect()
}

/// The git directories under `modules` or `worktrees`, at any depth. Notes each directory that it lists.
fn inner(gitdir: &Path, kind: &str, listed: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    let (mut found, mut ahead, mut budget) = (Vec::new(), vec![gitdir.join(kind)], MAX_LISTED);
    while let Some(dir) = ahead.pop() {
        let is_real = dir.symlink_metadata().is_ok_and(|it| it.is_dir());
        let entries = is_real.then(|| fs::read_dir(&dir).ok()).flatten();
        for entry in entries.into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            // A submodule's name may have slashes in it.
            if path.join("HEAD").symlink_metadata().is_ok() {
                ahead.extend((kind == "modules").then(|| path.join(kind)));
                found.push(path);
            } else {
                ahead.push(path);
            }
        }
        listed.push(dir);
    }
    found
}

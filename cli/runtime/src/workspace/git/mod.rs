//! Makes git work inside, and keeps the sandbox from leaving something that git would run outside.

mod audit;
mod classes;
mod config;
mod index;
mod keys;
mod linked;
mod redacted;
mod ssh;
pub mod user;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, Route, shown};
use fence_config::spec::{Mount, RunSpec, Workspace};
use fence_copy::make::Located;
use fence_core::policy::Policy;

use super::audit::{HUSKYS_HOOKS, MAX_LISTED};
use super::guards::{Guard, Guards};
use super::provided::{PLACE, Provided};
use super::shares::below;
use super::untrusted;

/// What git adds to the layout.
pub struct Plan<'a> {
    pub spec: &'a RunSpec,
    pub policy: &'a Policy,
    /// Where the sandbox has the workspace.
    pub places: &'a [PathBuf],
    pub shares: &'a mut Vec<Mount>,
    pub guards: &'a mut Guards,
    pub warnings: &'a mut Vec<String>,
    pub provided: &'a Provided,
}

#[derive(Clone, Default)]
pub struct Repositories {
    /// The workspace's own.
    pub gitdir: Option<PathBuf>,
    /// Every git directory that is known at the start, or a `.git` that leads to one, to be watched.
    pub all: Vec<PathBuf>,
}

impl<'a> Plan<'a> {
    pub fn add(&mut self, workspace: Option<&Workspace>) -> Result<Repositories, Failure> {
        let places = self.places;
        let mut trees: Vec<_> = (self.shares.iter().filter(|share| share.writable))
            .map(|share| share.source.clone())
            .collect();
        let mut found = Repositories::default();
        if let Some(workspace) = workspace {
            found.gitdir = linked::share(self, workspace, places)?;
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
            if self.guard_hooks(&gitdir, Some(&tree)) {
                found.all.push(tree.join(".git"));
            }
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

    /// Shares the files that git and ssh need of the user's, and returns the text of git's
    /// system-wide config, if it needs one. `hidden` is what `redact` hides.
    pub fn settings(
        &mut self,
        gitdir: Option<&Path>,
        hidden: &[PathBuf],
    ) -> Result<Option<Vec<u8>>, Failure> {
        self.explain_missing_repository();
        let hosts = ssh::Hosts::read(self.policy, self.spec.files.ssh_agent);
        let mut text = self.user_settings(gitdir, &hosts)?;
        text.extend(self.keep_redacted(hidden)?);
        self.ssh_files(&hosts)?;
        let system = config::line("include", None, "path", config::SYSTEM.as_bytes());
        Ok((!text.is_empty()).then(|| [system, text].concat()))
    }

    fn explain_missing_repository(&mut self) {
        let dirs = self.workspace().into_iter().flat_map(Path::ancestors);
        // A repository of dotfiles is no project, and a home is no workspace.
        let mut dirs = dirs.take_while(|dir| !paths::holds_home(dir));
        if let Some(top) = dirs.find(|dir| gitdir_of(dir).is_some())
            && self.place_of(top).is_none()
            && !self.spec.quiet
        {
            self.warnings.push(format!(
                "the workspace is only a part of the checkout {0}, so git in the sandbox finds no repository; \
                 to share it all, run fence there or pass -w {0} (--quiet silences this)",
                shown(top)
            ));
        }
    }

    fn workspace(&self) -> Option<&'a Path> {
        self.spec.files.workspace.as_ref().map(|it| &*it.path)
    }

    /// Where the sandbox sees a path of the host's, or its private copy.
    fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let shares = self.shares.iter().map(|it| (&*it.source, &it.target));
        let workspace = self.workspace().zip(self.places.first());
        (workspace.into_iter().chain(shares))
            .find_map(|(source, target)| Some(below(target, path.strip_prefix(source).ok()?)))
    }

    /// Shares a read-only file, and returns its paths on the host and in the sandbox.
    fn provide(&mut self, name: &str, contents: &[u8]) -> Result<(PathBuf, PathBuf), Failure> {
        let target = Path::new(PLACE).join(name);
        let mount = self.provided.mount(name, contents, target)?;
        self.shares.push(mount.clone());
        Ok((mount.source, mount.target))
    }

    fn can_write(&self, path: &Path) -> bool {
        (self.shares.iter()).any(|share| share.writable && path.starts_with(&share.source))
    }

    /// Returns whether some stay writable, and so have to be watched.
    fn guard_hooks(&mut self, gitdir: &Path, tree: Option<&Path>) -> bool {
        let mut must_watch = false;
        for hooks in hook_dirs(gitdir, tree) {
            let Ok(Route { end, .. }) = Route::to(&hooks) else {
                continue;
            };
            if tree.is_some_and(|tree| tree.starts_with(&end)) {
                self.warnings.push(format!(
                    "git's hooks are in {}, which stays writable",
                    shown(&end)
                ));
            } else if tree.is_some_and(|tree| is_part_of_project(&end, gitdir, tree)) {
                must_watch = true;
            } else if self.can_write(&end) || end.exists() {
                self.guards.add(end, Guard::ReadOnly);
            }
        }
        must_watch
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

/// Whether ordinary work writes these hooks: a checkout, if they are tracked, or `npm install`, if
/// they are husky's, which only run the scripts beside their directory. The audit watches them instead.
fn is_part_of_project(hooks: &Path, gitdir: &Path, tree: &Path) -> bool {
    let Some(inside) = in_work_tree(hooks, tree).filter(|_| !hooks.starts_with(gitdir)) else {
        return false;
    };
    let mut is_tracked = false;
    index::tracked(gitdir, |path| is_tracked |= path.starts_with(inside));
    is_tracked || inside.ends_with(HUSKYS_HOOKS)
}

/// The rest of a path below the top of a checkout, unless it is in a git directory.
fn in_work_tree<'a>(path: &'a Path, tree: &Path) -> Option<&'a Path> {
    let inside = path.strip_prefix(tree).ok().filter(|_| path != tree)?;
    inside.iter().all(|name| name != ".git").then_some(inside)
}

/// The repository whose checkout is `tree`, for a private copy. As for a share, one that lies
/// elsewhere must name the checkout in return.
pub fn locate(tree: &Path) -> Option<Located> {
    let gitdir =
        gitdir_of(tree).filter(|it| it.starts_with(tree) || linked::names_in_return(it, tree))?;
    let common = common_dir(&gitdir);
    let mut files = config::user_files();
    files.extend(config::files_of(&gitdir));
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
    files.extend(config::files_of(gitdir));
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

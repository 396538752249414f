//! A workspace that is a linked worktree or a submodule has its git directory elsewhere.
//!
//! The `.git` file says where, and a sandbox could have written it. So the
//! directory is shared only if it names this workspace in return.

use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{Route, shown};
use fence_config::spec::{Mount, Workspace};

use super::{Plan, common_dir, config, gitdir_of, path_in};
use crate::state::cannot_write;
use crate::workspace::guards::Guard;
use crate::workspace::provided::PLACE;
use crate::workspace::shares::{self, below, tidy};

/// Returns the git directory, if it had to be shared.
pub fn share(
    plan: &mut Plan<'_>,
    workspace: &Workspace,
    places: &[PathBuf],
) -> Result<Option<PathBuf>, Failure> {
    let (tree, pointer) = (&workspace.path, workspace.path.join(".git"));
    if !pointer.symlink_metadata().is_ok_and(|it| it.is_file()) {
        return Ok(None);
    }
    let gitdir = gitdir_of(tree);
    if gitdir.as_ref().is_some_and(|it| it.starts_with(tree)) {
        return Ok(None);
    }
    let Some((link, gitdir)) = gitdir.and_then(|it| Some((link_back(&it, tree)?, it))) else {
        plan.warnings.push(format!(
            "{} does not lead to a repository that names this workspace, so none is shared\n\
             if the checkout was moved, run `git worktree repair`; otherwise check that file before you run git",
            shown(&pointer)
        ));
        return Ok(None);
    };

    let common = common_dir(&gitdir);
    let own_part = gitdir.strip_prefix(&common).expect("it lies inside");
    for (index, place) in places.iter().enumerate() {
        // Beside the host's path, so that the pointers of further submodules hold too.
        let common_at = match shares::target(&common, &common) {
            Ok(target) if place == tree => target,
            _ => stand_in(plan, index, place, &link)?,
        };
        let gitdir_at = below(&common_at, own_part);
        let mut added = vec![Mount {
            source: common.clone(),
            target: common_at,
            writable: workspace.writable,
        }];
        let text = |prefix: &str, path: &Path| {
            [
                prefix.as_bytes(),
                path.as_os_str().as_encoded_bytes(),
                b"\n",
            ]
            .concat()
        };
        if let Link::Worktree = link {
            added.push(Mount {
                source: gitdir.clone(),
                target: gitdir_at.clone(),
                writable: workspace.writable,
            });
            // Or `git worktree prune` would find this checkout gone.
            let (name, back) = (format!("gitdir-{index}"), text("", &place.join(".git")));
            added.push(
                plan.provided
                    .mount(&name, &back, gitdir_at.join("gitdir"))?,
            );
        }
        let (name, forth) = (format!("pointer-{index}"), text("gitdir: ", &gitdir_at));
        added.push(plan.provided.mount(&name, &forth, place.join(".git"))?);
        added.retain(|new| plan.shares.iter().all(|old| old.target != new.target));
        plan.shares.extend(added);
    }
    if let Link::Worktree = link {
        for name in ["commondir", "gitdir"] {
            plan.guards.add(gitdir.join(name), Guard::ReadOnly);
        }
    }
    Ok(Some(gitdir))
}

pub fn names_in_return(gitdir: &Path, tree: &Path) -> bool {
    link_back(gitdir, tree).is_some()
}

enum Link {
    Worktree,
    /// With core.worktree as it is written.
    Submodule(PathBuf),
}

fn link_back(gitdir: &Path, tree: &Path) -> Option<Link> {
    let common = common_dir(gitdir);
    if common != gitdir {
        let agrees = path_in(&gitdir.join("gitdir"), "")? == tree.join(".git")
            && path_in(&gitdir.join("commondir"), "")? == common;
        return agrees.then_some(Link::Worktree);
    }
    let mut settings = config::read(&gitdir.join("config"))?;
    // A sparse checkout moves the setting here.
    settings.extend(config::read(&gitdir.join("config.worktree")).unwrap_or_default());
    let written = config::last(&settings, "core", "worktree")?.path("".as_ref());
    let route = Route::to(&gitdir.join(&written)).ok()?;
    // Through a link, another repository could be made to seem to name this workspace.
    let agrees = route.end == tree && route.links.is_empty() && gitdir.join("objects").is_dir();
    agrees.then_some(Link::Submodule(written))
}

/// A place for the repository, for a workspace that is not at its host path.
fn stand_in(
    plan: &mut Plan<'_>,
    index: usize,
    place: &Path,
    link: &Link,
) -> Result<PathBuf, Failure> {
    let name = format!("git-{index}");
    let base = Path::new(PLACE).join(&name);
    let Link::Submodule(written) = link else {
        return Ok(base.join(".git"));
    };
    // core.worktree is a relative path in a shared file. So the repository goes
    // deep enough for that path to stay in our directory, where it ends at a link.
    let ups = written
        .components()
        .filter(|it| *it == Component::ParentDir);
    let gitdir: PathBuf = ups.map(|_| ".git").chain([".git"]).collect();
    let end = tidy(&gitdir.join(written));
    let source = plan.provided.dir(&name)?;
    if let Some(parent) = end
        .parent()
        .filter(|_| end.is_relative() && !plan.provided.dry)
    {
        plan.provided.dir(Path::new(&name).join(parent))?;
        plan.provided.dir(Path::new(&name).join(&gitdir))?;
        symlink(place, source.join(&end)).map_err(cannot_write(&source))?;
    }
    plan.shares.push(Mount {
        source,
        target: base.clone(),
        writable: false,
    });
    Ok(base.join(gitdir))
}

//! The branch that a copy's commits go to, which is the only ref that fence writes.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use serde::{Deserialize, Serialize};

use crate::git::Git;
use crate::review::Commits;
use crate::store::{Applied, PrivateCopy};
use crate::tree::Tree;

#[derive(Clone, Serialize, Deserialize)]
pub struct Branch {
    gitdir: OsString,
    pub tree: OsString,
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Branch {
    /// It takes the run's name if it can, and else an id. It moves no branch but one that this copy
    /// has set, and that the user has left alone since.
    pub fn for_commits(
        copy: &PrivateCopy,
        commits: &Commits,
        applied: &Applied,
        scratch: &Path,
    ) -> Result<Self, Failure> {
        let about = &copy.about;
        let earlier = applied.branches.get(&commits.path).cloned();
        let fresh = about
            .name
            .iter()
            .chain(about.runs.last())
            .map(|it| (format!("fence/{it}"), None));
        let tree = Tree(copy.workspace().into()).at(&commits.path);
        let mut taken = String::new();
        for (name, from) in earlier
            .map(|(name, tip)| (name, Some(tip)))
            .into_iter()
            .chain(fresh)
        {
            let branch = Self {
                gitdir: about.repositories[commits.repository].gitdir.clone(),
                tree: tree.clone().into(),
                name,
                from,
                to: Some(commits.tip.clone()),
            };
            // git cannot have both a branch and a directory of branches by one name.
            let above = Self {
                name: "fence".to_owned(),
                ..branch.clone()
            };
            if above.look(scratch)?.0.is_some() {
                taken = above.name;
                break;
            }
            let is_valid =
                gix_validate::reference::name(branch.full_name().as_bytes().into()).is_ok();
            if is_valid && branch.obstacle(scratch)?.is_none() {
                return Ok(branch);
            }
            taken = branch.name;
        }
        Err(Failure::other(format_args!(
            "nothing was applied, because the branch {taken} is in use in {}\nrename it with `git branch -m`",
            shown(&tree)
        )))
    }

    fn full_name(&self) -> String {
        format!("refs/heads/{}", self.name)
    }

    fn git(&self, scratch: &Path) -> Git {
        Git::of_user(self.gitdir.as_ref(), self.tree.as_ref(), scratch)
    }

    /// Its commit, and whether some worktree has it checked out.
    fn look(&self, scratch: &Path) -> Result<(Option<String>, bool), Failure> {
        let (name, format) = (
            self.full_name(),
            "--format=%(refname) %(objectname) %(worktreepath)",
        );
        let listed = self.git(scratch).text(&["for-each-ref", format, &name])?;
        let line = listed
            .lines()
            .find_map(|it| it.strip_prefix(&name)?.strip_prefix(' ')?.split_once(' '));
        Ok(line.map_or((None, false), |(id, worktree)| {
            (Some(id.into()), !worktree.is_empty())
        }))
    }

    pub fn obstacle(&self, scratch: &Path) -> Result<Option<&'static str>, Failure> {
        Ok(match self.look(scratch)? {
            (id, _) if id != self.from => Some("the branch has moved"),
            (_, true) => Some("the branch is checked out"),
            _ => None,
        })
    }

    pub fn is_done(&self, scratch: &Path) -> Result<bool, Failure> {
        Ok(self.look(scratch)?.0 == self.to)
    }

    pub fn take_objects(&self, pack: &File, scratch: &Path) -> Result<(), Failure> {
        let words = ["index-pack", "--strict", "--stdin"];
        self.git(scratch).run(&words, Some(pack)).map(drop)
    }

    /// Fails unless it is at `from`.
    pub fn set(&self, scratch: &Path) -> Result<(), Failure> {
        let (name, from) = (self.full_name(), self.from.as_deref().unwrap_or_default());
        let change = match &self.to {
            Some(to) => [&name, to, from],
            None => ["-d", &name, from],
        };
        let words = [
            &["update-ref", "--no-deref", "-m", "fence apply"][..],
            &change,
        ]
        .concat();
        self.git(scratch).output(&words).map(drop)
    }
}

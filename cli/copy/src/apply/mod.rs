//! Changes the checkout: `plan` works out every step and finds the conflicts, and `journal` takes
//! all of the steps or none. An undo is planned like an apply, from the last one's steps reversed.

mod branch;
mod journal;
mod plan;
mod steps;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};

use self::branch::Branch;
use self::journal::Journal;
use self::plan::Planner;
use crate::path::RelPath;
use crate::review::{Change, Snapshot};
use crate::store::PrivateCopy;
use crate::tree::{Kind, Tree, cannot};

const MAX_WAIT: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// In one message.
const MAX_NAMED: usize = 50;

/// A workspace that no other apply is changing.
pub struct Checkout {
    tree: Tree,
    /// Holds its journals.
    dir: PathBuf,
    /// Whether an apply had been killed half way, and has now been taken back.
    pub was_restored: bool,
    _lock: File,
}

/// Steps that meet no conflict, and are yet to be taken.
pub struct Plan<'a> {
    checkout: &'a Checkout,
    journal: Journal,
}

fn journals(workspace: &Path) -> Result<PathBuf, Failure> {
    let digest = ring::digest::digest(
        &ring::digest::SHA256,
        workspace.as_os_str().as_encoded_bytes(),
    );
    let name = data_encoding::HEXLOWER.encode(digest.as_ref());
    Ok(paths::real_state_dir()?.join("applies").join(name))
}

impl Checkout {
    pub fn lock(workspace: &Path) -> Result<Self, Failure> {
        let (dir, tree) = (journals(workspace)?, Tree(workspace.to_owned()));
        tree.dir(&RelPath::default())
            .map_err(cannot("open", workspace))?;
        let lock = paths::make_private_dir(&dir).and_then(|()| File::open(&dir));
        let (lock, start) = (lock.map_err(cannot("write to", &dir))?, Instant::now());
        while let Err(error) = lock.try_lock() {
            match error {
                fs::TryLockError::Error(error) => return Err(cannot("lock", &dir)(error)),
                _ if start.elapsed() < MAX_WAIT => std::thread::sleep(LOOK_EVERY),
                _ => {
                    return Err(Failure::other(format_args!(
                        "another fence apply is at work in {}\nanswer or end that one first",
                        shown(workspace)
                    )));
                }
            }
        }
        let was_restored = journal::recover(&tree, &dir)?;
        Ok(Self {
            tree,
            dir,
            was_restored,
            _lock: lock,
        })
    }

    /// Takes back an apply that was killed half way, and says whether there was one.
    pub fn restore(workspace: &Path) -> Result<bool, Failure> {
        Ok(journal::is_under_way(&journals(workspace)?) && Self::lock(workspace)?.was_restored)
    }

    /// Whether the last apply in its workspace was from this copy.
    pub fn could_undo(copy: &PrivateCopy) -> bool {
        let last = journals(copy.workspace()).and_then(|dir| journal::last(&dir));
        last.is_ok_and(|it| it.is_some_and(|(journal, _)| journal.copy == copy.dir))
    }

    /// The nearest of `dir` and those above it that has an apply to undo or to take back.
    pub fn around(dir: &Path) -> Option<&Path> {
        dir.ancestors()
            .find(|it| journals(it).is_ok_and(|dir| journal::is_any(&dir)))
    }

    pub fn plan(&self, snapshot: &Snapshot) -> Result<Plan<'_>, Failure> {
        let late = snapshot.changed_since_shown()?;
        if !late.is_empty() {
            let lines = late.iter().map(RelPath::to_string).collect();
            let cause = "nothing was applied, because `fence diff` has not shown these as they are in the copy now";
            return Err(refusal(cause, lines).hint("run `fence diff` again, and then apply"));
        }
        let copy = snapshot.copy;
        let mut planner = Planner::new(&self.tree, &self.dir)?;
        planner.add(&snapshot.changes, &snapshot.old, &snapshot.new)?;
        let steps = planner.finish("nothing was applied, because these conflict with your checkout").map_err(|it| {
            it.hint("set your own changes aside, name the other paths, or take only the commits with --branch")
        })?;

        let (before, mut contents) = (copy.applied()?, copy.contents()?);
        let (mut after, mut branches) = (before.clone(), Vec::new());
        for commits in &snapshot.commits {
            let branch = Branch::for_commits(copy, commits, &before, &self.dir)?;
            (after.branches).insert(
                commits.path.clone(),
                (branch.name.clone(), commits.tip.clone()),
            );
            branches.push(branch);
        }
        for change in &snapshot.changes {
            let kept = change
                .new
                .map(|it| snapshot.new.get(it).copy_to(&mut contents));
            let kept = kept.transpose().map_err(cannot("write to", &copy.dir))?;
            after.files.insert(change.path.clone(), kept);
        }
        let journal = Journal::new(copy.dir.clone(), steps, branches, [before, after]);
        let checkout = self;
        Ok(Plan { checkout, journal })
    }

    /// None if there is no apply to undo.
    pub fn plan_undo(&self) -> Result<Option<Plan<'_>>, Failure> {
        let Some((last, contents)) = journal::last(&self.dir)? else {
            return Ok(None);
        };
        let mut journal = last.reversed();
        let changes = journal.steps.iter().map(|it| Change {
            path: it.path.clone(),
            old: it.from,
            new: it.to,
        });
        let mut planner = Planner::new(&self.tree, &self.dir)?;
        planner.add(&Vec::from_iter(changes), &contents, &contents)?;
        for branch in std::mem::take(&mut journal.branches) {
            match branch.obstacle(&self.dir)? {
                _ if branch.is_done(&self.dir)? => {}
                Some(why) => planner.conflicts.push(format!("{}: {why}", branch.name)),
                None => journal.branches.push(branch),
            }
        }
        journal.steps =
            planner.finish("nothing was undone, because these have changed since the apply")?;
        let checkout = self;
        Ok(Some(Plan { checkout, journal }))
    }
}

impl Plan<'_> {
    /// How many files and links it writes or removes.
    pub fn files(&self) -> usize {
        let steps = self.journal.steps.iter();
        steps
            .filter(|it| it.from.iter().chain(&it.to).any(|it| it.kind != Kind::Dir))
            .count()
    }

    /// Each branch that it sets or removes, with its repository.
    pub fn branches(&self) -> impl Iterator<Item = (&str, &Path)> {
        (self.journal.branches.iter()).map(|it| (it.name.as_str(), it.tree.as_ref()))
    }

    /// Pass the snapshot that it was planned from, unless it is an undo. No other thread may be running.
    pub fn carry_out(&self, snapshot: Option<&Snapshot>) -> Result<(), Failure> {
        let Checkout { tree, dir, .. } = self.checkout;
        // From here on, a policy that turns up in the workspace may be a sandbox's.
        fence_config::trust::note_writable(std::slice::from_ref(&tree.0))?;
        let commits = snapshot.into_iter().flat_map(|it| &it.commits);
        for (branch, commits) in self.journal.branches.iter().zip(commits) {
            branch.take_objects(&commits.pack, dir)?;
        }
        self.journal.carry_out(tree, dir)
    }
}

fn refusal(cause: &str, lines: Vec<String>) -> Failure {
    let mut failure = Failure::new(fence_protocol::exit::FOUND_SOMETHING, format!("{cause}:"));
    for line in lines.iter().take(MAX_NAMED) {
        failure = failure.hint(format_args!("  {line}"));
    }
    match lines.len().saturating_sub(MAX_NAMED) {
        0 => failure,
        more => failure.hint(format_args!("  and {more} more")),
    }
}

//! The copies that runs have left: finding one, and removing those that are not needed.

use std::cmp::Reverse;
use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_copy::apply::Checkout;
use fence_copy::review::Snapshot;
use fence_copy::{Claim, PrivateCopy};
use fence_core::text::{printable, shell_word};

use crate::messages;
use crate::state::{self, Found, remove_tree};

/// Copies with nothing left to apply are kept for `--reuse-copy`, but only the latest few.
pub const KEPT_SPENT: usize = 3;

/// The default is the latest run in this directory that has a copy, and an error if several are live.
pub fn find(selector: Option<&str>) -> Result<(Found, PrivateCopy), Failure> {
    let run = match selector {
        Some(_) => state::find(selector)?,
        None => latest_here()?,
    };
    match PrivateCopy::of_run(&run.id)? {
        Some(copy) => Ok((run, copy)),
        None => Err(has_none(&run)),
    }
}

fn latest_here() -> Result<Found, Failure> {
    let (here, with_copy) = (paths::current_dir()?, PrivateCopy::runs());
    let mut runs = state::list()?.runs;
    runs.retain(|run| with_copy.contains(&run.id) && here.starts_with(&run.project));
    let live = Vec::from_iter(
        runs.iter()
            .filter(|run| run.scratch.is_some())
            .map(Found::label),
    );
    if let [first, second, ..] = &live[..] {
        return Err(Failure::usage(format_args!(
            "{} runs with a copy are live here\nname one, such as {first} or {second}",
            live.len()
        )));
    }
    runs.into_iter().min_by_key(|run| run.scratch.is_none()).ok_or_else(|| {
        Failure::usage("no run in this directory has a private copy\nstart one with `fence run --copy`, or name one that `fence ps --all` lists")
    })
}

fn has_none(run: &Found) -> Failure {
    Failure::usage(format_args!(
        "run {} has no private copy\nit ran without --copy, or its copy has been removed",
        run.label()
    ))
}

/// Such as "2 changed files and 1 commit".
pub fn describe(snapshot: &Snapshot) -> String {
    let counts = [
        (snapshot.files().count(), "changed file"),
        (snapshot.empty_dirs().count(), "changed empty folder"),
        (snapshot.commits.iter().map(|it| it.count).sum(), "commit"),
        (snapshot.left_behind.len(), "left-out path"),
    ];
    let parts = counts.into_iter().filter(|(count, _)| *count > 0);
    match &Vec::from_iter(parts.map(|(count, noun)| counted(count, noun)))[..] {
        [] => "no changes".to_owned(),
        [only] => only.clone(),
        [first @ .., last] => format!("{} and {last}", first.join(", ")),
    }
}

/// `run` is a name or an id.
pub fn next_steps(run: &str) -> String {
    let run = printable(shell_word(run));
    format!("next: `fence diff {run}`, then `fence apply {run}` or `fence discard {run}`")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Takes back an apply that was killed half way.
pub fn restore(workspace: &Path) -> Result<(), Failure> {
    Checkout::restore(workspace).map(say_if_restored)
}

pub fn say_if_restored(was_restored: bool) {
    if was_restored {
        messages::warn("an earlier `fence apply` was killed half way, and has now been taken back");
    }
}

/// Notes whether a copy that no run has holds any work, which decides whether it may be pruned.
pub fn review(copy: &PrivateCopy) -> Result<(), Failure> {
    match Claim::on(&copy.dir)? {
        Some(claim) => copy.set_status(is_spent(copy), &claim),
        None => Ok(()),
    }
}

/// Removes a run's copy, whatever it holds and even if it is damaged.
pub fn discard(run: &Found) -> Result<(), Failure> {
    let dir = match PrivateCopy::of_run(&run.id) {
        Ok(None) => return Err(has_none(run)),
        Ok(Some(copy)) => match copy.about.runs.last().filter(|it| **it != run.id) {
            Some(later) if copy.has_work() => {
                return Err(Failure::usage(format_args!(
                    "the copy of {} went on to run {later}, and has work that is not applied\nto lose that, run `fence discard {later}`",
                    run.label()
                )));
            }
            _ => copy.dir,
        },
        Err(_) => PrivateCopy::dir_of(&run.id)?,
    };
    let claim = Claim::on(&dir)?.ok_or_else(|| {
        Failure::usage(format_args!(
            "the copy of {} is in use by a live run\nend that with `fence stop` first",
            run.label()
        ))
    })?;
    remove(&dir, &claim)
}

fn remove(dir: &Path, claim: &Claim) -> Result<(), Failure> {
    (PrivateCopy::give_up(dir, claim).and_then(|()| remove_tree(dir)))
        .map_err(|error| Failure::other(format_args!("cannot remove {}: {error}", shown(dir))))
}

/// Removes the copies that hold no work, but for the latest `kept`. Returns how many went.
pub fn remove_spent(kept: usize) -> usize {
    let mut copies = PrivateCopy::all();
    // Their runs were killed, or failed to start.
    (copies.iter().filter(|it| !it.has_status())).for_each(|it| _ = review(it));
    // After an undo, the copy is the only place that has the work.
    copies.retain(|it| !it.has_work() && !Checkout::could_undo(it));
    copies.sort_by_cached_key(|it| Reverse(it.dir.metadata().and_then(|it| it.modified()).ok()));
    let removed = copies.iter().skip(kept).filter(|copy| {
        // A run or an undo may have given it work in the meantime.
        let claim = Claim::on(&copy.dir)
            .ok()
            .flatten()
            .filter(|_| is_spent(copy));
        claim.is_some_and(|claim| {
            remove(&copy.dir, &claim)
                .inspect_err(|it| messages::warn(it))
                .is_ok()
        })
    });
    removed.count() + clear_rubbish()
}

fn is_spent(copy: &PrivateCopy) -> bool {
    super::snapshot(copy).is_ok_and(|it| it.is_spent())
}

pub fn clear_rubbish() -> usize {
    let rubbish = PrivateCopy::rubbish().into_iter();
    rubbish
        .filter(|(dir, claim)| remove(dir, claim).is_ok())
        .count()
}

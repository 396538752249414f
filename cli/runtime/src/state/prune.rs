//! Bounds what ended runs keep on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{LIVE, RUNS, ids_in, is_held, remove_tree};

const KEPT_RUNS: usize = 200;
const KEPT_BYTES: u64 = 1 << 30;
/// Weighing every run takes milliseconds, so it waits for this many more, or for one this large.
const SLACK_RUNS: usize = 50;
const LARGE_RUN: u64 = 1 << 20;

pub(super) fn if_due(state: &Path, just_ended: &Path) {
    if size(just_ended) > LARGE_RUN || ids_in(&state.join(RUNS)).count() > KEPT_RUNS + SLACK_RUNS {
        to_limits(state);
    }
}

pub(super) fn to_limits(state: &Path) {
    let mut bytes = 0;
    for (newer, dir) in ended(state).iter().enumerate() {
        bytes += size(dir);
        if newer >= KEPT_RUNS || (newer > 0 && bytes > KEPT_BYTES) {
            let _ = remove_tree(dir);
        }
    }
}

/// The directories of the runs that are not live, the latest to end first. No record is read.
pub fn ended(state: &Path) -> Vec<PathBuf> {
    let mut dirs: Vec<_> = ids_in(&state.join(RUNS))
        .filter(|id| !is_held(&state.join(LIVE).join(id)))
        .map(|id| state.join(RUNS).join(id))
        .collect();
    dirs.sort_by_cached_key(|dir| {
        let changed = dir.symlink_metadata().and_then(|it| it.modified());
        std::cmp::Reverse(changed.unwrap_or(SystemTime::UNIX_EPOCH))
    });
    dirs
}

/// A run's directory is flat.
fn size(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some(entry.metadata().ok()?.len()))
        .sum()
}

//! Bounds what ended runs keep on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{LIVE, RUNS, Record, ids_in, is_held, remove_tree};

const KEPT_RUNS: usize = 200;
/// Of runs that are neither named nor detached, however many there are that are.
const LEAST_OTHERS: usize = 25;
const KEPT_BYTES: u64 = 1 << 30;
/// Weighing every run takes milliseconds, so it waits for this many more, or for one this large.
const SLACK_RUNS: usize = 50;
const LARGE_RUN: u64 = 1 << 20;

pub(super) fn if_due(state: &Path, just_ended: &Path) {
    if size(just_ended) > LARGE_RUN || ids_in(&state.join(RUNS)).count() > KEPT_RUNS + SLACK_RUNS {
        to_limits(state);
    }
}

/// Named and detached runs are counted first, so that no number of others pushes one out.
pub(super) fn to_limits(state: &Path) {
    let all = ended(state);
    let is_lasting = |dir: &&PathBuf| {
        let record = Record::load(dir).ok().flatten();
        record.is_some_and(|it| it.detached || it.name.is_some())
    };
    let (lasting, others): (Vec<_>, Vec<_>) = all.iter().partition(is_lasting);
    let room_for_others = KEPT_RUNS.saturating_sub(lasting.len()).max(LEAST_OTHERS);
    let mut kept_bytes = 0;
    for (dirs, room) in [(lasting, KEPT_RUNS), (others, room_for_others)] {
        let mut bytes = kept_bytes;
        for (newer, dir) in dirs.into_iter().enumerate() {
            bytes += size(dir);
            if newer >= room || (*dir != all[0] && bytes > KEPT_BYTES) {
                let _ = remove_tree(dir);
            } else {
                kept_bytes = bytes;
            }
        }
    }
}

/// The directories of the runs that are not live and have no private copy, the latest to end first.
/// No record is read.
pub fn ended(state: &Path) -> Vec<PathBuf> {
    let with_copy = fence_copy::PrivateCopy::runs();
    let mut dirs: Vec<_> = ids_in(&state.join(RUNS))
        .filter(|id| !with_copy.contains(id) && !is_held(&state.join(LIVE).join(id)))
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

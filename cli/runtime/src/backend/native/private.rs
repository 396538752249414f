//! Finds the host's files that are not world-readable. A command that keeps
//! root's uid would read them as their owner.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::view::Step;

/// Their paths in the sandbox.
pub fn find(steps: &[(PathBuf, Step)]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for (at, step) in steps {
        if let Step::Show(source) | Step::Offer(source) = step {
            walk(source, at, &mut found);
        }
    }
    found
}

fn walk(source: &Path, at: &Path, found: &mut Vec<PathBuf>) {
    let Ok(metadata) = source.symlink_metadata() else {
        return;
    };
    if !is_public(&metadata) {
        found.push(at.to_owned());
    } else if metadata.is_dir() {
        for entry in fs::read_dir(source).into_iter().flatten().flatten() {
            walk(&entry.path(), &at.join(entry.file_name()), found);
        }
    }
}

pub fn is_public(metadata: &Metadata) -> bool {
    let needed = match metadata.file_type() {
        kind if kind.is_dir() => 0o005,
        kind if kind.is_file() || kind.is_symlink() => 0o004,
        // A socket or a FIFO is used by writing to it.
        _ => 0o006,
    };
    metadata.mode() & needed == needed
}

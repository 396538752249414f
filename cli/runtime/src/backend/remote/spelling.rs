//! A mount covers one spelling of a name, and a file system that ignores case, as a Mac's
//! does, answers to all the others.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_config::spec::{Mount, RunSpec};

use crate::workspace::{self, Layout};

/// Fails if a secret or a later run's policy is at stake. Otherwise it may return a warning.
pub fn check(spec: &RunSpec, layout: &Layout) -> Result<Option<String>, Failure> {
    // The state is not even to be read.
    let state = paths::real_state_dir().into_iter().map(|dir| (dir, true));
    let policies = workspace::user_policies()
        .into_iter()
        .map(|dir| (dir, false));
    for (dir, is_secret) in state.chain(policies) {
        let shares = layout.mounts.iter().filter(|it| it.writable || is_secret);
        let mut shares = shares.map(|it| &it.source);
        let reaches = |share: &Path| is_spelt_otherwise(&dir, share) || holds_unseen(share, &dir);
        if let Some(share) = shares.find(|share| reaches(share)) {
            return Err(Failure::not_enforced(format_args!(
                "the file system of {} ignores case, so fence's own {} could be reached under another spelling\n\
                 share only directories that do not hold it",
                shown(share),
                shown(&dir)
            )));
        }
    }

    let workspace = spec.files.workspace.as_ref();
    let redacted = workspace.filter(|_| !spec.files.redact.is_empty());
    let mut warning = None;
    for (share, cover, path) in covered(&layout.mounts) {
        if !is_spelt_otherwise(&path, &share.source) {
            continue;
        }
        let cause = format!("the file system of {} ignores case", shown(&share.source));
        if redacted.is_some_and(|it| path.starts_with(&it.path)) {
            return Err(Failure::not_enforced(format_args!(
                "{cause}, so a redacted file could be read under another spelling\nmove it out of the workspace, and drop `redact`"
            )));
        }
        if share.writable && cover.source == path {
            warning.get_or_insert(format!(
                "{cause}, so read-only paths such as {} may be writable under another spelling",
                shown(&path)
            ));
        }
    }
    Ok(warning)
}

/// Each share, a read-only mount inside it, and the host path that this covers.
fn covered(mounts: &[Mount]) -> impl Iterator<Item = (&Mount, &Mount, PathBuf)> {
    let covers = mounts.iter().filter(|mount| !mount.writable);
    covers.flat_map(|cover| {
        mounts.iter().filter_map(move |share| {
            let rest = cover.target.strip_prefix(&share.target).ok()?;
            Some((share, cover, share.source.join(rest)))
        })
    })
}

/// Whether any step from `share` down to `path` has a second name.
fn is_spelt_otherwise(path: &Path, share: &Path) -> bool {
    let mut steps = (path.ancestors()).take_while(|it| it.starts_with(share) && *it != share);
    steps.any(|step| {
        let name = step.file_name().unwrap_or_default();
        let text = name.to_string_lossy();
        let spellings: [OsString; 4] = [
            name.to_ascii_uppercase(),
            name.to_ascii_lowercase(),
            text.to_uppercase().into(),
            text.to_lowercase().into(),
        ];
        let mut others = spellings.into_iter().filter(|other| other != name);
        others.any(|other| {
            identity(step).is_some_and(|it| Some(it) == identity(&step.with_file_name(other)))
        })
    })
}

/// Whether `path` lies in `share` though they are spelt differently, so that no guard was set.
fn holds_unseen(share: &Path, path: &Path) -> bool {
    let same = |it| path.ancestors().any(|above| identity(above) == Some(it));
    !path.starts_with(share) && identity(share).is_some_and(same)
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()))
}

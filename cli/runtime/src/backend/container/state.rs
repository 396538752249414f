//! What the container backend keeps in the state directory: build logs and locks.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, Route, shown};
use nix::fcntl::{Flock, FlockArg};

use super::digest;
use crate::messages;

/// With its links resolved.
pub fn dir() -> Option<PathBuf> {
    Some(Route::to(&paths::state_dir()?).ok()?.end)
}

/// Tells this user's containers and images from others' on a shared engine.
pub fn id() -> String {
    digest(dir().unwrap_or_default().as_os_str().as_encoded_bytes())[..16].to_owned()
}

/// Opens a file among the build logs for appending, once no other fence has it.
pub fn lock(name: &str, held_for: &str) -> Result<(PathBuf, Flock<File>), Failure> {
    let cure = "set XDG_STATE_HOME to a directory that you can write";
    let dir = dir().ok_or_else(|| Failure::other(format_args!("there is no home\n{cure}")))?;
    let path = dir.join("builds").join(name);
    match open_locked(&path, held_for) {
        Ok(file) => Ok((path, file)),
        Err(error) => Err(Failure::other(format_args!(
            "cannot write {}: {error}\n{cure}",
            shown(&path)
        ))),
    }
}

fn open_locked(path: &Path, held_for: &str) -> io::Result<Flock<File>> {
    let parent = path.parent().unwrap_or(path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(parent)?;
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?;
    Flock::lock(file, FlockArg::LockExclusiveNonblock)
        .or_else(|(file, _)| {
            messages::debug(format_args!("waiting for {held_for}"));
            Flock::lock(file, FlockArg::LockExclusive)
        })
        .map_err(|(_, errno)| errno.into())
}

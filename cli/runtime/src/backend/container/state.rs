//! What the container backend keeps in the state directory: build logs and locks.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::real_state_dir;
use nix::fcntl::{Flock, FlockArg};

use crate::sys::files;
use crate::{messages, state};

/// Tells this user's containers and images from others' on a shared engine.
pub fn id() -> String {
    files::sha256(
        real_state_dir()
            .unwrap_or_default()
            .as_os_str()
            .as_encoded_bytes(),
    )[..16]
        .to_owned()
}

/// Opens a file among the build logs for appending, once no other fence has it.
pub fn lock(name: &str, held_for: &str) -> Result<(PathBuf, Flock<File>), Failure> {
    let dir = real_state_dir()?.join("builds");
    let path = dir.join(name);
    let file = files::make_private_dir(&dir).and_then(|()| open_locked(&path, held_for));
    file.map_err(state::cannot_write(&path))
        .map(|file| (path.clone(), file))
}

fn open_locked(path: &Path, held_for: &str) -> io::Result<Flock<File>> {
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

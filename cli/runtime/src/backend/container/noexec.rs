//! A copy of init for when the state directory is mounted noexec, which a bind mount inherits.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::Mount;
use fence_config::trust::once_writable_around;
use fence_protocol::handover::{DIR, INIT_NAME};
use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::TempDir;

use super::request;
use crate::backend::INIT_BINARY;
use crate::state::Run;
use crate::sys::files::set_mode;

const TEMPORARY_DIRS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Dropping it removes the copy, which a container that has started keeps.
pub struct InitCopy {
    dir: TempDir,
}

pub fn is_noexec(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOEXEC))
}

impl InitCopy {
    pub fn if_needed(run: &Run) -> Result<Option<Self>, Failure> {
        if !is_noexec(&run.scratch) {
            return Ok(None);
        }
        // The runtime directory first, since no sandbox is likely to have it mounted.
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let places = runtime.into_iter().chain(TEMPORARY_DIRS.map(PathBuf::from));
        // A sandbox that can write there could replace the copy before the container starts.
        let is_exposed = |place: &Path| once_writable_around(&place.join(INIT_NAME)).is_some();
        let places = places
            .filter(|it| it.is_absolute())
            .flat_map(|it| it.canonicalize());
        let mut usable = places.filter(|place| !is_noexec(place) && !is_exposed(place));
        let copy = usable.find_map(|place| Self::write_in(&place).ok());
        copy.map(Some).ok_or_else(|| {
            Failure::not_enforced(format_args!(
                "the container cannot run fence's init: {} is mounted noexec, and $XDG_RUNTIME_DIR, {} are noexec, not writable, or shared with a sandbox\n\
                 set XDG_STATE_HOME to a directory from which programs can run, or use the native backend",
                shown(&run.scratch),
                TEMPORARY_DIRS.join(", ")
            ))
        })
    }

    fn write_in(place: &Path) -> io::Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("fence-init-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(place)?;
        let file = dir.path().join(INIT_NAME);
        fs::write(&file, INIT_BINARY)?;
        set_mode(file, 0o555)?;
        Ok(Self { dir })
    }

    /// Over init in both places where the container has the run's directory.
    pub fn mounts(&self, run: &Run) -> [Mount; 2] {
        [DIR, &request::init_dir(&run.id)].map(|place| Mount {
            source: self.dir.path().join(INIT_NAME),
            target: Path::new(place).join(INIT_NAME),
            writable: false,
        })
    }
}

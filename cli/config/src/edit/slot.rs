//! A place for a file in a directory that a sandbox can write. The directory is held
//! open and the file is replaced by a rename, so no link is followed, whenever it is planted.

use std::ffi::OsString;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use fence_core::allowfile::MAX_BYTES;
use nix::fcntl::{Flock, FlockArg, OFlag};
use nix::unistd::geteuid;

use super::EditError;
use crate::failure::Failure;
use crate::files;
use crate::paths::{self, open_without_links, shown};

pub struct Slot {
    dir: File,
    name: OsString,
}

/// Two edits at once would lose one. The lock is where no sandbox can hold it.
pub fn take_turn() -> Result<Flock<File>, Failure> {
    let dir = paths::real_state_dir()?;
    let locked = (|| {
        paths::make_private_dir(&dir)?;
        let file = File::create(dir.join("edit.lock"))?;
        Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| io::Error::from(errno))
    })();
    locked.map_err(|error| Failure::other(format_args!("cannot lock {}: {error}", shown(&dir))))
}

impl Slot {
    /// Fails if the file could not be written, or is there and is not a regular one.
    pub fn open(path: &Path) -> Result<Self, EditError> {
        let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(EditError::Unfit("a directory"));
        };
        let dir = open_without_links(dir, paths::PIN | OFlag::O_DIRECTORY)?;
        let slot = Self {
            dir: dir.into(),
            name: name.to_owned(),
        };
        match slot.path().symlink_metadata() {
            Ok(found) if found.is_symlink() => return Err(EditError::Unfit("a symbolic link")),
            Ok(found) if !found.is_file() => return Err(EditError::Unfit("not a regular file")),
            Ok(found) if found.permissions().readonly() => {
                return Err(EditError::Unfit("read-only"));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        tempfile::tempfile_in(slot.dir_path())?;
        Ok(slot)
    }

    pub fn open_making_parents(path: &Path) -> Result<Self, EditError> {
        if let Some(dir) = path.parent().filter(|dir| dir.symlink_metadata().is_err()) {
            let above = Self::open_making_parents(dir)?;
            std::fs::create_dir(above.path())?;
            let made = above.open_file()?;
            hand_over(&made, &above.dir.metadata()?);
        }
        Self::open(path)
    }

    /// Nothing, if there is no file yet.
    pub fn read(&self) -> Result<Vec<u8>, EditError> {
        let file = match self.open_file() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?,
        };
        let found = file.metadata()?;
        if !found.is_file() || found.len() > MAX_BYTES as u64 {
            return Err(EditError::Unfit("not a file of up to 16 MiB"));
        }
        Ok(files::read_up_to(file, files::PAST_THE_LIMIT)?)
    }

    /// All or nothing. The file keeps its mode and owner.
    pub fn replace(&self, bytes: &[u8]) -> Result<(), EditError> {
        let old = self.path().symlink_metadata().ok();
        let old = old.filter(Metadata::is_file);
        let mut new = tempfile::Builder::new()
            .prefix(".fence-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(self.dir_path())?;
        if let Some(old) = &old {
            let mode = Permissions::from_mode(old.mode() & 0o777);
            new.as_file().set_permissions(mode)?;
        }
        hand_over(new.as_file(), &old.map_or(self.dir.metadata(), Ok)?);
        new.as_file_mut().write_all(bytes)?;
        new.as_file().sync_all()?;
        new.persist(self.path()).map_err(io::Error::from)?;
        Ok(())
    }

    fn open_file(&self) -> io::Result<File> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        (File::options().read(true).custom_flags(flags)).open(self.path())
    }

    fn dir_path(&self) -> PathBuf {
        fence_protocol::held::path(&self.dir)
    }

    fn path(&self) -> PathBuf {
        self.dir_path().join(&self.name)
    }
}

/// Under sudo, a user's project must not fill with root's files. Not every file system has owners.
fn hand_over(file: &File, like: &Metadata) {
    if geteuid().is_root() {
        let _ = fchown(file, Some(like.uid()), Some(like.gid()));
    }
}

pub(super) fn cause(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ELOOP) => "a symbolic link is on the way to it".to_owned(),
        Some(_) => error.to_string(),
        // tempfile would name its own path.
        None => error.kind().to_string(),
    }
}

//! Reads and makes files where a sandbox may have planted a link or a FIFO.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use fence_config::paths::{PIN, open_without_links};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

const MAX_FILE: u64 = 4 << 20;

/// A regular file of a sane size, with no link on the way to it.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    if !path.symlink_metadata()?.is_file() {
        return Err(ErrorKind::InvalidInput.into());
    }
    let file = open_without_links(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?;
    let mut bytes = Vec::new();
    File::from(file)
        .take(MAX_FILE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}

/// Makes a directory or an empty file, and its parents, unless it is there.
/// A link on the way is `ELOOP`. What root makes goes to the parent's owner.
pub fn make(path: &Path, directory: bool) -> io::Result<Metadata> {
    let found = || File::from(open_without_links(path, PIN)?).metadata();
    let (above, name) = match (found(), path.parent(), path.file_name()) {
        (Err(error), Some(above), Some(name)) if error.kind() == ErrorKind::NotFound => {
            (above, name)
        }
        (result, ..) => return result,
    };
    let owner = make(above, true)?;
    let parent = open_without_links(above, PIN)?;
    let flags = OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let made = if directory {
        mkdirat(&parent, name, Mode::from_bits_truncate(0o755))
            .and_then(|()| openat(&parent, name, flags | OFlag::O_DIRECTORY, Mode::empty()))
    } else {
        let flags = flags | OFlag::O_CREAT | OFlag::O_EXCL;
        openat(&parent, name, flags, Mode::from_bits_truncate(0o644))
    };
    match made {
        Ok(made) if geteuid().is_root() => fchown(made, Some(owner.uid()), Some(owner.gid()))?,
        // Another run was quicker.
        Ok(_) | Err(Errno::EEXIST) => {}
        Err(errno) => return Err(errno.into()),
    }
    found()
}

/// Puts a private file in the place of whatever has that name, all at once, and makes its parents.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (above, name) = (path.parent().zip(path.file_name())).ok_or(ErrorKind::InvalidInput)?;
    let owner = make(above, true)?;
    let parent = open_without_links(above, PIN)?;
    let draft = format!(".fence-{}", crate::state::random_id()?);
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(openat(
        &parent,
        &*draft,
        flags,
        Mode::from_bits_truncate(0o600),
    )?);
    let mut finish = || {
        if geteuid().is_root() {
            fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
        }
        file.write_all(bytes)?;
        io::Result::Ok(renameat(&parent, &*draft, &parent, name)?)
    };
    finish().inspect_err(|_| _ = unlinkat(&parent, &*draft, UnlinkatFlags::NoRemoveDir))
}

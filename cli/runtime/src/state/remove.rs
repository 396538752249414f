//! Removes a tree that a sandbox has written. It may hold links, directories that
//! are closed to their owner (Go's module cache has them), and any depth of nesting.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// Each level holds a descriptor. What lies deeper is moved to the top, and removed from there.
const MAX_DEPTH: usize = 64;

/// Follows no link at or below `path`. It is no error if nothing is there.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    loop {
        let mut moved = false;
        match remove(AT_FDCWD, &path, None, 0, &mut moved) {
            Err(error) if moved && error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            result => return result,
        }
    }
}

fn remove(
    parent: BorrowedFd<'_>,
    name: &CStr,
    top: Option<BorrowedFd<'_>>,
    depth: usize,
    moved: &mut bool,
) -> io::Result<()> {
    match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
        Ok(()) | Err(Errno::ENOENT) => return Ok(()),
        Err(Errno::EISDIR) => {}
        // How other systems say the same.
        Err(Errno::EPERM) if !cfg!(target_os = "linux") => {}
        Err(errno) => return Err(errno.into()),
    }
    // If this fails and it matters, a later step says so.
    let _ = fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink);
    if let Some(top) = top.filter(|_| depth == MAX_DEPTH) {
        renameat(parent, name, top, super::random_id()?.as_str())?;
        *moved = true;
        return Ok(());
    }
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut dir = Dir::openat(parent, name, flags, Mode::empty())?;
    let own = dir.as_fd().try_clone_to_owned()?;
    for entry in dir.iter() {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            let top = top.or(Some(own.as_fd()));
            remove(own.as_fd(), entry.file_name(), top, depth + 1, moved)?;
        }
    }
    Ok(unlinkat(parent, name, UnlinkatFlags::RemoveDir)?)
}

//! Reads a tree in which anything may be a link or a FIFO, and may become one at any moment.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{open_without_links, shown};
use nix::fcntl::OFlag;
use rustix::fs::{AtFlags, Dir, FileType, readlinkat, statat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::path::RelPath;

/// In one walk.
pub const MAX_ENTRIES: usize = 5_000_000;
pub const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Link,
    Dir,
    /// A FIFO, a socket or a device.
    Special,
}

#[derive(Clone, Copy)]
pub struct Stat {
    pub kind: Kind,
    /// Only the nine permission bits.
    pub mode: u32,
    pub len: u64,
    pub modified: (i64, i64),
    pub stamp: Stamp,
}

/// Differs after any change to a file. A sandbox cannot set either part.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    pub changed: (i64, i64),
}

impl From<rustix::fs::Stat> for Stat {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn from(it: rustix::fs::Stat) -> Self {
        Self {
            kind: match FileType::from_raw_mode(it.st_mode) {
                FileType::RegularFile => Kind::File,
                FileType::Symlink => Kind::Link,
                FileType::Directory => Kind::Dir,
                _ => Kind::Special,
            },
            mode: it.st_mode as u32 & 0o777,
            len: it.st_size as u64,
            modified: (it.st_mtime as i64, it.st_mtime_nsec as i64),
            stamp: Stamp {
                inode: it.st_ino as u64,
                changed: (it.st_ctime as i64, it.st_ctime_nsec as i64),
            },
        }
    }
}

impl Stat {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(rustix::fs::fstat(file)?.into())
    }
}

/// A directory, by a path with no links in it.
#[derive(Clone)]
pub struct Tree(pub PathBuf);

impl Tree {
    pub fn at(&self, path: &RelPath) -> PathBuf {
        match path.is_top() {
            true => self.0.clone(),
            false => self.0.join(path.as_path()),
        }
    }

    pub fn dir(&self, path: &RelPath) -> io::Result<OwnedFd> {
        open_without_links(&self.at(path), OFlag::O_RDONLY | OFlag::O_DIRECTORY)
    }

    /// Only a regular file.
    pub fn open(&self, path: &RelPath) -> io::Result<(File, Stat)> {
        let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file = File::from(open_without_links(&self.at(path), flags)?);
        match Stat::of(&file)? {
            stat if stat.kind == Kind::File => Ok((file, stat)),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    pub fn read(&self, path: &RelPath, limit: u64) -> io::Result<Vec<u8>> {
        fence_config::files::read_up_to(self.open(path)?.0, limit)
    }

    pub fn read_link(&self, path: &RelPath) -> io::Result<Vec<u8>> {
        Ok(readlinkat(self.dir(&path.parent())?, path.name(), Vec::new())?.into_bytes())
    }

    /// None if it is missing, or lies behind something that is not a directory.
    pub fn stat(&self, path: &RelPath) -> io::Result<Option<Stat>> {
        let found = (self.dir(&path.parent()))
            .and_then(|dir| Ok(statat(dir, path.name(), AtFlags::SYMLINK_NOFOLLOW)?));
        match found {
            Ok(stat) => Ok(Some(stat.into())),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A directory's entries, in no order. Each is taken from `budget`.
    pub fn list(&self, path: &RelPath, budget: &mut usize) -> io::Result<Vec<(RelPath, Stat)>> {
        let (mut dir, mut entries) = (Dir::new(self.dir(path)?)?, Vec::new());
        while let Some(entry) = dir.read() {
            let entry = entry?;
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            *budget = (budget.checked_sub(1)).ok_or(ErrorKind::QuotaExceeded)?;
            match statat(dir.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => entries.push((path.join(name.to_bytes()), stat.into())),
                Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(entries)
    }

    /// Visits all that lies below `top`, a directory before its contents.
    pub fn walk(
        &self,
        top: &RelPath,
        mut budget: usize,
        mut visit: impl FnMut(&RelPath, &Stat) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut ahead = vec![top.clone()];
        while let Some(dir) = ahead.pop() {
            let entries = match self.list(&dir, &mut budget) {
                Err(error) if is_absent(&error) => continue,
                entries => entries?,
            };
            for (path, stat) in entries {
                visit(&path, &stat)?;
                ahead.extend((stat.kind == Kind::Dir).then_some(path));
            }
        }
        Ok(())
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// As in `cannot("read", path)`.
pub fn cannot<E: Into<io::Error>>(verb: &str, path: &Path) -> impl Fn(E) -> Failure {
    move |error| Failure::other(format!("cannot {verb} {}: {}", shown(path), error.into()))
}

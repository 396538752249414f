//! The kernel's descriptor-based mount calls.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

/// The soft and hard limits on open files that fence was started with.
static CALLERS_LIMITS: OnceLock<(u64, u64)> = OnceLock::new();

/// Each tree holds a descriptor, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    if let Ok(limits @ (_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        CALLERS_LIMITS.get_or_init(|| limits);
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// The command gets the caller's own limit: programs that use `select` depend on it.
pub fn restore_descriptor_limit() -> nix::Result<()> {
    (CALLERS_LIMITS.get()).map_or(Ok(()), |&(soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard)
    })
}

/// A copy of the mounts at and below a path, not yet attached anywhere.
pub struct Tree(OwnedFd);

impl Tree {
    pub fn copy(path: &Path) -> io::Result<Self> {
        Self::open(CWD, path, OpenTreeFlags::empty())
    }

    /// For a path that had no links in it, and where a live sandbox could since have put one.
    pub fn copy_without_links(path: &Path) -> io::Result<Self> {
        let place = fence_config::paths::open_without_links(path, OFlag::O_PATH)?;
        Self::open(place.as_fd(), Path::new(""), OpenTreeFlags::AT_EMPTY_PATH)
    }

    fn open(from: BorrowedFd<'_>, path: &Path, flags: OpenTreeFlags) -> io::Result<Self> {
        let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
        let flags = flags | copy | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        Ok(Self(open_tree(from, path, flags)?))
    }

    /// Sets `MOUNT_ATTR_*` flags on every mount in the tree, and cuts it off from the host's later mounts.
    pub fn restrict(&self, flags: u64) -> io::Result<()> {
        self.set(flags, 0)
    }

    /// Shows each file's owner as the id that it maps to in `namespace`.
    pub fn map_ids(&self, namespace: BorrowedFd<'_>) -> io::Result<()> {
        self.set(libc::MOUNT_ATTR_IDMAP, namespace.as_raw_fd() as u64)
    }

    pub fn is_dir(&self) -> io::Result<bool> {
        Ok(nix::sys::stat::fstat(&self.0)?.st_mode & libc::S_IFMT == libc::S_IFDIR)
    }

    pub fn attach(&self, at: &Path) -> io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
        Ok(move_mount(&self.0, "", CWD, at, flags)?)
    }

    /// Neither nix nor rustix has `mount_setattr`.
    fn set(&self, attr_set: u64, userns_fd: u64) -> io::Result<()> {
        let attributes = libc::mount_attr {
            attr_set,
            attr_clr: 0,
            propagation: libc::MS_PRIVATE,
            userns_fd,
        };
        let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        // SAFETY: the kernel reads `attributes`, whose size it is given.
        let status = unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                self.0.as_raw_fd(),
                c"".as_ptr(),
                flags,
                &attributes,
                size_of_val(&attributes),
            )
        };
        Ok(Errno::result(status).map(drop)?)
    }
}

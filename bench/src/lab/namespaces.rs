//! Making the lab's namespaces, and getting into them.
//!
//! A process with threads cannot enter a user namespace, so whatever must happen inside is done by
//! a short-lived child that shares the caller's memory and descriptor table. The sockets that it
//! opens are simply there when it has gone.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use fence_init::capabilities::{self, CapabilitySet};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, clone, setns, unshare};
use nix::sys::wait::waitpid;
use nix::unistd::{Gid, Pid, Uid, getegid, geteuid, setgid, setuid};

use super::Stack;

const CHILD_STACK: usize = 256 * 1024;
const NONE: Option<&str> = None;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Internet,
}

/// Whom a command runs as. No account needs to exist.
#[derive(Clone, Debug)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

pub(super) struct Namespaces {
    /// Root needs none, and without one it stays the real root for the commands that it starts.
    user: Option<File>,
    mount: File,
    host: File,
    internet: File,
}

impl Namespaces {
    /// Each file in `etc` covers its namesake in the host's /etc.
    pub fn new(etc: &Path) -> io::Result<Self> {
        in_child(|| {
            let user = (!geteuid().is_root())
                .then(new_user_namespace)
                .transpose()?;
            let internet = new_network()?;
            let host = new_network()?;
            let mount = new_mounts(etc)?;
            Ok(Self {
                user,
                mount,
                host,
                internet,
            })
        })
        .map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot make the lab's namespaces: {error}"),
            )
        })
    }

    pub fn on_this_machine() -> io::Result<Self> {
        Ok(Self {
            user: None,
            mount: File::open("/proc/self/ns/mnt")?,
            host: File::open("/proc/self/ns/net")?,
            internet: in_child(new_network)?,
        })
    }

    pub fn network(&self, side: Side) -> BorrowedFd<'_> {
        match side {
            Side::Host => self.host.as_fd(),
            Side::Internet => self.internet.as_fd(),
        }
    }

    /// Runs `work` in one side's network. It must be brief, and start no thread or process.
    pub fn inside<T>(&self, side: Side, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        in_child(|| {
            self.enter(side)?;
            work()
        })
    }

    pub fn bind_mount(&self, source: &Path, target: &Path) -> io::Result<()> {
        self.inside(Side::Host, || {
            setns(&self.mount, CloneFlags::CLONE_NEWNS)?;
            Ok(mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)?)
        })
    }

    pub fn command(self: &Arc<Self>, program: &OsStr, user: Option<User>) -> Command {
        let namespaces = Arc::clone(self);
        let mut command = Command::new(program);
        // SAFETY: the closure only makes system calls; it neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                namespaces.enter(Side::Host)?;
                namespaces.enter_mounts()?;
                Ok(user.as_ref().map_or(Ok(()), become_user)?)
            });
        }
        command
    }

    fn enter(&self, side: Side) -> nix::Result<()> {
        if let Some(user) = &self.user {
            setns(user, CloneFlags::CLONE_NEWUSER)?;
        }
        setns(self.network(side), CloneFlags::CLONE_NEWNET)
    }

    /// Joining a mount namespace moves a process to its root, so this finds the way back.
    fn enter_mounts(&self) -> nix::Result<()> {
        let mut directory = [0; libc::PATH_MAX as usize];
        // SAFETY: the buffer is as long as stated.
        if unsafe { libc::getcwd(directory.as_mut_ptr(), directory.len()) }.is_null() {
            return Err(Errno::last());
        }
        setns(&self.mount, CloneFlags::CLONE_NEWNS)?;
        // SAFETY: getcwd left a terminated string in the buffer.
        Errno::result(unsafe { libc::chdir(directory.as_ptr()) }).map(drop)
    }
}

/// Runs `work` in the network of one of the caller's processes, on the terms of `inside`.
pub(crate) fn inside_process<T>(pid: Pid, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let network = File::open(format!("/proc/{pid}/ns/net"))?;
    // SAFETY: the request takes no argument, and returns a new descriptor.
    let owner = unsafe {
        let owner = libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS);
        OwnedFd::from_raw_fd(Errno::result(owner)?)
    };
    in_child(|| {
        if !geteuid().is_root() {
            setns(&owner, CloneFlags::CLONE_NEWUSER)?;
        }
        setns(&network, CloneFlags::CLONE_NEWNET)?;
        work()
    })
}

/// Carries `CAP_NET_ADMIN`, which joining the lab's user namespace gave, across an exec.
pub(super) fn keep_net_admin() -> io::Result<()> {
    if !geteuid().is_root() {
        capabilities::keep_only(CapabilitySet::NET_ADMIN, true)?;
    }
    Ok(())
}

fn become_user(user: &User) -> nix::Result<()> {
    // SAFETY: the pointer and the length are those of one slice.
    Errno::result(unsafe { libc::setgroups(user.groups.len(), user.groups.as_ptr()) })?;
    setgid(Gid::from_raw(user.gid))?;
    setuid(Uid::from_raw(user.uid))
}

/// The caller keeps its own ids, so commands lose the namespace's capabilities at exec.
fn new_user_namespace() -> io::Result<File> {
    let (uid, gid) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    File::open("/proc/self/ns/user")
}

fn new_network() -> io::Result<File> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    // Duplicate address detection would keep IPv6 unusable for the first second.
    if Stack::of_kernel() == Stack::Dual {
        fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0")?;
    }
    File::open("/proc/self/ns/net")
}

fn new_mounts(etc: &Path) -> io::Result<File> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    // Not private: that would keep alive the copies of what others unmount, such as containers.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    for entry in fs::read_dir(etc)? {
        let entry = entry?;
        let target = Path::new("/etc").join(entry.file_name());
        if target.exists() {
            mount(Some(&entry.path()), &target, NONE, MsFlags::MS_BIND, NONE)?;
        }
    }
    // glibc asks nscd first, which would look names up outside the lab.
    if Path::new("/run/nscd").exists() {
        mount(
            Some("tmpfs"),
            "/run/nscd",
            Some("tmpfs"),
            MsFlags::empty(),
            NONE,
        )?;
    }
    File::open("/proc/self/ns/mnt")
}

/// Runs `work` in a process that has namespaces of its own, and everything else in common.
fn in_child<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut work = Some(work);
    let mut result = None;
    let mut stack = vec![0; CHILD_STACK];
    let body = Box::new(|| {
        result = work.take().map(|work| work());
        0
    });
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK | CloneFlags::CLONE_FILES;
    // SAFETY: this thread sleeps until the child has exited, so the child alone uses its borrows
    // and its thread-local storage. The work is a few shallow calls, far within the stack.
    let child = unsafe { clone(body, &mut stack, flags, Some(libc::SIGCHLD)) }?;
    while waitpid(child, None) == Err(Errno::EINTR) {}
    result.unwrap_or_else(|| Err(io::Error::other("the child process was killed")))
}

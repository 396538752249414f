//! A run's processes, held so that a reused pid is never signalled.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};

use fence_protocol::channel::retry;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    /// In clock ticks since boot.
    start_time: u64,
    pid_namespace: u64,
}

impl Identity {
    pub fn own() -> Option<Self> {
        Self::of(std::process::id())
    }

    fn of(pid: u32) -> Option<Self> {
        Some(Self {
            pid,
            start_time: stat_field(pid, START_TIME)?,
            // The one in which `pid` has this meaning.
            pid_namespace: fs::metadata("/proc/self/ns/pid").ok()?.ino(),
        })
    }

    /// Nothing, if the pid is now another's or nobody's.
    pub fn hold(&self) -> Option<Process> {
        // Held first and compared after, so that the pid cannot change hands in between.
        Process::open(self.pid).filter(|_| Self::of(self.pid).as_ref() == Some(self))
    }
}

/// Fields of /proc/PID/stat, as proc_pid_stat(5) numbers them.
const PARENT: usize = 4;
const START_TIME: usize = 22;

/// Every process that the caller may see.
pub fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn parent_of(pid: u32) -> Option<u32> {
    stat_field(pid, PARENT)?.try_into().ok()
}

fn stat_field(pid: u32, number: usize) -> Option<u64> {
    let stat = super::files::text(format!("/proc/{pid}/stat"));
    // The second field is a name, which may hold anything.
    let (_, rest) = stat.rsplit_once(") ")?;
    rest.split(' ').nth(number - 3)?.parse().ok()
}

pub struct Process {
    pid: u32,
    fd: OwnedFd,
}

impl Process {
    fn open(pid: u32) -> Option<Self> {
        let fd = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid, fd })
    }

    /// It is no error if the process has ended.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match pidfd_send_signal(&self.fd, signal) {
            Err(rustix::io::Errno::SRCH) => Ok(()),
            sent => Ok(sent?),
        }
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        let mut watched = [PollFd::new(self.fd.as_fd(), PollFlags::POLLIN)];
        retry(|| poll(&mut watched, timeout)).is_ok_and(|ready| ready > 0)
    }

    pub fn children(&self) -> Vec<Self> {
        let is_child = |pid: u32| parent_of(pid) == Some(self.pid);
        let children = pids()
            .filter(|&pid| is_child(pid))
            .filter_map(|pid| Self::open(pid).filter(|_| is_child(pid)))
            .collect();
        // Only while this one lives does its pid mean it.
        match self.ends_within(Duration::ZERO) {
            true => Vec::new(),
            false => children,
        }
    }

    pub fn is_init(&self) -> bool {
        fs::read(format!("/proc/{}/cmdline", self.pid))
            .is_ok_and(|words| words.starts_with(b"fence-init\0"))
    }
}

//! One run's cgroup in one hierarchy. The run holds a lock on it; one without is a leftover.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use fence_config::paths::shown;
use fence_config::spec::Effective;
use fence_protocol::{Context, StepError};
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::Pid;

use super::Resource;
use super::hierarchy::Version;
use crate::state::{is_id, lock};
use crate::sys::files::text;

const PREFIX: &str = "fence-";
const PERIOD_US: u64 = 100_000;
/// How often another run's sweep may take the new group before its lock is on.
const MAX_TRIES: usize = 5;

pub struct Group {
    dir: PathBuf,
    version: Version,
    init: Pid,
    /// Under cgroup v1, the `tasks` file, by which init is to join.
    pub tasks_file: Option<File>,
    _lock: Flock<File>,
}

impl Group {
    /// To move another process, the kernel waits ten milliseconds or more. Under cgroup v1 a thread
    /// can move itself at once, so there init is left to do that.
    pub fn make(parent: &Path, version: Version, run: &str, init: Pid) -> Result<Self, StepError> {
        let dir = parent.join(format!("{PREFIX}{run}"));
        for _ in 0..MAX_TRIES {
            fs::create_dir(&dir).context(format_args!("making {}", shown(&dir)))?;
            if let Ok(held) = lock(&dir, FlockArg::LockExclusive)
                && dir.exists()
            {
                let mut group = Self {
                    dir,
                    version,
                    init,
                    tasks_file: None,
                    _lock: held,
                };
                match version {
                    Version::V1 => {
                        let tasks = File::options().write(true).open(group.dir.join("tasks"));
                        let what = format_args!("opening {}", shown(&group.dir));
                        group.tasks_file = Some(tasks.context(what)?);
                    }
                    Version::V2 => write(&group.dir, "cgroup.procs", init)?,
                }
                return Ok(group);
            }
        }
        Err(format!("something keeps removing {}", shown(&dir)).into())
    }

    /// Moves init there after all, if it has not joined.
    pub fn confirm(&self) -> Result<(), StepError> {
        let members = text(self.dir.join("cgroup.procs"));
        match members.lines().any(|it| it == self.init.to_string()) {
            true => Ok(()),
            false => write(&self.dir, "cgroup.procs", self.init),
        }
    }

    pub fn is_in(&self, parent: &Path) -> bool {
        self.dir.parent() == Some(parent)
    }

    pub fn limit(&self, resource: Resource, values: &Effective) -> Result<(), StepError> {
        let set = |file, value: &dyn Display| write(&self.dir, file, value);
        let quota = (values.cpus * PERIOD_US as f64) as u64;
        let no_swap = |file, value: u64| match self.dir.join(file).exists() {
            true => set(file, &value),
            false if text("/proc/swaps").lines().count() <= 1 => Ok(()),
            false => Err(
                "the host has swap and does not account for it (boot with swapaccount=1)".into(),
            ),
        };
        match (resource, self.version) {
            (Resource::Memory, Version::V1) => {
                // The parent's choice is inherited, and may be to freeze a process at the limit.
                let _ = set("memory.oom_control", &0);
                set("memory.limit_in_bytes", &values.memory)?;
                // This one counts memory and swap together.
                no_swap("memory.memsw.limit_in_bytes", values.memory)
            }
            (Resource::Memory, Version::V2) => {
                set("memory.max", &values.memory)?;
                no_swap("memory.swap.max", 0)
            }
            (Resource::Cpus, Version::V1) => {
                set("cpu.cfs_period_us", &PERIOD_US)?;
                set("cpu.cfs_quota_us", &quota)
            }
            (Resource::Cpus, Version::V2) => set("cpu.max", &format_args!("{quota} {PERIOD_US}")),
            (Resource::Pids, _) => set("pids.max", &values.pids),
        }
    }

    pub fn memory_kills(&self) -> u64 {
        let events = text(self.dir.join(match self.version {
            Version::V1 => "memory.oom_control",
            Version::V2 => "memory.events",
        }));
        fence_init::memory::kills(&events)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // init is still inside only if a later limit failed, and then it has started nothing.
        if fs::remove_dir(&self.dir).is_err()
            && text(self.dir.join("cgroup.procs")).trim() == self.init.to_string()
        {
            let _ = write(&self.dir.join(".."), "cgroup.procs", self.init);
            let _ = fs::remove_dir(&self.dir);
        }
    }
}

/// Creates nothing: a file that the kernel does not offer is a limit that does not hold.
pub fn write(dir: &Path, file: &str, value: impl Display) -> Result<(), StepError> {
    let (path, value) = (dir.join(file), value.to_string());
    (File::options().write(true).open(&path))
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .context(format_args!("writing {value} to {}", shown(&path)))
}

/// The kernel refuses to remove a cgroup that has a process in it.
pub fn sweep(parent: &Path) -> usize {
    let is_ours = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        (name.to_str().and_then(|name| name.strip_prefix(PREFIX))).is_some_and(is_id)
    };
    let remove = |dir: &PathBuf| {
        lock(dir, FlockArg::LockExclusiveNonblock).is_ok_and(|_held| fs::remove_dir(dir).is_ok())
    };
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter(is_ours)
        .map(|entry| entry.path())
        .filter(remove)
        .count()
}

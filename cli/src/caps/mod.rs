//! Hard caps on memory, processor time and processes.
//!
//! Memory and processor time need a cgroup. Processes are capped by RLIMIT_NPROC
//! where that binds, since it costs nothing, and by a cgroup otherwise.

mod group;
mod hierarchy;
mod nproc;
mod scope;
mod unified;

use std::path::PathBuf;

use nix::unistd::{Pid, geteuid};

use self::group::Group;
use self::hierarchy::{Hierarchies, Version};
use self::unified::{Room, Way};
use crate::backend::container::Enforces;
use crate::failure::Failure;
use crate::spec::Limits;
pub use crate::spec::{Effective, default_memory, effective};
use crate::{output, table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    Memory,
    Cpus,
    Pids,
}

impl Cap {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Cpus, Self::Pids];

    /// As in its flag.
    pub fn name(self) -> &'static str {
        ["memory", "cpus", "pids"][self as usize]
    }

    fn controller(self) -> &'static str {
        ["memory", "cpu", "pids"][self as usize]
    }

    pub fn is_asked(self, caps: &Limits) -> bool {
        [
            caps.memory.is_some(),
            caps.cpus.is_some(),
            caps.pids.is_some(),
        ][self as usize]
    }

    pub fn is_among(self, engine: Enforces) -> bool {
        [engine.memory, engine.cpus, engine.pids][self as usize]
    }

    /// In bytes, cores or processes.
    fn amount(self, caps: &Limits) -> f64 {
        let values = effective(caps);
        [values.memory as f64, values.cpus, values.pids as f64][self as usize]
    }

    fn format(self, amount: f64) -> String {
        match self {
            Self::Memory => table::bytes(amount as u64),
            Self::Cpus | Self::Pids => amount.to_string(),
        }
    }

    pub fn shown(self, caps: &Limits) -> String {
        self.format(self.amount(caps))
    }

    fn lower_outer_limit(self, caps: &Limits, hierarchies: &Hierarchies) -> Option<f64> {
        let outer = hierarchies.own(self).ok()?.outer_limit(self);
        outer.filter(|outer| *outer < self.amount(caps))
    }

    /// The limit of the caller's own cgroup, if a native sandbox would meet that one first.
    pub fn shown_outer_limit(self, caps: &Limits) -> Option<String> {
        let outer = self.lower_outer_limit(caps, &Hierarchies::read());
        outer.map(|amount| self.format(amount))
    }

    /// No command can use more than all the cores.
    pub fn limits_nothing(self, caps: &Limits) -> bool {
        self == Self::Cpus && effective(caps).cpus >= effective(&Limits::default()).cpus
    }

    /// Where its cgroup would be made. Nothing is.
    fn place(self, hierarchies: &Hierarchies) -> Result<Place, String> {
        let own = hierarchies.own(self)?;
        match own.version {
            Version::V1 if own.is_writable() => Ok(Place::V1(own.dir.clone())),
            Version::V1 => Err(format!(
                "this host has cgroup v1, and you cannot write to {}",
                output::shown(&own.dir)
            )),
            Version::V2 => Way::find(own, self).map(Place::V2),
        }
    }

    /// How a native sandbox would get it, or why not, judged without changing anything.
    pub fn outlook(self) -> Result<&'static str, String> {
        if self == Self::Pids && nproc::binds(geteuid().as_raw()) {
            return Ok("RLIMIT_NPROC");
        }
        match self.place(&Hierarchies::read()) {
            _ if self == Self::Pids && geteuid().is_root() && nproc::counts_by_namespace() => {
                Ok("RLIMIT_NPROC if the workspace can be idmapped, or else a cgroup")
            }
            Ok(Place::V1(_)) => Ok("cgroup v1"),
            Ok(Place::V2(Way::Scope)) => Ok("cgroup v2, in a systemd scope"),
            Ok(Place::V2(_)) => Ok("cgroup v2"),
            Err(cause) => Err(cause),
        }
    }

    fn cure(self) -> String {
        let version = Hierarchies::read().own(self).map(|own| own.version);
        let cure = match version {
            Ok(Version::V1) => "run fence as root, or boot with systemd.unified_cgroup_hierarchy=1",
            _ => {
                "run fence in a systemd login session whose user@.service has Delegate=cpu memory pids, \
                 or as the only process of a unit that has Delegate=yes"
            }
        };
        format!(
            "{cure}; or use a container backend, or drop --{}",
            self.name()
        )
    }
}

enum Place {
    V1(PathBuf),
    V2(Way),
}

/// The caps of a native sandbox. An engine enforces a container's.
pub struct Enforced {
    /// Dropped before the room that holds one of them.
    groups: Vec<Group>,
    room: Option<Room>,
    memory: u64,
    /// A lower limit on the caller's own cgroup, which is then the one that binds.
    outer_memory: Option<u64>,
}

pub struct Pending(std::thread::JoinHandle<Result<(Enforced, Hierarchies), Failure>>);

impl Pending {
    /// `init` is the sandbox's only process, and the command has not started.
    pub fn finish(self, caps: &Limits, run: &str, init: Pid) -> Result<Enforced, Failure> {
        let (mut enforced, hierarchies) = self.0.join().expect("capping does not panic")?;
        for cap in [Cap::Cpus, Cap::Pids]
            .into_iter()
            .filter(|cap| !cap.limits_nothing(caps))
        {
            enforced.apply(cap, caps, &hierarchies, run, init)?;
        }
        Ok(enforced)
    }

    /// For a sandbox that has ended before its command started.
    pub fn abandon(self) -> Option<Enforced> {
        Some(self.0.join().ok()?.ok()?.0)
    }
}

impl Enforced {
    /// Begins with the memory cap, on a thread: to move a process between cgroups, the kernel
    /// waits some ten milliseconds, in which the sandbox can be made.
    pub fn begin(caps: Limits, run: String, init: Pid) -> std::io::Result<Pending> {
        let begin = move || {
            let hierarchies = Hierarchies::read();
            sweep(&hierarchies);
            let mut enforced = Self {
                groups: Vec::new(),
                room: None,
                memory: effective(&caps).memory,
                outer_memory: Cap::Memory
                    .lower_outer_limit(&caps, &hierarchies)
                    .map(|bytes| bytes as u64),
            };
            enforced.apply(Cap::Memory, &caps, &hierarchies, &run, init)?;
            Ok((enforced, hierarchies))
        };
        std::thread::Builder::new().spawn(begin).map(Pending)
    }

    fn apply(
        &mut self,
        cap: Cap,
        caps: &Limits,
        hierarchies: &Hierarchies,
        run: &str,
        init: Pid,
    ) -> Result<(), Failure> {
        match self.add(cap, caps, hierarchies, run, init) {
            Ok(()) => output::debug(format_args!("capped {}", cap.name())),
            Err(cause) if cap.is_asked(caps) => {
                return Err(Failure::not_enforced(format_args!(
                    "--{} cannot be enforced: {cause}\n{}",
                    cap.name(),
                    cap.cure()
                )));
            }
            Err(cause) => output::debug(format_args!("no cap on {}: {cause}", cap.name())),
        }
        Ok(())
    }

    fn add(
        &mut self,
        cap: Cap,
        caps: &Limits,
        hierarchies: &Hierarchies,
        run: &str,
        init: Pid,
    ) -> Result<(), String> {
        let mut values = effective(caps);
        #[cfg(target_os = "linux")]
        if cap == Cap::Pids && nproc::limit(init, values.pids) {
            return Ok(());
        }
        let own = hierarchies.own(cap)?;
        own.tighten(cap, &mut values);
        if self.room.is_none() || own.version == Version::V1 {
            match cap.place(hierarchies)? {
                Place::V1(dir) => {
                    return self
                        .group_in(dir, own.version, run, init)?
                        .limit(cap, &values);
                }
                Place::V2(way) => self.room = Some(Room::make(way, own, run, init)?),
            }
        }
        let room = self.room.as_ref().expect("made above");
        room.enable(cap)?;
        self.group_in(room.dir.clone(), own.version, run, init)?
            .limit(cap, &values)
    }

    /// Controllers that share a hierarchy share a group.
    fn group_in(
        &mut self,
        parent: PathBuf,
        version: Version,
        run: &str,
        init: Pid,
    ) -> Result<&Group, String> {
        let index = self.groups.iter().position(|group| group.is_in(&parent));
        if index.is_none() {
            self.groups.push(Group::make(&parent, version, run, init)?);
        }
        Ok(&self.groups[index.unwrap_or(self.groups.len() - 1)])
    }

    /// For when the sandbox has ended. Returns lines for the user.
    pub fn release(self) -> Vec<String> {
        let kills: u64 = self.groups.iter().map(Group::memory_kills).sum();
        let whom = match kills {
            0 => return Vec::new(),
            1 => "a process".to_owned(),
            _ => format!("{kills} processes"),
        };
        let cure = match self.outer_memory {
            Some(_) => {
                "that is the limit of the cgroup that fence was started in, such as a systemd unit's MemoryMax; --memory cannot raise it"
            }
            None => "--memory sets it",
        };
        vec![format!(
            "out of memory: the kernel killed {whom} in the sandbox, whose cap is {}\n{cure}",
            table::bytes(self.outer_memory.unwrap_or(self.memory))
        )]
    }
}

/// Removes the cgroups that killed runs left below the caller's own, and counts them.
pub fn clear_leftovers() -> usize {
    sweep(&Hierarchies::read())
}

fn sweep(hierarchies: &Hierarchies) -> usize {
    let own = Cap::ALL.iter().filter_map(|cap| hierarchies.own(*cap).ok());
    own.map(|own| group::sweep(&own.dir)).sum()
}

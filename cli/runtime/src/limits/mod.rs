//! Hard limits on memory, processor time and processes.
//!
//! Memory and processor time need a cgroup. Processes are limited by RLIMIT_NPROC
//! where that binds, since it costs nothing, and by a cgroup otherwise.

mod group;
mod hierarchy;
#[cfg(target_os = "linux")]
mod logout;
mod nproc;
mod scope;
mod unified;

use std::fs::File;
use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{Limits, effective};
use fence_protocol::StepError;
use nix::unistd::{Pid, geteuid};

use self::group::Group;
use self::hierarchy::{Hierarchies, Version};
#[cfg(target_os = "linux")]
pub use self::logout::outlive_logout;
use self::unified::{Room, Way};
use crate::messages;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Memory,
    Cpus,
    Pids,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Cpus, Self::Pids];

    /// As in its flag.
    pub fn name(self) -> &'static str {
        ["memory", "cpus", "pids"][self as usize]
    }

    fn controller(self) -> &'static str {
        ["memory", "cpu", "pids"][self as usize]
    }

    pub fn is_asked(self, limits: &Limits) -> bool {
        [
            limits.memory.is_some(),
            limits.cpus.is_some(),
            limits.pids.is_some(),
        ][self as usize]
    }

    /// In bytes, cores or processes.
    fn amount(self, limits: &Limits) -> f64 {
        let values = effective(limits);
        [values.memory as f64, values.cpus, values.pids as f64][self as usize]
    }

    fn format(self, amount: f64) -> String {
        match self {
            Self::Memory => messages::bytes(amount as u64),
            Self::Cpus | Self::Pids => amount.to_string(),
        }
    }

    pub fn shown(self, limits: &Limits) -> String {
        self.format(self.amount(limits))
    }

    fn lower_outer_limit(self, limits: &Limits, hierarchies: &Hierarchies) -> Option<f64> {
        let outer = hierarchies.own(self).ok()?.outer_limit(self);
        outer.filter(|outer| *outer < self.amount(limits))
    }

    /// The limit of the caller's own cgroup, if a native sandbox would meet that one first.
    pub fn shown_outer_limit(self, limits: &Limits) -> Option<String> {
        let outer = self.lower_outer_limit(limits, &Hierarchies::read());
        outer.map(|amount| self.format(amount))
    }

    /// Whether the kernel holds a process to the limit. Nothing, if its cgroup is out of sight.
    pub fn binds(self, limits: &Limits, process: i32) -> Option<bool> {
        let group = hierarchy::of_process(process, self).filter(|it| it.dir.is_dir())?;
        // A quota is rounded to a microsecond.
        let most = self.amount(limits) + 0.001;
        Some(group.outer_limit(self).is_some_and(|limit| limit <= most))
    }

    /// No command can use more than all the cores.
    pub fn limits_nothing(self, limits: &Limits) -> bool {
        self == Self::Cpus && effective(limits).cpus >= effective(&Limits::default()).cpus
    }

    /// Where its cgroup would be made. Nothing is.
    fn place(self, hierarchies: &Hierarchies) -> Result<Place, StepError> {
        let own = hierarchies.own(self)?;
        match own.version {
            Version::V1 if own.is_writable() => Ok(Place::V1(own.dir.clone())),
            Version::V1 => Err(format!(
                "this host has cgroup v1, and you cannot write to {}",
                shown(&own.dir)
            )
            .into()),
            Version::V2 => Way::find(own, self).map(Place::V2),
        }
    }

    /// How a native sandbox would get it, or why not, judged without changing anything.
    pub fn outlook(self) -> Result<&'static str, StepError> {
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

/// The limits of a native sandbox. An engine enforces a container's.
pub struct Enforced {
    /// Dropped before the room that holds one of them.
    groups: Vec<Group>,
    room: Option<Room>,
    hierarchies: Hierarchies,
    limits: Limits,
    run: String,
    init: Pid,
    /// A lower limit on the caller's own cgroup, which is then the one that binds.
    outer_memory: Option<f64>,
}

pub struct Pending(std::thread::JoinHandle<Result<Enforced, Failure>>);

impl Pending {
    /// init is the sandbox's only process, and the command has not started.
    pub fn finish(self) -> Result<Enforced, Failure> {
        let mut enforced = self.0.join().expect("setting a limit does not panic")?;
        enforced.apply(Resource::Cpus)?;
        enforced.apply(Resource::Pids)?;
        Ok(enforced)
    }

    /// For a sandbox that has ended before its command started.
    pub fn abandon(self) -> Option<Enforced> {
        self.0.join().ok()?.ok()
    }
}

impl Enforced {
    /// Begins with the memory limit, on a thread: systemd and the kernel take some ten
    /// milliseconds to move a process, in which the sandbox can be made.
    pub fn begin(limits: Limits, run: String, init: Pid) -> std::io::Result<Pending> {
        let begin = move || {
            let hierarchies = Hierarchies::read();
            sweep(&hierarchies);
            let mut enforced = Self {
                groups: Vec::new(),
                room: None,
                outer_memory: Resource::Memory.lower_outer_limit(&limits, &hierarchies),
                hierarchies,
                limits,
                run,
                init,
            };
            enforced.apply(Resource::Memory).map(|()| enforced)
        };
        std::thread::Builder::new().spawn(begin).map(Pending)
    }

    fn apply(&mut self, resource: Resource) -> Result<(), Failure> {
        if resource.limits_nothing(&self.limits) {
            return Ok(());
        }
        let added = self.add(resource);
        (added.map(|()| messages::debug(format_args!("limited {}", resource.name()))))
            .or_else(|cause| self.do_without(resource, &cause))
    }

    /// Only a default may be left out.
    fn do_without(&self, resource: Resource, cause: &StepError) -> Result<(), Failure> {
        let name = resource.name();
        if resource.is_asked(&self.limits) {
            let message = format!("--{name} cannot be enforced: {cause}");
            return Err(Failure::not_enforced(message).hint(resource.cure()));
        }
        messages::debug(format_args!("no limit on {name}: {cause}"));
        Ok(())
    }

    /// For when init has had the `tasks` files. Once this returns, every limit holds.
    pub fn confirm(&self) -> Result<(), Failure> {
        for resource in Resource::ALL {
            let own = self.hierarchies.own(resource).ok();
            let own = own.filter(|it| it.version == Version::V1);
            let group = own.and_then(|own| self.groups.iter().find(|it| it.is_in(&own.dir)));
            if let Some(Err(cause)) = group.map(Group::confirm) {
                self.do_without(resource, &cause)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, resource: Resource) -> Result<(), StepError> {
        let mut values = effective(&self.limits);
        #[cfg(target_os = "linux")]
        if resource == Resource::Pids && nproc::limit(self.init, values.pids) {
            return Ok(());
        }
        let own = self.hierarchies.own(resource)?;
        let version = own.version;
        own.tighten(resource, &mut values);
        if self.room.is_none() || version == Version::V1 {
            match resource.place(&self.hierarchies)? {
                Place::V1(dir) => return self.group_in(dir, version)?.limit(resource, &values),
                Place::V2(way) => self.room = Some(Room::make(way, own, &self.run, self.init)?),
            }
        }
        let room = self.room.as_ref().expect("made above");
        room.enable(resource)?;
        (self.group_in(room.dir.clone(), version)?).limit(resource, &values)
    }

    /// Controllers that share a hierarchy share a group.
    fn group_in(&mut self, parent: PathBuf, version: Version) -> Result<&Group, StepError> {
        let index = self.groups.iter().position(|group| group.is_in(&parent));
        if index.is_none() {
            self.groups
                .push(Group::make(&parent, version, &self.run, self.init)?);
        }
        Ok(&self.groups[index.unwrap_or(self.groups.len() - 1)])
    }

    /// init joins its cgroups of version 1 by writing 0 to each of these.
    pub fn take_tasks_files(&mut self) -> Vec<File> {
        (self.groups.iter_mut().flat_map(|it| it.tasks_file.take())).collect()
    }

    /// For when the sandbox has ended. Returns a warning if it ran out of memory.
    pub fn release(self) -> Option<String> {
        let kills: u64 = self.groups.iter().map(Group::memory_kills).sum();
        let whom = match kills {
            0 => return None,
            1 => "a process".to_owned(),
            _ => format!("{kills} processes"),
        };
        let cure = match self.outer_memory {
            Some(_) => {
                "that is the limit of the cgroup that fence was started in, such as a systemd unit's MemoryMax; --memory cannot raise it"
            }
            None => "--memory sets it",
        };
        Some(format!(
            "out of memory: the kernel killed {whom} in the sandbox, whose limit is {}\n{cure}",
            messages::bytes(
                self.outer_memory
                    .map_or(effective(&self.limits).memory, |it| it as u64)
            )
        ))
    }
}

/// Removes the cgroups that killed runs left below the caller's own, and counts them.
pub fn clear_leftovers() -> usize {
    sweep(&Hierarchies::read())
}

fn sweep(hierarchies: &Hierarchies) -> usize {
    let own = Resource::ALL
        .iter()
        .filter_map(|resource| hierarchies.own(*resource).ok());
    own.map(|own| group::sweep(&own.dir)).sum()
}

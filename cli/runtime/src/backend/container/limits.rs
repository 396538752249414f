//! Which limits an engine is asked for, and whether the kernel really has them.

use std::path::Path;

use bollard::models::HostConfig;
use fence_config::failure::Failure;
use fence_config::spec::{Effective, Limits, default_memory, effective};
use nix::unistd::geteuid;

use crate::limits::Resource;
use crate::sys::files;

const CGROUPS: &str = "/sys/fs/cgroup";
const CURE: &str = "a rootless engine needs cgroup v2, with that controller delegated by systemd";

/// The limits that an engine can enforce.
#[derive(Clone, Copy)]
pub struct Enforces {
    pub memory: bool,
    pub cpus: bool,
    pub pids: bool,
    /// A remote engine's bytes of memory and cores, which the defaults follow.
    pub(crate) machine: Option<(u64, f64)>,
}

impl Enforces {
    pub fn has(self, limit: Resource) -> bool {
        [self.memory, self.cpus, self.pids][limit as usize]
    }

    pub(crate) const ALL: Self = Self {
        memory: true,
        cpus: true,
        pids: true,
        machine: None,
    };

    pub(crate) const NONE: Self = Self {
        memory: false,
        cpus: false,
        pids: false,
        machine: None,
    };

    pub(crate) fn podman(rootless: bool) -> Self {
        let (root, uid) = (Path::new(CGROUPS), geteuid());
        let own = match rootless {
            true => root.join(format!("user.slice/user-{uid}.slice/user@{uid}.service")),
            false => root.to_owned(),
        };
        let listed = files::text(own.join("cgroup.controllers"));
        let has = |controller| {
            listed.split_whitespace().any(|name| name == controller)
                || !rootless && root.join(controller).is_dir()
        };
        Self {
            memory: has("memory"),
            cpus: has("cpu"),
            pids: has("pids"),
            machine: None,
        }
    }

    /// A default may go unenforced. A limit that was asked for may not.
    pub(crate) fn check(self, limits: &Limits) -> Result<(), Failure> {
        let is_lacking = |it: &Resource| it.is_asked(limits) && !self.has(*it);
        Resource::ALL
            .into_iter()
            .find(is_lacking)
            .map_or(Ok(()), unenforced)
    }

    pub(crate) fn effective(self, limits: &Limits) -> Effective {
        let (memory, cores) = self.machine.unzip();
        effective(&Limits {
            memory: limits.memory.or(memory.map(default_memory)),
            cpus: limits.cpus.or(cores),
            ..*limits
        })
    }

    pub(crate) fn request(self, limits: &Limits, config: &mut HostConfig) {
        let all = self.effective(limits);
        let signed = |count| i64::try_from(count).unwrap_or(i64::MAX);
        // All the cores is no limit, and Docker refuses more.
        let is_limited = self.cpus && all.cpus < self.effective(&Limits::default()).cpus;
        config.memory = self.memory.then_some(signed(all.memory));
        // Memory and swap together.
        config.memory_swap = config.memory;
        config.nano_cpus = is_limited.then_some((all.cpus * 1e9) as i64);
        config.pids_limit = self.pids.then_some(signed(all.pids));
    }
}

/// An engine may accept a limit and drop it, so those that were asked for are read back.
/// Where init's cgroups are out of sight, the engine's word has to do.
pub fn verify(limits: &Limits, init: i32) -> Result<(), Failure> {
    let is_dropped = |it: &Resource| {
        it.is_asked(limits) && !it.limits_nothing(limits) && it.binds(limits, init) == Some(false)
    };
    Resource::ALL
        .into_iter()
        .find(is_dropped)
        .map_or(Ok(()), unenforced)
}

fn unenforced(resource: Resource) -> Result<(), Failure> {
    let name = resource.name();
    Err(Failure::not_enforced(format_args!(
        "--{name}: the engine cannot enforce this limit\n{CURE}; drop --{name}, or use another engine"
    )))
}

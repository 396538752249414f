//! Which limits an engine is asked for, and whether the kernel really has them.

use std::fs;
use std::path::Path;

use bollard::models::HostConfig;
use fence_config::failure::Failure;
use fence_config::spec::Limits;
use nix::unistd::geteuid;

use crate::limits;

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
    pub fn has(self, limit: limits::Resource) -> bool {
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
        let listed = fs::read_to_string(own.join("cgroup.controllers")).unwrap_or_default();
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
        let all = [
            ("memory", limits.memory.is_some(), self.memory),
            ("cpus", limits.cpus.is_some(), self.cpus),
            ("pids", limits.pids.is_some(), self.pids),
        ];
        let lacking = all.iter().find(|(_, asked, enforced)| *asked && !enforced);
        lacking.map_or(Ok(()), |(name, ..)| Err(unenforced(name)))
    }

    pub(crate) fn effective(self, limits: &Limits) -> fence_config::spec::Effective {
        fence_config::spec::effective(&self.machine.map_or(*limits, |(memory, cores)| {
            Limits {
                memory: limits
                    .memory
                    .or(Some(fence_config::spec::default_memory(memory))),
                cpus: limits.cpus.or(Some(cores)),
                ..*limits
            }
        }))
    }

    pub(crate) fn request(self, limits: &Limits, config: &mut HostConfig) {
        let all = self.effective(limits);
        let signed = |count| i64::try_from(count).unwrap_or(i64::MAX);
        // All the cores is no limit, and Docker refuses more.
        let capped = self.cpus && all.cpus < self.effective(&Limits::default()).cpus;
        config.memory = self.memory.then_some(signed(all.memory));
        // Memory and swap together.
        config.memory_swap = config.memory;
        config.nano_cpus = capped.then_some((all.cpus * 1e9) as i64);
        config.pids_limit = self.pids.then_some(signed(all.pids));
    }
}

/// An engine may accept a limit and drop it, so those that were asked for are read back.
/// Where init's cgroups are out of sight, the engine's word has to do.
pub fn verify(limits: &Limits, init: i32) -> Result<(), Failure> {
    let groups = fs::read_to_string(format!("/proc/{init}/cgroup")).unwrap_or_default();
    let cores = fence_config::spec::effective(&Limits::default()).cpus;
    let cpus = limits.cpus.filter(|cpus| *cpus < cores);
    for (name, controller, asked) in [
        ("memory", "memory", limits.memory.map(|bytes| bytes as f64)),
        // The quota is rounded to a microsecond.
        ("cpus", "cpu", cpus.map(|cpus| cpus + 0.001)),
        ("pids", "pids", limits.pids.map(|count| count as f64)),
    ] {
        let (Some(asked), Some(group)) = (asked, group_of(&groups, controller)) else {
            continue;
        };
        let mut limits = group.ancestors().filter_map(|dir| limit(dir, controller));
        if !limits.any(|limit| limit <= asked) {
            return Err(unenforced(name));
        }
    }
    Ok(())
}

fn group_of(groups: &str, controller: &str) -> Option<std::path::PathBuf> {
    let path_for = |wanted: &str| {
        groups.lines().find_map(|line| {
            let (names, path) = line.split_once(':')?.1.split_once(':')?;
            names.split(',').any(|it| it == wanted).then_some(path)
        })
    };
    let group = match path_for(controller) {
        Some(version_1) => format!("{CGROUPS}/{controller}{version_1}"),
        None => format!("{CGROUPS}{}", path_for("")?),
    };
    (!group.contains("/..") && Path::new(&group).is_dir()).then(|| group.into())
}

fn limit(group: &Path, controller: &str) -> Option<f64> {
    let number = |file: &str, index: usize| {
        let text = fs::read_to_string(group.join(file)).ok()?;
        let number: f64 = text.split_whitespace().nth(index)?.parse().ok()?;
        (number >= 0.0).then_some(number)
    };
    match controller {
        "memory" => number("memory.max", 0).or_else(|| number("memory.limit_in_bytes", 0)),
        "pids" => number("pids.max", 0),
        _ => Some(
            number("cpu.max", 0).or_else(|| number("cpu.cfs_quota_us", 0))?
                / number("cpu.max", 1).or_else(|| number("cpu.cfs_period_us", 0))?,
        ),
    }
}

fn unenforced(name: &str) -> Failure {
    Failure::not_enforced(format_args!(
        "--{name}: the engine cannot enforce this limit\n{CURE}; drop --{name}, or use another engine"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_from_either_version_of_cgroups() {
        let read = |files: &[(&str, &str)], controller| {
            let dir = tempfile::tempdir().unwrap();
            for (name, text) in files {
                fs::write(dir.path().join(name), text).unwrap();
            }
            limit(dir.path(), controller)
        };
        assert_eq!(read(&[("cpu.max", "50000 100000\n")], "cpu"), Some(0.5));
        assert_eq!(read(&[("cpu.max", "max 100000\n")], "cpu"), None);
        let unlimited = [("cpu.cfs_quota_us", "-1\n"), ("cpu.cfs_period_us", "9\n")];
        assert_eq!(read(&unlimited, "cpu"), None);
        assert_eq!(read(&[("memory.max", "4096\n")], "memory"), Some(4096.0));
        assert_eq!(read(&[("pids.max", "max\n")], "pids"), None);
    }
}

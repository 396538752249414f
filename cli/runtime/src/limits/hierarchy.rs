//! Finds the caller's own cgroup for each controller.

use std::path::{Component, Path, PathBuf};

use fence_config::spec::Effective;
use fence_protocol::StepError;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

use super::Resource;
use crate::sys::files::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Own {
    pub version: Version,
    pub mount_point: PathBuf,
    pub dir: PathBuf,
}

pub struct Hierarchies([Option<Own>; 3]);

impl Hierarchies {
    pub fn read() -> Self {
        let (groups, mounts) = (text("/proc/self/cgroup"), text("/proc/self/mountinfo"));
        Self(Resource::ALL.map(|resource| locate(&groups, &mounts, resource.controller())))
    }

    pub fn own(&self, resource: Resource) -> Result<&Own, StepError> {
        let missing = || {
            format!(
                "no cgroup with the {} controller is mounted",
                resource.controller()
            )
        };
        Ok(self.0[resource as usize].as_ref().ok_or_else(missing)?)
    }
}

impl Own {
    pub fn is_writable(&self) -> bool {
        faccessat(AT_FDCWD, &self.dir, AccessFlags::W_OK, AtFlags::AT_EACCESS).is_ok()
    }

    /// The tightest limit on this cgroup or one above it, in bytes, cores or processes.
    pub fn outer_limit(&self, resource: Resource) -> Option<f64> {
        let limit = |dir: &Path| {
            let number = |file: &str, index: usize| {
                let word = text(dir.join(file)).split_whitespace().nth(index)?.parse();
                word.ok().filter(|number: &f64| *number > 0.0)
            };
            match (resource, self.version) {
                (Resource::Memory, Version::V1) => number("memory.limit_in_bytes", 0),
                (Resource::Memory, Version::V2) => number("memory.max", 0),
                (Resource::Cpus, Version::V1) => {
                    Some(number("cpu.cfs_quota_us", 0)? / number("cpu.cfs_period_us", 0)?)
                }
                (Resource::Cpus, Version::V2) => {
                    Some(number("cpu.max", 0)? / number("cpu.max", 1)?)
                }
                (Resource::Pids, _) => number("pids.max", 0),
            }
        };
        let above = self.dir.ancestors();
        (above.take_while(|dir| dir.starts_with(&self.mount_point)))
            .filter_map(limit)
            .reduce(f64::min)
    }

    /// v1 refuses a quota above its parent's.
    pub fn tighten(&self, resource: Resource, values: &mut Effective) {
        if resource == Resource::Cpus {
            values.cpus = values
                .cpus
                .min(self.outer_limit(resource).unwrap_or(f64::MAX));
        }
    }
}

/// The cgroup of `process`, which is a pid or `self`, if it is in sight.
pub fn of_process(process: impl std::fmt::Display, resource: Resource) -> Option<Own> {
    let groups = text(format!("/proc/{process}/cgroup"));
    locate(
        &groups,
        &text("/proc/self/mountinfo"),
        resource.controller(),
    )
}

/// From the text of /proc/PID/cgroup and /proc/PID/mountinfo.
fn locate(groups: &str, mounts: &str, controller: &str) -> Option<Own> {
    let lists = |list: &str| list.split(',').any(|name| name == controller);
    let mut entries = (groups.lines()).filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // A controller is in the unified hierarchy only if no other has taken it.
    let (version, path) = match entries.clone().find(|(list, _)| lists(list)) {
        Some((_, path)) => (Version::V1, path),
        None => (Version::V2, entries.find(|(list, _)| list.is_empty())?.1),
    };
    // The last, since a later mount covers an earlier one.
    mounts.lines().rev().find_map(|line| {
        let (mount, system) = line.split_once(" - ")?;
        let fits = match system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] => version == Version::V1 && lists(options),
            ["cgroup2", ..] => version == Version::V2,
            _ => false,
        };
        let mut fields = mount
            .split(' ')
            .skip(3)
            .map(|it| it.replace("\\134", "\\").replace("\\040", " "));
        let (root, mount_point) = (
            fields.next().filter(|_| fits)?,
            PathBuf::from(fields.next()?),
        );
        let below = Path::new(path).strip_prefix(root).ok()?;
        // A cgroup outside the caller's cgroup namespace is shown with `..`.
        let is_inside = below.components().all(|part| part != Component::ParentDir);
        is_inside.then(|| Own {
            version,
            dir: mount_point.join(below),
            mount_point,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_from_either_version_of_cgroups() {
        let read = |files: &[(&str, &str)], resource, version| {
            let dir = tempfile::tempdir().unwrap();
            for (name, text) in files {
                std::fs::write(dir.path().join(name), text).unwrap();
            }
            let (mount_point, dir) = (dir.path().into(), dir.path().join("below"));
            Own {
                version,
                mount_point,
                dir,
            }
            .outer_limit(resource)
        };
        let two = |file, text, resource| read(&[(file, text)], resource, Version::V2);
        assert_eq!(two("cpu.max", "50000 100000\n", Resource::Cpus), Some(0.5));
        assert_eq!(two("cpu.max", "max 100000\n", Resource::Cpus), None);
        assert_eq!(two("memory.max", "4096\n", Resource::Memory), Some(4096.0));
        assert_eq!(two("pids.max", "max\n", Resource::Pids), None);
        let unlimited = [("cpu.cfs_quota_us", "-1\n"), ("cpu.cfs_period_us", "9\n")];
        assert_eq!(read(&unlimited, Resource::Cpus, Version::V1), None);
    }

    #[test]
    fn each_controller_is_found_in_the_hierarchy_that_has_it() {
        let mounts = "1 0 0:1 /box /cg/cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 / /cg/set rw - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /cg/two rw - cgroup2 cgroup2 rw,nsdelegate";
        let groups = "3:cpuset:/\n2:cpu,cpuacct:/box/job\n1:pids:/\n0::/user/a:b.scope";
        let found = |groups, name| locate(groups, mounts, name).map(|own| (own.version, own.dir));
        assert_eq!(
            found(groups, "cpu"),
            Some((Version::V1, "/cg/cpu/job".into()))
        );
        assert_eq!(
            found(groups, "memory"),
            Some((Version::V2, "/cg/two/user/a:b.scope".into()))
        );
        assert_eq!(found(groups, "pids"), None);
        assert_eq!(found("0::/../other", "memory"), None);
    }
}

//! Finds room for a run's cgroup under cgroup v2.
//!
//! There a cgroup that has processes cannot give controllers to its children, so
//! the caller's own will do only if it is the root, or holds nothing but fence
//! and is not systemd's to manage. Otherwise systemd is asked for a scope.

use std::fs;
use std::path::{Path, PathBuf};

use fence_config::paths::shown;
use fence_protocol::{Context, StepError};
use nix::unistd::Pid;

use super::Resource;
use super::group::write;
use super::hierarchy::Own;
use super::scope::{self, Scope};
use crate::sys::files::text;
use crate::sys::process::parent_of;

/// Where the processes of a cgroup wait while it has children.
const ASIDE: &str = "fence-aside";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Root,
    Alone,
    Scope,
}

impl Way {
    pub fn find(own: &Own, resource: Resource) -> Result<Self, StepError> {
        let offers = |dir: &Path| lists(dir, "cgroup.controllers", resource);
        if own.is_writable() && offers(&own.dir) {
            // Only the true root lacks this file.
            if !own.dir.join("cgroup.type").exists() {
                return Ok(Self::Root);
            }
            let me = std::process::id();
            let is_ours = |pid: u32| pid == me || parent_of(pid) == Some(me);
            let processes = text(own.dir.join("cgroup.procs"));
            let is_alone = processes.lines().all(|pid| pid.parse().is_ok_and(is_ours));
            if is_alone && !scope::is_undelegated_unit(&own.dir) {
                return Ok(Self::Alone);
            }
        }
        let manager = scope::manager_cgroup(own)
            .ok_or("no cgroup is delegated to fence, and there is no systemd to ask")?;
        match offers(&manager) {
            true => Ok(Self::Scope),
            false => Err(format!(
                "systemd does not delegate the {} controller to you",
                resource.controller()
            )
            .into()),
        }
    }
}

fn lists(dir: &Path, file: &str, resource: Resource) -> bool {
    (text(dir.join(file)).split_whitespace()).any(|name| name == resource.controller())
}

/// A cgroup whose children can have controllers.
pub struct Room {
    pub dir: PathBuf,
    way: Way,
    _scope: Option<Scope>,
}

impl Room {
    pub fn make(way: Way, own: &Own, run: &str, init: Pid) -> Result<Self, StepError> {
        let scope = (way == Way::Scope).then(|| Scope::start(own, run, init));
        let scope = scope.transpose()?;
        let room = Self {
            dir: scope.as_ref().map_or(&own.dir, |scope| &scope.dir).clone(),
            way,
            _scope: scope,
        };
        if way != Way::Root {
            let aside = room.dir.join(ASIDE);
            fs::create_dir_all(&aside).context(format_args!("making {}", shown(&aside)))?;
            move_all(&room.dir, &aside)?;
        }
        Ok(room)
    }

    pub fn enable(&self, resource: Resource) -> Result<(), StepError> {
        write(
            &self.dir,
            "cgroup.subtree_control",
            format_args!("+{}", resource.controller()),
        )
    }
}

/// Leaves the caller's cgroup as it was found. A scope is systemd's to remove.
impl Drop for Room {
    fn drop(&mut self) {
        if self.way == Way::Alone {
            for resource in Resource::ALL {
                let _ = write(
                    &self.dir,
                    "cgroup.subtree_control",
                    format_args!("-{}", resource.controller()),
                );
            }
            let aside = self.dir.join(ASIDE);
            let _ = move_all(&aside, &self.dir).map(|()| fs::remove_dir(aside));
        }
    }
}

fn move_all(from: &Path, to: &Path) -> Result<(), StepError> {
    (text(from.join("cgroup.procs")).lines()).try_for_each(|pid| write(to, "cgroup.procs", pid))
}

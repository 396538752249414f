//! Who the command is, to the host's kernel.
//!
//! Dropping capabilities is not enough for a root caller: uid 0 still owns
//! /etc/shadow and /proc/sys. So the command gets a uid that owns nothing, and
//! the workspace is mounted with its owner's files shown as that uid's.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown};
use std::path::Path;

use fence_config::paths;
use fence_config::spec::Mount;
use nix::sched::{CloneFlags, clone};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getegid, geteuid, pause};

use super::mount::Tree;

/// In a range that neither login.defs, subuid nor systemd hands out.
const SPARE_ID: u32 = 1_900_000_000;
/// Where fence itself runs in a user namespace with 65,536 ids.
const SMALL_SPARE_ID: u32 = 65_531;

pub enum Identity {
    Caller,
    /// For root: `id` is the uid and the gid, and `trees` has one for each mount, ready to attach.
    Spare {
        id: u32,
        trees: Vec<Tree>,
    },
    /// For root, where the workspace cannot be idmapped. Root without capabilities.
    BareRoot {
        cause: io::Error,
    },
}

impl Identity {
    pub fn choose(mounts: &[Mount]) -> Self {
        super::mount::raise_descriptor_limit();
        if !geteuid().is_root() {
            return Self::Caller;
        }
        let spare = |id| trees(mounts, id).map(|trees| Self::Spare { id, trees });
        spare(SPARE_ID)
            .or_else(|_: io::Error| spare(SMALL_SPARE_ID))
            .unwrap_or_else(|cause| Self::BareRoot { cause })
    }

    /// The uid and gid on the host.
    pub fn ids(&self) -> (u32, u32) {
        match self {
            Self::Spare { id, .. } => (*id, *id),
            _ => (geteuid().as_raw(), getegid().as_raw()),
        }
    }

    pub fn warning(&self) -> Option<String> {
        let Self::BareRoot { cause } = self else {
            return None;
        };
        Some(format!(
            "the workspace or a writable mount cannot be idmapped ({cause}), so the command keeps root's uid, \
             without capabilities; host files that are not world-readable are hidden"
        ))
    }
}

fn trees(mounts: &[Mount], id: u32) -> io::Result<Vec<Tree>> {
    let state = paths::real_state_dir().ok();
    let mut namespaces = BTreeMap::new();
    let (mut trees, mut to_give) = (Vec::new(), Vec::new());
    let by_target = mounts.iter().map(|it| (&*it.target, it)).collect();
    for mount in mounts {
        let found = fs::metadata(&outermost(&by_target, mount).source)?;
        let namespace = match namespaces.entry((found.uid(), found.gid())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(user_namespace(
                &id_map(found.uid(), id),
                &id_map(found.gid(), id),
            )?),
        };
        let tree = Tree::copy_without_links(&mount.source)?;
        // Without a mapping the command reads as a stranger would, which will do
        // unless it is to write the user's files.
        if let Err(error) = tree.map_ids(namespace.as_fd())
            && mount.writable
            && !found.file_type().is_socket()
        {
            if !state.iter().any(|state| mount.source.starts_with(state)) {
                return Err(error);
            }
            to_give.push(&mount.source);
        }
        let read_only = if mount.writable {
            0
        } else {
            libc::MOUNT_ATTR_RDONLY
        };
        tree.restrict(libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | read_only)?;
        trees.push(tree);
    }
    for home in to_give {
        lchown(home, Some(id), Some(id))?;
    }
    Ok(trees)
}

/// The mount that `mount` only repeats a part of, or else itself. The two must map ids alike.
fn outermost<'a>(by_target: &BTreeMap<&Path, &'a Mount>, mount: &'a Mount) -> &'a Mount {
    let repeats = |outer: &&Mount| {
        let rest = mount.target.strip_prefix(&outer.target);
        rest.is_ok_and(|rest| outer.source.join(rest) == mount.source)
    };
    let around = mount
        .target
        .ancestors()
        .filter_map(|it| by_target.get(it).copied());
    around.filter(repeats).last().unwrap_or(mount)
}

/// `owner` becomes `id`. Lower ids stay as they are, since a file whose owner
/// has no mapping cannot even be deleted.
fn id_map(owner: u32, id: u32) -> String {
    let unchanged = [0..owner.min(id), owner.saturating_add(1)..id]
        .into_iter()
        .filter(|ids| !ids.is_empty());
    let unchanged: String = unchanged
        .map(|ids| format!("{0} {0} {1}\n", ids.start, ids.len()))
        .collect();
    format!("{owner} {id} 1\n{unchanged}")
}

/// A mount takes its mapping from a user namespace, and making one takes a process.
fn user_namespace(uid_map: &str, gid_map: &str) -> io::Result<File> {
    let mut stack = vec![0; 64 << 10];
    let wait = Box::new(|| {
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        pause();
        0
    });
    // SAFETY: the child only sleeps until it is killed.
    let holder = unsafe {
        clone(
            wait,
            &mut stack,
            CloneFlags::CLONE_NEWUSER,
            Some(libc::SIGCHLD),
        )
    }?;
    let namespace = write_maps(holder, uid_map, gid_map)
        .and_then(|()| File::open(format!("/proc/{holder}/ns/user")));
    kill(holder, Signal::SIGKILL)?;
    let _ = nix::sys::wait::waitpid(holder, None);
    namespace
}

pub fn write_maps(process: Pid, uid_map: &str, gid_map: &str) -> io::Result<()> {
    fs::write(format!("/proc/{process}/uid_map"), uid_map)?;
    fs::write(format!("/proc/{process}/gid_map"), gid_map)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_map_changes_only_the_owners_id() {
        assert_eq!(id_map(0, 100), "0 100 1\n1 1 99\n");
        assert_eq!(id_map(10, 100), "10 100 1\n0 0 10\n11 11 89\n");
        assert_eq!(id_map(200, 100), "200 100 1\n0 0 100\n");
    }
}

//! Mounts an overlay in a user namespace, and finds out beforehand whether that will work.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, clone};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{getegid, geteuid};

const STACK: usize = 256 << 10;
/// A root caller's layers are idmapped mounts, which no earlier kernel takes.
const FIRST_WITH_IDMAPPED_LAYERS: [u32; 2] = [5, 19];

/// `layer` holds `upper` and `work`. Neither path may have a comma or a colon in it.
///
/// It is volatile, or its end would wait for the whole disk to be synced. So `work` must be emptied
/// before each further mount.
pub fn mount_at(at: &Path, lower: &Path, layer: &Path) -> io::Result<()> {
    let (lower, layer) = (lower.display(), layer.display());
    let options =
        format!("userxattr,volatile,lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work");
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    Ok(mount(
        Some("overlay"),
        at,
        Some("overlay"),
        flags,
        Some(&*options),
    )?)
}

/// It depends on the kernel and on both file systems, so this tries it. No thread may be running.
pub fn works(lower: &Path, scratch: &Path) -> bool {
    let release = crate::sys::files::text("/proc/sys/kernel/osrelease");
    let version = Vec::from_iter(
        release
            .split(['.', '-'])
            .map_while(|it| it.parse::<u32>().ok()),
    );
    let (uid, gid) = (geteuid(), getegid());
    let Ok(dir) = tempfile::tempdir_in(scratch) else {
        return false;
    };
    let attempt = || {
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        std::env::set_current_dir(&dir)?;
        symlink(lower, "lower")?;
        ["upper", "work", "merged"]
            .into_iter()
            .try_for_each(fs::create_dir)?;
        mount_at("merged".as_ref(), "lower".as_ref(), ".".as_ref())?;
        // Without extended attributes the kernel mounts it all the same, and some renames then fail.
        rustix::fs::setxattr("upper", "user.fence", b"", rustix::fs::XattrFlags::empty())?;
        tempfile::NamedTempFile::new_in("merged").map(drop)
    };
    let child = Box::new(|| isize::from(attempt().is_err()));
    let flags = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS;
    // SAFETY: this process has one thread, and the child gets a copy of its memory.
    let pid = unsafe { clone(child, &mut vec![0; STACK], flags, Some(libc::SIGCHLD)) };
    let status = pid.and_then(|pid| fence_protocol::channel::retry(|| waitpid(pid, None)));
    let _ = crate::state::remove_tree(dir.path());
    matches!(status, Ok(WaitStatus::Exited(_, 0)))
        && (!uid.is_root() || version[..] >= FIRST_WITH_IDMAPPED_LAYERS[..])
}

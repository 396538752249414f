//! Shows a native sandbox its own cgroups, read-only, as an engine shows a container's. A JVM or Go
//! program sizes itself by the limits that it finds there.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

const PLACE: &str = "/sys/fs/cgroup";
const PLAIN: MsFlags = MsFlags::MS_NOSUID
    .union(MsFlags::MS_NODEV)
    .union(MsFlags::MS_NOEXEC);
const SEALED: MsFlags = PLAIN.union(MsFlags::MS_RDONLY);

/// Takes `tasks` files of cgroup v1, which move one thread. So init must not have a second yet.
/// fence checks the outcome before the command starts.
pub fn join(tasks_files: Vec<OwnedFd>) {
    (tasks_files.into_iter()).for_each(|tasks| _ = File::from(tasks).write_all(b"0"));
}

/// Call it once init is in its last cgroups, which then become the roots.
pub fn show() -> std::io::Result<()> {
    unshare(CloneFlags::CLONE_NEWCGROUP)?;
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let of_version_1 = own.lines().filter_map(|line| line.split(':').nth(1));
    let of_version_1 =
        Vec::from_iter(of_version_1.filter(|it| !it.is_empty() && !it.starts_with("name=")));
    let new =
        |kind, at: &Path, flags, options| mount(Some(kind), at, Some(kind), flags, Some(options));
    if !of_version_1.iter().any(|it| it.contains("memory")) {
        return Ok(new("cgroup2", PLACE.as_ref(), SEALED, "")?);
    }
    new("tmpfs", PLACE.as_ref(), PLAIN, "mode=755")?;
    for controllers in of_version_1 {
        let at = Path::new(PLACE).join(controllers);
        fs::create_dir(&at)?;
        new("cgroup", &at, SEALED, controllers)?;
    }
    Ok(new(
        "tmpfs",
        PLACE.as_ref(),
        SEALED | MsFlags::MS_REMOUNT,
        "",
    )?)
}

//! Fits a container's files to the sandbox: its resolver and its user.
//! init is root here, so it stays out of the home, which earlier runs could write.

use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;
use std::{fs, io};

use fence_protocol::handover::{HOME, Spec};
use fence_protocol::image_setup::{Accounts, ImageSetup};
use fence_protocol::{Context, StepError};

pub fn adjust(setup: &ImageSetup, spec: &Spec) -> Result<(), StepError> {
    let (uid, gid) = (spec.uid, spec.gid);
    for device in &spec.devices {
        // A rootful engine makes a node of the container's own. A rootless one mounts the host's, and this fails.
        let _ = lchown(device, Some(uid), None);
    }
    if setup.read_only {
        return Ok(());
    }
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    fs::create_dir_all("/etc").context("making /etc")?;
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let accounts = Accounts {
        passwd: read("/etc/passwd"),
        group: read("/etc/group"),
        has_bash: Path::new("/bin/bash").exists(),
    }
    .with_agent(uid, gid);
    for (path, text) in [
        ("/etc/resolv.conf", &setup.resolv_conf),
        ("/etc/hosts", &setup.hosts),
        ("/etc/passwd", &accounts.passwd),
        ("/etc/group", &accounts.group),
    ] {
        replace(Path::new(path), text).context(format_args!("writing {path}"))?;
    }
    make_home(uid, gid).context(format_args!("making {HOME}"))?;
    // Images without a shell often lack it.
    if fs::create_dir("/tmp").is_ok() {
        fs::set_permissions("/tmp", fs::Permissions::from_mode(0o1777)).context("making /tmp")?;
    }
    Ok(())
}

/// An image's link may dangle, or lead into a mount.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    if path.is_symlink() {
        fs::remove_file(path)?;
    }
    fs::write(path, text)
}

fn make_home(uid: u32, gid: u32) -> io::Result<()> {
    fs::create_dir_all(HOME)?;
    // An image may have a user of that name, whose home stays.
    let _ = symlink(HOME, "/home/sandbox");
    // A mounted home is the host's directory, and already has the right owner.
    let mounts = fs::read("/proc/self/mountinfo")?;
    let is_home = |line: &str| line.split(' ').nth(4) == Some(HOME);
    if String::from_utf8_lossy(&mounts).lines().any(is_home) {
        return Ok(());
    }
    lchown(HOME, Some(uid), Some(gid))
}

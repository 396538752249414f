//! Makes room for a mount whose target is missing from one of the host's
//! read-only directories, by rebuilding that directory entry by entry on a tmpfs.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;

use fence_config::paths::Route;
use nix::mount::{MntFlags, umount2};

use super::root::{self, PLAIN};
use crate::sys::mount::Tree;

/// Where the directory waits while its stand-in is filled.
const ASIDE: &str = "/.fence/aside";
const MAX_ENTRIES: usize = 10_000;

pub fn attach(tree: &Tree, at: &Path) -> io::Result<()> {
    let at = Route::to(at)?.end;
    if at.exists() && at.is_dir() != tree.is_dir()? {
        return Err(io::Error::other(
            "a file cannot be mounted on a directory, nor a directory on a file",
        ));
    }
    match root::attach(tree, &at) {
        Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => {}
        result => return result,
    }
    let dir = at.ancestors().find(|dir| dir.exists());
    let dir = dir.expect("the root exists");
    rebuild(dir)?;
    root::attach(tree, &at)?;
    root::seal(dir)
}

fn rebuild(dir: &Path) -> io::Result<()> {
    root::attach(&Tree::copy(dir)?, Path::new(ASIDE))?;
    root::mount_new("tmpfs", dir, PLAIN, "mode=755")?;
    for (count, entry) in fs::read_dir(ASIDE)?.enumerate() {
        if count == MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "it is missing from a read-only directory of over {MAX_ENTRIES} entries"
            )));
        }
        let entry = entry?;
        let at = dir.join(entry.file_name());
        match entry.path().read_link() {
            Ok(target) => symlink(target, at)?,
            Err(_) => root::attach(&Tree::copy(&entry.path())?, &at)?,
        }
    }
    umount2(ASIDE, MntFlags::MNT_DETACH)?;
    fs::remove_dir(ASIDE)
}

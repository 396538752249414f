//! A preset that is pinned in the project, so that CI needs no probe and no client.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fence_protocol::held;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use super::Pin;
use crate::failure::Failure;
use crate::paths::shown;
use crate::rules::presets::{PINS, pin_path};

pub fn write(project: &Path, name: &str, pin: &Pin) -> Result<PathBuf, Failure> {
    let path = pin_path(project, name);
    let written = (|| {
        let dir = make_dir(project)?;
        let held = held::path(&dir);
        let mut file = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(&held)?;
        file.write_all(pin.text.as_bytes())?;
        file.as_file().sync_all()?;
        let target = held.join(path.file_name().unwrap_or_default());
        file.persist(target).map_err(|error| error.error)
    })();
    match written {
        Ok(_) => Ok(path),
        Err(error) => Err(Failure::config(format_args!(
            "cannot write {}: {error}\n{PINS} has to be a directory that you can write, with no link in its path",
            shown(&path)
        ))),
    }
}

/// Step by step, since a sandbox may have left a link at either level.
fn make_dir(project: &Path) -> io::Result<OwnedFd> {
    let mut dir = OwnedFd::from(fs::File::open(project)?);
    for part in Path::new(PINS) {
        match fs::create_dir(held::path(&dir).join(part)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        dir = openat(&dir, part, flags, Mode::empty())?;
    }
    Ok(dir)
}

//! What the sandbox gets of fence itself: a status file, and `fence why`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use fence_config::spec::Mount;
use fence_protocol::handover::{DIR, INIT_NAME};
use fence_protocol::process_lookup::{INSIDE_DIR, STATUS_FILE};

use super::environment::Variables;
use crate::sys::files::set_mode;

/// In the run's scratch directory.
pub const DIR_NAME: &str = "inside";

/// Returns the mount, and the directory opened for netd, which keeps the status file.
pub fn prepare(scratch: &Path) -> io::Result<(Mount, File)> {
    let source = scratch.canonicalize()?.join(DIR_NAME);
    for dir in [source.clone(), source.join("bin")] {
        fs::create_dir(&dir)?;
        set_mode(&dir, 0o755)?;
    }
    symlink(init(), source.join("bin/fence"))?;
    let dir = File::open(&source)?;
    Ok((
        Mount {
            source,
            target: INSIDE_DIR.into(),
            writable: false,
        },
        dir,
    ))
}

/// Last on the PATH, so that it displaces nothing.
pub fn add_to_path(env: &mut Variables) {
    if let Some(path) = env.get_mut(std::ffi::OsStr::new("PATH")) {
        path.push(format!(":{INSIDE_DIR}/bin"));
    }
}

/// A native sandbox may have the host's `fence` earlier on its PATH. That one hands `why` over.
pub fn delegate_why() {
    if Path::new(INSIDE_DIR).join(STATUS_FILE).exists() {
        let _ = std::process::Command::new(init())
            .args(std::env::args_os().skip(1))
            .exec();
    }
}

fn init() -> PathBuf {
    Path::new(DIR).join(INIT_NAME)
}

//! Opens the file that `--log` names.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::{Route, shown};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::workspace::Layout;

/// An earlier run could have left a link or a FIFO where the log is to go.
pub fn open(path: &Path, layout: &Layout) -> Result<File, Failure> {
    let problem = |cause: &dyn std::fmt::Display| {
        Failure::config(format_args!(
            "--log {}: {cause}\nname a file that you can write",
            shown(path)
        ))
    };
    let route = Route::to(path).map_err(|error| problem(&error))?;
    let planted = |at: &Path| {
        layout
            .mounts
            .iter()
            .any(|mount| mount.writable && at.starts_with(&mount.source))
    };
    let mut links = route.links.iter().map(|link| link.at.as_path());
    if let Some(link) = links
        .find(|at| planted(at))
        .or_else(|| fence_config::trust::planted_link(&route))
    {
        return Err(problem(&format_args!(
            "{} is a link that the sandbox can change",
            shown(link)
        )));
    }
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NONBLOCK)
        .open(path);
    let file = file.map_err(|error| problem(&error))?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).map_err(|error| problem(&error))?;
    Ok(file)
}

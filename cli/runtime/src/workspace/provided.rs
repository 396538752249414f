//! The files that fence makes for one run, in its scratch directory.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::Mount;

/// Where the sandbox has those that need no particular place.
pub const PLACE: &str = "/.fence-run";

pub struct Provided {
    root: PathBuf,
    /// Paths are worked out, and nothing is made.
    pub dry: bool,
    fresh: Cell<usize>,
}

impl Provided {
    pub fn new(state: &Path, scratch: Option<&Path>) -> Result<Self, Failure> {
        let root = match scratch {
            Some(scratch) => scratch.canonicalize().map_err(cannot_make(scratch))?,
            None => state.join("live/RUN"),
        };
        Ok(Self {
            root: root.join("files"),
            dry: scratch.is_none(),
            fresh: Cell::new(0),
        })
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.root)
    }

    /// Open to all, whatever the umask: the scratch directory keeps others out,
    /// and a root caller's command has another uid.
    pub fn dir(&self, name: impl AsRef<Path>) -> Result<PathBuf, Failure> {
        let path = self.root.join(name);
        if !self.dry {
            fs::create_dir_all(&path).map_err(cannot_make(&path))?;
            for dir in path.ancestors().take_while(|dir| self.holds(dir)) {
                fs::set_permissions(dir, Permissions::from_mode(0o755))
                    .map_err(cannot_make(dir))?;
            }
        }
        Ok(path)
    }

    pub fn fresh_dir(&self) -> Result<PathBuf, Failure> {
        self.dir(format!(
            "empty-{}",
            self.fresh.replace(self.fresh.get() + 1)
        ))
    }

    pub fn file(&self, name: &str, contents: &[u8]) -> Result<PathBuf, Failure> {
        let path = self.dir("")?.join(name);
        if !self.dry {
            fs::write(&path, contents)
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o644)))
                .map_err(cannot_make(&path))?;
        }
        Ok(path)
    }

    /// A file, read-only at `target`.
    pub fn mount(&self, name: &str, contents: &[u8], target: PathBuf) -> Result<Mount, Failure> {
        Ok(Mount {
            source: self.file(name, contents)?,
            target,
            writable: false,
        })
    }
}

pub fn cannot_make(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        Failure::other(format_args!(
            "cannot make {}: {error}\nset XDG_STATE_HOME to a directory that you can write",
            shown(path)
        ))
    }
}

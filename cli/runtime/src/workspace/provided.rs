//! The files that fence makes for one run, in its scratch directory.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::spec::Mount;

use crate::state::cannot_write;
use crate::sys::files::set_mode;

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
            Some(scratch) => scratch.canonicalize().map_err(cannot_write(scratch))?,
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
            fs::create_dir_all(&path).map_err(cannot_write(&path))?;
            for dir in path.ancestors().take_while(|dir| self.holds(dir)) {
                set_mode(dir, 0o755).map_err(cannot_write(dir))?;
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
                .and_then(|()| set_mode(&path, 0o644))
                .map_err(cannot_write(&path))?;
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

//! The user's variables, files and programs, less all that a sandbox could have written.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::paths::{self, Route};
use crate::{files, trust};

/// Of a client's configuration file, or a CA bundle.
const MAX_FILE: u64 = 4 << 20;

#[derive(Default)]
pub struct Host {
    pub variables: BTreeMap<String, String>,
    pub home: Option<PathBuf>,
    /// The workspace, and the writable mounts.
    pub writable: Vec<PathBuf>,
    pub native: bool,
    /// Files that are there, and were not read.
    pub passed_over: RefCell<BTreeSet<PathBuf>>,
}

impl Host {
    pub fn new(writable: Vec<PathBuf>, native: bool) -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self {
            variables: variables.collect(),
            home: paths::home(),
            writable,
            native,
            ..Self::default()
        }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name)?.trim();
        (!value.is_empty()).then_some(value)
    }

    pub fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.variable(variable).map(PathBuf::from)
    }

    pub fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(path))
    }

    pub fn in_config(&self, path: &str) -> Option<PathBuf> {
        let dir = self.path_in("XDG_CONFIG_HOME");
        Some(dir.or_else(|| self.in_home(".config"))?.join(path))
    }

    /// An earlier sandbox's work counts too. A relative path would start in the workspace.
    pub fn is_sound(&self, path: &Path) -> bool {
        let writable = |place: &Path| {
            self.writable.iter().any(|dir| place.starts_with(dir))
                || trust::once_writable_around(place).is_some()
        };
        path.is_absolute() && Route::to(path).is_ok_and(|route| !route.steps().any(writable))
    }

    pub fn read(&self, path: &Path) -> Option<String> {
        if path.is_file() && !self.is_sound(path) {
            self.passed_over.borrow_mut().insert(path.to_owned());
            return None;
        }
        let bytes = files::start_of(path, MAX_FILE)?;
        Some(fence_core::encoding::decode(&bytes).ok()?.into_owned())
    }

    /// The text of those that are there.
    pub fn read_all(&self, paths: impl IntoIterator<Item = Option<PathBuf>>) -> Vec<String> {
        let paths = paths.into_iter().flatten();
        paths.filter_map(|path| self.read(&path)).collect()
    }

    /// The PATH, less each directory where one of `programs` would be the sandbox's work.
    pub fn search_path(&self, programs: &[&str]) -> Vec<PathBuf> {
        let sound = |program: PathBuf| {
            self.is_sound(&program)
                && files::interpreter(&program).is_none_or(|it| self.is_sound(&it))
        };
        // The caller's own, whatever the sandbox's is set to.
        let mut dirs = paths::search_path();
        dirs.retain(|dir| self.is_sound(dir) && programs.iter().all(|it| sound(dir.join(it))));
        dirs
    }
}

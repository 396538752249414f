//! What one layer says: the user's defaults, a profile, the project or the flags.
//! `table.rs` declares each setting, and everything else here follows it.

pub mod agentfile;
mod declare;
mod flags;
mod grants;
mod table;

use std::ffi::OsString;
use std::path::PathBuf;

use fence_core::inspected::Inspected;

pub use self::declare::{Flag, Section, Takes};
pub use self::flags::{all_flags, flags, shown_name};
pub use self::table::Settings;
use self::table::TABLE;
use crate::problem::{Place, Problem, Remark};
use crate::values::{BackendChoice, Limits};

/// Settings, with what went wrong in reading them.
#[derive(Clone, Default)]
pub struct Layer {
    pub settings: Settings,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Remark>,
    /// Whether only an Agentfile's `network` section is read into it.
    pub network_only: bool,
}

#[derive(Clone)]
pub enum Variable {
    Set(OsString, OsString),
    /// From fence's own environment.
    Pass {
        name: OsString,
        unset: Unset,
        place: Place,
    },
    Glob(globset::Glob),
    /// `named` says that a flag or the user's own file named it, so it may be a pipe.
    File {
        path: PathBuf,
        named: bool,
    },
}

/// What comes of passing a variable that is not set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unset {
    Fine,
    Warning,
    Error,
}

impl Settings {
    pub fn builds(&self) -> bool {
        self.build_script.is_some() || !self.packages.is_empty()
    }

    pub fn names_an_image(&self) -> bool {
        self.builds() || self.image.is_some() || self.base_image.is_some()
    }

    pub fn inspected(&self) -> Vec<Inspected> {
        let of_secrets = self.secrets.iter().map(|(binding, _)| &binding.host);
        self.inspect.iter().chain(of_secrets).cloned().collect()
    }

    pub fn has_secret(&self, variable: &str) -> bool {
        self.secrets.iter().any(|(it, _)| it.variable == variable)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            memory: self.memory,
            cpus: self.cpus,
            pids: self.pids,
            shm_size: self.shm_size,
        }
    }

    /// Each setting merges by its own rule, after `later` has dropped what it contradicts.
    pub fn add(&mut self, later: &Self) {
        if later.image.is_some() || later.backend == Some(BackendChoice::Native) {
            (self.image, self.base_image, self.build_script) = (None, None, None);
            self.packages.clear();
        } else if later.base_image.is_some() {
            self.image = None;
        }
        if later.names_an_image() && self.backend == Some(BackendChoice::Native) {
            self.backend = None;
        }
        // They were another program's.
        if later.command.is_some() {
            self.args = None;
        }
        self.merge(later);
    }
}

impl Layer {
    /// The value, or else a problem more.
    pub(crate) fn ok<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.problems.push(problem)).ok()
    }
}

//! What is to run, and what it may see and use, whichever backend makes the sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::environment::Variables;
use crate::network::Network;

/// Where the workspace is, unless the Agentfile says otherwise.
pub const WORKSPACE: &str = "/workspace";
pub const HOSTNAME: &str = "fence";
pub const HOSTS_FILE: &str = "127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 fence\n";
pub const DEFAULT_SHM_SIZE: u64 = 1 << 30;

/// Host paths here are absolute, with no links in them.
#[derive(Clone, Default)]
pub struct Sandbox {
    pub argv: Vec<OsString>,
    /// The variables that the user named.
    pub env: Variables,
    /// The directory that the run belongs to: where fence was started.
    pub project: PathBuf,
    /// The file that `-c` named.
    pub config: Option<PathBuf>,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub files: Files,
    pub network: Network,
    pub hardening: Hardening,
    pub caps: Caps,
    pub timeout: Option<Duration>,
    /// `--tty` or `--no-tty`. Otherwise each stream that is a terminal gets one.
    pub tty: Option<bool>,
    /// What the settings themselves call for. A run says them with its layout's.
    pub warnings: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Files {
    /// None under `--no-cwd`.
    pub workspace: Option<Workspace>,
    pub mounts: Vec<Mount>,
    /// Globs of workspace files to hide.
    pub redact: Vec<String>,
    pub home: Home,
    pub ssh_agent: bool,
}

#[derive(Clone)]
pub struct Workspace {
    pub path: PathBuf,
    pub mount_point: PathBuf,
    pub writable: bool,
    /// Also at /project, for users of ai-sandbox.
    pub at_project: bool,
    pub start_in_project: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Home {
    /// One for each workspace.
    #[default]
    Kept,
    /// One for all the sandboxes that give this name.
    Shared(String),
    Ephemeral,
}

#[derive(Clone)]
pub struct Hardening {
    pub no_new_privileges: bool,
    pub seccomp: Seccomp,
    pub read_only_root: bool,
}

impl Default for Hardening {
    fn default() -> Self {
        Self {
            no_new_privileges: true,
            seccomp: Seccomp::Default,
            read_only_root: false,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Seccomp {
    Default,
    Unconfined,
    /// In the engines' JSON format. It replaces the engine's filter, and fence's own stays.
    Profile(PathBuf),
}

/// What was asked for. `None` means the default, which may go unenforced.
#[derive(Clone, Copy, Default)]
pub struct Caps {
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub shm_size: Option<u64>,
}

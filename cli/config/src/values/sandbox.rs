//! What a sandbox may see and use.

use std::path::PathBuf;

/// Where the workspace is, unless the Agentfile says otherwise.
pub const WORKSPACE: &str = "/workspace";
pub const DEFAULT_SHM_SIZE: u64 = 1 << 30;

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BackendChoice {
    Auto,
    Native,
    Docker,
    Podman,
}

impl BackendChoice {
    /// Each with its word and its help.
    pub const ALL: [(&str, Self, &str); 4] = [
        ("auto", Self::Auto, AUTO),
        ("native", Self::Native, "Namespaces, with the host's tools"),
        ("docker", Self::Docker, "A Docker container"),
        ("podman", Self::Podman, "A rootless Podman container"),
    ];
}

const AUTO: &str =
    "A container if an image, a build script or packages are asked for, and native otherwise";

#[derive(Clone, PartialEq, Eq)]
pub enum Seccomp {
    Default,
    Unconfined,
    /// In the engines' JSON format. It replaces the engine's filter, and fence's own stays.
    Profile(PathBuf),
}

/// What was asked for. `None` means the default, which may go unenforced.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub shm_size: Option<u64>,
}

const DEFAULT_PIDS: u64 = 4096;

/// Every limit, with the defaults filled in.
pub struct Effective {
    pub memory: u64,
    pub cpus: f64,
    pub pids: u64,
}

pub fn default_memory(installed: u64) -> u64 {
    installed / 4 * 3
}

pub fn effective(limits: &Limits) -> Effective {
    let [pages, page_size, cores] = [
        libc::_SC_PHYS_PAGES,
        libc::_SC_PAGESIZE,
        libc::_SC_NPROCESSORS_ONLN,
    ]
    // SAFETY: `sysconf` takes an integer.
    .map(|name| unsafe { libc::sysconf(name) } as u64);
    Effective {
        memory: limits.memory.unwrap_or(default_memory(pages * page_size)),
        cpus: limits.cpus.unwrap_or(cores as f64),
        pids: limits.pids.unwrap_or(DEFAULT_PIDS),
    }
}

//! One run, with every flag and file resolved. It is the same for whichever backend makes the sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use fence_core::policy::Policy;
use fence_core::secret::{Binding, Secret};

use crate::paths::shown;
pub use crate::settings::Settings;
pub use crate::values::{
    CaCert, DEFAULT_SHM_SIZE, Effective, Home, Limits, Mount, Notify, ProxyChoice, Publish,
    Seccomp, TRUST_VARIABLES, WORKSPACE, default_memory, effective,
};

pub const HOSTNAME: &str = "fence";
pub const HOSTS_FILE: &str = "127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 fence\n";

/// Values may be secrets. They travel only over the hand-over, and no message shows one.
pub type Variables = BTreeMap<OsString, OsString>;

/// Host paths here are absolute, with no links in them.
pub struct RunSpec {
    /// Every layer, merged. The other fields hold only what has to be worked out from it.
    pub settings: Settings,
    pub argv: Vec<OsString>,
    /// The variables that the user named.
    pub env: Variables,
    /// The directory that the run belongs to: where fence was started.
    pub project: PathBuf,
    /// The file that `-c` named.
    pub config: Option<PathBuf>,
    pub backend: BackendSpec,
    pub files: Files,
    pub network: Network,
    pub policy: Policy,
    /// The policy in a few words, for the start line.
    pub policy_summary: String,
    /// The values of `network.secrets`. They go to netd alone.
    pub secrets: Vec<Secret>,
    /// For `--ask`: how long a question waits.
    pub ask: Option<Duration>,
    pub quiet: bool,
    /// What the settings themselves call for. A run says them with its layout's.
    pub warnings: Vec<String>,
}

impl RunSpec {
    pub fn works_in_copy(&self) -> bool {
        self.settings.copy() && self.files.workspace.is_some() || self.settings.reuse_copy.is_some()
    }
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

impl Files {
    /// What this run's sandbox can write, or a copy of. Before its start, trust does not know that yet.
    pub fn writable_paths(&self) -> Vec<PathBuf> {
        let workspace = self.workspace.iter().filter(|it| it.writable);
        let mounts = self.mounts.iter().filter(|it| it.writable);
        (workspace.map(|it| it.path.clone()))
            .chain(mounts.map(|it| it.source.clone()))
            .collect()
    }
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a run has one")]
pub enum BackendSpec {
    Native,
    Container(ContainerSpec),
}

#[derive(Clone)]
pub struct ContainerSpec {
    /// Without one, whichever works.
    pub engine: Option<EngineKind>,
    pub image: ImageSource,
    pub rebuild: bool,
    /// Leaves the stopped container for the user to look at.
    pub keep: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineKind {
    Docker,
    Podman,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a run has one")]
pub enum ImageSource {
    Named(String),
    Built(Recipe),
}

#[derive(Clone, Default)]
pub struct Recipe {
    /// Without one, Debian with the usual tools.
    pub base: Option<String>,
    pub packages: Vec<String>,
    pub script: Option<String>,
    /// The workspace that the image belongs to, unless it is shared.
    pub scope: Option<PathBuf>,
    /// For the build alone: the image is the same without it.
    pub network: Network,
}

impl BackendSpec {
    pub fn is_native(&self) -> bool {
        matches!(self, Self::Native)
    }
}

impl ContainerSpec {
    /// For a person to read.
    pub fn engine_name(&self) -> String {
        self.engine
            .map_or("docker or podman".into(), |it| it.to_string())
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        })
    }
}

/// How the sandbox's traffic meets the host's network.
#[derive(Clone, Default)]
pub struct Network {
    pub proxy: ProxyChoice,
    /// In place of the host's resolvers, unless empty.
    pub dns: Vec<IpAddr>,
    pub ca_certs: Vec<CaCert>,
    pub publish: Vec<Publish>,
    pub secrets: Vec<Binding>,
    /// For those of their variables that have one.
    pub secret_commands: BTreeMap<String, String>,
}

impl Network {
    pub fn new(settings: &Settings) -> Self {
        let mut secret_commands = settings.secret_commands.clone();
        secret_commands.retain(|variable, _| settings.has_secret(variable));
        Self {
            secret_commands,
            proxy: settings.proxy.clone().unwrap_or_default(),
            dns: settings.dns.clone().unwrap_or_default(),
            ca_certs: settings.ca_certs.clone(),
            publish: settings.publish.clone(),
            secrets: settings.secrets.iter().map(|(it, _)| it.clone()).collect(),
        }
    }

    /// Every further certificate, as PEM.
    pub fn ca_certificates(&self) -> String {
        self.ca_certs.iter().map(|cert| &*cert.pem).collect()
    }

    /// For `validate` and the dry run: a heading, and its lines.
    pub fn rows(&self) -> Vec<(&'static str, Vec<String>)> {
        fn lines<T: ToString>(items: &[T]) -> Vec<String> {
            items.iter().map(T::to_string).collect()
        }
        let unusable = |failure| vec![format!("unusable: {failure}")];
        let certs = self.ca_certs.iter().map(|cert| shown(&cert.path));
        let secret = |it: &Binding| match self.secret_commands.contains_key(&it.variable) {
            true => format!("{it}, from a command"),
            false => it.to_string(),
        };
        vec![
            ("proxy", self.proxy.describe().unwrap_or_else(unusable)),
            ("dns", lines(&self.dns)),
            ("ca-cert", certs.collect()),
            ("secrets", self.secrets.iter().map(secret).collect()),
            ("publish", lines(&self.publish)),
        ]
    }
}

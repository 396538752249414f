//! A connection to Docker or Podman, and what that engine can do.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::SystemInfo;
use bollard::{API_DEFAULT_VERSION, ClientVersion, Docker};
use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::EngineKind;
use nix::sys::socket::{getsockopt, sockopt};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::limits::Enforces;
use super::locate::{self, Address};
use super::service::Service;
use crate::messages;

const REQUEST_SECONDS: u64 = 120;
const GREETING: Duration = Duration::from_secs(30);

pub struct Engine {
    /// What answered, which may be Podman behind Docker's socket.
    pub kind: EngineKind,
    pub facts: EngineFacts,
    pub api: Docker,
    runtime: Runtime,
    /// If fence started it.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(super) service: Option<Service>,
}

#[derive(Clone)]
pub struct EngineFacts {
    pub version: String,
    /// For a Podman service that fence started, words that say so.
    pub socket: PathBuf,
    pub rootless: bool,
    pub enforces: Enforces,
    /// Its kernel is not fence's, so netd needs a container of its own.
    pub is_remote: bool,
    /// Docker Desktop.
    pub desktop: bool,
    /// In Go's words, such as amd64.
    pub architecture: String,
}

impl Engine {
    /// For whoever goes by the engine's pids and paths, which mean nothing on another kernel.
    pub fn connect(kind: Option<EngineKind>) -> Result<Self, Failure> {
        let engine = Self::reach(kind)?;
        match engine.facts.is_remote {
            false => Ok(engine),
            true => Err(Failure::not_enforced(format_args!(
                "{} is a remote engine, and this command must share its kernel\nrun fence on the engine's host",
                shown(&engine.facts.socket)
            ))),
        }
    }

    /// Wherever it runs. Without a `kind`, the first that works.
    pub fn reach(kind: Option<EngineKind>) -> Result<Self, Failure> {
        locate::wants_netd_container()?;
        match kind {
            Some(EngineKind::Docker) => Self::docker(),
            Some(EngineKind::Podman) => Self::podman(),
            None => {
                let mut order = [Self::docker, Self::podman];
                order.rotate_left(locate::prefers_podman().into());
                order[0]().or_else(|first| {
                    order[1]().map_err(|second| {
                        Failure::other(format_args!(
                            "no container engine works here\n{}\n{}",
                            first, second
                        ))
                    })
                })
            }
        }
    }

    fn docker() -> Result<Self, Failure> {
        let sockets = locate::docker()?;
        let open = sockets.iter().find(|it| knock(it).is_ok());
        Self::at(EngineKind::Docker, open.unwrap_or(&sockets[0]), None)
    }

    fn podman() -> Result<Self, Failure> {
        let usual = || Some(Address::Unix(locate::usual_podman())).filter(|it| knock(it).is_ok());
        if let Some(socket) = locate::named_podman()?.or_else(usual) {
            return Self::at(EngineKind::Podman, &socket, None);
        }
        let service = Service::start()?;
        let socket = Address::Unix(service.socket());
        let mut engine = Self::at(EngineKind::Podman, &socket, Some(service))?;
        engine.facts.socket = "a service started on demand".into();
        Ok(engine)
    }

    fn at(asked: EngineKind, socket: &Address, service: Option<Service>) -> Result<Self, Failure> {
        let (name, check) = match asked {
            EngineKind::Docker => ("Docker", "check it with `docker version`"),
            EngineKind::Podman => ("Podman", "check it with `podman version`"),
        };
        let unreachable = |cause: &dyn Display, cure: &str| {
            let socket = shown(&name_of(socket));
            Failure::other(format_args!(
                "cannot reach {name} at {socket}: {cause}\n{cure}"
            ))
        };
        // bollard's errors do not tell these causes apart.
        let by_root = knock(socket).map_err(|error| {
            let cure = match (asked, error.kind()) {
                (EngineKind::Podman, _) => "unset CONTAINER_HOST, and fence starts Podman itself",
                (_, ErrorKind::PermissionDenied) => {
                    "join the docker group, or use rootless Podman or the native backend"
                }
                _ => "start Docker, or use Podman or the native backend",
            };
            unreachable(&error, cure)
        })?;
        let wanted = locate::wants_netd_container()?;

        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().map_err(Failure::other)?;
        let greeting = async { timeout(GREETING, greet(socket, by_root, wanted)).await };
        let (api, kind, facts) = match runtime.block_on(greeting) {
            Ok(Ok(found)) => found,
            Ok(Err(error)) => return Err(unreachable(&cause(&error), check)),
            Err(_) => return Err(unreachable(&"it does not answer", check)),
        };
        messages::debug(format_args!("{kind} {} answers", facts.version));
        Ok(Self {
            kind,
            facts,
            api,
            runtime,
            service,
        })
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }
}

/// Returns whether root listens there, where that can be told.
fn knock(address: &Address) -> io::Result<Option<bool>> {
    match address {
        Address::Tcp(address) => TcpStream::connect_timeout(address, GREETING).map(|_| None),
        #[cfg(target_os = "linux")]
        Address::Unix(path) => {
            let peer = getsockopt(&UnixStream::connect(path)?, sockopt::PeerCredentials);
            Ok(peer.ok().map(|it| it.uid() == 0))
        }
        #[cfg(not(target_os = "linux"))]
        Address::Unix(path) => UnixStream::connect(path).map(|_| None),
    }
}

fn name_of(address: &Address) -> PathBuf {
    match address {
        Address::Unix(path) => path.clone(),
        Address::Tcp(address) => format!("tcp://{address}").into(),
    }
}

/// A tunnel may end anywhere, and a virtual machine's socket is forwarded to its host.
fn is_on_another_kernel(address: &Address, kernel: Option<&str>) -> bool {
    let ours = nix::sys::utsname::uname();
    let differs = |theirs: &str| ours.is_ok_and(|ours| ours.release() != theirs);
    matches!(address, Address::Tcp(_)) || kernel.filter(|it| !it.is_empty()).is_some_and(differs)
}

async fn greet(
    socket: &Address,
    by_root: Option<bool>,
    wants_netd_container: Option<bool>,
) -> Result<(Docker, EngineKind, EngineFacts), Error> {
    let client = |version: &ClientVersion| match socket {
        Address::Unix(path) => {
            Docker::connect_with_unix(&path.to_string_lossy(), REQUEST_SECONDS, version)
        }
        Address::Tcp(at) => Docker::connect_with_http(&at.to_string(), REQUEST_SECONDS, version),
    };
    let about = client(API_DEFAULT_VERSION)?.version().await?;
    let theirs = about.api_version.as_deref().and_then(parse_version);
    let older = theirs.filter(|theirs| theirs < API_DEFAULT_VERSION);
    let api = client(&older.unwrap_or(*API_DEFAULT_VERSION))?;
    let mut parts = about.components.iter().flatten();
    let kind = match parts.any(|part| part.name.contains("Podman")) {
        true => EngineKind::Podman,
        false => EngineKind::Docker,
    };
    let is_remote = !cfg!(target_os = "linux")
        || wants_netd_container
            .unwrap_or_else(|| is_on_another_kernel(socket, about.kernel_version.as_deref()));
    let is_rootless = |info: &SystemInfo| {
        let mut options = info.security_options.iter().flatten();
        options.any(|option| option.contains("rootless"))
    };
    let (rootless, enforces) = if kind == EngineKind::Podman {
        // Its /info is slow, and claims limits that it goes on to ignore.
        let rootless = by_root != Some(true);
        match is_remote {
            // A tunnel's owner says nothing of the engine's, and Podman 4.3 has no such option.
            true => {
                let info = api.info().await?;
                let storage = info.docker_root_dir.as_deref().unwrap_or_default();
                let is_roots = storage.starts_with("/var/lib/containers/");
                (is_rootless(&info) || !is_roots, Enforces::NONE)
            }
            false => (rootless, Enforces::podman(rootless)),
        }
    } else {
        let info = api.info().await?;
        let rootless = is_rootless(&info);
        let enforces = Enforces {
            memory: info.memory_limit == Some(true),
            cpus: info.cpu_cfs_quota == Some(true),
            pids: info.pids_limit == Some(true),
            machine: (info.mem_total.zip(info.ncpu).filter(|_| is_remote))
                .map(|(bytes, cores)| (bytes.unsigned_abs(), cores as f64)),
        };
        (rootless, enforces)
    };
    let facts = EngineFacts {
        version: fence_core::text::printable(about.version.unwrap_or_default()),
        socket: name_of(socket),
        rootless,
        enforces,
        is_remote,
        desktop: (about.platform).is_some_and(|it| it.name.starts_with("Docker Desktop")),
        architecture: fence_core::text::printable(about.arch.unwrap_or_default()),
    };
    Ok((api, kind, facts))
}

fn parse_version(text: &str) -> Option<ClientVersion> {
    let (major, minor) = text.split_once('.')?;
    Some(ClientVersion {
        major_version: major.parse().ok()?,
        minor_version: minor.parse().ok()?,
    })
}

#[derive(Debug, thiserror::Error)]
#[error("{}", cause(.0))]
pub struct EngineError(#[source] pub Error);

pub fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The engine's own words, without bollard's, which call every engine Docker.
pub fn cause(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. } => message.trim().to_owned(),
        Error::DockerStreamError { error } => error.trim().to_owned(),
        other => other.to_string(),
    }
}

//! A running container, as its engine describes it.

use bollard::models::{ContainerInspectResponse, HostConfig};
use bollard::query_parameters::ListContainersOptions;
use fence_config::failure::Failure;
use fence_config::spec::EngineKind;
use fence_core::text::printable;
use nix::unistd::geteuid;

use super::capabilities::{self, Holder};
use super::helper_container;
use super::netns_helper::NetnsHelper;
use super::target::{Namespace, the_hosts_own};
use crate::backend::container::engine::{Engine, cause, status};
use crate::sys::files;

const JOINS: &str = "container:";
/// How many containers may stand between one and the owner of its network.
const MAX_JOINS: usize = 8;
/// The networks on which Docker runs no resolver.
const WITHOUT_RESOLVER: [&str; 2] = ["bridge", "none"];

pub struct Container {
    /// Printable.
    pub name: String,
    pub engine: Engine,
    /// The container that made the network. It is this one, unless this one joined another's.
    pub owner: Inspected,
}

pub struct Inspected {
    pub id: String,
    name: String,
    /// While it runs.
    pub pid: Option<u32>,
    started: Option<String>,
    is_restarting: bool,
    pub config: HostConfig,
    networks: Vec<String>,
}

/// What has become of the network's owner.
pub enum ContainerStatus {
    Same,
    Stopped,
    /// Its restart policy is about to start it.
    Restarting,
    Restarted,
    Removed,
}

impl Container {
    pub fn find(name: &str, kind: Option<EngineKind>) -> Result<Self, Failure> {
        let shown = printable(name);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        // It goes into the path of a request.
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_plain) {
            return Err(Failure::usage(format_args!(
                "'{shown}' is not a container's name or id\nfor a namespace's file, use --netns"
            )));
        }
        let first = Engine::connect(kind)?;
        let other = match first.kind {
            EngineKind::Docker => EngineKind::Podman,
            EngineKind::Podman => EngineKind::Docker,
        };
        let second = std::iter::once_with(|| Engine::connect(Some(other)));
        for engine in [first]
            .into_iter()
            .chain(second.take(kind.is_none().into()).flatten())
        {
            if let Some(found) = inspect(&engine, name)? {
                return Self::new(engine, found, shown);
            }
        }
        Err(Failure::usage(format_args!(
            "no container has the name or id {shown}\n`docker ps` or `podman ps` lists them"
        )))
    }

    fn new(engine: Engine, found: Inspected, name: String) -> Result<Self, Failure> {
        let stopped = || {
            Failure::usage(format_args!(
                "{name} is not running, or has joined the network of a container that is not\n\
                 a stopped container has no network, and starts with no fence"
            ))
        };
        found.pid.ok_or_else(stopped)?;
        let owner = owner_of(&engine, found)?.filter(|owner| owner.pid.is_some());
        let owner = owner.ok_or_else(stopped)?;
        if owner.config.network_mode.as_deref() == Some("host") {
            return Err(the_hosts_own(&name));
        }
        Ok(Self {
            name,
            engine,
            owner,
        })
    }

    /// Every container in the network, with what it could do to the fence.
    pub fn holders(&self) -> Result<Vec<Holder>, Failure> {
        let engine = &self.engine;
        let listing = engine.containers(ListContainersOptions::default());
        let listed = listing.map_err(|it| failed(engine, &it))?;
        let holder = |found: &Inspected| Holder {
            who: found.name.clone(),
            capabilities: capabilities::of_container(engine.kind, &found.config, found.pid),
        };
        let mut holders = vec![holder(&self.owner)];
        for summary in listed {
            // Podman's list does not tell.
            let mode = summary.host_config.and_then(|config| config.network_mode);
            let may_join =
                engine.kind == EngineKind::Podman || mode.is_some_and(|it| it.starts_with(JOINS));
            // By its name, since an image can bring any label.
            let mut names = summary.names.iter().flatten();
            let is_helper = names.any(|it| {
                it.trim_start_matches('/')
                    .starts_with(helper_container::PREFIX)
            });
            if let Some(id) = summary
                .id
                .filter(|id| may_join && !is_helper && *id != self.owner.id)
                && let Some(found) = inspect(engine, &id)?
            {
                let joined = holder(&found);
                if owner_of(engine, found)?.is_some_and(|it| it.id == self.owner.id) {
                    holders.push(joined);
                }
            }
        }
        if holders.iter().all(|it| it.capabilities.is_empty()) {
            holders.extend(self.owner.pid.map(capabilities::beside).unwrap_or_default());
        }
        Ok(holders)
    }

    pub fn has_engines_resolver(&self) -> bool {
        let mut networks = self.owner.networks.iter();
        self.engine.kind == EngineKind::Docker
            && networks.any(|name| !WITHOUT_RESOLVER.contains(&name.as_str()))
    }

    pub fn netns_helper(&self) -> Result<NetnsHelper<'_>, Failure> {
        let pid = self.owner.pid.unwrap_or_default();
        // An engine in a virtual machine gives a pid that is some other process's here.
        let names_it = |file| files::text(format!("/proc/{pid}/{file}")).contains(&self.owner.id);
        let netns_helper = if !geteuid().is_root() && !self.engine.facts.rootless {
            helper_container::start(&self.engine, &self.owner.id)?
        } else if names_it("cgroup") || names_it("mountinfo") {
            let namespace = Namespace::open(format!("/proc/{pid}/ns/net").as_ref())?;
            NetnsHelper::spawn(Some(&namespace.file))?
        } else {
            return Err(Failure::not_enforced(format_args!(
                "{} is not among this machine's processes\n\
                 attach where its engine runs, or give it a sidecar",
                self.name
            )));
        };
        match self.status()? {
            ContainerStatus::Same => Ok(netns_helper),
            _ => Err(Failure::not_enforced(format_args!(
                "{} stopped while fence was joining it\ntry again",
                self.name
            ))),
        }
    }

    pub fn status(&self) -> Result<ContainerStatus, Failure> {
        Ok(match inspect(&self.engine, &self.owner.id)? {
            None => ContainerStatus::Removed,
            Some(now) if now.started != self.owner.started => ContainerStatus::Restarted,
            Some(now) if now.is_restarting => ContainerStatus::Restarting,
            Some(now) if now.pid.is_none() => ContainerStatus::Stopped,
            Some(_) => ContainerStatus::Same,
        })
    }
}

fn owner_of(engine: &Engine, mut found: Inspected) -> Result<Option<Inspected>, Failure> {
    for _ in 0..MAX_JOINS {
        let mode = found.config.network_mode.as_deref();
        let Some(other) = mode.and_then(|mode| mode.strip_prefix(JOINS)) else {
            return Ok(Some(found));
        };
        match inspect(engine, other)? {
            Some(next) => found = next,
            None => break,
        }
    }
    Ok(None)
}

fn inspect(engine: &Engine, name: &str) -> Result<Option<Inspected>, Failure> {
    match engine.block_on(engine.container(name)) {
        Ok(response) => Ok(Some(Inspected::from(response))),
        Err(error) if status(&error) == Some(404) => Ok(None),
        Err(error) => Err(failed(engine, &error)),
    }
}

fn failed(engine: &Engine, error: &bollard::errors::Error) -> Failure {
    let kind = engine.kind;
    Failure::other(format_args!("cannot ask {kind}: {}", cause(error)))
}

impl From<ContainerInspectResponse> for Inspected {
    fn from(response: ContainerInspectResponse) -> Self {
        let state = response.state.unwrap_or_default();
        let pid = state.pid.and_then(|pid| u32::try_from(pid).ok());
        let networks = response.network_settings.and_then(|it| it.networks);
        Self {
            id: response.id.unwrap_or_default(),
            name: printable(response.name.unwrap_or_default().trim_start_matches('/')),
            pid: pid.filter(|&pid| pid != 0),
            started: state.started_at,
            is_restarting: state.restarting == Some(true),
            config: response.host_config.unwrap_or_default(),
            networks: networks.unwrap_or_default().into_keys().collect(),
        }
    }
}

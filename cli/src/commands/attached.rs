//! What `attach`, `detach` and `sidecar` have in common.

use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_config::spec::{EngineKind, RunSpec};
use fence_core::policy::Net;
use fence_runtime::backend::attached::target::{Namespace, Target};
use fence_runtime::messages;

use crate::resolve::{self, Mode, Request, Resolved};

pub fn settings(request: Request) -> Result<Resolved, Failure> {
    let resolved = resolve::resolve(request, Mode::Look)?;
    if let Some(name) = resolved.unlearned.first() {
        return Err(Failure::config(format_args!(
            "preset:{name} is learned in a sandbox, and this command makes none\n\
             run `fence presets pin {name}` in the project, and pass that file to --allow-file"
        )));
    }
    let spec = &resolved.spec;
    if spec.settings.copy() {
        return Err(Failure::config(
            "workspace.copy is set, and fence cannot give a private copy to a container that it did not start\n\
             pass --no-copy to restrict only its network, or use `fence run`",
        ));
    }
    if spec.ask.is_none() {
        resolve::require_rules(&spec.policy)?;
    }
    warn(spec);
    Ok(resolved)
}

fn warn(spec: &RunSpec) {
    if spec.policy.options().net == Net::Full {
        messages::warn("--net full lets the container reach every host");
    }
    if spec.policy.local_ports().next().is_some() {
        messages::warn("localhost rules open nothing here: that loopback is the container's");
    }
    let published = &spec.network.publish;
    if (published.iter()).any(|it| it.addr.is_some() || it.host_port != it.port) {
        messages::say(
            "note: --publish only lets connections in to its last port; the engine maps it",
        );
    }
}

#[derive(clap::Args)]
pub struct Named {
    /// A running container's name or id
    #[arg(required_unless_present = "netns")]
    container: Option<String>,

    /// A network namespace in its place, such as /run/netns/NAME or /proc/PID/ns/net
    #[arg(long, value_name = "PATH", conflicts_with_all = ["container", "backend"])]
    netns: Option<PathBuf>,

    /// Which engine has the container [default: the first that does]
    #[arg(long, value_name = "BACKEND")]
    backend: Option<Engine>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Engine {
    Docker,
    Podman,
}

impl Named {
    pub fn find(self) -> Result<Target, Failure> {
        if let Some(path) = self.netns {
            return Namespace::open(&path).map(Target::Namespace);
        }
        let engine = self.backend.map(|engine| match engine {
            Engine::Docker => EngineKind::Docker,
            Engine::Podman => EngineKind::Podman,
        });
        Target::container(&self.container.unwrap_or_default(), engine)
    }
}

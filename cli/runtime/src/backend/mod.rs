//! Backends differ in how the sandbox is made, never in what the policy means. To add one, implement
//! `Backend` in a folder of its own, and add a line to `open`.

#[cfg(target_os = "linux")]
pub mod attached;
pub mod container;
#[cfg_attr(not(target_os = "linux"), path = "../macos/native.rs")]
pub mod native;
pub mod remote;

use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use fence_config::failure::Failure;
use fence_config::spec::{BackendSpec, RunSpec};
use fence_core::ruleset;
use fence_protocol::channel::Channel;
use fence_protocol::handover::{FromInit, Network, ToInit};
use fence_protocol::image_setup::ImageSetup;
use fence_protocol::{Attached, ResolverFiles};

use crate::netd::RemoteNetd;
use crate::netd::resolver::ResolverWatch;
use crate::state::Run;
use crate::stdio::RemoteTerminal;
use crate::workspace::Layout;
use crate::workspace::environment::Variables;

#[cfg(target_os = "linux")]
const INIT_BINARY: &[u8] = include_bytes!(env!("FENCE_INIT"));

pub(crate) const NETWORK: Network = Network {
    own_v4: ruleset::OWN_V4,
    own_v6: ruleset::OWN_V6,
    gate_port: ruleset::GATE_PORT,
    log_group: ruleset::LOG_GROUP,
};

pub type Init = Channel<ToInit, FromInit>;

/// The steps that differ from one way of running to another, in the order in which the supervisor
/// takes them.
pub trait Backend {
    fn netd_place(&self) -> NetdPlace;

    /// Gets init running in a network namespace that has no link, and returns the connection to it.
    /// A backend that attaches to a namespace has no init, and puts the rules in place itself.
    fn start(&mut self, blueprint: Blueprint<'_>) -> Result<Option<Started>, Failure>;

    /// init is putting the network rules in place, and still has its privileges.
    fn before_confinement(&mut self, _init: &Init) -> Result<(), Failure> {
        Ok(())
    }

    /// The network rules are in place, and the command is about to start.
    fn before_command(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// For the start line, such as "native backend".
    fn describe(&self, run: &Run) -> String;

    /// When one of these is readable, `check` is called.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Also called at each tick: four times a second, if the run has no command. Returns whether the run goes on.
    fn check(&mut self) -> Result<bool, Failure> {
        Ok(true)
    }

    /// Kills the sandbox, if that can be done without waiting. init has been told to exit anyway.
    fn kill(&mut self) {}

    /// Called even if `start` failed. Returns when no process of the sandbox is left, with
    /// whether the kernel killed one for want of memory. `out_of_memory` is init's word on that.
    fn clean_up(&mut self, out_of_memory: bool) -> bool;
}

/// Returns the backend that the settings choose, and the files that its sandbox is to see.
pub fn open<'a>(spec: &'a RunSpec, run: &Run) -> Result<(Box<dyn Backend + 'a>, Layout), Failure> {
    let reach = || match &spec.backend {
        BackendSpec::Native => Ok(None),
        BackendSpec::Container(settings) => container::reach(settings, spec, run).map(Some),
    };
    // A copy takes time to make, so it waits until the engine is known to be able to show it.
    let reached = spec.works_in_copy().then(reach).transpose()?;
    if (reached.iter().flatten()).any(|it| it.engine.facts.is_remote) {
        return Err(Failure::config(
            "--copy needs an engine on this kernel, and this one is remote\nuse a local engine or the native backend, or pass --no-copy",
        ));
    }
    let is_native = spec.backend.is_native();
    let layout = Layout::plan(spec, &spec.policy, is_native, Some(&run.scratch))?;
    fence_config::trust::note_writable(&layout.writable_paths())?;
    let backend = match reached.map_or_else(reach, Ok)? {
        None => native::open(spec)?,
        Some(it) if it.engine.facts.is_remote && !layout.devices.is_empty() => {
            return Err(Failure::config(
                "--device names this machine's devices, and the engine is remote\nuse a local engine or the native backend",
            ));
        }
        Some(it) if it.engine.facts.is_remote => remote::open(spec, &layout, run, it)?,
        Some(it) => container::open(spec, it)?,
    };
    Ok((backend, layout))
}

/// Where netd runs, and what it must know about that place.
#[derive(Default)]
pub struct NetdPlace {
    /// The connection to netd's container. Without one, netd is a child of fence.
    pub remote: Option<Arc<dyn RemoteNetd>>,
    pub attached: Option<Attached>,
    /// None if `files` are not followed as they change.
    pub resolver: Option<ResolverWatch>,
    pub files: ResolverFiles,
    /// For the sandbox.
    pub resolv_conf: String,
    /// Addresses of the caller's machine and the engine's, which netd cannot see for itself.
    pub hosts: Vec<IpAddr>,
}

impl NetdPlace {
    #[cfg(target_os = "linux")]
    fn on_host(spec: &RunSpec) -> Self {
        let (watch, files) = ResolverWatch::start(&spec.network.dns, String::new());
        Self {
            resolver: Some(watch),
            resolv_conf: fence_netd::sandbox_resolv_conf(&files, spec.ask),
            files,
            ..Self::default()
        }
    }
}

/// All that a backend makes a sandbox from.
pub struct Blueprint<'a> {
    pub spec: &'a RunSpec,
    pub layout: &'a Layout,
    pub run: &'a Run,
    pub resolv_conf: &'a str,
    /// The run's own, as PEM. It is empty unless a host is inspected.
    pub ca_certificate: &'a str,
    /// init's end of its connection to netd.
    pub to_netd: OwnedFd,
}

/// A sandbox whose init waits to be told what to run.
pub struct Started {
    pub init: Init,
    pub to_netd: OwnedFd,
    /// The command's uid and gid, inside.
    pub ids: (u32, u32),
    pub env: Variables,
    pub image: Option<ImageSetup>,
    /// If the command's terminal is on another kernel.
    pub screen: Option<Box<dyn RemoteTerminal>>,
    pub warnings: Vec<String>,
}

/// The kernel's own files in /proc and /sys obey root's uid, and a nested sandbox can mount them afresh.
pub(crate) fn nested_as_root() -> Failure {
    Failure::not_enforced(
        "--nested is not safe here, since the command has root's uid or could gain it\n\
         run fence as another user on the native backend, and leave no_new_privileges on",
    )
}

#[cfg(not(target_os = "linux"))]
fn needs_linux(what: &str) -> Failure {
    Failure::not_enforced(format_args!(
        "{what} needs Linux\nuse --backend docker or podman"
    ))
}

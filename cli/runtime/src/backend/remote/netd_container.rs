//! netd's container, for an engine whose kernel is not fence's. `crate::backend::remote` says what goes
//! on inside it. Nothing of the run's plan is in its request.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType};
use fence_config::failure::Failure;
use fence_config::spec::RunSpec;
use fence_core::policy::Net;
use fence_core::text::printable;
use fence_protocol::Context;

use super::engine_stream::Complaints;
use super::shared_paths::SharedPaths;
use super::{ARGUMENT, Greeting, Session, VOLUME};
use crate::backend::container::engine::Engine;
use crate::backend::container::{labels, locate, mounts, netd_image, request};
use crate::messages;
use crate::state::Run;
use crate::workspace::Layout;

/// Two threads for each connection that crosses the stream, and netd's few.
const MAX_THREADS: i64 = 2048;

pub struct NetdContainer {
    pub session: Arc<Session>,
    pub greeting: Greeting,
    /// For the address guard.
    pub hosts: Vec<IpAddr>,
    pub(super) shared_paths: SharedPaths,
    /// The volume, as the engine's host has it.
    pub(super) volume: PathBuf,
    pub(super) warnings: Vec<String>,
    complaints: Complaints,
    _made: Made,
}

/// Removes the container, and its volume with it.
struct Made(Rc<Engine>, String);

impl NetdContainer {
    pub(crate) fn start(
        engine: &Rc<Engine>,
        spec: &RunSpec,
        layout: &Layout,
        run: &Run,
    ) -> Result<Self, Failure> {
        refuse_loopback(spec)?;
        let image = netd_image::for_run(engine, &spec.network.proxy)?;
        let shared_paths = SharedPaths::of(engine, &image, spec, layout, run)?;

        let name = format!("{}-netd", request::name(&run.id));
        let body = body(engine, &image.id, &run.id);
        let asked = body.host_config.clone().unwrap_or_default();
        engine.create(&name, body).map_err(refused)?;
        let made = Made(engine.clone(), name.clone());
        let found = engine.block_on(engine.inspect(&name)).map_err(refused)?;
        mounts::verify(&asked, &found)?;
        let mut mounts = found.mounts.into_iter().flatten();
        let volume = mounts.find(|it| it.destination.as_deref() == Some(VOLUME));
        let volume = volume.and_then(|it| it.source).filter(|it| !it.is_empty());
        let volume = volume.ok_or_else(|| refused("it has no volume"))?;

        // Before the start, so that there is no moment at which it outlives a killed fence.
        let (connection, complaints) = engine.attach(&name, Session::PULSE).map_err(refused)?;
        engine.start(&name).map_err(refused)?;
        let begun = Session::begin(connection, spec.network.dns.clone(), spec.ask);
        let (session, greeting) = (begun.context("greeting it"))
            .map_err(|cause| refused(format!("{cause}\n{}", complaints.text())))?;
        messages::debug("netd's container answers");
        Ok(Self {
            session: Arc::new(session),
            hosts: hosts(engine, &greeting)?,
            greeting,
            complaints,
            shared_paths,
            volume: volume.into(),
            warnings: unguarded(spec).into_iter().collect(),
            _made: made,
        })
    }
}

impl Drop for NetdContainer {
    fn drop(&mut self) {
        let text = self.complaints.text();
        for line in text.lines() {
            messages::say(printable(line.trim_start_matches("fence: ")));
        }
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        if let Err(cause) = self.0.remove(&self.1) {
            messages::say(format_args!(
                "the container {} may be left over: {cause}",
                self.1
            ));
        }
    }
}

fn refused(cause: impl std::fmt::Display) -> Failure {
    Failure::not_enforced(format_args!(
        "the engine cannot start netd's container: {cause}"
    ))
}

fn body(engine: &Engine, image: &str, run: &str) -> ContainerCreateBody {
    let volume = Mount {
        typ: Some(MountType::VOLUME),
        target: Some(VOLUME.to_owned()),
        ..Default::default()
    };
    let config = HostConfig {
        network_mode: locate::sidecar_network(),
        mounts: Some(vec![volume]),
        readonly_rootfs: Some(true),
        security_opt: Some(request::confinement(
            engine.kind,
            engine.facts.rootless,
            true,
        )),
        // As the sandbox's, whose init must own what this one makes.
        userns_mode: (!engine.facts.rootless).then(|| "host".to_owned()),
        pids_limit: engine.facts.enforces.pids.then_some(MAX_THREADS),
        auto_remove: Some(true),
        ..request::plain(engine.kind)
    };
    ContainerCreateBody {
        image: Some(image.to_owned()),
        entrypoint: request::words(&[netd_image::BINARY]),
        cmd: request::words(&[ARGUMENT]),
        user: Some("0:0".to_owned()),
        env: request::no_proxies(engine.kind),
        labels: Some(labels::of_container(run, false)),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        open_stdin: Some(true),
        // The engine closes its stdin when fence's connection ends, and that ends the run.
        stdin_once: Some(true),
        host_config: Some(config),
        ..Default::default()
    }
}

/// netd's loopback is its container's, where nothing of the user's listens.
fn refuse_loopback(spec: &RunSpec) -> Result<(), Failure> {
    let refuse = |what: String, cure: &str| {
        Err(Failure::not_enforced(format_args!(
            "{what} is on this machine's loopback, which netd cannot reach from a container of a remote engine\n{cure}"
        )))
    };
    if let Some(port) = spec.policy.local_ports().next() {
        let cure = "drop the rule, or allow an address at which containers reach that service";
        return refuse(format!("localhost:{port}"), cure);
    }
    if spec.policy.options().net != Net::None
        && let Some(proxies) = spec.network.proxy.proxies()?
        && let Some(proxy) = proxies.all().into_iter().find(|it| it.at.is_loopback())
    {
        let cure = "give --proxy an address that containers reach, or `none`";
        return refuse(format!("the proxy {}", printable(proxy.to_string())), cure);
    }
    Ok(())
}

fn hosts(engine: &Engine, greeting: &Greeting) -> Result<Vec<IpAddr>, Failure> {
    let mut all = (fence_protocol::machine::addresses()
        .context("reading this machine's addresses"))
    .map_err(Failure::not_enforced)?;
    all.extend(&greeting.hosts);
    if engine.facts.desktop {
        // Its virtual machine's network, which has the engine's API and the user's loopback.
        all.extend((0..=u8::MAX).map(|last| IpAddr::from(Ipv4Addr::new(192, 168, 65, last))));
    }
    Ok(all)
}

/// A container sees no more of its host than the gateway.
fn unguarded(spec: &RunSpec) -> Option<String> {
    let options = spec.policy.options();
    let flag = match (options.net, options.allow_private) {
        (Net::Full, _) => "--net full",
        (Net::Allow, true) => "--allow-private",
        _ => return None,
    };
    Some(format!(
        "netd in a container may not know every address of the engine's host, so {flag} can open them"
    ))
}

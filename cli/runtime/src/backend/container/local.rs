//! The backend for an engine that runs on fence's own kernel.

use std::fs::File;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_config::spec::RunSpec;
use fence_protocol::{Context, StepError};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{getsockopt, sockopt};

use super::engine::Engine;
use super::limits;
use super::noexec::InitCopy;
use super::request::host_has_ipv6;
use super::run_dir::RunDir;
use super::start::{Container, ENDED_EARLY, EngineView, START_TIMEOUT};
use crate::backend::{Backend, Blueprint, Init, NetdPlace, Started};
use crate::state::Run;
use crate::sys::identity::Identity;
use crate::sys::mount::Tree;

struct Local<'a> {
    spec: &'a RunSpec,
    container: Container<'a>,
    pending: Option<Pending>,
}

/// For a root caller: init's mount namespace, and the idmapped mounts to put in it.
struct Pending(File, Vec<(PathBuf, Tree)>);

pub fn open<'a>(
    spec: &'a RunSpec,
    container: Container<'a>,
) -> Result<Box<dyn Backend + 'a>, Failure> {
    Ok(Box::new(Local {
        spec,
        container,
        pending: None,
    }))
}

impl Backend for Local<'_> {
    fn netd_place(&self) -> NetdPlace {
        NetdPlace::on_host(self.spec)
    }

    fn start(&mut self, blueprint: Blueprint<'_>) -> Result<Option<Started>, Failure> {
        let (container, run) = (&mut self.container, blueprint.run);
        let dir = RunDir::create(run).map_err(Failure::other)?;
        let init_copy = InitCopy::if_needed(run)?;
        let mounts = init_copy.iter().flat_map(|it| it.mounts(run));
        let view = EngineView {
            mounts: mounts.chain(blueprint.layout.mounts.clone()).collect(),
            run_dir: dir.path.clone(),
            ipv6: host_has_ipv6(),
            mounts_home: true,
        };
        let mut draft = container.draft(&blueprint, view)?;
        let listener = dir.listen().context("opening the socket for init");
        let listener = listener.map_err(Failure::other)?;
        container.run(&mut draft, &blueprint)?;
        let connection = wait_for_init(&container.engine, &container.name, listener);
        // Once only: a restart through the engine finds no socket, and runs nothing.
        dir.stop_listening();
        let connection = connection.map_err(Failure::not_enforced)?;
        let ids;
        (ids, self.pending) = identify(&connection, &blueprint, &mut draft.warnings)?;
        draft.write_etc(&dir, ids)?;
        let init = Init::new(connection);
        Ok(Some(container.started(draft, init, ids, blueprint.to_netd)))
    }

    fn before_command(&mut self) -> Result<(), Failure> {
        self.pending.take().map_or(Ok(()), Pending::attach)
    }

    fn describe(&self, _: &Run) -> String {
        let Container {
            engine, image_name, ..
        } = &self.container;
        format!("{} backend, image {image_name}", engine.kind)
    }

    fn clean_up(&mut self, out_of_memory: bool) -> bool {
        self.container.remove(out_of_memory)
    }
}

fn wait_for_init(
    engine: &Engine,
    name: &str,
    listener: UnixListener,
) -> Result<UnixStream, StepError> {
    engine.block_on(async {
        tokio::select! {
            accepted = tokio::time::timeout(START_TIMEOUT, accept(listener)) => {
                accepted.context("waiting for the container")?.context("accepting init")
            }
            () = engine.stopped(name) => Ok(Err(format!(
                "{ENDED_EARLY}; if the engine runs on another kernel, set FENCE_NETD=sidecar"
            ))?),
        }
    })
}

/// Checks init from outside, and returns the ids that the command is to have.
fn identify(
    connection: &UnixStream,
    blueprint: &Blueprint<'_>,
    warnings: &mut Vec<String>,
) -> Result<((u32, u32), Option<Pending>), Failure> {
    let peer = getsockopt(connection, sockopt::PeerCredentials).context("identifying init");
    let peer = peer.map_err(Failure::other)?;
    limits::verify(&blueprint.spec.settings.limits(), peer.pid())?;
    let mounts = &blueprint.layout.mounts;
    let identity = Identity::choose(mounts);
    warnings.extend(identity.warning());
    let ids = identity.ids();
    let Identity::Spare { trees, .. } = identity else {
        // In rootless Docker, only the container's root writes files as the caller.
        return Ok((if peer.uid() == ids.0 { (0, 0) } else { ids }, None));
    };
    // If the engine is outside our PID namespace, its mounts are out of reach.
    let Ok(namespace) = File::open(format!("/proc/{}/ns/mnt", peer.pid())) else {
        return Ok(((0, 0), None));
    };
    let targets = mounts.iter().map(|mount| mount.target.clone());
    Ok((ids, Some(Pending(namespace, targets.zip(trees).collect()))))
}

impl Pending {
    fn attach(self) -> Result<(), Failure> {
        let Self(namespace, trees) = self;
        // In a thread of its own, since entering a mount namespace changes the root.
        let attach = move || {
            unshare(CloneFlags::CLONE_FS)
                .and_then(|()| setns(namespace, CloneFlags::CLONE_NEWNS))?;
            trees.iter().try_for_each(|(at, tree)| tree.attach(at))
        };
        let attached = std::thread::spawn(attach)
            .join()
            .expect("attaching does not panic");
        attached
            .context("mounting the workspace in the container")
            .map_err(Failure::not_enforced)
    }
}

async fn accept(listener: UnixListener) -> io::Result<UnixStream> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let connection = listener.accept().await?.0.into_std()?;
    connection.set_nonblocking(false)?;
    Ok(connection)
}

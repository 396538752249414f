//! The backend for an engine on another kernel. netd runs in a second container there, through
//! which fence also reaches init.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bollard::models::ContainerCreateBody;
use fence_protocol::Context;
use fence_protocol::handover::HOME;
use nix::unistd::{getegid, geteuid};

use super::engine::Engine;
use super::run_dir::RunDir;
use super::sidecar::Sidecar;
use super::start::{Container, ENDED_EARLY, EngineView, START_TIMEOUT};
use crate::backend::{Blueprint, Driver, EngineKind, Init, NetdPlace, Started};
use crate::failure::Failure;
use crate::files::{self, Layout};
use crate::remote::{AGENT_SOCKET, Entry};
use crate::runs::Run;
use crate::spec::Mount;

/// With no file of the caller's in the sandbox, any would do. A built image's home has this one.
const USUAL_ID: u32 = 1000;
const LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(200);

struct Remote<'a> {
    sidecar: Sidecar,
    container: Container<'a>,
}

pub fn open<'a>(
    sidecar: Sidecar,
    container: Container<'a>,
) -> Result<Box<dyn Driver + 'a>, Failure> {
    Ok(Box::new(Remote { sidecar, container }))
}

impl Driver for Remote<'_> {
    fn netd_place(&self) -> NetdPlace {
        let greeting = self.sidecar.greeting.clone();
        NetdPlace {
            remote: Some(self.sidecar.session.clone()),
            files: greeting.resolver,
            resolv_conf: greeting.resolv_conf,
            hosts: self.sidecar.hosts.clone(),
            ..NetdPlace::default()
        }
    }

    fn start(&mut self, blueprint: Blueprint<'_>) -> Result<Option<Started>, Failure> {
        let Self { sidecar, container } = self;
        let dir = RunDir::create(blueprint.run).map_err(Failure::other)?;
        let mut draft = container.draft(&blueprint, sidecar.view(blueprint.layout))?;
        (draft.warnings).extend([&sidecar.warnings[..], &sidecar.sight.warnings].concat());
        let ids = sidecar.ids(&container.engine, &mut draft.warnings);
        sidecar.add_home(&mut draft.body, ids);
        draft.write_etc(&dir, ids)?;
        sidecar.furnish(blueprint.layout)?;
        container.run(&mut draft, &blueprint)?;
        let init = sidecar.meet(&container.engine, &container.name)?;
        Ok(Some(Started {
            screen: Some(sidecar.session.screen()),
            ..container.started(draft, init, ids, blueprint.to_netd)
        }))
    }

    fn describe(&self, _: &Run) -> String {
        let Container {
            engine, image_name, ..
        } = &self.container;
        format!(
            "{} backend with netd in a sidecar, image {image_name}",
            engine.kind
        )
    }

    fn clean_up(&mut self, out_of_memory: bool) {
        self.container.remove(out_of_memory);
        self.sidecar.session.await_output();
    }
}

impl Sidecar {
    /// The layout's mounts, and the run's directory, as the engine's host has them.
    fn view(&self, layout: &Layout) -> EngineView {
        let there = |mount: &Mount| {
            let source = match mount.source.strip_prefix(&self.sight.scratch) {
                _ if self.sight.is_home(mount) => self.sight.home.then(|| mount.source.clone())?,
                _ if files::is_ssh_agent(mount) => self.volume.join(AGENT_SOCKET),
                Ok(rest) => self.volume.join(rest),
                Err(_) => mount.source.clone(),
            };
            Some(Mount {
                source,
                ..mount.clone()
            })
        };
        EngineView {
            mounts: layout.mounts.iter().filter_map(there).collect(),
            run_dir: RunDir::below(&self.volume).path,
            ipv6: self.greeting.ipv6,
            mounts_home: self.sight.home,
        }
    }

    /// The command's ids. No mount can be idmapped from here.
    fn ids(&self, engine: &Engine, warnings: &mut Vec<String>) -> (u32, u32) {
        if !self.sight.any {
            return (USUAL_ID, USUAL_ID);
        } else if engine.kind == EngineKind::Docker && engine.facts.rootless {
            // Only the container's root writes files as the caller.
            return (0, 0);
        } else if geteuid().is_root() {
            let line = "warning: a remote engine's mounts cannot be idmapped, so the command keeps root's uid, without capabilities";
            warnings.push(line.to_owned());
        }
        (geteuid().as_raw(), getegid().as_raw())
    }

    /// Where the home is not mounted, the image's serves, unless that cannot be written.
    fn add_home(&self, body: &mut ContainerCreateBody, (uid, gid): (u32, u32)) {
        let config = body.host_config.get_or_insert_default();
        if !self.sight.home && config.readonly_rootfs == Some(true) {
            let options = format!("rw,exec,nosuid,nodev,mode=700,uid={uid},gid={gid}");
            (config.tmpfs.get_or_insert_default()).insert(HOME.to_owned(), options);
        }
    }

    /// Copies what fence has made for the run to the volume.
    fn furnish(&self, layout: &Layout) -> Result<(), Failure> {
        let home = layout.mounts.iter().find(|it| self.sight.is_home(it));
        let scratch = &self.sight.scratch;
        // The sidecar has a status directory of its own.
        let skipped = [scratch.join(crate::inside::DIR_NAME)];
        let skipped = Vec::from_iter(skipped.iter().chain(home.map(|it| &it.source)));
        let has_agent = layout.mounts.iter().any(files::is_ssh_agent);
        let agent = files::ssh_agent_socket().filter(|_| has_agent);
        let mut entries = Vec::new();
        gather(scratch, Path::new(""), &skipped, &mut entries)
            .and_then(|()| self.session.furnish(entries, agent))
            .context("copying the run's files to the sidecar")
            .map_err(Failure::not_enforced)
    }

    fn meet(&self, engine: &Engine, name: &str) -> Result<Init, Failure> {
        let started = Instant::now();
        let mut runs = true;
        loop {
            let met = self.session.init(LOOK_EVERY).context("waiting for init");
            if let Some(init) = met.map_err(Failure::not_enforced)? {
                return Ok(init);
            } else if !runs || started.elapsed() > START_TIMEOUT {
                return Err(Failure::not_enforced(ENDED_EARLY));
            }
            runs = engine.block_on(engine.runs(name));
        }
    }
}

/// Directories and plain files, all of them fence's own: no sandbox has run yet.
fn gather(top: &Path, dir: &Path, skipped: &[&PathBuf], all: &mut Vec<Entry>) -> io::Result<()> {
    for found in fs::read_dir(top.join(dir))? {
        let found = found?;
        let (path, kind) = (dir.join(found.file_name()), found.file_type()?);
        if kind.is_file() {
            let content = Some(fs::read(found.path())?);
            all.push(Entry { path, content });
        } else if kind.is_dir() && !skipped.contains(&&found.path()) {
            all.push(Entry {
                path: path.clone(),
                content: None,
            });
            gather(top, &path, skipped, all)?;
        }
    }
    Ok(())
}

//! The backend for an engine on another kernel. netd runs in a second container there, through
//! which fence also reaches init.

use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io};

use bollard::models::ContainerCreateBody;
use fence_config::failure::Failure;
use fence_config::spec::{EngineKind, Mount, RunSpec};
use fence_protocol::Context;
use fence_protocol::handover::HOME;
use nix::unistd::{getegid, geteuid};

use super::netd_container::NetdContainer;
use super::{AGENT_SOCKET, Entry};
use crate::backend::container::engine::Engine;
use crate::backend::container::run_dir::RunDir;
use crate::backend::container::start::{Container, ENDED_EARLY, EngineView, START_TIMEOUT};
use crate::backend::{Backend, Blueprint, Init, NetdPlace, Started};
use crate::state::Run;
use crate::workspace::{self, Layout};

/// With no file of the caller's in the sandbox, any would do. A built image's home has this one.
const USUAL_ID: u32 = 1000;
const LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(200);

struct Remote<'a> {
    netd_container: NetdContainer,
    container: Container<'a>,
}

pub fn open<'a>(
    spec: &RunSpec,
    layout: &Layout,
    run: &Run,
    container: Container<'a>,
) -> Result<Box<dyn Backend + 'a>, Failure> {
    let netd_container = NetdContainer::start(&container.engine, spec, layout, run)?;
    Ok(Box::new(Remote {
        netd_container,
        container,
    }))
}

impl Backend for Remote<'_> {
    fn netd_place(&self) -> NetdPlace {
        let greeting = self.netd_container.greeting.clone();
        NetdPlace {
            remote: Some(self.netd_container.session.clone()),
            files: greeting.resolver,
            resolv_conf: greeting.resolv_conf,
            hosts: self.netd_container.hosts.clone(),
            ..NetdPlace::default()
        }
    }

    fn start(&mut self, blueprint: Blueprint<'_>) -> Result<Option<Started>, Failure> {
        let Self {
            netd_container,
            container,
        } = self;
        let dir = RunDir::create(blueprint.run).map_err(Failure::other)?;
        let mut draft = container.draft(&blueprint, netd_container.view(blueprint.layout))?;
        (draft.warnings).extend(
            [
                &netd_container.warnings[..],
                &netd_container.shared_paths.warnings,
            ]
            .concat(),
        );
        let ids = netd_container.ids(&container.engine, &mut draft.warnings);
        netd_container.add_home(&mut draft.body, ids);
        draft.write_etc(&dir, ids)?;
        netd_container.populate(blueprint.layout)?;
        container.run(&mut draft, &blueprint)?;
        let init = netd_container.wait_for_init(&container.engine, &container.name)?;
        Ok(Some(Started {
            screen: Some(netd_container.session.screen()),
            ..container.started(draft, init, ids, blueprint.to_netd)
        }))
    }

    fn describe(&self, _: &Run) -> String {
        let Container {
            engine, image_name, ..
        } = &self.container;
        format!(
            "{} backend with netd in a second container, image {image_name}",
            engine.kind
        )
    }

    fn clean_up(&mut self, out_of_memory: bool) -> bool {
        let out_of_memory = self.container.remove(out_of_memory);
        self.netd_container.session.await_output();
        out_of_memory
    }
}

impl NetdContainer {
    /// The layout's mounts, and the run's directory, as the engine's host has them.
    fn view(&self, layout: &Layout) -> EngineView {
        let there = |mount: &Mount| {
            let source = match mount.source.strip_prefix(&self.shared_paths.scratch) {
                _ if self.shared_paths.is_home(mount) => {
                    self.shared_paths.home.then(|| mount.source.clone())?
                }
                _ if workspace::is_ssh_agent(mount) => self.volume.join(AGENT_SOCKET),
                // The engine would make its parent in the image's home, as root's.
                _ if !self.shared_paths.home && layout.host_config.contains(mount) => return None,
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
            mounts_home: self.shared_paths.home,
        }
    }

    /// The command's ids. No mount can be idmapped from here.
    fn ids(&self, engine: &Engine, warnings: &mut Vec<String>) -> (u32, u32) {
        if !self.shared_paths.any {
            return (USUAL_ID, USUAL_ID);
        } else if engine.kind == EngineKind::Docker && engine.facts.rootless {
            // Only the container's root writes files as the caller.
            return (0, 0);
        } else if geteuid().is_root() {
            let line = "a remote engine's mounts cannot be idmapped, so the command keeps root's uid, without capabilities";
            warnings.push(line.to_owned());
        }
        (geteuid().as_raw(), getegid().as_raw())
    }

    /// Where the home is not mounted, the image's serves, unless that cannot be written.
    fn add_home(&self, body: &mut ContainerCreateBody, (uid, gid): (u32, u32)) {
        let config = body.host_config.get_or_insert_default();
        if !self.shared_paths.home && config.readonly_rootfs == Some(true) {
            let options = format!("rw,exec,nosuid,nodev,mode=700,uid={uid},gid={gid}");
            (config.tmpfs.get_or_insert_default()).insert(HOME.to_owned(), options);
        }
    }

    /// Copies what fence has made for the run to the volume.
    fn populate(&self, layout: &Layout) -> Result<(), Failure> {
        let home = layout
            .mounts
            .iter()
            .find(|it| self.shared_paths.is_home(it));
        let scratch = &self.shared_paths.scratch;
        // The netd container has a status directory of its own.
        let skipped = [scratch.join(crate::workspace::inside::DIR_NAME)];
        let skipped = Vec::from_iter(skipped.iter().chain(home.map(|it| &it.source)));
        let has_agent = layout.mounts.iter().any(workspace::is_ssh_agent);
        let agent = workspace::ssh_agent_socket().filter(|_| has_agent);
        let mut entries = Vec::new();
        gather(scratch, Path::new(""), &skipped, &mut entries)
            .and_then(|()| self.session.populate(entries, agent))
            .context("copying the run's files to the netd container")
            .map_err(Failure::not_enforced)
    }

    fn wait_for_init(&self, engine: &Engine, name: &str) -> Result<Init, Failure> {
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

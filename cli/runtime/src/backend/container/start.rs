//! One run's container, from the request to its removal.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use bollard::models::ContainerCreateBody;
use fence_config::failure::Failure;
use fence_config::spec::{ContainerSpec, HOSTS_FILE, Mount};
use fence_protocol::Context;
use fence_protocol::image_setup::{Accounts, ImageSetup};

use super::contents::Contents;
use super::engine::Engine;
use super::request::{self, Request};
use super::run_dir::{ETC_FILES, RunDir};
use super::{home, image, mounts};
use crate::backend::{Blueprint, Init, Started};
use crate::messages;
use crate::state::Run;
use crate::sys::network::ROOT_FILES;
use crate::workspace::Layout;
use crate::workspace::environment::Variables;

pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const ENDED_EARLY: &str = "the container ended before init started\n\
    the limits and any seccomp profile must leave init room to start";

pub struct Container<'a> {
    pub engine: Rc<Engine>,
    container_spec: &'a ContainerSpec,
    pub name: String,
    pub image_name: String,
    /// When the engine was asked to make it.
    since: Option<SystemTime>,
    keep: bool,
    /// In bytes, if it is enforced.
    memory: Option<u64>,
}

/// The run's files and network, as the engine's host has them.
pub struct EngineView {
    pub mounts: Vec<Mount>,
    pub run_dir: PathBuf,
    pub ipv6: bool,
    pub mounts_home: bool,
}

/// What the container is to be, before the engine is asked for it.
pub struct Draft {
    pub body: ContainerCreateBody,
    pub warnings: Vec<String>,
    setup: ImageSetup,
    /// The image's, if its /etc cannot be written.
    accounts: Option<Accounts>,
    env: Variables,
}

impl Draft {
    pub fn write_etc(&mut self, dir: &RunDir, (uid, gid): (u32, u32)) -> Result<(), Failure> {
        let accounts = self.accounts.take().map(|it| it.with_agent(uid, gid));
        let written = accounts.map_or(Ok(()), |it| write_etc(dir, &self.setup, it));
        written.context("writing /etc").map_err(Failure::other)
    }
}

fn refused(cause: impl std::fmt::Display) -> Failure {
    Failure::not_enforced(format_args!(
        "the engine cannot start the container: {cause}"
    ))
}

fn accounts(contents: &mut Contents) -> io::Result<Accounts> {
    Ok(Accounts {
        passwd: contents.text("/etc/passwd")?,
        group: contents.text("/etc/group")?,
        has_bash: !contents.text("/bin/bash")?.is_empty(),
    })
}

fn write_etc(dir: &RunDir, setup: &ImageSetup, accounts: Accounts) -> io::Result<()> {
    let (passwd, group) = (&accounts.passwd, &accounts.group);
    let texts = [&setup.resolv_conf, &setup.hosts, passwd, group];
    let mut files = ETC_FILES.into_iter().zip(texts);
    files.try_for_each(|(name, text)| dir.write(name, text.as_bytes(), 0o644))
}

/// The bundle gets the image's roots, and the image's stores get the run's CA certificates.
fn add_trust(
    blueprint: &Blueprint<'_>,
    image: &image::Image,
    contents: &mut Contents,
    mounts: &mut Vec<Mount>,
) -> Result<(), Failure> {
    let layout = blueprint.layout;
    let mut roots = (ROOT_FILES.iter()).filter_map(|path| contents.text(path).ok());
    layout.extend_bundle(&roots.find(|text| !text.is_empty()).unwrap_or_default())?;

    // The engine's host has the run's files wherever it has the bundle.
    let place = Layout::bundle_place();
    let Some(bundle) = mounts.iter().find(|it| it.target == place).cloned() else {
        return Ok(());
    };
    let java_home = image.env.get(std::ffi::OsStr::new("JAVA_HOME"));
    let java_home = java_home.map(Path::new).filter(|it| it.is_absolute());
    let java = Vec::from_iter(java_home.map(|it| it.join("lib/security/cacerts")));
    let pem = blueprint.spec.network.ca_certificates() + blueprint.ca_certificate;
    let stores = layout.trust_stores(&pem, java, |path| contents.file(path).ok()?);
    for (index, (target, bytes)) in stores.into_iter().enumerate() {
        let name = format!("trust-store-{index}");
        layout.add_beside_bundle(&name, &bytes)?;
        mounts.push(Mount {
            source: bundle.source.with_file_name(name),
            target,
            writable: false,
        });
    }
    Ok(())
}

impl<'a> Container<'a> {
    pub fn new(engine: Rc<Engine>, container_spec: &'a ContainerSpec, run: &Run) -> Self {
        Self {
            engine,
            container_spec,
            name: request::name(&run.id),
            image_name: String::new(),
            since: None,
            keep: false,
            memory: None,
        }
    }

    /// Pulls or builds the image if need be, and reads from it what the sandbox needs.
    pub fn draft(
        &mut self,
        blueprint: &Blueprint<'_>,
        mut view: EngineView,
    ) -> Result<Draft, Failure> {
        let (spec, layout, run) = (blueprint.spec, blueprint.layout, blueprint.run);
        let (engine, enforces) = (&self.engine, self.engine.facts.enforces);
        let image = image::provide(engine, self.container_spec)?;
        let mut contents = Contents::new(engine, &image, &run.id);
        if view.mounts_home {
            home::populate(layout, &image, &mut contents)?;
        }
        if layout.has_bundle() {
            add_trust(blueprint, &image, &mut contents, &mut view.mounts)?;
        }
        let request = Request {
            kind: engine.kind,
            rootless: engine.facts.rootless,
            enforces,
            spec,
            mounts: &view.mounts,
            devices: &layout.devices,
            ipv6: view.ipv6,
            image: &image.id,
            run: &run.id,
            dir: &view.run_dir,
            keep: self.container_spec.keep,
        };
        let body = request.body()?;
        let read_only = spec.settings.read_only_root();
        let accounts = read_only.then(|| accounts(&mut contents)).transpose();
        let accounts = accounts.context("reading the image's users");
        drop(contents);
        messages::debug("the image is ready");

        self.image_name = image.name;
        self.memory = (enforces.memory).then(|| enforces.effective(&spec.settings.limits()).memory);
        Ok(Draft {
            body,
            warnings: Vec::new(),
            setup: ImageSetup {
                resolv_conf: blueprint.resolv_conf.to_owned(),
                hosts: HOSTS_FILE.to_owned(),
                read_only,
            },
            accounts: accounts.map_err(Failure::other)?,
            env: image.env,
        })
    }

    /// Has the engine create and start it.
    pub fn run(&mut self, draft: &mut Draft, blueprint: &Blueprint<'_>) -> Result<(), Failure> {
        self.since = Some(SystemTime::now());
        let (body, warnings) = (std::mem::take(&mut draft.body), &mut draft.warnings);
        let Self { engine, name, .. } = self;
        let asked = body.host_config.clone().unwrap_or_default();
        let remarks = engine.create(name, body).map_err(refused)?;
        // Such as that swap cannot be limited, which for a default is not worth a line each run.
        if blueprint.spec.settings.memory.is_some() {
            warnings.extend(remarks.iter().map(|it| it.to_string()));
        }
        let made = engine.block_on(engine.inspect(name)).map_err(refused)?;
        mounts::verify(&asked, &made)?;
        (engine.start(name))
            .map_err(|cause| refused(format_args!("{cause}{}", mounts::advice(&asked))))
    }

    /// init has connected.
    pub fn started(
        &mut self,
        draft: Draft,
        init: Init,
        ids: (u32, u32),
        to_netd: OwnedFd,
    ) -> Started {
        self.keep = self.container_spec.keep;
        Started {
            init,
            to_netd,
            ids,
            env: draft.env,
            image: Some(draft.setup),
            screen: None,
            warnings: draft.warnings,
        }
    }

    /// Returns whether it ran out of memory.
    pub fn remove(&mut self, out_of_memory: bool) -> bool {
        let Some(since) = self.since.take() else {
            return false;
        };
        let (engine, name, kind) = (&self.engine, &self.name, self.engine.kind);
        // The engine is asked too, for when init itself was killed.
        let exceeded =
            (self.memory).filter(|_| out_of_memory || engine.ran_out_of_memory(name, since));
        if let Some(bytes) = exceeded {
            messages::warn(format_args!(
                "the sandbox ran out of memory, and the kernel killed a process in it\n\
                 its limit is {} MiB; --memory sets another",
                bytes >> 20
            ));
        }
        match if self.keep {
            engine.stop(name)
        } else {
            engine.remove(name)
        } {
            Err(cause) => messages::warn(format_args!(
                "the container {name} may be left over: {cause}"
            )),
            Ok(()) if self.keep => messages::say(format_args!(
                "kept the container {name}: `{kind} export {name}` gives its files, \
                 and `fence clean` removes it"
            )),
            Ok(()) => {}
        }
        exceeded.is_some()
    }
}

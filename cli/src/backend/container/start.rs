//! One run's container, from the request to its removal.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bollard::models::ContainerCreateBody;
use fence_init::Context;
use fence_init::image_setup::{Accounts, ImageSetup};

use super::contents::Contents;
use super::engine::Engine;
use super::request::{self, Request};
use super::run_dir::{ETC_FILES, RunDir};
use super::site::Site;
use super::{home, image, mounts, near};
use crate::backend::{Blueprint, Handle, Started};
use crate::failure::Failure;
use crate::network::ROOT_FILES;
use crate::output;
use crate::remote::Session;
use crate::sandbox::HOSTS_FILE;

pub(super) const START_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const ENDED_EARLY: &str = "the container ended before init started\n\
    the caps and any seccomp profile must leave init room to start";

pub struct Container {
    engine: Rc<Engine>,
    name: String,
    keep: bool,
    since: SystemTime,
    /// In bytes, if it is enforced.
    memory: Option<u64>,
    pending: Option<near::Pending>,
    /// If netd is in a sidecar.
    session: Option<Arc<Session>>,
}

pub fn start(site: &Site<'_>, blueprint: Blueprint<'_>) -> Result<Started, Failure> {
    let (sandbox, layout, run) = (blueprint.sandbox, blueprint.layout, blueprint.run);
    let (spec, engine, sidecar) = (site.spec, &site.engine, site.sidecar.as_ref());
    let enforces = engine.facts.enforces;
    let image = image::provide(engine, spec)?;
    let dir = RunDir::create(run).map_err(Failure::other)?;
    let (mounts, path) = match sidecar {
        Some(sidecar) => sidecar.view(layout),
        None => (layout.mounts.clone(), dir.path.clone()),
    };
    #[cfg(target_os = "linux")]
    let init_copy = match sidecar {
        Some(_) => None,
        None => super::noexec::InitCopy::if_needed(run)?,
    };
    #[cfg(target_os = "linux")]
    let mounts = Vec::from_iter(init_copy.iter().flat_map(|it| it.mounts(run)).chain(mounts));
    let request = Request {
        kind: engine.kind,
        rootless: engine.facts.rootless,
        enforces,
        sandbox,
        mounts: &mounts,
        ipv6: sidecar.map_or_else(request::host_has_ipv6, |it| it.greeting.ipv6),
        image: &image.id,
        run: &run.id,
        dir: &path,
        keep: spec.keep,
    };
    let mut body = request.body()?;

    let mut contents = Contents::new(engine, &image, &run.id);
    if sidecar.is_none_or(|it| it.sight.home) {
        home::furnish(layout, &image, &mut contents)?;
    }
    // The bundle replaces the image's roots, which may have authorities of their own.
    if layout.has_bundle() {
        let mut roots = ROOT_FILES
            .iter()
            .filter_map(|path| contents.text(path).ok());
        layout.extend_bundle(&roots.find(|text| !text.is_empty()).unwrap_or_default())?;
    }
    let read_only = sandbox.hardening.read_only_root;
    let accounts = read_only.then(|| accounts(&mut contents)).transpose();
    let accounts = accounts.context("reading the image's users");
    let accounts = accounts.map_err(Failure::other)?;
    drop(contents);
    output::debug("the image is ready");

    let netd = sidecar.map_or("", |_| " with netd in a sidecar");
    let description = format!("{} backend{netd}, image {}", engine.kind, image.name);
    let mut container = Container {
        engine: engine.clone(),
        name: request::name(&run.id),
        keep: false,
        since: SystemTime::now(),
        memory: (enforces.memory).then(|| enforces.effective(&sandbox.caps).memory),
        pending: None,
        session: sidecar.map(|it| it.session.clone()),
    };
    let setup = ImageSetup {
        resolv_conf: blueprint.resolv_conf.clone(),
        hosts: HOSTS_FILE.to_owned(),
        read_only,
    };
    let mut warnings = request::warnings(&sandbox.hardening);
    let write_etc = |ids: (u32, u32)| {
        let accounts = accounts.map(|it| it.with_agent(ids.0, ids.1));
        let written = accounts.map_or(Ok(()), |it| write_etc(&dir, &setup, it));
        written.context("writing /etc").map_err(Failure::other)
    };
    let connected = (|| {
        let name = &container.name;
        let Some(sidecar) = sidecar else {
            let start = |warnings: &mut _| container.run(body, &blueprint, warnings);
            let met = near::meet(engine, name, &dir, &blueprint, &mut warnings, start)?;
            container.pending = met.pending;
            return write_etc(met.ids).map(|()| (met.init, met.ids));
        };
        warnings.extend([&sidecar.warnings[..], &sidecar.sight.warnings].concat());
        let ids = sidecar.ids(engine, &mut warnings);
        sidecar.add_home(&mut body, ids);
        write_etc(ids)?;
        sidecar.furnish(layout)?;
        container.run(body, &blueprint, &mut warnings)?;
        Ok((sidecar.meet(engine, name)?, ids))
    })();
    let (init, ids) = match connected {
        Ok(connected) => connected,
        Err(failure) => {
            container.end(false).iter().for_each(output::say);
            return Err(failure);
        }
    };
    container.keep = spec.keep;
    Ok(Started {
        init,
        ids,
        description,
        env: image.env,
        image: Some(setup),
        warnings,
        handle: Handle::Container(Box::new(container)),
    })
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

impl Container {
    fn run(
        &self,
        body: ContainerCreateBody,
        blueprint: &Blueprint<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<(), Failure> {
        let Self { engine, name, .. } = self;
        let refused = |cause| {
            Failure::not_enforced(format_args!(
                "the engine cannot start the container: {cause}"
            ))
        };
        let asked = body.host_config.clone().unwrap_or_default();
        let remarks = engine.create(name, body).map_err(refused)?;
        // Such as that swap cannot be capped, which for a default is not worth a line each run.
        if blueprint.sandbox.caps.memory.is_some() {
            warnings.extend(remarks.iter().map(|it| format!("warning: {it}")));
        }
        let made = engine.block_on(engine.inspect(name)).map_err(refused)?;
        mounts::verify(&asked, &made)?;
        engine.start(name).map_err(refused)
    }

    pub fn before_command(&mut self) -> Result<(), Failure> {
        self.pending.take().map_or(Ok(()), near::Pending::attach)
    }

    /// Returns lines for the user.
    pub fn end(self, starved: bool) -> Vec<String> {
        let Self { engine, name, .. } = &self;
        let kind = engine.kind;
        // The engine is asked too, for when init itself was killed.
        let starved = |_: &u64| starved || engine.ran_out_of_memory(name, self.since);
        let starved = self.memory.filter(starved).map(|bytes| {
            format!(
                "the sandbox ran out of memory, and the kernel killed a process in it\n\
                 its cap is {} MiB; --memory sets another",
                bytes >> 20
            )
        });
        let fate = match self.keep {
            true => engine.stop(name).map(|()| {
                Some(format!(
                    "kept the container {name}: `{kind} export {name}` gives its files, \
                     and `fence clean` removes it"
                ))
            }),
            false => engine.remove(name).map(|()| None),
        };
        let fate = fate.unwrap_or_else(|cause| {
            Some(format!("the container {name} may be left over: {cause}"))
        });
        self.session.iter().for_each(|it| it.await_output());
        starved.into_iter().chain(fate).collect()
    }
}

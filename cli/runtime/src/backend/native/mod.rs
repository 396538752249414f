//! The native backend: new namespaces, and the host's own system and tools, read-only.

mod child;
mod installs;
mod private;
pub mod restricted;
mod room;
mod root;
mod tools;
mod view;

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{RunSpec, Seccomp};
use fence_protocol::channel::Channel;
use fence_protocol::handover::ToInit;
use fence_protocol::{Context, StepError};
use nix::sched::{CloneFlags, clone};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::child::{Child, Stage};
use self::view::View;
use super::{Backend, Blueprint, Init, NetdPlace, Started};
use crate::limits::{Enforced, Pending};
use crate::messages;
use crate::state::Run;
use crate::sys::identity::{Identity, write_maps};

/// What a root caller is called inside. Other callers keep their ids.
const AGENT_ID: u32 = 1000;
const STACK: usize = 1 << 20;
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWUTS)
    .union(CloneFlags::CLONE_NEWCGROUP)
    .union(CloneFlags::CLONE_NEWNET);

struct Native<'a> {
    spec: &'a RunSpec,
    process: Option<Process>,
}

pub fn open(spec: &RunSpec) -> Result<Box<dyn Backend + '_>, Failure> {
    let process = None;
    Ok(Box::new(Native { spec, process }))
}

impl Backend for Native<'_> {
    fn netd_place(&self) -> NetdPlace {
        NetdPlace::on_host(self.spec)
    }

    fn start(&mut self, blueprint: Blueprint<'_>) -> Result<Option<Started>, Failure> {
        let (started, process) = start(blueprint).map_err(|mut failure| {
            let cannot_run = failure.code == fence_protocol::exit::NOT_ENFORCED;
            if cannot_run && let Some(engine) = super::container::working_engine() {
                failure = failure.hint(format_args!(
                    "{engine} works here: `--backend {engine}` uses it instead"
                ));
            }
            failure
        })?;
        self.process = Some(process);
        Ok(Some(started))
    }

    /// init then joins the cgroups that it is not in yet, and shows them to the sandbox.
    fn before_confinement(&mut self, init: &Init) -> Result<(), Failure> {
        let process = self.process.as_mut().expect("the sandbox has started");
        let no_thread = || Failure::not_enforced("cannot start a thread to set the limits");
        let limits = process.pending.take().ok_or_else(no_thread)?.finish()?;
        let tasks_files = process.limits.insert(limits).take_tasks_files();
        let tasks_files = Vec::from_iter(tasks_files.iter().map(AsFd::as_fd));
        // If init has ended, its reason is waiting to be read.
        if init.send_with(&ToInit::Limited, &tasks_files).is_err() && !init.is_closed() {
            return Err(Failure::not_enforced("cannot pass the sandbox its cgroups"));
        }
        Ok(())
    }

    fn before_command(&mut self) -> Result<(), Failure> {
        let mut limits = self.process.iter().flat_map(|it| &it.limits);
        limits.try_for_each(Enforced::confirm)
    }

    fn describe(&self, _: &Run) -> String {
        "native backend".to_owned()
    }

    fn kill(&mut self) {
        (self.process.iter()).for_each(|it| _ = kill(it.pid, Signal::SIGKILL));
    }

    fn clean_up(&mut self, _: bool) -> bool {
        let warning = self.process.take().and_then(Process::end);
        warning.inspect(|it| messages::warn(it)).is_some()
    }
}

struct Process {
    pid: Pid,
    pending: Option<Pending>,
    limits: Option<Enforced>,
}

impl Process {
    /// The kernel reaps the whole PID namespace before it lets init go. Returns a warning, if any.
    fn end(self) -> Option<String> {
        let _ = kill(self.pid, Signal::SIGKILL);
        // Before init is reaped, while its pid is still its own.
        let begun = self.pending.and_then(Pending::abandon);
        let _ = fence_protocol::channel::retry(|| nix::sys::wait::waitpid(self.pid, None));
        self.limits.or(begun)?.release()
    }
}

fn start(blueprint: Blueprint<'_>) -> Result<(Started, Process), Failure> {
    if let Seccomp::Profile(path) = &blueprint.spec.settings.seccomp() {
        return Err(Failure::config(format_args!(
            "the seccomp profile {} needs a container\nuse --backend docker or podman, or the profile `default`",
            shown(path)
        )));
    }
    let identity = Identity::choose(&blueprint.layout.mounts);
    let ids = if matches!(identity, Identity::Caller) {
        identity.ids()
    } else {
        (AGENT_ID, AGENT_ID)
    };
    if blueprint.spec.settings.nested() && matches!(identity, Identity::BareRoot { .. }) {
        return Err(super::nested_as_root());
    }
    let (limits, run) = (blueprint.spec.settings.limits(), blueprint.run.id.clone());
    let view = View::plan(&blueprint, &identity, ids);
    let view = view
        .context("cannot list the host's files")
        .map_err(Failure::not_enforced)?;
    let begin_limits = |init| Enforced::begin(limits, run, init);
    let (init, process) =
        spawn(&view, &identity, ids, begin_limits).map_err(Failure::not_enforced)?;
    let warnings = identity.warning().into_iter().collect();
    let started = Started {
        to_netd: blueprint.to_netd,
        screen: None,
        init,
        ids,
        env: view.env,
        image: None,
        warnings,
    };
    Ok((started, process))
}

fn spawn(
    view: &View,
    identity: &Identity,
    ids: (u32, u32),
    begin_limits: impl FnOnce(Pid) -> io::Result<Pending>,
) -> Result<(Init, Process), StepError> {
    let (init, connection) = Init::pair().context("connecting to the sandbox")?;
    let (mapped, mut say_mapped) = io::pipe().context("connecting to the sandbox")?;
    // Closes when init is executed, or carries the reason that it was not.
    let (failures, report) =
        Channel::<(), (Stage, String)>::pair().context("connecting to the sandbox")?;
    let child = Child {
        view,
        identity,
        ids,
        connection,
        mapped,
        report: Channel::new(report),
    };

    let parents_end = say_mapped.as_raw_fd();
    let body = Box::new(|| {
        // Or the child would wait for ever if we died now.
        let _ = nix::unistd::close(parents_end);
        child.become_init()
    });
    let mut stack = vec![0; STACK];
    // SAFETY: this process has one thread, and the child gets a copy of its memory.
    let pid = unsafe { clone(body, &mut stack, NAMESPACES, Some(libc::SIGCHLD)) };
    let pid =
        pid.map_err(|errno| restricted::explain(&format!("creating them: {}", errno.desc())))?;
    drop(child);
    let (pending, limits) = (begin_limits(pid).ok(), None);
    let process = Process {
        pid,
        pending,
        limits,
    };

    let failure = match map_ids(pid, identity, ids).and_then(|()| say_mapped.write_all(b"!")) {
        Err(error) => restricted::explain(&format!("mapping the user: {error}")),
        Ok(()) => match failures.recv() {
            Err(_closed) => return Ok((init, process)),
            Ok((Stage::FirstUse, cause)) => restricted::explain(&cause),
            Ok((Stage::Later, cause)) => format!("cannot make the sandbox: {cause}"),
        },
    };
    process.end();
    Err(failure.into())
}

fn map_ids(child: Pid, identity: &Identity, (uid, gid): (u32, u32)) -> io::Result<()> {
    // The kernel's price for letting an unprivileged caller map a group.
    if matches!(identity, Identity::Caller) {
        std::fs::write(format!("/proc/{child}/setgroups"), "deny")?;
    }
    let (host_uid, host_gid) = identity.ids();
    write_maps(
        child,
        &format!("{uid} {host_uid} 1"),
        &format!("{gid} {host_gid} 1"),
    )
}

//! The backend for a network namespace that exists already.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use fence_core::policy::Net;
use fence_protocol::Context;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::keeper::Keeper;
use crate::backend::{Blueprint, Driver, NetdPlace, Started};
use crate::failure::Failure;
use crate::files::Layout;
use crate::paths::Route;
use crate::runs::{Record, Run};
use crate::spec::RunSpec;
use crate::{output, supervisor};

/// What differs between an attached namespace and a sidecar's own.
pub trait Site<'a> {
    /// The record's `backend` and `attached`.
    fn record(&self) -> (&'static str, Option<String>);
    fn netd_place(&self) -> NetdPlace;
    fn keeper(&self) -> Result<Keeper<'a>, Failure>;
    /// The network rules are in place.
    fn stands(&mut self, run: &Run, ca_certificate: &str) -> Result<(), Failure>;
    /// For the start line.
    fn describe(&self, run: &Run) -> String;
    /// Called a few times a second. Returns whether there is still something to fence.
    fn look(&mut self) -> Result<bool, Failure>;
    /// Called once, if the fence ever stood.
    fn ends(&mut self);
}

/// Holds the fence until a signal or a failure. Either way the namespace stays shut.
pub fn hold<'a>(plan: &'a RunSpec, site: impl Site<'a> + 'a) -> Result<u8, Failure> {
    // A blocked signal is delivered even if it is ignored, which would undo `nohup`.
    let ignored = crate::wrapper::ignored_signals();
    let heeded = [Signal::SIGINT, Signal::SIGHUP].into_iter();
    let heeded = heeded.filter(|&signal| !ignored.contains(&(signal as i32)));
    let ending = SigSet::from_iter(heeded.chain([Signal::SIGTERM]));
    let signals = (ending.thread_block())
        .and_then(|()| SignalFd::with_flags(&ending, SfdFlags::SFD_CLOEXEC))
        .context("watching signals")
        .map_err(Failure::other)?;
    let (backend, attached) = site.record();
    let describe =
        |record: &mut Record| (record.backend, record.attached) = (backend.to_owned(), attached);
    let open = |_: &Run| {
        refuse_loopback_proxy(plan)?;
        plan.settings
            .log
            .as_deref()
            .map_or(Ok(()), refuse_linked_log)?;
        let backend = Attached {
            plan,
            site,
            signals,
            keeper: None,
            is_enforcing: false,
        };
        Ok((Box::new(backend) as Box<dyn Driver>, Layout::default()))
    };
    supervisor::supervise(plan, describe, open)?.exit()
}

struct Attached<'a, S> {
    plan: &'a RunSpec,
    site: S,
    signals: SignalFd,
    keeper: Option<Keeper<'a>>,
    is_enforcing: bool,
}

impl<'a, S: Site<'a>> Driver for Attached<'a, S> {
    fn netd_place(&self) -> NetdPlace {
        self.site.netd_place()
    }

    fn start(&mut self, blueprint: Blueprint<'_>) -> Result<Option<Started>, Failure> {
        let mut inbound = Vec::from_iter(self.plan.network.publish.iter().map(|it| it.port));
        inbound.sort_unstable();
        inbound.dedup();
        let keeper = self.keeper.insert(self.site.keeper()?);
        (keeper.raise(inbound, blueprint.to_netd)).map_err(Failure::not_enforced)?;
        self.is_enforcing = true;
        self.site.stands(blueprint.run, blueprint.ca_certificate)?;
        Ok(None)
    }

    fn describe(&self, run: &Run) -> String {
        self.site.describe(run)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let keeper = self.keeper.iter().map(AsFd::as_fd);
        keeper.chain([self.signals.as_fd()]).collect()
    }

    fn check(&mut self) -> Result<bool, Failure> {
        if is_readable(&self.signals) {
            return Ok(false);
        }
        match self.keeper.as_ref().filter(is_readable) {
            Some(keeper) => Err(Failure::not_enforced(
                keeper.report().err().unwrap_or_default(),
            )),
            None => self.site.look(),
        }
    }

    fn clean_up(&mut self, _: bool) {
        if self.is_enforcing {
            self.site.ends();
        }
    }
}

fn is_readable(source: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1)
}

fn refuse_loopback_proxy(plan: &RunSpec) -> Result<(), Failure> {
    if plan.policy.options().net != Net::None
        && let Some(proxies) = plan.network.proxy.proxies()?
        && let Some(proxy) = proxies.all().into_iter().find(|it| it.at.is_loopback())
    {
        return Err(Failure::config(format_args!(
            "the proxy {proxy} is on a loopback, and netd would look for it on the container's\n\
             name an address that the container reaches, or pass --proxy none"
        )));
    }
    Ok(())
}

/// fence does not know what the container can write, so any link may be its doing.
fn refuse_linked_log(path: &Path) -> Result<(), Failure> {
    let links = Route::to(path).map(|route| route.links).unwrap_or_default();
    let is_kernels = |at: &Path| at.starts_with("/proc") || at.parent() == Some("/dev".as_ref());
    match links.iter().find(|link| !is_kernels(&link.at)) {
        None => Ok(()),
        Some(link) => Err(Failure::config(format_args!(
            "--log: {} is a link, which the container may have made\nname the file itself",
            output::shown(&link.at)
        ))),
    }
}

//! The backend for a network namespace that exists already.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::{Route, shown};
use fence_config::spec::RunSpec;
use fence_core::policy::Net;
use fence_protocol::Context;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::netns_helper::NetnsHelper;
use crate::backend::{Backend, Blueprint, NetdPlace, Started};
use crate::state::{Attachment, Run};

/// What differs between an attached namespace and a sidecar's own.
pub trait Site<'a> {
    fn attachment(&self) -> Attachment;
    fn netd_place(&self) -> NetdPlace;
    fn netns_helper(&self) -> Result<NetnsHelper<'a>, Failure>;
    /// The network rules are in place.
    fn on_enforced(&mut self, run: &Run, ca_certificate: &str) -> Result<(), Failure>;
    /// For the start line.
    fn describe(&self, run: &Run) -> String;
    /// Called a few times a second. Returns whether there is still something to fence.
    fn check(&mut self) -> Result<bool, Failure>;
    /// Called once, if the rules were ever in place.
    fn on_end(&mut self);
}

/// The run lasts until a signal or a failure. Either way the namespace stays shut.
pub fn open<'a>(
    spec: &'a RunSpec,
    site: impl Site<'a> + 'a,
) -> Result<Box<dyn Backend + 'a>, Failure> {
    // A blocked signal is delivered even if it is ignored, which would undo `nohup`.
    let ignored = crate::sys::signals::ignored();
    let heeded = [Signal::SIGINT, Signal::SIGHUP].into_iter();
    let heeded = heeded.filter(|&signal| !ignored.contains(&(signal as i32)));
    let ending = SigSet::from_iter(heeded.chain([Signal::SIGTERM]));
    let signals = (ending.thread_block())
        .and_then(|()| SignalFd::with_flags(&ending, SfdFlags::SFD_CLOEXEC))
        .context("watching signals")
        .map_err(Failure::other)?;
    refuse_loopback_proxy(spec)?;
    (spec.settings.log.as_deref()).map_or(Ok(()), refuse_linked_log)?;
    Ok(Box::new(Attached {
        spec,
        site,
        signals,
        netns_helper: None,
        is_enforcing: false,
    }))
}

struct Attached<'a, S> {
    spec: &'a RunSpec,
    site: S,
    signals: SignalFd,
    netns_helper: Option<NetnsHelper<'a>>,
    is_enforcing: bool,
}

impl<'a, S: Site<'a>> Backend for Attached<'a, S> {
    fn netd_place(&self) -> NetdPlace {
        self.site.netd_place()
    }

    fn start(&mut self, blueprint: Blueprint<'_>) -> Result<Option<Started>, Failure> {
        let mut inbound = Vec::from_iter(self.spec.network.publish.iter().map(|it| it.port));
        inbound.sort_unstable();
        inbound.dedup();
        let netns_helper = self.netns_helper.insert(self.site.netns_helper()?);
        (netns_helper.raise(inbound, blueprint.to_netd)).map_err(Failure::not_enforced)?;
        self.is_enforcing = true;
        self.site
            .on_enforced(blueprint.run, blueprint.ca_certificate)?;
        Ok(None)
    }

    fn describe(&self, run: &Run) -> String {
        self.site.describe(run)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let netns_helper = self.netns_helper.iter().map(AsFd::as_fd);
        netns_helper.chain([self.signals.as_fd()]).collect()
    }

    fn check(&mut self) -> Result<bool, Failure> {
        if is_readable(&self.signals) {
            return Ok(false);
        }
        match self.netns_helper.as_ref().filter(is_readable) {
            Some(netns_helper) => Err(Failure::not_enforced(
                netns_helper.report().err().unwrap_or_default(),
            )),
            None => self.site.check(),
        }
    }

    fn clean_up(&mut self, _: bool) -> bool {
        if self.is_enforcing {
            self.site.on_end();
        }
        false
    }
}

fn is_readable(source: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1)
}

fn refuse_loopback_proxy(spec: &RunSpec) -> Result<(), Failure> {
    if spec.policy.options().net != Net::None
        && let Some(proxies) = spec.network.proxy.proxies()?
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
            shown(&link.at)
        ))),
    }
}

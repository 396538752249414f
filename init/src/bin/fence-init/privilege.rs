//! Gives up privilege, for good.

use std::os::fd::OwnedFd;

use fence_init::capabilities::{self, CapabilitySet};
use fence_protocol::handover::Spec;
use fence_protocol::{Context, StepError};
use nix::sys::prctl;
use nix::unistd::{self, Gid, Uid};

use crate::seccomp;

/// All that a set-uid program can gain where `no_new_privileges` is off. None reaches the
/// ruleset, a raw socket, a mount or another process's memory.
const GAINABLE: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::AUDIT_WRITE);
const NONE: CapabilitySet = CapabilitySet::empty();

/// Closes this process's memory, environment and descriptors to the command,
/// which will share its uid.
pub fn hide() -> Result<(), StepError> {
    prctl::set_dumpable(false).context("making init non-dumpable")
}

/// Becomes `uid` and `gid`, with no capability but `keep`, and no way to gain one.
pub fn drop_to(uid: u32, gid: u32, keep: CapabilitySet) -> Result<(), StepError> {
    // Both need CAP_SETPCAP, so they come first.
    capabilities::narrow_bounding_set(NONE).context("emptying the capability bounding set")?;
    capabilities::lock_securebits().context("locking the securebits")?;
    // Only in a container is init root; the native backend has changed user already.
    if unistd::geteuid().is_root() {
        become_user(uid, gid)?;
    }
    capabilities::keep_only(keep, false).context("dropping capabilities")?;
    prctl::set_no_new_privs().context("setting no_new_privs")?;
    // A change of user resets this to the host's default.
    hide()
}

/// Becomes the command's user, as hardened as the spec says. Returns what `seccomp::install` does.
pub fn confine(spec: &Spec) -> Result<Option<OwnedFd>, StepError> {
    let filter = || match spec.seccomp {
        true => seccomp::install(spec.nested),
        false => Ok(None),
    };
    // The native backend maps no root, so there nothing could be gained anyway.
    if spec.no_new_privileges || spec.image.is_none() {
        drop_to(spec.uid, spec.gid, NONE)?;
        return filter();
    }
    // First: without no_new_privs, it takes CAP_SYS_ADMIN.
    let listener = filter()?;
    capabilities::narrow_bounding_set(GAINABLE).context("narrowing the capability bounding set")?;
    become_user(spec.uid, spec.gid)?;
    capabilities::keep_only(NONE, false).context("dropping capabilities")?;
    hide().map(|()| listener)
}

fn become_user(uid: u32, gid: u32) -> Result<(), StepError> {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    unistd::setgroups(&[]).context("dropping groups")?;
    unistd::setresgid(gid, gid, gid).context("changing group")?;
    unistd::setresuid(uid, uid, uid).context("changing user")
}

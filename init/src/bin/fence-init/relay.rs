//! Writes set elements for a netd that may not: under a rootful engine, an
//! unprivileged caller has no rights over the container's network namespace.
//!
//! The relay keeps CAP_NET_ADMIN alone, under a uid that the command cannot
//! signal or trace. It takes elements for sets named in advance, never raw
//! batches, so a subverted netd gains no other hold on netfilter through it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use fence_init::capabilities::CapabilitySet;
use fence_init::nfnetlink::{Rejected, transact};
use fence_init::nftables::edit_sets;
use fence_protocol::channel::Channel;
use fence_protocol::handover::SetEdit;
use fence_protocol::{Context, StepError};
use nix::unistd::{ForkResult, fork};

use crate::{descriptors, privilege, seccomp};

const UID: u32 = 65533;

type Netd = Channel<Result<(), Rejected>, Vec<SetEdit>>;

/// Starts the relay, and returns the connection for netd.
pub fn start(
    nftables: BorrowedFd<'_>,
    table: &str,
    sets: &[String],
    command_uid: u32,
) -> Result<OwnedFd, StepError> {
    let (netd, theirs) = Netd::pair().context("connecting the set relay")?;
    // SAFETY: init has a single thread.
    if let ForkResult::Parent { .. } = unsafe { fork() }.context("starting the set relay")? {
        return Ok(theirs);
    }
    descriptors::close_all_but(&mut [nftables.as_raw_fd(), netd.as_fd().as_raw_fd()]);
    let uid = if command_uid == UID { UID - 1 } else { UID };
    if privilege::drop_to(uid, uid, CapabilitySet::NET_ADMIN)
        .and_then(|()| seccomp::install(false).map(drop))
        .is_ok()
    {
        while let Ok(edits) = netd.recv() {
            let outcome =
                edit_sets(table, sets, &edits).and_then(|batch| transact(nftables, &batch));
            let _ = netd.send(&outcome);
        }
    }
    // SAFETY: ends the child without running init's destructors on closed descriptors.
    unsafe { libc::_exit(0) }
}

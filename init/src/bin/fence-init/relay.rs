//! Writes set elements for a netd that may not: under a rootful engine, an
//! unprivileged caller has no rights over the container's network namespace.
//!
//! The relay keeps CAP_NET_ADMIN alone, under a uid that the command cannot
//! signal or trace. It takes elements for sets named in advance, never raw
//! batches, so a subverted netd gains no other hold on netfilter through it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use fence_init::capabilities::CapabilitySet;
use fence_init::nfnetlink::{Rejected, Request, transact};
use fence_protocol::channel::Channel;
use fence_protocol::handover::{SetEdit, SetElement};
use fence_protocol::{Context, StepError};
use nix::errno::Errno;
use nix::unistd::{ForkResult, fork};

use crate::{privilege, seccomp};

const UID: u32 = 65533;
const MAX_ELEMENTS: usize = 1024;
const MAX_KEY: usize = 20;

// From linux/netfilter/nf_tables.h.
const NFTA_LIST_ELEM: i32 = 1;
const NFTA_DATA_VALUE: i32 = 1;
const NFTA_SET_ELEM_LIST_TABLE: i32 = 1;
const NFTA_SET_ELEM_LIST_SET: i32 = 2;
const NFTA_SET_ELEM_LIST_ELEMENTS: i32 = 3;
const NFTA_SET_ELEM_KEY: i32 = 1;
const NFTA_SET_ELEM_TIMEOUT: i32 = 4;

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
    close_all_but([nftables.as_raw_fd(), netd.as_fd().as_raw_fd()]);
    let uid = if command_uid == UID { UID - 1 } else { UID };
    if privilege::drop_to(uid, uid, CapabilitySet::NET_ADMIN)
        .and_then(|()| seccomp::install())
        .is_ok()
    {
        while let Ok(edits) = netd.recv() {
            let outcome = batch(table, sets, &edits).and_then(|batch| transact(nftables, &batch.0));
            let _ = netd.send(&outcome);
        }
    }
    // SAFETY: ends the child without running init's destructors on closed descriptors.
    unsafe { libc::_exit(0) }
}

/// A copy of init's connections would hide their end from the other side.
fn close_all_but(mut keep: [RawFd; 2]) {
    keep.sort_unstable();
    for (first, last) in [
        (0, keep[0] - 1),
        (keep[0] + 1, keep[1] - 1),
        (keep[1] + 1, RawFd::MAX),
    ] {
        // SAFETY: the owners of these descriptors are never used or dropped again.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}

fn batch(table: &str, sets: &[String], edits: &[SetEdit]) -> Result<Request, Rejected> {
    let nftables = libc::NFNL_SUBSYS_NFTABLES;
    let mut request = Request::default();
    request.message(
        libc::NFNL_MSG_BATCH_BEGIN,
        0,
        libc::AF_UNSPEC,
        nftables as u16,
        |_| {},
    );
    for edit in edits {
        let set = sets.get(usize::from(edit.set)).ok_or(Errno::EINVAL)?;
        if edit.elements.len() > MAX_ELEMENTS || edit.elements.iter().any(|e| e.key.len() > MAX_KEY)
        {
            return Err(Errno::E2BIG.into());
        }
        let (kind, flags) = match edit.delete {
            true => (libc::NFT_MSG_DELSETELEM, libc::NLM_F_ACK),
            false => (
                libc::NFT_MSG_NEWSETELEM,
                libc::NLM_F_ACK | libc::NLM_F_CREATE,
            ),
        };
        request.message(nftables << 8 | kind, flags, libc::NFPROTO_INET, 0, |body| {
            body.attribute(NFTA_SET_ELEM_LIST_TABLE, format!("{table}\0").as_bytes());
            body.attribute(NFTA_SET_ELEM_LIST_SET, format!("{set}\0").as_bytes());
            body.nested(NFTA_SET_ELEM_LIST_ELEMENTS, |list| {
                edit.elements
                    .iter()
                    .for_each(|element| push_element(list, element));
            });
        });
    }
    request.message(
        libc::NFNL_MSG_BATCH_END,
        0,
        libc::AF_UNSPEC,
        nftables as u16,
        |_| {},
    );
    Ok(request)
}

fn push_element(list: &mut Request, element: &SetElement) {
    list.nested(NFTA_LIST_ELEM, |item| {
        item.nested(NFTA_SET_ELEM_KEY, |key| {
            key.attribute(NFTA_DATA_VALUE, &element.key)
        });
        if let Some(timeout) = element.timeout_ms {
            item.attribute(NFTA_SET_ELEM_TIMEOUT, &timeout.to_be_bytes());
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_sets_and_small_edits_are_written() {
        let sets = ["leases".to_owned()];
        let edit = |set, key| SetEdit {
            set,
            delete: false,
            elements: vec![SetElement {
                key,
                timeout_ms: None,
            }],
        };
        assert!(batch("t", &sets, &[edit(0, vec![0; 8])]).is_ok());
        assert_eq!(
            batch("t", &sets, &[edit(1, vec![0; 8])]).err(),
            Some(Errno::EINVAL.into())
        );
        assert_eq!(
            batch("t", &sets, &[edit(0, vec![0; 70_000])]).err(),
            Some(Errno::E2BIG.into())
        );
    }
}

//! fence's table in a namespace that has a link, as its netns helper handles it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use fence_core::ruleset::{Ruleset, TABLE};
use fence_init::nfnetlink::{Rejected, Request, transact};
use fence_protocol::handover::SetEdit;
use nix::errno::Errno;

use super::sys::Batch;
use super::{Load, sets};

// From linux/netfilter/nf_tables.h.
const NFTA_TABLE_NAME: i32 = 1;
const NFTA_TABLE_FLAGS: i32 = 2;
/// Only this socket can change the table, and `nft flush ruleset` passes over it.
const OWNER: u32 = 2;
/// And it stays when the socket closes. Linux 6.9 is the first to have this.
const PERSIST: u32 = 4;

/// A netfilter socket in that namespace.
pub struct Table(pub OwnedFd);

impl Table {
    /// Replaces whatever table of fence's is there, in one transaction, with one that is shut.
    pub fn shut(&self, inbound: &[u16]) -> Result<(), String> {
        let replace = |flags| {
            // Adding it first makes the deletion succeed where there is none.
            let messages = [
                message(libc::NFT_MSG_NEWTABLE, None),
                message(libc::NFT_MSG_DELTABLE, None),
                message(libc::NFT_MSG_NEWTABLE, flags),
            ];
            let Load { batches, parts } = Load::after(&messages, &Ruleset::shut(inbound));
            self.load(&batches).map_err(|it| parts.explain(it))
        };
        replace(Some(OWNER | PERSIST)).or_else(|_| replace(None))
    }

    pub fn load(&self, batches: &[Vec<u8>]) -> Result<(), Rejected> {
        (batches.iter()).try_for_each(|batch| transact(self.0.as_fd(), batch))
    }

    /// Takes elements for netd's sets and nothing else, so that netd cannot open the wall.
    pub fn write(&self, edits: &[SetEdit]) -> Result<(), Rejected> {
        match edits.iter().all(sets::is_within_bounds) {
            true => transact(self.0.as_fd(), &sets::encode(edits)),
            false => Err(Errno::EINVAL.into()),
        }
    }

    pub fn exists(&self) -> io::Result<bool> {
        found(transact(
            self.0.as_fd(),
            &message(libc::NFT_MSG_GETTABLE, None),
        ))
    }

    /// Returns whether it was there.
    pub fn delete(&self) -> io::Result<bool> {
        let mut batch = Batch::begin(0);
        batch.add_written(&message(libc::NFT_MSG_DELTABLE, None));
        found(transact(self.0.as_fd(), &batch.finish()))
    }
}

fn found(outcome: Result<(), Rejected>) -> io::Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(rejected) if rejected.errno == libc::ENOENT => Ok(false),
        Err(rejected) => Err(rejected.error()),
    }
}

fn message(kind: i32, flags: Option<u32>) -> Vec<u8> {
    let mut request = Request::default();
    let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | kind;
    request.message(kind, libc::NLM_F_ACK, libc::NFPROTO_INET, 0, |body| {
        body.attribute(NFTA_TABLE_NAME, format!("{TABLE}\0").as_bytes());
        if let Some(flags) = flags {
            body.attribute(NFTA_TABLE_FLAGS, &flags.to_be_bytes());
        }
    });
    request.0
}

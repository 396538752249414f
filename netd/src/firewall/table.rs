//! fence's table in a namespace that has a link, as its netns helper handles it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use fence_core::ruleset::{Ruleset, TABLE};
use fence_init::nfnetlink::{Rejected, transact};
use fence_init::nftables::{batch, edit_sets, table};
use fence_protocol::StepError;
use fence_protocol::handover::SetEdit;

use super::{Load, writable_sets};

/// Only this socket can change the table, and `nft flush ruleset` passes over it.
const OWNER: u32 = 2;
/// And it stays when the socket closes. Linux 6.9 is the first to have this.
const PERSIST: u32 = 4;

/// A netfilter socket in that namespace.
pub struct Table(pub OwnedFd);

impl Table {
    /// Replaces whatever table of fence's is there, in one transaction, with one that is shut.
    pub fn shut(&self, inbound: &[u16]) -> Result<(), StepError> {
        let replace = |flags| {
            // Adding it first makes the deletion succeed where there is none.
            let messages = vec![
                table(libc::NFT_MSG_NEWTABLE, TABLE, None),
                table(libc::NFT_MSG_DELTABLE, TABLE, None),
                table(libc::NFT_MSG_NEWTABLE, TABLE, flags),
            ];
            let load = Load::after(messages, &Ruleset::shut(inbound));
            self.load(&load.batches()).map_err(|it| load.explain(it))
        };
        replace(Some(OWNER | PERSIST)).or_else(|_| replace(None))
    }

    pub fn load(&self, batches: &[Vec<u8>]) -> Result<(), Rejected> {
        (batches.iter()).try_for_each(|batch| transact(self.0.as_fd(), batch))
    }

    /// Takes elements for netd's sets and nothing else, so that netd cannot open the wall.
    pub fn write(&self, edits: &[SetEdit]) -> Result<(), Rejected> {
        self.load(&[edit_sets(TABLE, &writable_sets(), edits)?])
    }

    pub fn exists(&self) -> io::Result<bool> {
        found(self.load(&[table(libc::NFT_MSG_GETTABLE, TABLE, None)]))
    }

    /// Returns whether it was there.
    pub fn delete(&self) -> io::Result<bool> {
        found(self.load(&[batch(0, &[table(libc::NFT_MSG_DELTABLE, TABLE, None)])]))
    }
}

fn found(outcome: Result<(), Rejected>) -> io::Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(rejected) if rejected.errno == libc::ENOENT => Ok(false),
        Err(rejected) => Err(rejected.error()),
    }
}

//! Messages about nftables tables and sets, in the `inet` family.

use fence_protocol::handover::{Rejected, SetEdit, SetElement};
use libc::{NLA_F_NESTED, NLM_F_ACK, NLM_F_CREATE};
use nix::errno::Errno;

use crate::nfnetlink::{self, attribute};

/// A list of elements is one attribute, whose length has 16 bits.
pub const MAX_ELEMENTS: usize = 512;
pub const MAX_KEY: usize = 20;

// From linux/netfilter/nf_tables.h. Every kind of message starts with its table, and then its set.
const TABLE_NAME: i32 = 1;
const TABLE_FLAGS: i32 = 2;
const SET_NAME: i32 = 2;
const SET_FLAGS: i32 = 3;
const SET_KEY_TYPE: i32 = 4;
const SET_KEY_LENGTH: i32 = 5;
const SET_ID: i32 = 10;
const SET_TIMEOUT: i32 = 11;
pub const ELEMENTS: i32 = 3;
const ELEMENT: i32 = 1;
const ELEMENT_KEY: i32 = 1;
const ELEMENT_TIMEOUT: i32 = 4;
const DATA_VALUE: i32 = 1;

/// A set's key: nft's number for its type, which only `nft list` reads, and its length.
#[derive(Clone, Copy)]
pub struct Key(u32, u32);

impl Key {
    pub const IPV4: Self = Self(7, 4);
    pub const IPV6: Self = Self(8, 16);
    pub const PROTOCOL: Self = Self(12, 1);
    pub const PORT: Self = Self(13, 2);

    /// Each part of a key has six bits of the type, and is padded to four bytes.
    pub fn and_port(self) -> Self {
        Self(self.0 << 6 | Self::PORT.0, self.1 + 4)
    }
}

/// One transaction. The kernel names a refused message by `after` plus its position, counted from 1.
pub fn batch(after: usize, messages: &[Vec<u8>]) -> Vec<u8> {
    let subsystem = libc::NFNL_SUBSYS_NFTABLES as u16;
    let [begin, end] = [libc::NFNL_MSG_BATCH_BEGIN, libc::NFNL_MSG_BATCH_END]
        .map(|kind| nfnetlink::message(kind, 0, libc::AF_UNSPEC, subsystem, &[]));
    let mut batch = Vec::new();
    for (sequence, message) in
        (after as u32..).zip([&begin].into_iter().chain(messages).chain([&end]))
    {
        let start = batch.len();
        batch.extend(message);
        batch[start + 8..start + 12].copy_from_slice(&sequence.to_ne_bytes());
    }
    batch
}

/// Makes, deletes or asks for a table, as `kind` says.
pub fn table(kind: i32, name: &str, flags: Option<u32>) -> Vec<u8> {
    let flags = flags.map(|flags| attribute(TABLE_FLAGS, &flags.to_be_bytes()));
    message(kind, NLM_F_ACK, name, flags.unwrap_or_default())
}

/// `timeout_ms` is for the elements that have none of their own.
pub fn new_set(table: &str, name: &str, key: Key, flags: i32, timeout_ms: Option<u64>) -> Vec<u8> {
    let mut body = string(SET_NAME, name);
    body.extend(attribute(SET_FLAGS, &flags.to_be_bytes()));
    body.extend(attribute(SET_KEY_TYPE, &key.0.to_be_bytes()));
    body.extend(attribute(SET_KEY_LENGTH, &key.1.to_be_bytes()));
    // The kernel wants one, though each set is looked up by its name.
    body.extend(attribute(SET_ID, &1u32.to_be_bytes()));
    if let Some(timeout) = timeout_ms {
        body.extend(attribute(SET_TIMEOUT, &timeout.to_be_bytes()));
    }
    message(libc::NFT_MSG_NEWSET, NLM_F_ACK | NLM_F_CREATE, table, body)
}

pub fn list_elements(table: &str, set: &str) -> Vec<u8> {
    let kind = libc::NFT_MSG_GETSETELEM;
    message(kind, libc::NLM_F_DUMP, table, string(SET_NAME, set))
}

/// A batch for edits that come from another process, which can touch nothing but `sets`.
pub fn edit_sets(table: &str, sets: &[String], edits: &[SetEdit]) -> Result<Vec<u8>, Rejected> {
    let mut messages = Vec::new();
    for SetEdit {
        set,
        delete,
        elements,
    } in edits
    {
        let set = sets.get(usize::from(*set)).ok_or(Errno::EINVAL)?;
        if elements.len() > MAX_ELEMENTS || elements.iter().any(|it| it.key.len() > MAX_KEY) {
            return Err(Errno::E2BIG.into());
        }
        let elements: Vec<u8> = elements.iter().flat_map(element).collect();
        let body = [
            string(SET_NAME, set),
            attribute(ELEMENTS | NLA_F_NESTED, &elements),
        ];
        let (kind, flags) = edit_kind(*delete);
        messages.push(message(kind, flags, table, body.concat()));
    }
    Ok(batch(0, &messages))
}

/// The kind and the flags of the message that deletes or adds elements.
pub fn edit_kind(delete: bool) -> (i32, i32) {
    match delete {
        true => (libc::NFT_MSG_DELSETELEM, NLM_F_ACK),
        false => (libc::NFT_MSG_NEWSETELEM, NLM_F_ACK | NLM_F_CREATE),
    }
}

fn element(element: &SetElement) -> Vec<u8> {
    let key = attribute(DATA_VALUE, &element.key);
    let mut body = attribute(ELEMENT_KEY | NLA_F_NESTED, &key);
    if let Some(timeout) = element.timeout_ms {
        body.extend(attribute(ELEMENT_TIMEOUT, &timeout.to_be_bytes()));
    }
    attribute(ELEMENT | NLA_F_NESTED, &body)
}

fn message(kind: i32, flags: i32, table: &str, rest: Vec<u8>) -> Vec<u8> {
    let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | kind;
    let body = [string(TABLE_NAME, table), rest];
    nfnetlink::message(kind, flags, libc::NFPROTO_INET, 0, &body)
}

fn string(kind: i32, text: &str) -> Vec<u8> {
    attribute(kind, format!("{text}\0").as_bytes())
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
        assert!(edit_sets("t", &sets, &[edit(0, vec![0; 8])]).is_ok());
        assert_eq!(
            edit_sets("t", &sets, &[edit(1, vec![0; 8])]).err(),
            Some(Errno::EINVAL.into())
        );
        assert_eq!(
            edit_sets("t", &sets, &[edit(0, vec![0; 70_000])]).err(),
            Some(Errno::E2BIG.into())
        );
    }
}

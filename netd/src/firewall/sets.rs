//! Writes leases to the kernel's sets, and waits for its acknowledgement.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};

use fence_core::leases::{Edit, Element};
use fence_core::ruleset::{LEASE_SETS, LOCAL_SET, SWITCH_SET, UDP_SETS};
use fence_init::nfnetlink::{Rejected, transact};
use fence_protocol::channel::Channel;
use fence_protocol::handover::{SetEdit, SetElement};

use super::load::octets;
use super::sys::{self, Batch, MAX_ELEMENTS};

/// Their places among the writable sets.
const SWITCH: u8 = LEASE_SETS.len() as u8;
const LOCAL: u8 = SWITCH + 1;
const UDP: u8 = LOCAL + 1;

/// Both ways block, for microseconds: the kernel answers within the `send`.
pub enum SetWriter {
    /// A netlink socket, kept for the whole run.
    Direct(OwnedFd),
    Relayed(Channel<Vec<SetEdit>, Result<(), Rejected>>),
}

impl SetWriter {
    pub fn apply(&mut self, edits: &BTreeMap<Element, Edit>) -> io::Result<()> {
        self.apply_from(0, edits)
    }

    pub fn apply_udp(&mut self, edits: &BTreeMap<Element, Edit>) -> io::Result<()> {
        self.apply_from(UDP, edits)
    }

    fn apply_from(&mut self, first_set: u8, edits: &BTreeMap<Element, Edit>) -> io::Result<()> {
        let edits: Vec<_> = edits.iter().collect();
        edits
            .chunks(MAX_ELEMENTS)
            .try_for_each(|edits| self.commit(transaction(first_set, edits)))
    }

    /// Tries a write that opens nothing: port 0 of no address, for a millisecond.
    pub fn probe(&mut self) -> io::Result<()> {
        let nothing = Element {
            addr: Ipv4Addr::UNSPECIFIED.into(),
            port: Some(0),
        };
        let brief = Edit::Put {
            timeout: Some(std::time::Duration::ZERO),
            renew: false,
        };
        self.apply(&[(nothing, brief)].into())
    }

    /// From now on the kernel passes all TCP that no deny rule covers to the gate.
    pub fn pass_all_to_gate(&mut self) -> io::Result<()> {
        let tcp = SetElement {
            key: vec![libc::IPPROTO_TCP as u8],
            timeout_ms: None,
        };
        self.commit(vec![SetEdit {
            set: SWITCH,
            delete: false,
            elements: vec![tcp],
        }])
    }

    /// Adds ports to those that lead to the host's loopback, or deletes ones that are there.
    pub fn edit_local(&mut self, delete: bool, ports: &[u16]) -> io::Result<()> {
        let element = |port: &u16| SetElement {
            key: port.to_be_bytes().into(),
            timeout_ms: None,
        };
        ports.chunks(MAX_ELEMENTS).try_for_each(|ports| {
            self.commit(vec![SetEdit {
                set: LOCAL,
                delete,
                elements: ports.iter().map(element).collect(),
            }])
        })
    }

    fn commit(&self, edits: Vec<SetEdit>) -> io::Result<()> {
        let outcome = match self {
            Self::Direct(socket) => transact(socket.as_fd(), &encode(&edits)),
            Self::Relayed(relay) => relay.send(&edits).and_then(|()| relay.recv())?,
        };
        outcome.map_err(Rejected::error)
    }
}

/// Adding an element again does not renew it on most kernels, and deleting a
/// missing one fails. Add, delete, add in one transaction works on all of them,
/// whatever the set holds, and no packet sees the gap.
fn transaction(first_set: u8, edits: &[(&Element, &Edit)]) -> Vec<SetEdit> {
    let mut steps = BTreeMap::<(usize, u8), Vec<SetElement>>::new();
    for &(element, edit) in edits {
        let (count, timeout) = match *edit {
            Edit::Put { timeout, renew } => (if renew { 3 } else { 1 }, timeout),
            Edit::Remove => (2, None),
        };
        // The order of `LEASE_SETS`.
        let set =
            first_set + u8::from(element.addr.is_ipv6()) + 2 * u8::from(element.port.is_none());
        let mut key = octets(element.addr);
        // Each part of a key is padded to four bytes.
        key.extend(
            element
                .port
                .iter()
                .flat_map(|&port| (u32::from(port) << 16).to_be_bytes()),
        );
        for step in 0..count {
            // To the kernel, zero is no timeout.
            let timeout_ms = timeout
                .filter(|_| step != 1)
                .map(|timeout| timeout.as_millis().max(1) as u64);
            steps.entry((step, set)).or_default().push(SetElement {
                key: key.clone(),
                timeout_ms,
            });
        }
    }
    steps
        .into_iter()
        .map(|((step, set), elements)| SetEdit {
            set,
            delete: step == 1,
            elements,
        })
        .collect()
}

/// For edits that come from another process.
pub(super) fn is_within_bounds(edit: &SetEdit) -> bool {
    edit.set < UDP + UDP_SETS.len() as u8
        && edit.elements.len() <= MAX_ELEMENTS
        && edit.elements.iter().all(|it| it.key.len() <= sys::MAX_KEY)
}

pub(super) fn encode(edits: &[SetEdit]) -> Vec<u8> {
    let mut batch = Batch::begin(0);
    for edit in edits {
        let elements = edit.elements.iter();
        let elements = elements.map(|it| sys::Element {
            key: &it.key,
            timeout_ms: it.timeout_ms,
            ends_interval: false,
        });
        batch.edit_set(set_name(edit.set), edit.delete, elements);
    }
    batch.finish()
}

/// The sets that netd writes, by `SetEdit::set`.
pub fn writable_sets() -> Vec<String> {
    (0..UDP + UDP_SETS.len() as u8)
        .map(|set| set_name(set).to_owned())
        .collect()
}

fn set_name(set: u8) -> &'static str {
    match set {
        SWITCH => SWITCH_SET,
        LOCAL => LOCAL_SET,
        UDP.. => UDP_SETS[usize::from(set - UDP)],
        _ => LEASE_SETS[usize::from(set)].0,
    }
}

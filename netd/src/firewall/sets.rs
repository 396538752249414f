//! Writes leases to the kernel's sets, and waits for its acknowledgement.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use fence_core::leases::{Edit, Element};
use fence_core::ruleset::{LEASE_SETS, LOCAL_SET, SWITCH_SET, Transport, UDP_SETS};
use fence_init::nfnetlink::{Rejected, transact};
use fence_init::nftables::{MAX_ELEMENTS, batch};
use fence_protocol::channel::Channel;
use fence_protocol::handover::{SetEdit, SetElement};

use super::load::octets;
use super::sys;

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

/// Shared, since one write may serve several queries.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot write to the sandbox's nftables sets: {0}")]
pub struct SetError(pub Arc<io::Error>);

impl SetWriter {
    pub fn apply(
        &self,
        transport: Transport,
        edits: &BTreeMap<Element, Edit>,
    ) -> Result<(), SetError> {
        let first_set = if transport == Transport::Udp { UDP } else { 0 };
        let edits: Vec<_> = edits.iter().collect();
        edits
            .chunks(MAX_ELEMENTS)
            .try_for_each(|edits| self.commit(transaction(first_set, edits)))
    }

    /// Tries a write that opens nothing: port 0 of no address, for a millisecond.
    pub fn probe(&self) -> Result<(), SetError> {
        let nothing = Element {
            addr: Ipv4Addr::UNSPECIFIED.into(),
            port: Some(0),
        };
        let brief = Edit::Put {
            timeout: Some(std::time::Duration::ZERO),
            renew: false,
        };
        self.apply(Transport::Tcp, &[(nothing, brief)].into())
    }

    /// From now on the kernel passes all TCP that no deny rule covers to the gate.
    pub fn pass_all_to_gate(&self) -> Result<(), SetError> {
        self.edit_one(SWITCH, false, &[[libc::IPPROTO_TCP as u8]])
    }

    /// Adds ports to those that lead to the host's loopback, or deletes ones that are there.
    pub fn edit_local(&self, delete: bool, ports: &[u16]) -> Result<(), SetError> {
        let keys: Vec<_> = ports.iter().map(|port| port.to_be_bytes()).collect();
        (keys.chunks(MAX_ELEMENTS)).try_for_each(|keys| self.edit_one(LOCAL, delete, keys))
    }

    fn edit_one(&self, set: u8, delete: bool, keys: &[impl AsRef<[u8]>]) -> Result<(), SetError> {
        let elements = keys.iter().map(|key| SetElement {
            key: key.as_ref().into(),
            timeout_ms: None,
        });
        self.commit(vec![SetEdit {
            set,
            delete,
            elements: elements.collect(),
        }])
    }

    fn commit(&self, edits: Vec<SetEdit>) -> Result<(), SetError> {
        let failed = |error| SetError(Arc::new(error));
        let outcome = match self {
            Self::Direct(socket) => {
                let messages: Vec<_> = edits.iter().map(encode).collect();
                transact(socket.as_fd(), &batch(0, &messages))
            }
            Self::Relayed(relay) => relay
                .send(&edits)
                .and_then(|()| relay.recv())
                .map_err(failed)?,
        };
        outcome.map_err(|rejected| failed(rejected.error()))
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
        if let Some(port) = element.port {
            key.extend((u32::from(port) << 16).to_be_bytes());
        }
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

fn encode(edit: &SetEdit) -> Vec<u8> {
    let elements = edit.elements.iter().map(|it| sys::Element {
        key: &it.key,
        timeout_ms: it.timeout_ms,
        ends_interval: false,
    });
    sys::edit_set(set_name(edit.set), edit.delete, elements)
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

//! Requests to netfilter, and their acknowledgements. The few kinds that init needs are written by
//! hand: a static binary cannot link libnftnl, since distributions ship no static libmnl.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};

use fence_protocol::channel::retry;
pub use fence_protocol::handover::Rejected;

pub const NETLINK_HEADER: usize = 16;
/// With netfilter's own. A message's attributes follow them.
pub const HEADERS: usize = NETLINK_HEADER + 4;
/// An error quotes its request, but only the start is read.
const REPLY_BUFFER: usize = 1024;

/// Sends a request and returns once the kernel has acknowledged it.
///
/// The kernel handles a request, commit included, inside `send`. Every reply is
/// therefore queued when it returns, and an empty queue is the end of them.
pub fn transact(socket: BorrowedFd<'_>, request: &[u8]) -> Result<(), Rejected> {
    retry(|| send(socket.as_raw_fd(), request, MsgFlags::empty()))?;
    let mut outcome = None;
    let mut reply = [0; REPLY_BUFFER];
    loop {
        let result = match recv(socket.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT) {
            Ok(length) => acknowledgement(&reply[..length]),
            Err(Errno::EAGAIN) => return outcome.unwrap_or(Err(Errno::ENOMSG.into())),
            // Replies were lost, but the rest must not be left for the next request.
            Err(Errno::ENOBUFS) => Some(Err(Errno::ENOBUFS.into())),
            Err(errno) => return Err(errno.into()),
        };
        if !matches!(outcome, Some(Err(_))) {
            outcome = result.or(outcome);
        }
    }
}

fn acknowledgement(reply: &[u8]) -> Option<Result<(), Rejected>> {
    let kind = u16::from_ne_bytes(*reply.get(4..)?.first_chunk()?);
    let sequence = u32::from_ne_bytes(*reply.get(8..)?.first_chunk()?);
    let status = i32::from_ne_bytes(*reply.get(NETLINK_HEADER..)?.first_chunk()?);
    (i32::from(kind) == libc::NLMSG_ERROR).then_some(match status {
        0 => Ok(()),
        _ => Err(Rejected {
            sequence,
            errno: -status,
        }),
    })
}

pub fn message(kind: i32, flags: i32, family: i32, resource: u16, body: &[Vec<u8>]) -> Vec<u8> {
    let [high, low] = resource.to_be_bytes();
    let header = [family as u8, libc::NFNETLINK_V0 as u8, high, low];
    request(kind, flags, &[&header[..], &body.concat()].concat())
}

/// With only the header that all of netlink has.
pub fn request(kind: i32, flags: i32, body: &[u8]) -> Vec<u8> {
    let mut request = Vec::with_capacity(NETLINK_HEADER + body.len());
    request.extend(((NETLINK_HEADER + body.len()) as u32).to_ne_bytes());
    request.extend((kind as u16).to_ne_bytes());
    request.extend(((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes());
    // The sequence number and the sender.
    request.extend([0; 8]);
    request.extend(body);
    request
}

pub fn attribute(kind: i32, value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(4 + value.len()).expect("callers bound their attributes");
    let mut bytes = [&length.to_ne_bytes(), &(kind as u16).to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// The kind and the value of each attribute in `bytes`.
pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (i32, &[u8])> {
    std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        let kind = i32::from(u16::from_ne_bytes([c, d])) & libc::NLA_TYPE_MASK;
        Some((kind, value))
    })
}

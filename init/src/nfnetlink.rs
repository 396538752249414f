//! Requests to netfilter, and their acknowledgements.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};

use fence_protocol::channel::retry;
pub use fence_protocol::handover::Rejected;

const HEADER: usize = 16;
/// An error quotes its request, but only the start is read.
const REPLY_BUFFER: usize = 1024;

/// Sends a request and returns once the kernel has acknowledged it.
///
/// Netfilter handles a request, commit included, inside `send`. Every reply is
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
    let status = i32::from_ne_bytes(*reply.get(HEADER..)?.first_chunk()?);
    (i32::from(kind) == libc::NLMSG_ERROR).then_some(match status {
        0 => Ok(()),
        _ => Err(Rejected {
            sequence,
            errno: -status,
        }),
    })
}

/// Writes the few requests that init makes itself. A static binary cannot link
/// libnftnl, since distributions ship no static libmnl.
#[derive(Default)]
pub struct Request(pub Vec<u8>);

impl Request {
    pub fn message(
        &mut self,
        kind: i32,
        flags: i32,
        family: i32,
        resource: u16,
        body: impl FnOnce(&mut Self),
    ) {
        let start = self.0.len();
        self.0.extend([0; 4]);
        self.0.extend((kind as u16).to_ne_bytes());
        self.0
            .extend(((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes());
        self.0.extend([0; 8]);
        self.0.extend([family as u8, libc::NFNETLINK_V0 as u8]);
        self.0.extend(resource.to_be_bytes());
        body(self);
        let length = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
    }

    pub fn attribute(&mut self, kind: i32, value: &[u8]) {
        self.attribute_with(kind, |request| request.0.extend(value));
    }

    pub fn nested(&mut self, kind: i32, body: impl FnOnce(&mut Self)) {
        self.attribute_with(kind | libc::NLA_F_NESTED, body);
    }

    fn attribute_with(&mut self, kind: i32, body: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.0.extend([0; 2]);
        self.0.extend((kind as u16).to_ne_bytes());
        body(self);
        let length = u16::try_from(self.0.len() - start).expect("callers bound their attributes");
        self.0[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
    }
}

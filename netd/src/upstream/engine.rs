//! Docker's embedded resolver, for a namespace that has a link.
//!
//! It knows the sibling services, so netd asks it. Any other name it forwards from inside the
//! namespace, where that query is captured like the command's and comes back to netd. Neither its
//! uid nor its address tells it from the command's, so netd's own query carries a ticket, which
//! Docker passes on and the command never sees. A query with a ticket goes where it was sent.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;

use fence_core::ruleset::ENGINE_RESOLVER;
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use nix::errno::Errno;

use super::TIMEOUT;
use super::exchange::{MAX_PAYLOAD, exchange};
use crate::state::lock;
use crate::wired;

/// From the range for local use (RFC 6891).
const OPTION: u16 = 65_100;

type Secret = [u8; 16];

/// One for each look-up under way, which the quotas bound.
static TICKETS: Mutex<BTreeMap<Secret, Query>> = Mutex::new(BTreeMap::new());

/// Good until it is dropped.
pub struct Ticket(Secret);

pub fn is_engines(server: std::net::IpAddr) -> bool {
    server == ENGINE_RESOLVER && wired::mode().is_some()
}

impl Ticket {
    pub fn issue(query: &Query) -> io::Result<Self> {
        let mut secret = Secret::default();
        // SAFETY: the pointer and the length are those of one array, which is too short to be cut.
        Errno::result(unsafe { libc::getrandom(secret.as_mut_ptr().cast(), secret.len(), 0) })?;
        lock(&TICKETS).insert(secret, query.clone());
        Ok(Self(secret))
    }

    pub fn option(&self) -> EdnsOption {
        EdnsOption::Unknown(OPTION, self.0.into())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&TICKETS).remove(&self.0);
    }
}

/// The reply, if this captured message is one of netd's own queries on its way out.
pub async fn pass_on(message: &[u8], server: SocketAddr, over_udp: bool) -> Option<Vec<u8>> {
    if wired::mode().is_none() || is_engines(server.ip()) {
        return None;
    }
    let asked = Message::from_vec(message).ok()?;
    let EdnsOption::Unknown(_, secret) = asked.edns.as_ref()?.option(EdnsCode::from(OPTION))?
    else {
        return None;
    };
    // The question is the ticket's, so here too no byte of a captured packet leaves.
    let query = lock(&TICKETS).get(secret.as_slice())?.clone();
    let server = server.into();
    // Boxed, so that no other query carries its size.
    let asking = Box::pin(tokio::time::timeout(
        TIMEOUT,
        exchange(&server, query.clone()),
    ));
    let mut reply = match asking.await {
        Ok(Ok(reply)) => reply,
        _ => {
            let mut failed = Message::error_msg(0, asked.metadata.op_code, ResponseCode::ServFail);
            failed.queries.push(query);
            failed
        }
    };
    reply.metadata.id = asked.metadata.id;
    match reply.to_vec().ok()? {
        bytes if over_udp && bytes.len() > MAX_PAYLOAD.into() => reply.truncate().to_vec().ok(),
        bytes => Some(bytes),
    }
}

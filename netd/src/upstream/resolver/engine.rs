//! Docker's embedded resolver, for a namespace that has a link.
//!
//! It knows the sibling services, so netd asks it. Any other name it forwards from inside the
//! namespace, where that query is captured like the command's and comes back to netd. Neither its
//! uid nor its address tells it from the command's, so netd's own query carries a ticket, which
//! Docker passes on and the command never sees. A query with a ticket goes where it was sent.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;

use fence_core::ruleset::ENGINE_RESOLVER;
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use rustix::rand::{GetRandomFlags, getrandom};

use super::TIMEOUT;
use super::exchange::{Client, MAX_PAYLOAD};
use crate::runtime::lock;

/// From the range for local use (RFC 6891).
const OPTION: u16 = 65_100;

type Secret = [u8; 16];

/// One for each look-up under way, which the quotas bound.
pub type Tickets = Mutex<BTreeMap<Secret, Query>>;

/// Good until it is dropped.
pub struct Ticket<'a>(&'a Tickets, Secret);

impl<'a> Ticket<'a> {
    pub fn issue(tickets: &'a Tickets, query: &Query) -> io::Result<Self> {
        let mut secret = Secret::default();
        // So few bytes always come whole.
        getrandom(&mut secret, GetRandomFlags::empty())?;
        lock(tickets).insert(secret, query.clone());
        Ok(Self(tickets, secret))
    }

    pub fn option(&self) -> EdnsOption {
        EdnsOption::Unknown(OPTION, self.1.into())
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        lock(self.0).remove(&self.1);
    }
}

impl Client {
    pub(super) fn is_engines(&self, server: IpAddr) -> bool {
        server == ENGINE_RESOLVER && self.sockets.is_attached()
    }

    /// The reply, if this captured message is one of netd's own queries on its way out.
    pub async fn pass_on(
        &self,
        message: &[u8],
        server: SocketAddr,
        over_udp: bool,
    ) -> Option<Vec<u8>> {
        if !self.sockets.is_attached() || self.is_engines(server.ip()) {
            return None;
        }
        let asked = Message::from_vec(message).ok()?;
        let EdnsOption::Unknown(_, secret) = asked.edns.as_ref()?.option(EdnsCode::from(OPTION))?
        else {
            return None;
        };
        // The question is the ticket's, so here too no byte of a captured packet leaves.
        let query = lock(&self.tickets).get(secret.as_slice())?.clone();
        let server = server.into();
        // Boxed, so that no other query carries its size.
        let asking = Box::pin(tokio::time::timeout(
            TIMEOUT,
            self.exchange(&server, query.clone()),
        ));
        let mut reply = match asking.await {
            Ok(Ok(reply)) => reply,
            _ => {
                let mut failed =
                    Message::error_msg(0, asked.metadata.op_code, ResponseCode::ServFail);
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
}

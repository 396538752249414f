//! The sandbox's DNS server. It answers listed names only, and each address is
//! in the kernel's set before the reply leaves.

mod datagrams;
mod handler;
mod query;
mod search;
mod transport;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fence_core::verdict::{Reason, Refusal};
use fence_protocol::ResolverFiles;
use hickory_proto::rr::Record;

use self::search::SearchTries;
use crate::events::{Code, Event};
use crate::runtime::{catch_up, lock};
use crate::state::State;
use crate::upstream::search_list;

/// At the exit: time for the refusals that were under way to be counted.
const LAST_TURN: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Dns(Arc<Inner>);

struct Inner {
    state: Arc<State>,
    ipv6: bool,
    tries: Mutex<SearchTries>,
}

enum Outcome {
    Records(Vec<Record>),
    /// NXDOMAIN, by policy.
    Blocked,
    /// No records, by policy. NXDOMAIN would make clients give up on the other family too.
    Withheld,
    NoSuchName,
    Failed,
}

impl Dns {
    pub fn new(state: Arc<State>, resolver: &ResolverFiles, ipv6: bool) -> Self {
        let tries = Mutex::new(SearchTries::new(search_list(resolver)));
        Self(Arc::new(Inner { state, ipv6, tries }))
    }

    pub fn serve(&self, udp: OwnedFd, tcp: OwnedFd) -> io::Result<()> {
        transport::serve(self, udp, tcp)
    }

    /// Reports the held refusals whose wait is over, or `all` of them. Returns whether any are left.
    pub fn settle(&self, all: bool) -> bool {
        let events = &self.0.state.events;
        let settled = lock(&self.0.tries).settle((!all).then(Instant::now));
        for (held, was_try) in settled {
            let refusal = Refusal::of_lookup(Some(&held.name), None, Reason::Unlisted);
            let mut event = Event::refusal(&refusal).query(held.kind);
            event.program = held.program;
            match was_try {
                true => events.record(event.reason(Code::SearchSuffix)),
                false => events.refused(&refusal, event, false),
            }
        }
        lock(&self.0.tries).is_holding()
    }

    pub async fn finish(&self) {
        catch_up().await;
        if self.0.state.processes.is_awaited() {
            tokio::time::sleep(LAST_TURN).await;
        }
        self.settle(true);
    }
}

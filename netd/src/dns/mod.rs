//! The sandbox's DNS server. It answers listed names only, and each address is
//! in the kernel's set before the reply leaves.

mod chains;
mod datagrams;
mod handler;
mod query;
mod repeats;
mod search;
mod transport;

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fence_core::name::Name;
use fence_core::verdict::{Reason, Refusal, Via};
use hickory_proto::rr::Record;

use self::chains::Chains;
use self::datagrams::Datagram;
use self::repeats::Repeats;
use self::search::{Held, SearchTries};
use crate::events::{Code, Event};
use crate::protocol::ResolverFiles;
use crate::state::{State, lock};
use crate::turns::catch_up;
use crate::upstream::search_list;

/// At the exit: time for the refusals that were under way to be counted.
const LAST_TURN: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Dns(Arc<Inner>);

struct Inner {
    state: Arc<State>,
    ipv6: bool,
    chains: Mutex<Chains>,
    repeats: Mutex<Repeats>,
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
        Self(Arc::new(Inner {
            state,
            ipv6,
            chains: Mutex::default(),
            repeats: Mutex::default(),
            tries,
        }))
    }

    pub fn serve(&self, udp: OwnedFd, tcp: OwnedFd) -> io::Result<()> {
        transport::serve(self, udp, tcp)
    }

    /// Takes out the queries that have a reply ready, and returns those replies.
    fn take_repeats(&self, queries: &mut Vec<Datagram>) -> Vec<Datagram> {
        let (state, repeats) = (&self.0.state, lock(&self.0.repeats));
        let (policy, now) = (state.policy(), Instant::now());
        let answer = |query: &mut Datagram| {
            let (reply, event) = repeats.find(&query.bytes, &policy, now)?;
            state.events.record_again(event);
            query.bytes = reply;
            Some(())
        };
        queries
            .extract_if(.., |query| answer(query).is_some())
            .collect()
    }

    /// Reports the held refusals whose wait is over, or `all` of them.
    pub fn settle(&self, all: bool) {
        let events = &self.0.state.events;
        let settled = lock(&self.0.tries).settle((!all).then(Instant::now));
        for (
            Held {
                name,
                kind,
                program,
            },
            was_try,
        ) in settled
        {
            let refusal = refusal(name, None, Reason::Unlisted);
            let event = Event {
                program,
                ..Event::refusal(&refusal)
            }
            .query(kind);
            match was_try {
                true => events.record(event.reason(Code::SearchSuffix)),
                false => events.refused(&refusal, event, false),
            }
        }
    }

    pub async fn finish(&self) {
        catch_up().await;
        if self.0.state.programs.is_awaited() {
            tokio::time::sleep(LAST_TURN).await;
        }
        self.settle(true);
    }
}

fn refusal(name: Name, addr: Option<IpAddr>, reason: Reason) -> Refusal {
    Refusal {
        via: Via::Dns,
        name: Some(name),
        addr,
        port: None,
        reason,
    }
}

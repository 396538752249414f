//! UDP by rule. Each pair of ends is a flow, with a connected socket on the host,
//! so only the server that was written to can answer.

mod packet;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fence_core::judge::Dial;
use fence_core::verdict::{Refusal, Via};
use fence_protocol::process_lookup::Flow;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nix::sys::socket::{MsgFlags, recv};
use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Gate;
use super::connection::{connect_event, log_close, target_of};
use super::stream::{Appeal, Traffic};
use super::table::Entry;
use crate::events::{Code, program_name};
use crate::runtime::lock;
use crate::state::Allowance;

/// For each address family. A further one ends the longest idle.
const MAX_FLOWS: usize = 1024;
/// The least that RFC 4787 asks of a NAT.
const IDLE: Duration = Duration::from_secs(120);
const MAX_DATAGRAM: usize = 65_535;

/// The client's address, and the one that it wrote to.
type Ends = (SocketAddr, SocketAddr);

struct Link {
    ends: Ends,
    server: UdpSocket,
    traffic: Arc<Traffic>,
    appeal: Mutex<Option<Appeal>>,
    used: Mutex<Instant>,
    cut: Arc<Notify>,
}

impl Gate {
    /// `replies` is a raw socket in the sandbox.
    pub fn serve_udp(&self, captured: OwnedFd, replies: OwnedFd) -> io::Result<()> {
        let captured = UdpSocket::from_std(captured.into())?;
        packet::ask_for_destinations(&captured)?;
        tokio::spawn(self.clone().relay_udp(captured, replies.into()));
        Ok(())
    }

    async fn relay_udp(self, captured: UdpSocket, replies: Socket) {
        let mut links = HashMap::<Ends, Arc<Link>>::new();
        let mut flows = FuturesUnordered::new();
        let mut buffer = vec![0; MAX_DATAGRAM];
        loop {
            // A flood must not keep the other tasks waiting.
            tokio::task::coop::consume_budget().await;
            let receive = || packet::receive(&captured, &mut buffer);
            // Flows first: one that was cut must be gone before its next datagram is read.
            let received = tokio::select! {
                biased;
                Some(ended) = flows.next() => {
                    let ended: Arc<Link> = ended;
                    if links.get(&ended.ends).is_some_and(|it| Arc::ptr_eq(it, &ended)) {
                        links.remove(&ended.ends);
                    }
                    continue;
                }
                received = captured.async_io(Interest::READABLE, receive) => received,
            };
            let Ok(Some((length, ends))) = received else {
                continue;
            };
            if !links.contains_key(&ends) {
                let Some((link, dial, entry)) = self.link(ends) else {
                    continue;
                };
                make_room(&mut links);
                links.insert(ends, link.clone());
                flows.push(self.flow(link, dial, entry, &replies));
            }
            links[&ends].send(&buffer[..length]);
        }
    }

    /// Assumes nothing of the kernel's filter, as for TCP.
    fn link(&self, ends: Ends) -> Option<(Arc<Link>, Dial, Entry<'_>)> {
        let state = &self.state;
        let admitted = (state.judge(|judge| judge.admit_udp(ends.1))).and_then(|dial| {
            let full = || Refusal::at(Via::Udp, dial.name(), ends.1, self.open.too_many());
            let entry = self.open.enter().ok_or_else(full)?;
            Ok((dial, entry))
        });
        let (dial, entry) = admitted.inspect_err(|it| state.refused_already(it)).ok()?;
        let server =
            (state.upstream.dial_udp(&dial)).inspect_err(|error| self.unreachable(&dial, error));
        let link = Link {
            ends,
            server: server.ok()?,
            traffic: Arc::new(Traffic::paying(Allowance {
                state: state.clone(),
                dial: dial.clone(),
                via: Via::Udp,
                flow: flow_of(ends),
                program: None,
                cut: entry.cut.clone(),
                payer: Mutex::default(),
            })),
            appeal: Mutex::new(None),
            used: Mutex::new(Instant::now()),
            cut: entry.cut.clone(),
        };
        entry.connected(&link.server, link.traffic.clone());
        Some((Arc::new(link), dial, entry))
    }

    /// Carries the replies, and logs the flow. It counts as open for as long as it holds the entry.
    async fn flow(
        &self,
        link: Arc<Link>,
        dial: Dial,
        _entry: Entry<'_>,
        replies: &Socket,
    ) -> Arc<Link> {
        let mut cut = std::pin::pin!(link.cut.notified());
        let asked = self.state.processes.identify(flow_of(link.ends));
        let process = tokio::select! {
            biased;
            () = &mut cut => None,
            process = asked => Some(process),
        };
        let program = program_name(process.as_ref().and_then(Option::as_ref));
        let event = connect_event(&dial, Via::Udp, program);
        self.state.events.record(event.clone());
        let mut is_open = process.is_some();
        while is_open {
            let idle_at = || *lock(&link.used) + IDLE;
            tokio::select! {
                biased;
                () = &mut cut => is_open = false,
                passed = link.pass_reply(replies) => if let Err(error) = passed {
                    self.unreachable(&dial, &error);
                },
                () = sleep_until(idle_at()) => is_open = Instant::now() < idle_at(),
            }
        }
        log_close(&self.state, &dial, event, &link.traffic);
        link.clone()
    }

    fn unreachable(&self, dial: &Dial, error: &io::Error) {
        let event = connect_event(dial, Via::Udp, None)
            .reason(Code::Unreachable)
            .detail(error.to_string());
        let target = format!("UDP to {}", target_of(dial));
        self.state.events.unreachable(&target, event);
    }
}

impl Link {
    /// What cannot go now is lost, as on any link.
    fn send(&self, datagram: &[u8]) {
        *lock(&self.used) = Instant::now();
        let mut appeal = lock(&self.appeal);
        if appeal.as_ref().is_none_or(Appeal::is_finished) {
            *appeal = self.traffic.room(datagram.len().max(1)).err();
        }
        let send = || SockRef::from(&self.server).send(datagram);
        // An earlier datagram's error is reported in place of sending this one.
        if appeal.is_none()
            && let Ok(sent) = send().or_else(|_| send())
        {
            self.traffic.add_sent(sent);
        }
    }

    /// Safe to cancel. An error means that an earlier datagram did not arrive.
    async fn pass_reply(&self, replies: &Socket) -> io::Result<()> {
        // The buffer exists only while there is something to read.
        let receive = || {
            let mut buffer = vec![0; MAX_DATAGRAM];
            let length = recv(self.server.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
            buffer.truncate(length);
            Ok(buffer)
        };
        let reply = self
            .server
            .async_io(Interest::READABLE | Interest::ERROR, receive)
            .await?;
        *lock(&self.used) = Instant::now();
        if packet::send(replies, self.ends.1, self.ends.0, &reply).is_ok() {
            self.traffic.add_received(reply.len());
        }
        Ok(())
    }
}

fn flow_of((local, remote): Ends) -> Flow {
    Flow {
        udp: true,
        local,
        remote,
    }
}

fn make_room(links: &mut HashMap<Ends, Arc<Link>>) {
    if links.len() >= MAX_FLOWS
        && let Some(oldest) = links.values().min_by_key(|it| *lock(&it.used)).cloned()
    {
        links.remove(&oldest.ends);
        oldest.cut.notify_one();
    }
}

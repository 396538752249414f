//! The gate: every connection that leaves the sandbox is accepted here, judged,
//! dialled from the host and relayed.

mod connection;
mod peek;
mod publish;
pub mod stream;
mod table;
pub mod tcp;
mod udp;
mod why;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fence_core::judge::{Admitted, Dial};
use fence_core::ruleset::GATE_PORT;
use fence_core::verdict::{Refusal, Via};
use fence_protocol::process_lookup::Flow;
use fence_protocol::totals::Totals;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

pub use self::connection::Connection;
pub use self::publish::Inside;
use self::stream::{Pipes, Route, Unread};
use self::table::OpenConnections;
use crate::runtime::accept_each;
use crate::state::State;
use crate::upstream::KEEPALIVE;

/// Takes over a connection whose TLS hello names an inspected host.
#[async_trait::async_trait]
pub trait Inspect: Send + Sync {
    async fn serve(&self, connection: &Connection<'_>, client: TcpStream, hello: Unread);
}

#[derive(Clone)]
pub struct Gate {
    state: Arc<State>,
    pipes: Arc<Pipes>,
    open: Arc<OpenConnections>,
    inspector: Option<Arc<dyn Inspect>>,
    inside: Inside,
}

impl Gate {
    pub fn new(
        state: Arc<State>,
        inspector: Option<Arc<dyn Inspect>>,
        inside: Inside,
        descriptor_limit: u64,
    ) -> Self {
        Self {
            state,
            pipes: Arc::default(),
            inspector,
            inside,
            open: Arc::new(OpenConnections::new(descriptor_limit)),
        }
    }

    pub fn serve(&self, listener: OwnedFd) -> io::Result<()> {
        // Nothing is lost on the way into the sandbox, and a host's BBR would pace it all the same.
        let _ = SockRef::from(&listener).set_tcp_congestion(b"reno");
        // Accepted sockets inherit this. A client that left during a stalled upload sends no FIN.
        SockRef::from(&listener).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        let gate = Arc::new(self.clone());
        accept_each(listener, move |client| {
            _ = tokio::spawn(gate.clone().handle(client))
        })
    }

    /// Resets the connections that the policy now denies, and returns their number.
    pub async fn cut_denied(&self) -> usize {
        let is_cut = |dial: &Dial| self.state.judge(|judge| judge.cuts(dial));
        self.open.cut(is_cut).await
    }

    /// Adds what the open connections have carried to the totals, so that it lands at its own time.
    pub fn count_bytes(&self) {
        self.open.each_dialled(|dial, traffic| {
            let bytes = traffic.take_uncounted();
            if bytes != (0, 0) {
                self.state.events.count_bytes(dial.into(), bytes);
            }
        });
    }

    pub fn totals(&self) -> Totals {
        self.count_bytes();
        let mut open = Vec::new();
        self.open.each_dialled(|dial, _| open.push(dial.into()));
        Totals {
            budgets: self.state.budgets(),
            ..self.state.events.totals(&open)
        }
    }

    /// Delivers what the command sent before it ended, as its kernel would have.
    pub async fn drain(&self) {
        if let cut @ 1.. = self.open.drain().await {
            self.state.events.notify(format!("{cut} of the command's connections were reset, with data that the server had not taken"));
        }
    }

    async fn handle(self: Arc<Self>, client: TcpStream) {
        // The listener is transparent, so its own end is the address that the command chose.
        let (Ok(remote), Ok(local)) = (client.local_addr(), client.peer_addr()) else {
            return;
        };
        let flow = Flow {
            udp: false,
            local,
            remote,
        };
        let refuse_for_room = || {
            let refusal = Refusal::at(Via::Tcp, None, remote, self.open.too_many());
            self.state.refused_already(&refusal)
        };
        let Some(entry) = self.open.enter() else {
            refuse_for_room();
            return stream::reset(client);
        };
        if remote.ip().is_loopback() && remote.port() == GATE_PORT {
            tokio::select! {
                () = entry.cut.notified() => {}
                _ = Box::pin(why::answer(client, &self.state)) => {}
            }
            return;
        }
        let connection = Connection::new(&self.state, flow, &entry);
        tokio::select! {
            biased;
            () = entry.cut.notified() => {}
            () = self.carry(client, &connection) => {}
        }
        if entry.was_evicted() {
            refuse_for_room();
        }
    }

    /// An idle connection costs the size of this future, so each step that is large and brief is boxed.
    async fn carry(&self, client: TcpStream, connection: &Connection<'_>) {
        match Box::pin(self.admit(&client, connection)).await {
            Some(Ok(server)) => {
                stream::relay(client, server, connection.traffic(), &self.pipes).await
            }
            Some(Err(())) => stream::reset(client),
            None => {
                let unread = stream::checked(client, connection, &self.pipes).await;
                if let (Some((client, hello)), Some(inspector)) = (unread, &self.inspector) {
                    inspector.serve(connection, client, hello).await;
                }
            }
        }
    }

    /// Nothing, if the stream has to name its host first.
    async fn admit(
        &self,
        client: &TcpStream,
        connection: &Connection<'_>,
    ) -> Option<Result<TcpStream, ()>> {
        let flow = connection.flow;
        let opened = loop {
            match self.state.judge(|judge| judge.admit(flow.remote)) {
                Ok(Admitted::Checked | Admitted::ReadForProxy) => return None,
                Ok(Admitted::Opaque(dial)) => {
                    break Box::pin(connection.open_opaque(dial, client)).await;
                }
                Ok(Admitted::Resolve(name)) => {
                    break Box::pin(connection.open(&name, Via::Tcp)).await;
                }
                Err(refusal) if Box::pin(self.state.hold(&refusal, flow)).await => {}
                Err(refusal) => break Err(Box::pin(connection.report(refusal)).await),
            }
        };
        // The failure has been reported.
        Some(opened.map_err(drop))
    }
}

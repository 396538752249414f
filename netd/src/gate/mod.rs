//! The gate: every connection that leaves the sandbox is accepted here, judged,
//! dialled from the host and relayed.

mod addresses;
mod dial;
mod inspect;
mod open;
mod peek;
mod publish;
mod route;
mod stream;
mod tcp;
mod udp;
mod why;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fence_core::admission::Admission;
use fence_core::policy::Permit;
use fence_core::proxy::Dialect;
use fence_core::ruleset::GATE_PORT;
use fence_core::verdict::{Refusal, Via};
use fence_init::inquiry::Flow;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use self::dial::KEEPALIVE;
pub use self::inspect::Inspector;
use self::open::OpenConnections;
pub use self::publish::Inside;
use self::route::Connection;
use self::stream::{Pipes, Route};
use crate::events::Event;
use crate::listen::accept_each;
use crate::state::State;

#[derive(Clone)]
pub struct Gate {
    state: Arc<State>,
    pipes: Arc<Pipes>,
    open: Arc<OpenConnections>,
    inspector: Option<Arc<Inspector>>,
}

impl Gate {
    pub fn new(state: Arc<State>, inspector: Option<Inspector>, descriptor_limit: u64) -> Self {
        Self {
            state,
            pipes: Arc::default(),
            inspector: inspector.map(Arc::new),
            open: Arc::new(OpenConnections::new(descriptor_limit)),
        }
    }

    pub fn serve(&self, listener: OwnedFd) -> io::Result<()> {
        // Nothing is lost on the way into the sandbox, and a host's BBR would pace it all the same.
        let _ = SockRef::from(&listener).set_tcp_congestion(b"reno");
        // Accepted sockets inherit this. A client that left during a stalled upload sends no FIN.
        SockRef::from(&listener).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        let gate = self.clone();
        accept_each(listener, move |client| {
            _ = tokio::spawn(gate.clone().handle(client))
        })
    }

    /// Resets the connections that the policy now denies, and returns their number.
    pub async fn cut_denied(&self) -> usize {
        let (policy, own) = (self.state.policy(), self.state.host.addresses());
        self.open
            .cut(|permit| {
                policy.revokes(permit, &own).is_some()
                    || permit
                        .name()
                        .is_some_and(|name| self.state.leads_through_denied(&policy, name))
            })
            .await
    }

    /// Delivers what the command sent before it ended, as its kernel would have.
    pub async fn drain(&self) {
        if let cut @ 1.. = self.open.drain().await {
            self.state.events.notify(format!("{cut} of the command's connections were reset, with data that the server had not taken"));
        }
    }

    async fn handle(self, client: TcpStream) {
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
            self.state.refused_already(&Refusal {
                via: Via::Tcp,
                name: None,
                addr: Some(remote.ip()),
                port: Some(remote.port()),
                reason: self.open.too_many(),
            })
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
            () = self.carry(client, &connection, flow) => {}
        }
        if entry.gave_way() {
            refuse_for_room();
        }
    }

    /// An HTTP proxy may take port 80 only request by request, so that stream is always read.
    fn needs_requests(&self, permit: &Permit) -> bool {
        permit.name().is_some()
            && permit.target().port() == 80
            && crate::proxy::choose(&self.state, permit, Via::Http)
                .is_some_and(|proxy| proxy.dialect == Dialect::Http)
    }

    /// An idle connection costs the size of this future, so each step that is large and brief is boxed.
    async fn carry(&self, client: TcpStream, connection: &Connection<'_>, flow: Flow) {
        let permit = loop {
            match self.state.admit(flow.remote) {
                Admission::Checked => break None,
                Admission::Opaque(permit) if self.needs_requests(&permit) => break None,
                Admission::Opaque(permit) => break Some(permit),
                Admission::Refused(refusal) if Box::pin(self.state.hold(&refusal, flow)).await => {}
                Admission::Refused(refusal) => {
                    Box::pin(self.state.refuse(&refusal, Event::refusal(&refusal), flow)).await;
                    return stream::reset(client);
                }
            }
        };
        let Some(permit) = permit else {
            let unread = stream::checked(client, connection, &self.pipes).await;
            if let (Some((client, unread)), Some(inspector)) = (unread, &self.inspector) {
                Box::pin(inspect::serve(
                    inspector,
                    &self.state,
                    connection,
                    client,
                    unread,
                ))
                .await;
            }
            return;
        };
        match Box::pin(connection.open_opaque(permit, &client)).await {
            Ok(server) => stream::relay(client, server, connection.traffic(), &self.pipes).await,
            Err(_) => stream::reset(client),
        }
    }
}

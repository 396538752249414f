//! Decides where one connection goes, has it dialled, and logs it.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use fence_core::admission::Admission;
use fence_core::name::Name;
use fence_core::policy::{LOCALHOST, Listed, Permit};
use fence_core::proxy::is_stand_in;
use fence_core::verdict::{Reason, Refusal, Via};
use fence_init::inquiry::{Flow, Process};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::net::TcpStream;

use super::addresses::{Unresolved, resolve};
use super::dial::dial;
use super::open::Entry;
use super::peek;
use super::stream::{self, Failure, Route, Traffic};
use crate::events::{Code, Event, Kind};
use crate::programs::shown;
use crate::proxy::Forwarder;
use crate::state::{State, lock};

pub struct Connection<'a> {
    state: &'a State,
    flow: Flow,
    entry: &'a Entry<'a>,
    process: Shared<BoxFuture<'static, Option<Process>>>,
    dialled: Mutex<Option<Dialled>>,
    forwarder: Mutex<Option<Forwarder>>,
}

struct Dialled {
    permit: Permit,
    event: Event,
    traffic: Arc<Traffic>,
}

impl Route for Connection<'_> {
    async fn open(&self, name: &Name, via: Via) -> Result<TcpStream, Failure> {
        self.close();
        let claimed = self.flow.remote;
        let listed = loop {
            let listed = match self.state.policy().name_port(name, self.port()) {
                Ok(_) if via != Via::Tls && self.inspects(name) => Err(Reason::Uninspected),
                listed => listed,
            };
            let refusal = match listed.and_then(|listed| self.state.counted(listed)) {
                Ok(listed) => break listed,
                Err(reason) => refusal(Some(name), claimed, via, reason),
            };
            if !self.state.hold(&refusal, self.flow).await {
                return Err(self.report(refusal).await);
            }
        };
        // A hard-coded, stale or stranger's address is never dialled.
        let (first, others) =
            match self.state.is_leased(name, claimed.ip()) && !self.is_unreal(name) {
                true => (vec![claimed], true),
                false => (self.own_addresses(&listed, via).await?, false),
            };
        let permits: Vec<_> = first
            .iter()
            .filter_map(|&target| self.permit(name, target).ok())
            .collect();
        let Some(preferred) = permits.first().cloned() else {
            let reason = self
                .permit(name, first[0])
                .err()
                .unwrap_or(Reason::Unlisted);
            return Err(self
                .report(refusal(Some(name), first[0], via, reason))
                .await);
        };
        // The client saw its connect succeed, so it will not try another address. We must.
        let fallback = async {
            let targets = if others {
                resolve(self.state, &listed, self.port())
                    .await
                    .unwrap_or_default()
            } else {
                Vec::new()
            };
            targets
                .into_iter()
                .filter(|target| *target != claimed)
                .filter_map(|target| self.permit(name, target).ok())
                .collect()
        };
        match dial(self.state, via, permits, fallback).await {
            Ok((permit, server, forwarder)) => {
                *lock(&self.forwarder) = forwarder;
                self.connected(permit, server, via).await
            }
            Err(error) => Err(self.unreachable(&preferred, via, &error).await),
        }
    }

    async fn refuse(&self, name: Option<&Name>, via: Via, reason: Reason) -> Refusal {
        // Where the stream gave no name, the lease tells what the command looked up.
        let holder = self.state.last_holder(self.flow.remote.ip());
        // The port is opaque already, so no rule is missing: only a proxy made us read it.
        let reason = match (&reason, self.state.admit(self.flow.remote)) {
            (Reason::NoName | Reason::Protocol(_), Admission::Opaque(_)) => Reason::Limit(
                "behind an HTTP proxy, port 80 takes only well-formed HTTP with a Host; put the host in NO_PROXY",
            ),
            _ => reason,
        };
        let refusal = refusal(name.or(holder.as_ref()), self.flow.remote, via, reason);
        self.report(refusal.clone()).await;
        refusal
    }

    fn traffic(&self) -> Arc<Traffic> {
        lock(&self.dialled)
            .as_ref()
            .map(|dialled| dialled.traffic.clone())
            .unwrap_or_default()
    }

    fn port(&self) -> u16 {
        self.flow.remote.port()
    }

    fn inspects(&self, name: &Name) -> bool {
        let policy = self.state.policy();
        (policy.inspected().iter()).any(|host| host.name == *name && host.port == self.port())
    }

    fn forwarder(&self) -> Option<Forwarder> {
        lock(&self.forwarder).clone()
    }

    fn complain(&self, cause: String) {
        if let Some(Dialled { permit, event, .. }) = &*lock(&self.dialled) {
            let event = event.clone().reason(Code::Unreachable).detail(cause);
            self.state.events.unreachable(&target_of(permit), event);
        }
    }
}

impl<'a> Connection<'a> {
    pub fn new(state: &'a State, flow: Flow, entry: &'a Entry<'a>) -> Self {
        let process = state.programs.identify(flow).boxed().shared();
        Self {
            state,
            flow,
            entry,
            process,
            dialled: Mutex::new(None),
            forwarder: Mutex::new(None),
        }
    }

    pub fn flow(&self) -> Flow {
        self.flow
    }

    pub async fn program(&self) -> Option<String> {
        shown(self.process.clone().await.as_ref())
    }

    pub async fn open_opaque(
        &self,
        permit: Permit,
        client: &TcpStream,
    ) -> Result<TcpStream, Failure> {
        // Several names may share the address, and this process has said which it means.
        let process = if self.state.policy().is_tracing() {
            self.process.clone().await
        } else {
            None
        };
        let meant = process.and_then(|process| {
            self.state
                .programs
                .name_used_by(&process, self.flow.remote.ip())
        });
        let permit = meant
            .and_then(|name| self.permit(&name, permit.target()).ok())
            .unwrap_or(permit);
        if let Some(name) = permit.name().filter(|name| self.is_unreal(name)) {
            return self.open(name, Via::Tcp).await;
        }
        let mut permits = vec![permit.clone()];
        // A server on the host's loopback may listen in either family.
        if let Some(name) = permit.name().filter(|name| name.is_localhost()) {
            let other = LOCALHOST
                .into_iter()
                .filter(|addr| *addr != permit.target().ip());
            permits.extend(
                other.filter_map(|addr| self.permit(name, (addr, self.port()).into()).ok()),
            );
        }
        match dial(self.state, Via::Tcp, permits, async { Vec::new() }).await {
            Ok((permit, server, _)) if self.state.policy().is_tracing() => {
                self.traced(permit, server, client).await
            }
            Ok((permit, server, _)) => self.connected(permit, server, Via::Tcp).await,
            Err(error) => Err(self.unreachable(&permit, Via::Tcp, &error).await),
        }
    }

    /// Whether the client used a stand-in, on a port that `NO_PROXY` keeps from the proxy.
    fn is_unreal(&self, name: &Name) -> bool {
        let uplink = &self.state.uplink;
        uplink.has_proxy()
            && is_stand_in(self.flow.remote.ip())
            && !uplink.takes(name, Some(self.port()))
    }

    /// Logs the connection under the name that a checked port would have found.
    async fn traced(
        &self,
        permit: Permit,
        server: TcpStream,
        client: &TcpStream,
    ) -> Result<TcpStream, Failure> {
        let Some((via, name)) = peek::named(client, &server).await else {
            return self.connected(permit, server, Via::Tcp).await;
        };
        match self.permit(&name, permit.target()) {
            Ok(named) if self.state.is_leased(&name, permit.target().ip()) => {
                self.connected(named, server, via).await
            }
            Err(reason @ Reason::Denied(_)) => {
                stream::reset(server);
                Err(self
                    .report(refusal(Some(&name), permit.target(), via, reason))
                    .await)
            }
            _ => self.connected(permit, server, Via::Tcp).await,
        }
    }

    async fn connected(
        &self,
        permit: Permit,
        server: TcpStream,
        via: Via,
    ) -> Result<TcpStream, Failure> {
        let event = self.event(&permit, via).await;
        // A deny may have come during the dial, or another connection have used up a "once".
        // There is no wait between this check and the entry.
        if let Some(reason) = self.revoked(&permit).or_else(|| self.lapsed(&permit)) {
            stream::reset(server);
            return Err(self
                .report(refusal(permit.name(), permit.target(), via, reason))
                .await);
        }
        let traffic = Arc::<Traffic>::default();
        self.entry
            .connected(&server, Some(permit.clone()), traffic.clone());
        self.state.events.record(event.clone());
        self.state.spend_once(&permit);
        if let Some(name) = permit.name() {
            self.state.occupy(name, permit.target().ip());
        }
        *lock(&self.dialled) = Some(Dialled {
            permit,
            event,
            traffic,
        });
        Ok(server)
    }

    /// Logs the end of the present server's part, if there is one.
    fn close(&self) {
        let Some(Dialled {
            permit,
            event,
            traffic,
        }) = lock(&self.dialled).take()
        else {
            return;
        };
        self.entry.disconnected();
        if let Some(name) = permit.name() {
            self.state.release(name, permit.target().ip());
        }
        let (sent, received) = traffic.totals();
        let reason = self.revoked(&permit).map(|_| Code::Cut);
        self.state.events.record(Event {
            kind: Kind::Close,
            reason,
            sent: Some(sent),
            received: Some(received),
            ..event
        });
    }

    async fn own_addresses(&self, listed: &Listed, via: Via) -> Result<Vec<SocketAddr>, Failure> {
        let name = listed.name();
        match resolve(self.state, listed, self.port()).await {
            Ok(targets) => Ok(targets),
            Err(Unresolved::Denied(reason)) => Err(self
                .report(refusal(Some(name), self.flow.remote, via, reason))
                .await),
            Err(Unresolved::Upstream(reason, cause)) => {
                let event =
                    Event::connect(Some(name), self.flow.remote, via).allowed(listed.rule());
                self.state.events.unreachable(
                    name.as_str(),
                    Event {
                        addr: None,
                        ..event
                    }
                    .reason(reason)
                    .detail(cause.clone()),
                );
                Err(Failure::Unreachable(cause))
            }
        }
    }

    async fn unreachable(&self, permit: &Permit, via: Via, error: &io::Error) -> Failure {
        let event = self
            .event(permit, via)
            .await
            .reason(Code::Unreachable)
            .detail(error.to_string());
        self.state.events.unreachable(&target_of(permit), event);
        Failure::Unreachable(format!("{}: {error}", permit.target()))
    }

    async fn report(&self, refusal: Refusal) -> Failure {
        self.state
            .refuse(&refusal, Event::refusal(&refusal), self.flow)
            .await;
        Failure::Refused(refusal)
    }

    async fn event(&self, permit: &Permit, via: Via) -> Event {
        Event {
            program: self.program().await,
            ..Event::connect(permit.name(), permit.target(), via)
        }
        .allowed(permit.rule())
    }

    fn permit(&self, name: &Name, target: SocketAddr) -> Result<Permit, Reason> {
        self.state
            .policy()
            .dial_name(name, target, &self.state.host.addresses())
    }

    fn lapsed(&self, permit: &Permit) -> Option<Reason> {
        match permit.name() {
            Some(name) => self.permit(name, permit.target()).err(),
            None => {
                let own = self.state.host.addresses();
                self.state
                    .policy()
                    .dial_address(permit.target(), &own)
                    .err()
            }
        }
    }

    /// The guard has no part in a deny, so the host's addresses are not needed.
    fn revoked(&self, permit: &Permit) -> Option<Reason> {
        self.state.policy().revokes(permit, &[])
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

pub fn target_of(permit: &Permit) -> String {
    let target = permit.target();
    (permit.name()).map_or(target.to_string(), |name| {
        format!("{name}:{}", target.port())
    })
}

fn refusal(name: Option<&Name>, target: SocketAddr, via: Via, reason: Reason) -> Refusal {
    Refusal {
        via,
        name: name.cloned(),
        addr: Some(target.ip()),
        port: Some(target.port()),
        reason,
    }
}

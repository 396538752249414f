//! One connection's way out: has its name judged and its server dialled, and logs both.

use std::io;
use std::sync::{Arc, Mutex};

use fence_core::judge::{Admitted, Dial, Resolved};
use fence_core::name::Name;
use fence_core::policy::Listed;
use fence_core::uploads::Budget;
use fence_core::verdict::{Reason, Refusal, Via};
use fence_protocol::process_lookup::{Flow, Process};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture, Shared};
use hickory_proto::rr::RecordType;
use tokio::net::TcpStream;

use super::peek;
use super::stream::{self, Failure, Route, Traffic};
use super::table::Entry;
use crate::events::{Code, Event, Kind, program_name};
use crate::runtime::lock;
use crate::state::{Allowance, State};
use crate::upstream::{self, Forwarder};

pub struct Connection<'a> {
    pub state: &'a Arc<State>,
    pub flow: Flow,
    entry: &'a Entry<'a>,
    process: Shared<BoxFuture<'static, Option<Process>>>,
    dialled: Mutex<Option<Dialled>>,
    forwarder: Mutex<Option<Forwarder>>,
}

struct Dialled {
    allowance: Arc<Allowance>,
    traffic: Arc<Traffic>,
}

impl Dialled {
    fn dial(&self) -> &Dial {
        &self.allowance.dial
    }

    fn event(&self) -> Event {
        connect_event(
            self.dial(),
            self.allowance.via,
            self.allowance.program.clone(),
        )
    }
}

enum Unresolved {
    Denied(Reason),
    Upstream(Code, String),
}

impl Route for Connection<'_> {
    async fn open(&self, name: &Name, via: Via) -> Result<TcpStream, Failure> {
        self.close();
        let (state, claimed) = (self.state, self.flow.remote);
        let (listed, leased) = loop {
            let judged = state.judge(|judge| {
                let listed = judge.name(name, claimed, via)?;
                let leased = judge.leased(name, claimed);
                Ok((listed, leased.map(|it| judge.dial(&[it], via))))
            });
            match judged {
                Ok(judged) => break judged,
                Err(refusal) if Box::pin(state.hold(&refusal, self.flow)).await => {}
                Err(refusal) => return Err(Box::pin(self.report(refusal)).await),
            }
        };
        let is_leased = leased.is_some();
        let dials = match leased {
            Some(dials) => dials,
            // A hard-coded, stale or stranger's address is never dialled.
            None => {
                let targets = Box::pin(self.own_addresses(&listed, via)).await?;
                state.judge(|judge| judge.dial(&targets, via))
            }
        };
        let dials = match dials {
            Ok(dials) => dials,
            Err(refusal) => return Err(Box::pin(self.report(refusal)).await),
        };
        let preferred = dials[0].clone();
        // The client saw its connect succeed, so it will not try another address. We must.
        let fallback = async {
            let targets = match is_leased {
                true => self.resolve(&listed).await.unwrap_or_default(),
                false => Vec::new(),
            };
            let mut dials = (state.judge(|judge| judge.dial(&targets, via))).unwrap_or_default();
            dials.retain(|dial| dial.target() != claimed);
            dials
        };
        match state.upstream.dial(via, dials, fallback).await {
            Ok((dial, server, forwarder)) => {
                *lock(&self.forwarder) = forwarder;
                self.connected(dial, server, via).await
            }
            Err(error) => Err(self.unreachable(&preferred, via, &error).await),
        }
    }

    async fn refuse(&self, name: Option<&Name>, via: Via, reason: Reason) -> Refusal {
        let target = self.flow.remote;
        let refusal = self.state.judge(|judge| {
            // The port is opaque already, so no rule is missing: only a proxy made us read it.
            let reason = match (&reason, judge.admit(target)) {
                (Reason::NoName | Reason::Protocol(_), Ok(Admitted::ReadForProxy)) => Reason::Limit(
                    "behind an HTTP proxy, port 80 takes only well-formed HTTP with a Host; put the host in NO_PROXY",
                ),
                _ => reason,
            };
            // Where the stream gave no name, the lease tells what the command looked up.
            Refusal::at(via, name.or(judge.leases.last_holder(target.ip())), target, reason)
        });
        self.report(refusal.clone()).await;
        refusal
    }

    fn traffic(&self) -> Arc<Traffic> {
        let traffic = lock(&self.dialled).as_ref().map(|it| it.traffic.clone());
        traffic.unwrap_or_default()
    }

    fn port(&self) -> u16 {
        self.flow.remote.port()
    }

    fn inspects(&self, name: &Name) -> bool {
        self.state.policy().inspects(name, self.port())
    }

    fn forwarder(&self) -> Option<Forwarder> {
        lock(&self.forwarder).clone()
    }

    fn report_failure(&self, cause: String) {
        if let Some(dialled) = &*lock(&self.dialled) {
            let event = dialled.event().reason(Code::Unreachable).detail(cause);
            (self.state.events).unreachable(&target_of(dialled.dial()), event);
        }
    }
}

impl<'a> Connection<'a> {
    pub(super) fn new(state: &'a Arc<State>, flow: Flow, entry: &'a Entry<'a>) -> Self {
        Self {
            state,
            flow,
            entry,
            process: state.processes.identify(flow).boxed().shared(),
            dialled: Mutex::new(None),
            forwarder: Mutex::new(None),
        }
    }

    pub async fn program(&self) -> Option<String> {
        program_name(self.process.clone().await.as_ref())
    }

    pub(super) async fn open_opaque(
        &self,
        mut dial: Dial,
        client: &TcpStream,
    ) -> Result<TcpStream, Failure> {
        let (state, is_tracing) = (self.state, self.state.policy().is_tracing());
        // Several names may share the address, and this process has said which it means.
        if is_tracing
            && let Some(process) = self.process.clone().await
            && let Some(name) = state
                .processes
                .name_used_by(&process, self.flow.remote.ip())
            && let Ok(Some(meant)) = state.judge(|judge| judge.relabel(&dial, &name))
        {
            dial = meant;
        }
        let mut dials = vec![dial.clone()];
        dials.extend(state.judge(|judge| judge.other_loopback(&dial)));
        let dialled = state.upstream.dial(Via::Tcp, dials, async { Vec::new() });
        let (dial, server, _) = match dialled.await {
            Ok(dialled) => dialled,
            Err(error) => return Err(self.unreachable(&dial, Via::Tcp, &error).await),
        };
        // A trace logs the connection under the name that a checked port would have found.
        if is_tracing && let Some((via, name)) = peek::named(client, &server).await {
            match state.judge(|judge| judge.relabel(&dial, &name)) {
                Ok(Some(named)) => return self.connected(named, server, via).await,
                Ok(None) => {}
                Err(reason) => {
                    stream::reset(server);
                    let refusal = Refusal::at(via, Some(&name), dial.target(), reason);
                    return Err(self.report(refusal).await);
                }
            }
        }
        self.connected(dial, server, Via::Tcp).await
    }

    async fn connected(
        &self,
        dial: Dial,
        server: TcpStream,
        via: Via,
    ) -> Result<TcpStream, Failure> {
        let program = self.program().await;
        // There is no wait between this check and the entry, so a later deny finds the connection.
        if let Err(reason) = self.state.judge(|judge| judge.confirm(&dial)) {
            stream::reset(server);
            let refusal = Refusal::at(via, dial.name(), dial.target(), reason);
            return Err(self.report(refusal).await);
        }
        let allowance = Arc::new(Allowance {
            state: self.state.clone(),
            dial,
            via,
            flow: self.flow,
            program,
            cut: self.entry.cut.clone(),
            payer: Mutex::default(),
        });
        let traffic = Arc::new(Traffic::paying(allowance.clone()));
        (self.entry).connected(&server, traffic.clone());
        let dialled = Dialled { allowance, traffic };
        self.state.events.record(dialled.event());
        self.state.opened(dialled.dial());
        *lock(&self.dialled) = Some(dialled);
        Ok(server)
    }

    /// Logs the end of the present server's part, if there is one.
    fn close(&self) {
        if let Some(dialled) = lock(&self.dialled).take() {
            self.entry.disconnected();
            self.state.closed(dialled.dial());
            log_close(
                self.state,
                dialled.dial(),
                dialled.event(),
                &dialled.traffic,
            );
        }
    }

    /// As `resolve`, with a failure reported.
    async fn own_addresses(&self, listed: &Listed, via: Via) -> Result<Vec<Resolved>, Failure> {
        let (name, claimed) = (listed.name(), self.flow.remote);
        let refused = |spent: &Budget| {
            let at = spent.misuse().at(via, Some(name), claimed);
            let event = Event::refusal(&at);
            (at, event)
        };
        let paid = self.state.pay_for_name(name, self.flow, refused).await;
        paid.map_err(Failure::Refused)?;
        match self.resolve(listed).await {
            Ok(targets) => Ok(targets),
            Err(Unresolved::Denied(reason)) => Err(self
                .report(Refusal::at(via, Some(name), claimed, reason))
                .await),
            Err(Unresolved::Upstream(code, cause)) => {
                let mut event = Event::connect(Some(name), claimed, via).allowed(listed.rule());
                event.addr = None;
                let event = event.reason(code).detail(cause.clone());
                self.state.events.unreachable(name.as_str(), event);
                Err(Failure::Unreachable(cause))
            }
        }
    }

    /// The addresses that the name has now. Never empty.
    async fn resolve(&self, listed: &Listed) -> Result<Vec<Resolved>, Unresolved> {
        let (upstream, name, port) = (&self.state.upstream, listed.name(), self.port());
        let ask = |kind| upstream.resolver.resolve(listed, name, kind);
        let (v4, v6) = if upstream.is_proxied(name, Some(port)) {
            (upstream.synthetic_answer(name, RecordType::A), None)
        } else {
            let v6 = upstream.host.has_ipv6().then(|| ask(RecordType::AAAA));
            tokio::join!(ask(RecordType::A), OptionFuture::from(v6))
        };
        let mut targets = Vec::new();
        let mut failure =
            Unresolved::Upstream(Code::UpstreamNxdomain, format!("{name} has no address"));
        for outcome in [Some(v4), v6].into_iter().flatten() {
            match outcome {
                Ok(it) => {
                    let judged = (self.state)
                        .judge(|judge| judge.looked_up(listed, &it.chain, it.addresses(), port));
                    targets.extend(judged.map_err(Unresolved::Denied)?);
                }
                Err(upstream::Failure::Failed(cause)) => {
                    failure = Unresolved::Upstream(Code::UpstreamFailure, cause)
                }
                Err(upstream::Failure::NoSuchName) => {}
            }
        }
        Some(targets).filter(|it| !it.is_empty()).ok_or(failure)
    }

    async fn unreachable(&self, dial: &Dial, via: Via, error: &io::Error) -> Failure {
        let event = connect_event(dial, via, self.program().await).reason(Code::Unreachable);
        (self.state.events).unreachable(&target_of(dial), event.detail(error.to_string()));
        Failure::Unreachable(format!("{}: {error}", dial.target()))
    }

    pub(super) async fn report(&self, refusal: Refusal) -> Failure {
        let event = Event::refusal(&refusal);
        self.state.refuse(&refusal, event, self.flow).await;
        Failure::Refused(refusal)
    }
}

pub fn connect_event(dial: &Dial, via: Via, program: Option<String>) -> Event {
    let event = Event::connect(dial.name(), dial.target(), via).allowed(dial.rule());
    Event { program, ..event }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

/// `event` is the one that logged the start.
pub fn log_close(state: &State, dial: &Dial, event: Event, traffic: &Traffic) {
    let (sent, received) = traffic.totals();
    let event = Event {
        kind: Kind::Close,
        // The guard has no part in a deny, so the host's addresses are not needed.
        reason: state.policy().revokes(dial, &[]).map(|_| Code::Cut),
        sent: Some(sent),
        received: Some(received),
        ..event
    };
    state.events.closed(event, traffic.take_uncounted());
}

pub fn target_of(dial: &Dial) -> String {
    let target = dial.target();
    (dial.name()).map_or(target.to_string(), |name| {
        format!("{name}:{}", target.port())
    })
}

//! One request and its response: judged, sent on or refused, and logged.

use std::sync::{Arc, Mutex};

use fence_core::judge::{asked, has_token};
use fence_core::request::{Action, Asked};
use fence_core::secret::Echoes;
use fence_core::text::printable;
use fence_core::verdict::{Reason, Refusal, Via};
use fence_protocol::process_lookup::Flow;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderValue};
use hyper::rt::Executor;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, Response, StatusCode, Version};
use tokio::time::timeout;

use super::Site;
use super::reply::{self, Body};
use super::slots::Slot;
use super::tasks::Tasks;
use crate::events::{Code, Event, Kind, Protocol};
use crate::gate::stream::HEAD_TIME;
use crate::runtime::{BoxError, lock};
use crate::state::State;

/// Of a method or a path, in an event.
const MAX_LOGGED: usize = 1024;

pub const OVERLOADED: Reason =
    Reason::Limit("too many inspected connections or requests are under way; try again shortly");

pub enum Upstream {
    H1(tokio::sync::Mutex<http1::SendRequest<Body>>),
    H2(http2::SendRequest<Body>),
    /// With the cause, already printable.
    Unusable(String),
    /// There was no slot for the connection, so no server was dialled.
    Overloaded,
}

#[derive(Default)]
pub enum Tunnel {
    #[default]
    None,
    Asked,
    Agreed(OnUpgrade, OnUpgrade, Option<Arc<Echoes>>),
}

/// What the requests of one connection share.
pub struct Exchanges {
    pub state: Arc<State>,
    pub site: Arc<Site>,
    pub flow: Flow,
    pub program: Option<String>,
    pub upstream: Upstream,
    pub tasks: Tasks,
    pub tunnel: Mutex<Tunnel>,
}

/// Logged when dropped, since a client may leave before the answer.
struct Pending<'a>(&'a State, Event);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.events.record(std::mem::take(&mut self.1));
    }
}

impl Exchanges {
    /// An error breaks off the client's exchange, as the server broke off ours.
    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = request.into_parts();
        let asked = asked(&head);
        let event = self.event(&asked, head.uri.path(), head.version);
        let (policy, has_body) = (self.state.policy(), !body.is_end_stream());
        let passed = self.site.rules.judge(&policy, &mut head, has_body);
        let slot = (self.site.slots.request()).filter(|_| !self.is_overloaded());
        let (passed, slot) = match passed.and_then(|it| Ok((it, slot.ok_or(OVERLOADED)?))) {
            Ok((passed, slot)) => (passed, Arc::new(slot)),
            Err(reason) => {
                if !head.headers.contains_key(header::EXPECT) {
                    self.discard(body);
                }
                return Ok(self.refuse(reason, event).await);
            }
        };

        let mut pending = Pending(&self.state, event.allowed(&passed.rule));
        let mut request = Request::from_parts(head, holding(Body::new(body), slot.clone()));
        let upgrade = (asked.action == Action::WebSocket).then(|| upgrade::on(&mut request));
        self.set_tunnel(upgrade.as_ref().map_or(Tunnel::None, |_| Tunnel::Asked));
        let mut response = match self.send(request).await? {
            Ok(response) => response,
            Err(cause) => return Ok(self.bad_gateway(&mut pending, &cause)),
        };
        pending.1.status = Some(response.status().as_u16());
        let is_websocket = has_token(response.headers(), header::UPGRADE, "websocket");
        self.set_tunnel(match (response.status(), upgrade) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client)) if is_websocket => {
                Tunnel::Agreed(client, upgrade::on(&mut response), passed.echoes.clone())
            }
            (StatusCode::SWITCHING_PROTOCOLS, _) => {
                return Ok(self.bad_gateway(&mut pending, "it switched protocols unasked"));
            }
            _ => Tunnel::None,
        });
        if self.site.slots.are_wanted() && !self.is_upgrading() {
            // Or the client would keep the connection's slot for a request that it may never make.
            close_after(&mut response);
        }
        Ok(match reply::relayed(response, passed.echoes) {
            Ok(response) => response.map(|body| holding(body, slot)),
            Err(cause) => self.bad_gateway(&mut pending, cause),
        })
    }

    async fn send(
        &self,
        request: Request<Body>,
    ) -> Result<Result<Response<Incoming>, String>, BoxError> {
        let sent = match &self.upstream {
            Upstream::Unusable(cause) => return Ok(Err(cause.clone())),
            Upstream::Overloaded => return Ok(Err(OVERLOADED.to_string())),
            Upstream::H1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
            Upstream::H2(sender) => match sender.clone().try_send_request(request).await {
                // The server is going away. This tells the client that a retry is safe.
                Err(error) if error.message().is_some() => {
                    return Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into());
                }
                sent => sent.map_err(|error| error.into_error()),
            },
        };
        match sent {
            Err(error) if error.is_parse() => {
                Ok(Err(format!("its response is malformed: {error}")))
            }
            sent => Ok(Ok(sent?)),
        }
    }

    /// Many clients read nothing until their upload is written.
    fn discard(&self, mut body: Incoming) {
        if !body.is_end_stream() {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            self.tasks.execute(timeout(HEAD_TIME, discard));
        }
    }

    async fn refuse(self: Arc<Self>, reason: Reason, request: Event) -> Response<Body> {
        let refusal = Refusal::at(
            Via::Tls,
            Some(&self.site.host.name),
            self.flow.remote,
            reason,
        );
        let mut response = reply::own(StatusCode::FORBIDDEN, refusal.for_program());
        if refusal.reason == OVERLOADED {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            (response.headers_mut()).insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
            close_after(&mut response);
        }
        let event = Event {
            kind: Kind::Request,
            protocol: request.protocol,
            method: request.method,
            path: request.path,
            action: request.action,
            status: Some(response.status().as_u16()),
            ..Event::refusal(&refusal)
        };
        // In a task of its own, so that a client cannot keep it out of the log by leaving.
        let report = async move { self.state.refuse(&refusal, event, self.flow).await };
        let _ = tokio::spawn(report).await;
        response
    }

    fn bad_gateway(&self, pending: &mut Pending<'_>, cause: &str) -> Response<Body> {
        let why = format!("cannot use {}: {cause}", self.site.host);
        let mut response = reply::own(StatusCode::BAD_GATEWAY, why);
        close_after(&mut response);
        pending.1.status = Some(response.status().as_u16());
        (pending.1.reason, pending.1.detail) = (Some(Code::Unreachable), Some(cause.to_owned()));
        response
    }

    fn event(&self, asked: &Asked, raw_path: &str, version: Version) -> Event {
        let logged = |text: &str| match text.as_bytes().get(..MAX_LOGGED) {
            Some(start) => printable(start) + "…",
            None => printable(text),
        };
        let path = asked.path.as_ref().map_or(raw_path, |path| path.as_sent());
        Event {
            kind: Kind::Request,
            protocol: Some(if version == Version::HTTP_2 {
                Protocol::H2
            } else {
                Protocol::Http
            }),
            method: Some(logged(&asked.method)),
            path: Some(logged(path)),
            action: asked.action.code().map(str::to_owned),
            program: self.program.clone(),
            ..Event::connect(Some(&self.site.host.name), self.flow.remote, Via::Tls)
        }
    }

    fn set_tunnel(&self, tunnel: Tunnel) {
        *lock(&self.tunnel) = tunnel;
    }

    fn is_overloaded(&self) -> bool {
        matches!(self.upstream, Upstream::Overloaded)
    }

    pub fn is_upgrading(&self) -> bool {
        !matches!(*lock(&self.tunnel), Tunnel::None)
    }

    /// Carries the WebSocket that the last request opened, if it did.
    pub async fn tunnel(&self) {
        let tunnel = std::mem::take(&mut *lock(&self.tunnel));
        if let Tunnel::Agreed(client, server, echoes) = tunnel
            && let Ok(client) = client.await
            && let Ok(server) = server.await
        {
            let _ = reply::tunnel(client, server, echoes).await;
        }
    }
}

/// A request keeps its slot until both its body and its response's have ended.
fn holding(body: Body, slot: Arc<Slot>) -> Body {
    Body::new(body.map_err(move |error| (error, &slot).0))
}

/// hyper leaves this out of HTTP/2.
fn close_after<B>(response: &mut Response<B>) {
    (response.headers_mut()).insert(header::CONNECTION, HeaderValue::from_static("close"));
}

//! One request and its response: judged, sent on or refused, and logged.

use std::sync::{Arc, Mutex};

use fence_core::judge::{self, BodyCheck, Passed, asked, has_token};
use fence_core::request::{Action, Asked};
use fence_core::text::printable;
use fence_core::verdict::Via;
use fence_protocol::process_lookup::Flow;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::http::request::Parts;
use hyper::rt::Executor;
use hyper::{Request, Response, StatusCode, Version, header, upgrade};
use tokio::time::timeout;

use super::Site;
use super::body::Upload;
use super::refuse::{OVERLOADED, Refused, try_again};
use super::reply::{self, Body, close_after};
use super::slots::Slot;
use super::tasks::Tasks;
use super::tunnel::WebSocket;
use crate::events::{Code, Event, Kind, Protocol};
use crate::gate::stream::HEAD_TIME;
use crate::runtime::{BoxError, lock};
use crate::state::State;

/// Of a method or a path, in an event.
const MAX_LOGGED: usize = 1024;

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
    Agreed(WebSocket),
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
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, BoxError> {
        let upgrade = upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let (asked, mut upload) = (asked(&head), Upload::new(body));
        let event = self.event(&asked, head.uri.path(), head.version);
        let (rules, has_body) = (self.site.keys.current(), upload.rest.is_some());
        let as_sent = self.site.keys.is_renewable.then(|| head.clone());
        let (mut passed, slot) = match self.judge(&rules, &mut head, &mut upload).await {
            Ok(both) => both,
            Err(refused) => return Ok(self.turn_away(refused, event, &head, upload).await),
        };

        let mut pending = Pending(&self.state, event.clone().allowed(&passed.rule));
        let upgrade = Some(upgrade).filter(|_| asked.action == Action::WebSocket);
        self.set_tunnel(upgrade.as_ref().map_or(Tunnel::None, |_| Tunnel::Asked));
        let as_sent = as_sent.filter(|_| passed.has_secret);
        let copy = as_sent.as_ref().and_then(|_| upload.try_clone());
        let mut response = match self.send(head, upload, &slot).await? {
            Ok(response) => response,
            Err(cause) => return Ok(self.bad_gateway(&mut pending, &cause)),
        };
        pending.1.status = Some(response.status().as_u16());
        let ask = || self.state.events.secret_rejected(&self.site.host);
        if let (StatusCode::UNAUTHORIZED, Some(mut head)) = (response.status(), as_sent)
            && let Some(renewed) = self.site.keys.renew(&rules, ask).await
            && let Some(copy) = copy.filter(|_| takes_more(&response))
            && let Ok(again) = renewed.judge(&self.state.policy(), &mut head, has_body)
        {
            (passed, pending) = (again, Pending(&self.state, pending.1.clone()));
            let _ = timeout(HEAD_TIME, drain(response.into_body())).await;
            let Ok(Ok(second)) = self.send(head, copy, &slot).await else {
                pending.1.status = Some(StatusCode::SERVICE_UNAVAILABLE.as_u16());
                return Ok(try_again(
                    "the host rejected the secret, which has now been renewed; try again",
                ));
            };
            response = second;
            pending.1.status = Some(response.status().as_u16());
        }

        let is_websocket = has_token(response.headers(), header::UPGRADE, "websocket");
        self.set_tunnel(match (response.status(), upgrade) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client)) if is_websocket => {
                Tunnel::Agreed(WebSocket {
                    client,
                    server: upgrade::on(&mut response),
                    echoes: passed.echoes.clone(),
                    judged: matches!(passed.body, BodyCheck::Model(_)).then(|| Box::new(event)),
                })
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

    async fn judge(
        &self,
        rules: &judge::Site,
        head: &mut Parts,
        upload: &mut Upload,
    ) -> Result<(Passed, Arc<Slot>), Refused> {
        let (state, site) = (&self.state, &self.site);
        let passed = rules.judge(&state.policy(), head, upload.rest.is_some())?;
        let slot = site.slots.request().filter(|_| !self.is_overloaded());
        let slot = Arc::new(slot.ok_or(OVERLOADED)?);
        let keep = site.keys.is_renewable && passed.has_secret;
        upload
            .check(&passed.body, keep, &site.buffers, state)
            .await?;
        Ok((passed, slot))
    }

    /// Many clients read nothing until their upload is written.
    async fn turn_away(
        &self,
        refused: Refused,
        event: Event,
        head: &Parts,
        upload: Upload,
    ) -> Response<Body> {
        let is_push = matches!(refused, Refused::Push(_));
        let response = self.refuse(refused, event).await;
        match upload.rest {
            // git shows the report only if all of its pack was taken, however long that is.
            Some(rest) if is_push => drain(rest).await,
            Some(rest) if !head.headers.contains_key(header::EXPECT) => {
                self.tasks.execute(timeout(HEAD_TIME, drain(rest)));
            }
            _ => {}
        }
        response
    }

    async fn send(
        &self,
        mut head: Parts,
        upload: Upload,
        slot: &Arc<Slot>,
    ) -> Result<Result<Response<Incoming>, String>, BoxError> {
        let body = holding(upload.into_body(&mut head.headers), slot.clone());
        let request = Request::from_parts(head, body);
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
        if let Tunnel::Agreed(socket) = tunnel {
            let _ = socket.carry(self).await;
        }
    }
}

/// A request keeps its slot until both its body and its response's have ended.
fn holding(body: Body, slot: Arc<Slot>) -> Body {
    Body::new(body.map_err(move |error| (error, &slot).0))
}

async fn drain(mut body: Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}

/// Whether the server's connection outlasts this response.
fn takes_more(response: &Response<Incoming>) -> bool {
    response.version() > Version::HTTP_10
        && !has_token(response.headers(), header::CONNECTION, "close")
}

//! What the client gets: the server's response without the host's secrets, or the gate's own.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fence_core::secret::{Echoes, Scrubber};
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use tokio::time::timeout;

/// After this long with nothing from the server, the end of a read waits no more for the next.
const PAUSE: Duration = Duration::from_millis(250);
const CODINGS: [&str; 4] = [
    "content-encoding",
    "transfer-encoding",
    "grpc-encoding",
    "connect-content-encoding",
];

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub fn own(status: StatusCode, why: impl Display) -> Response<Body> {
    typed(
        status,
        "text/plain; charset=utf-8",
        format!("fence: {why}\n"),
    )
}

pub fn typed(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(whole(body.into()));
    *response.status_mut() = status;
    (response.headers_mut()).insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub fn whole(bytes: Bytes) -> Body {
    Body::new(Full::new(bytes).map_err(|never| match never {}))
}

/// hyper leaves this out of HTTP/2.
pub fn close_after<B>(response: &mut Response<B>) {
    (response.headers_mut()).insert(header::CONNECTION, HeaderValue::from_static("close"));
}

/// The error says why it cannot be passed on.
pub fn relayed(
    mut response: Response<Incoming>,
    echoes: Option<Arc<Echoes>>,
) -> Result<Response<Body>, &'static str> {
    // It would send the client to HTTP/3, or to another name.
    response.headers_mut().remove(header::ALT_SVC);
    let Some(echoes) = echoes else {
        return Ok(response.map(Body::new));
    };
    let (mut head, body) = response.into_parts();
    head.extensions.remove::<ReasonPhrase>();
    // A session that the secret opened is as good as the secret.
    head.headers.remove(header::SET_COOKIE);
    scrub_headers(&mut head.headers, &echoes);
    if body.is_end_stream() {
        return Ok(Response::from_parts(head, Body::new(body)));
    }
    let mut codings = CODINGS.iter().flat_map(|name| head.headers.get_all(*name));
    let is_plain = |coding: &HeaderValue| {
        let plain = ["", "identity", "chunked"].map(str::as_bytes);
        plain
            .iter()
            .any(|it| it.eq_ignore_ascii_case(coding.as_bytes()))
    };
    if !codings.all(is_plain) {
        return Err("it compressed a response unasked, so that cannot be checked for the secret");
    }
    // A placeholder is not as long as its value.
    head.headers.remove(header::CONTENT_LENGTH);
    let scrubbed = Scrubbed {
        source: Some(body),
        scrubber: Scrubber::new(echoes.clone()),
        waiting: Bytes::new(),
        trailers: None,
        echoes,
    };
    let frames = stream::try_unfold(scrubbed, |mut body| async {
        Ok(body.next().await?.map(|frame| (frame, body)))
    });
    Ok(Response::from_parts(
        head,
        Body::new(StreamBody::new(frames)),
    ))
}

fn scrub_headers(headers: &mut HeaderMap, echoes: &Echoes) {
    for value in headers.values_mut() {
        if let Cow::Owned(clean) = echoes.scrub(value.as_bytes()) {
            *value = HeaderValue::from_bytes(&clean).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

struct Scrubbed {
    source: Option<Incoming>,
    scrubber: Scrubber,
    /// Clean, and next to go.
    waiting: Bytes,
    trailers: Option<HeaderMap>,
    echoes: Arc<Echoes>,
}

impl Scrubbed {
    async fn next(&mut self) -> hyper::Result<Option<Frame<Bytes>>> {
        let mut has_paused = false;
        while let Some(source) = &mut self.source {
            if !self.waiting.is_empty() {
                return Ok(Some(Frame::data(std::mem::take(&mut self.waiting))));
            }
            let frame = match self.scrubber.is_holding() && !has_paused {
                true => timeout(PAUSE, source.frame()).await.ok(),
                false => Some(source.frame().await),
            };
            has_paused = frame.is_none();
            let clean = match frame.map(Option::transpose).transpose()? {
                None => self.scrubber.pause(),
                Some(Some(frame)) if frame.is_data() => {
                    let bytes = frame.into_data().unwrap_or_default();
                    let (first, then) = self.scrubber.push_in_place(&bytes);
                    self.waiting = bytes.slice(then);
                    first
                }
                Some(last) => {
                    self.source = None;
                    self.trailers = last.and_then(|it| it.into_trailers().ok());
                    self.scrubber.finish()
                }
            };
            if !clean.is_empty() {
                return Ok(Some(Frame::data(clean.into())));
            }
        }
        Ok(self.trailers.take().map(|mut trailers| {
            scrub_headers(&mut trailers, &self.echoes);
            Frame::trailers(trailers)
        }))
    }
}

//! Holds back as much of a request's body as has to be judged, before any of the request is sent on.

use bytes::Bytes;
use fence_core::coding::Coding;
use fence_core::judge::BodyCheck;
use fence_core::misuse::Misuse;
use fence_core::verdict::Reason;
use fence_core::{provider, push};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{self, HeaderMap};
use tokio::time::timeout;

use super::buffers::{Buffers, Room};
use super::refuse::{OVERLOADED, Refused};
use super::reply::{self, Body};
use crate::gate::stream::HEAD_TIME;
use crate::state::State;

/// Of a body that is kept only so that it can be sent again, with a renewed secret.
const MAX_KEPT: u64 = 32 << 20;
pub const UNFINISHED: Reason =
    Reason::Protocol("the request's body broke off, or paused for 30 s, before it could be judged");

/// A body, of which the start may have been read.
pub struct Upload {
    start: Option<Bytes>,
    pub rest: Option<Incoming>,
}

impl Upload {
    pub fn new(body: Incoming) -> Self {
        let rest = Some(body).filter(|it| !it.is_end_stream());
        Self { start: None, rest }
    }

    /// With `keep`, a body of a modest and known length is read too.
    pub async fn check(
        &mut self,
        check: &BodyCheck,
        keep: bool,
        buffers: &Buffers,
        state: &State,
    ) -> Result<(), Refused> {
        let Some(length) = self.rest.as_ref().map(|it| it.size_hint().exact()) else {
            return Ok(());
        };
        let is_kept = keep && length.is_some_and(|it| it <= MAX_KEPT);
        let most = match check {
            BodyCheck::Model(_) if length > Some(provider::MAX_BODY as u64) => {
                return Err(too_large().into());
            }
            BodyCheck::Model(_) => provider::MAX_BODY + 1,
            _ if is_kept => usize::MAX,
            BodyCheck::Push(..) => push::MAX_START,
            BodyCheck::None => return Ok(()),
        };
        let expected = length.map_or(0, |it| it.min(most as u64) as usize);
        let mut room = buffers.reserve(expected).await.ok_or(OVERLOADED)?;
        let mut bytes = self.read(most, expected, &mut room).await?;
        match check {
            BodyCheck::Push(refs, coding) => refs.judge(*coding, &bytes).map_err(Refused::Push)?,
            BodyCheck::Model(coding) if !bytes.is_empty() => {
                if let (Some(coding), None) = (coding, &self.rest) {
                    bytes = decode(*coding, &bytes, &mut room)?;
                }
                judge_for_model(&bytes, state)?;
            }
            _ => {}
        }
        self.start = Some(room.holding(bytes));
        Ok(())
    }

    /// Reads to the end, or until it has `most`. Trailers are not judged, so they are dropped.
    async fn read(
        &mut self,
        most: usize,
        expected: usize,
        room: &mut Room,
    ) -> Result<Vec<u8>, Reason> {
        let mut bytes = Vec::with_capacity(expected);
        while let Some(rest) = self.rest.as_mut().filter(|_| bytes.len() < most) {
            let frame = timeout(HEAD_TIME, rest.frame())
                .await
                .map_err(|_| UNFINISHED)?;
            match frame
                .transpose()
                .map_err(|_| UNFINISHED)?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => bytes.extend_from_slice(&data),
                _ => self.rest = None,
            }
            // The last read may pass `most`, by no more than a stream's window.
            room.resize(bytes.len().clamp(expected, most))
                .ok_or(OVERLOADED)?;
        }
        Ok(bytes)
    }

    /// It can be copied only if all of it has been read.
    pub fn try_clone(&self) -> Option<Self> {
        let start = self.start.clone();
        self.rest.is_none().then_some(Self { start, rest: None })
    }

    /// Makes `headers` fit it.
    pub fn into_body(self, headers: &mut HeaderMap) -> Body {
        match (self.start, self.rest) {
            (None, None) => reply::whole(Bytes::new()),
            (None, Some(rest)) => Body::new(rest),
            (Some(all), None) => {
                headers.remove(header::TRANSFER_ENCODING);
                headers.insert(header::CONTENT_LENGTH, all.len().into());
                reply::whole(all)
            }
            (Some(start), Some(rest)) => {
                let frames = stream::iter([Ok(Frame::data(start))]).chain(BodyStream::new(rest));
                Body::new(StreamBody::new(frames))
            }
        }
    }
}

/// Of a decoded body, or a WebSocket message.
pub fn judge_for_model(json: &[u8], state: &State) -> Result<(), Misuse> {
    match json.len() > provider::MAX_BODY {
        true => Err(too_large()),
        false => provider::judge(json, &state.policy(), &|name, port| {
            state.has_budget(name, port)
        }),
    }
}

pub fn too_large() -> Misuse {
    let most = provider::MAX_BODY >> 20;
    provider::refusal(format!("a body of more than {most} MiB cannot be judged"))
}

fn decode(coding: Coding, coded: &[u8], room: &mut Room) -> Result<Vec<u8>, Refused> {
    let decoded = coding.decode(coded, room.most().min(provider::MAX_BODY));
    room.resize(decoded.bytes.len()).ok_or(OVERLOADED)?;
    match decoded.is_whole || decoded.bytes.len() > provider::MAX_BODY {
        true => Ok(decoded.bytes),
        false => Err(provider::refusal("the compressed body is damaged").into()),
    }
}

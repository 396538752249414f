//! Carries a WebSocket until both ends have closed it.

use std::borrow::Cow;
use std::sync::Arc;

use fence_core::misuse::Denial;
use fence_core::secret::{Echoes, Frames};
use fence_core::{provider, websocket};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::body::{UNFINISHED, judge_for_model, too_large};
use super::exchange::Exchanges;
use super::refuse::OVERLOADED;
use crate::events::Event;
use crate::gate::stream::HEAD_TIME;

const BUFFER: usize = 32 << 10;

pub struct WebSocket {
    pub client: OnUpgrade,
    pub server: OnUpgrade,
    pub echoes: Option<Arc<Echoes>>,
    /// If the client's messages are requests to a model: the event of the request that opened it.
    pub judged: Option<Box<Event>>,
}

enum End {
    Broken,
    Refused(Denial),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

impl WebSocket {
    pub async fn carry(self, exchanges: &Exchanges) -> io::Result<()> {
        let (client, server) =
            tokio::try_join!(self.client, self.server).map_err(io::Error::other)?;
        let (mut from_client, mut to_client) = io::split(TokioIo::new(client));
        let (mut from_server, mut to_server) = io::split(TokioIo::new(server));
        let up = async {
            match self.judged {
                Some(_) => judge_messages(&mut from_client, &mut to_server, exchanges).await?,
                None => _ = io::copy(&mut from_client, &mut to_server).await?,
            }
            Ok::<_, End>(to_server.shutdown().await?)
        };
        // Written afresh, every frame is whole, so that a refusal can follow any of them.
        let afresh = || self.judged.as_ref().map(|_| Arc::new(Echoes::new(&[])));
        let mut frames = self.echoes.or_else(afresh).map(Frames::new);
        let down = async {
            let mut buffer = vec![0; BUFFER];
            while let len @ 1.. = from_server.read(&mut buffer).await? {
                let bytes = match &mut frames {
                    Some(frames) => {
                        Cow::Owned(frames.push(&buffer[..len]).map_err(|_| End::Broken)?)
                    }
                    None => Cow::Borrowed(&buffer[..len]),
                };
                to_client.write_all(&bytes).await?;
                to_client.flush().await?;
            }
            Ok(to_client.shutdown().await?)
        };
        let (Err(End::Refused(denial)), Some(request)) = (tokio::try_join!(up, down), self.judged)
        else {
            return Ok(());
        };
        let (at, misuse) = exchanges.locate(denial);
        let line = (misuse.as_ref()).map_or(at.for_program(), |it| it.for_program(&at));
        exchanges.report(at, misuse, *request).await;
        let farewell = async {
            to_client
                .write_all(&websocket::farewell(&provider::api_error(&line)))
                .await?;
            to_client.shutdown().await?;
            // Closing with bytes unread would send a reset, which may overtake the farewell.
            io::copy(&mut from_client, &mut io::sink()).await
        };
        timeout(HEAD_TIME, farewell).await?.map(drop)
    }
}

async fn judge_messages(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    exchanges: &Exchanges,
) -> Result<(), End> {
    let overloaded = || End::Refused(OVERLOADED.into());
    let mut room = exchanges
        .site
        .buffers
        .reserve(0)
        .await
        .ok_or_else(overloaded)?;
    let (mut messages, mut buffer) = (websocket::Messages::default(), vec![0; BUFFER]);
    loop {
        let reading = from.read(&mut buffer);
        let len = match messages.held() {
            0 => reading.await,
            _ => {
                (timeout(HEAD_TIME, reading).await).map_err(|_| End::Refused(UNFINISHED.into()))?
            }
        }?;
        if len == 0 {
            return Ok(());
        }
        for message in messages
            .push(&buffer[..len])
            .map_err(|it| End::Refused(it.into()))?
        {
            if let Some(json) = message.data() {
                judge_for_model(json, &exchanges.state).map_err(|it| End::Refused(it.into()))?;
            }
            for part in message.into_frame() {
                to.write_all(&part).await?;
            }
            to.flush().await?;
        }
        if messages.held() > provider::MAX_BODY {
            return Err(End::Refused(too_large().into()));
        }
        room.resize(messages.held()).ok_or_else(overloaded)?;
    }
}

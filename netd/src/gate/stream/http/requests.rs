//! The upward direction: nothing is sent to a server before it is judged.

use fence_core::http::{Body, HeadScanner, Kind, Request, Side, forbidden, padding};
use fence_core::verdict::{Reason, Via};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::super::HEAD_TIME;
use super::{Answer, Broken, Carried, Owed, Reader, Route, Socket, carry};

/// What the client's connection needs next.
pub enum Next {
    Request(Request),
    /// To end, after these bytes.
    Close(Vec<u8>),
}

/// Sends requests for as long as they are for the host of the first.
pub async fn send(
    client: &mut Reader<'_>,
    server: &Socket,
    mut request: Request,
    ask: mpsc::Sender<Owed>,
    route: &impl Route,
) -> Result<Next, Broken> {
    let name = request.name.clone();
    let mut last_answer: Option<oneshot::Receiver<Answer>> = None;
    let forwarder = route.forwarder();
    loop {
        if let Some(Err(reason)) = forwarder.as_ref().map(|it| it.rewrite(&mut request)) {
            let refusal = route.refuse(Some(&name), Via::Http, reason).await;
            return Ok(Next::Close(forbidden(&refusal, request.kind)));
        }
        let kind = request.kind;
        // A 101 turns the checks off, so it must not be the tail of an earlier response.
        if let (Kind::WebSocket, Some(earlier)) = (kind, last_answer.take()) {
            let _ = earlier.await;
        }
        let (withdraw, withdrawn) = oneshot::channel();
        let (answered, answer) = oneshot::channel();
        let owed = Owed {
            kind,
            withdrawn,
            answered,
        };
        if ask.send(owed).await.is_err() {
            // The server has closed, and the client has been told.
            return Ok(Next::Close(Vec::new()));
        }
        let body = Body::new(request.framing, Side::Client);
        match carry(request.head, body, client, server).await? {
            Carried::Whole => {}
            Carried::Short => break,
            Carried::Malformed(reason) => {
                let _ = withdraw.send(());
                let refusal = route.refuse(Some(&name), Via::Http, reason).await;
                return Ok(Next::Close(forbidden(&refusal, kind)));
            }
        }
        if kind != Kind::WebSocket {
            last_answer = Some(answer);
        } else if answer.await == Ok(Answer::Upgraded) {
            client.forward(server, u64::MAX).await?;
            break;
        }
        request = match read(client, route, None).await? {
            // Some proxies read one request, and relay the rest to the server, credentials and all.
            Next::Request(next) if next.name == name && forwarder.is_none() => next,
            Next::Close(final_bytes) if final_bytes.is_empty() => break,
            other => return Ok(other),
        };
    }
    server.send_fin()?;
    Ok(Next::Close(Vec::new()))
}

/// Reads one head. Without a `deadline`, the clock starts at its first byte.
pub async fn read(
    client: &mut Reader<'_>,
    route: &impl Route,
    deadline: Option<Instant>,
) -> Result<Next, Broken> {
    loop {
        client.consume(padding(client.bytes()));
        if !client.bytes().is_empty() {
            break;
        }
        if !client.fill().await? {
            return Ok(Next::Close(Vec::new()));
        }
    }
    let deadline = deadline.unwrap_or_else(|| Instant::now() + HEAD_TIME);
    let mut scanner = HeadScanner::new(Side::Client);
    let reason = loop {
        match scanner.scan(client.bytes()) {
            Ok(Some(len)) => match Request::parse(&client.bytes()[..len]) {
                Ok(request) => {
                    client.consume(len);
                    return Ok(Next::Request(request));
                }
                Err(reason) => break reason,
            },
            Ok(None) => {}
            Err(reason) => break reason,
        }
        let Ok(more) = timeout_at(deadline, client.fill()).await else {
            break Reason::Limit("the HTTP head took longer than 30 s");
        };
        if !more? {
            break Reason::Protocol("the HTTP head was never finished");
        }
    };
    let refusal = route.refuse(None, Via::Http, reason).await;
    Ok(Next::Close(forbidden(&refusal, Kind::Plain)))
}

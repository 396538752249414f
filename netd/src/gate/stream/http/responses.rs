//! The downward direction: one response for each request, bytes unchanged.

use fence_core::http::{Body, HeadScanner, Kind, Response, Side, padding};
use fence_core::verdict::Reason;
use tokio::sync::mpsc::{self, error::TryRecvError};
use tokio::sync::oneshot;

use super::{Answer, Broken, Carried, Owed, Reader, Route, Socket, carry};

/// How the server's side ended.
pub enum Delivered {
    /// Nothing is owed, and the client can be sent another response.
    All,
    /// The server is done, and the client has been sent a FIN.
    Closed,
    /// What came for a request of this kind was not a response.
    Garbage(Reason, Kind),
    /// A proxy's response must not reach the client, which gets this one.
    Replaced(Vec<u8>),
}

pub async fn deliver(
    mut server: Reader<'_>,
    client: &Socket,
    mut queue: mpsc::Receiver<Owed>,
    route: &impl Route,
) -> Result<Delivered, Broken> {
    let delivered = loop {
        let owed = match next_owed(&mut server, &mut queue).await? {
            Ok(owed) => owed,
            Err(delivered) => break delivered,
        };
        let mut begun = false;
        let ended = tokio::select! {
            biased;
            Ok(()) = owed.withdrawn => {
                // The server holds half a request, which must not look whole.
                let broken = server.socket.fail();
                return if begun { Err(broken) } else { Ok(Delivered::All) };
            }
            ended = respond(&mut server, client, owed.kind, owed.answered, &mut begun, route) => ended?,
        };
        if let Some(delivered) = ended {
            break delivered;
        }
    };
    match delivered {
        Delivered::All => {}
        Delivered::Closed => client.send_fin()?,
        Delivered::Garbage(..) | Delivered::Replaced(_) => _ = server.socket.fail(),
    }
    Ok(delivered)
}

/// Waits for a request to answer, and watches the idle server meanwhile.
async fn next_owed(
    server: &mut Reader<'_>,
    queue: &mut mpsc::Receiver<Owed>,
) -> Result<Result<Owed, Delivered>, Broken> {
    let mut open = true;
    loop {
        server.consume(padding(server.bytes()));
        match queue.try_recv() {
            Ok(owed) => return Ok(Ok(owed)),
            Err(TryRecvError::Disconnected) => return Ok(Err(Delivered::All)),
            Err(TryRecvError::Empty) => {}
        }
        // Bytes that answer nothing, such as a parting 408, are as good as a close.
        if !open || !server.bytes().is_empty() {
            return Ok(Err(Delivered::Closed));
        }
        tokio::select! {
            biased;
            owed = queue.recv() => return Ok(owed.ok_or(Delivered::All)),
            more = server.fill() => open = more?,
        }
    }
}

/// Carries one response; `None` if another may follow. `begun` is set for as
/// long as the client has only a part of a message.
async fn respond(
    server: &mut Reader<'_>,
    client: &Socket,
    kind: Kind,
    answered: oneshot::Sender<Answer>,
    begun: &mut bool,
    route: &impl Route,
) -> Result<Option<Delivered>, Broken> {
    loop {
        let (response, len) = match read_head(server, kind).await? {
            Ok(head) => head,
            Err(delivered) => return Ok(Some(delivered)),
        };
        if let Some(forwarder) = route.forwarder() {
            let review = forwarder.review(&server.bytes()[..len], kind);
            if let Some(cause) = review.complaint {
                route.report_failure(cause);
            }
            if let Some(response) = review.replacement {
                return Ok(Some(Delivered::Replaced(response)));
            }
        }
        *begun = true;
        match response {
            Response::Interim => server.pass(client, len).await?,
            Response::Unasked => return Err(server.socket.fail()),
            Response::Body(framing) => {
                let head = server.bytes()[..len].to_vec();
                server.consume(len);
                return match carry(head, Body::new(framing, Side::Server), server, client).await? {
                    Carried::Whole => {
                        let _ = answered.send(Answer::Complete);
                        Ok(None)
                    }
                    Carried::Short => Ok(Some(Delivered::Closed)),
                    Carried::Malformed(_) => Err(server.socket.fail()),
                };
            }
            Response::UntilClose | Response::WebSocket => {
                if response == Response::WebSocket {
                    let _ = answered.send(Answer::Upgraded);
                }
                server.forward(client, u64::MAX).await?;
                return Ok(Some(Delivered::Closed));
            }
        }
        *begun = false;
    }
}

/// There is no time limit: a server may think for as long as its client will wait.
async fn read_head(
    server: &mut Reader<'_>,
    kind: Kind,
) -> Result<Result<(Response, usize), Delivered>, Broken> {
    let mut scanner = HeadScanner::new(Side::Server);
    let reason = loop {
        server.consume(padding(server.bytes()));
        match scanner.scan(server.bytes()) {
            Ok(Some(len)) => match Response::parse(&server.bytes()[..len], kind) {
                Ok(response) => return Ok(Ok((response, len))),
                Err(reason) => break reason,
            },
            Ok(None) if server.fill().await? => {}
            // A bare close, which a client on a reused connection knows to retry.
            Ok(None) => return Ok(Err(Delivered::Closed)),
            Err(reason) => break reason,
        }
    };
    Ok(Err(Delivered::Garbage(reason, kind)))
}

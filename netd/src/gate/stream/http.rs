//! A plain HTTP connection, judged request by request.
//!
//! Requests go up and responses come down at the same time, as pipelining,
//! `100 Continue` and early responses need. The two directions share a queue of
//! requests not yet answered. When a request is refused or is for another host,
//! the upward side stops and closes the queue; the downward side delivers what
//! is owed and stops too. Only then is the 403 sent or the next host dialled, so
//! responses keep their order.

mod requests;
mod responses;

use fence_core::http::{Body, Kind, Request, bad_gateway, forbidden};
use fence_core::verdict::{Reason, Via};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::requests::Next;
use self::responses::Delivered;
use super::reader::Reader;
use super::relay::{abort, direction};
use super::socket::{Broken, Socket};
use super::{Failure, Route};

/// Requests that may await their turn for an answer. Further ones are not read.
const MAX_PIPELINED: usize = 64;

/// A request that the server owes an answer.
struct Owed {
    kind: Kind,
    /// Fires if the request is refused part-way through its body.
    withdrawn: oneshot::Receiver<()>,
    answered: oneshot::Sender<Answer>,
}

#[derive(PartialEq)]
enum Answer {
    Complete,
    Upgraded,
}

pub async fn serve(mut client: Reader<'_>, route: &impl Route, deadline: Instant) {
    let mut next = requests::read(&mut client, route, Some(deadline)).await;
    let final_bytes = loop {
        let request = match next {
            Ok(Next::Request(request)) => request,
            Ok(Next::Close(final_bytes)) => break final_bytes,
            Err(Broken) => return,
        };
        let server = match route.open(&request.name, Via::Http).await {
            Ok(server) => Socket::counted(server, route.traffic()),
            Err(Failure::Refused(refusal)) => break forbidden(&refusal, request.kind),
            Err(Failure::Unreachable(cause)) => {
                let why = format!("cannot reach {}:{}: {cause}", request.name, route.port());
                break bad_gateway(why, request.kind);
            }
        };
        next = serve_host(&mut client, &server, request, route).await;
    };
    client.close_with(&final_bytes).await;
}

/// Serves `first`, and the requests for the same host that follow it.
async fn serve_host(
    client: &mut Reader<'_>,
    server: &Socket,
    first: Request,
    route: &impl Route,
) -> Result<Next, Broken> {
    let (socket, name) = (client.socket, first.name.clone());
    let (ask, owed) = mpsc::channel(MAX_PIPELINED);
    let down = responses::deliver(Reader::new(server, client.pipes), socket, owed, route);
    let up = requests::send(client, server, first, ask, route);
    let ended = tokio::join!(
        biased;
        direction(socket, server, up),
        direction(server, socket, down),
    );
    match ended {
        (_, Ok(Delivered::Garbage(reason, kind))) => {
            server.abort().await;
            let why = format!("bad answer from {name}:{}: {reason}", route.port());
            Ok(Next::Close(bad_gateway(why, kind)))
        }
        (_, Ok(Delivered::Replaced(response))) => {
            server.abort().await;
            Ok(Next::Close(response))
        }
        (Ok(next), Ok(delivered)) => {
            match server.is_broken() {
                true => server.abort().await,
                false => server.end_cleanly(),
            }
            Ok(match delivered {
                Delivered::All => next,
                _ => Next::Close(Vec::new()),
            })
        }
        _ => {
            abort(socket, server).await;
            Err(Broken)
        }
    }
}

enum Carried {
    Whole,
    /// The sender's FIN came first.
    Short,
    Malformed(Reason),
}

/// Sends `head` and then the body that follows it, as it arrives.
async fn carry(
    mut head: Vec<u8>,
    mut body: Body,
    from: &mut Reader<'_>,
    to: &Socket,
) -> Result<Carried, Broken> {
    loop {
        let len = match body.scan(from.bytes()) {
            Ok(len) => len,
            Err(reason) => return Ok(Carried::Malformed(reason)),
        };
        if head.is_empty() {
            from.pass(to, len).await?;
        } else {
            // A short message that came in one segment leaves in one.
            head.extend_from_slice(&from.bytes()[..len]);
            from.consume(len);
            to.write_all(&std::mem::take(&mut head)).await?;
        }
        let more = match body.data_ahead() {
            _ if body.is_done() => return Ok(Carried::Whole),
            0 => from.fill().await?,
            data => {
                body.skip(data);
                from.forward(to, data).await?
            }
        };
        if !more {
            return Ok(Carried::Short);
        }
    }
}

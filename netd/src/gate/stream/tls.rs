//! A TLS connection: read each hello in the clear, then get out of the way.
//! `fence_core::hello` says why the first hello is not enough.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fence_core::hello::{ACCESS_DENIED, ClientRecords, ClientStep, ServerRecords, ServerStep};
use fence_core::name::Name;
use fence_core::verdict::{Reason, Via};
use tokio::time::{Instant, timeout_at};

use super::reader::Reader;
use super::relay::{abort, direction, until_idle};
use super::socket::{Broken, Socket};
use super::{Failure, HEAD_TIME, Remainder, Route, Unread};

const LATE: Reason = Reason::Limit("the TLS hello took longer than 30 s");

/// A refusal of something that followed the first hello.
struct Refused(Name, Reason);

pub async fn serve(
    mut client: Reader<'_>,
    route: &impl Route,
    deadline: Instant,
) -> Option<Remainder> {
    let mut records = ClientRecords::default();
    let hello = timeout_at(deadline, first_hello(&mut client, &mut records)).await;
    let opened = match hello.unwrap_or(Err(LATE)) {
        Ok((name, _)) if route.inspects(&name) => {
            let bytes = client.bytes().to_vec();
            return Some(Remainder::Unread(Unread { name, bytes }));
        }
        Ok((name, len)) => Box::pin(route.open(&name, Via::Tls))
            .await
            .map(|s| (s, name, len)),
        Err(reason) => Err(Failure::Refused(
            Box::pin(route.refuse(None, Via::Tls, reason)).await,
        )),
    };
    let (server, name, cleared) = match opened {
        Ok((server, name, len)) => (Socket::counted(server, route.traffic()), name, len),
        Err(failure) => {
            match failure {
                Failure::Refused(_) => Box::pin(client.close_with(&ACCESS_DENIED)).await,
                Failure::Unreachable(_) => client.socket.abort().await,
            }
            return None;
        }
    };

    let (socket, pipes) = (client.socket, client.pipes);
    let settled = AtomicBool::new(false);
    let ended = {
        // Pinned, since a future that is passed by value takes its room again at each step.
        let up = pin!(upward(
            &mut client,
            &server,
            records,
            cleared,
            &name,
            &settled
        ));
        let down = pin!(downward(Reader::new(&server, pipes), socket, &settled));
        // Only a refusal cuts the other direction short; a reset is left to `direction`.
        let both = pin!(async {
            tokio::try_join!(
                async {
                    match direction(socket, &server, up).await {
                        Ok(Some(refused)) => Err(refused),
                        ended => Ok(ended.is_ok()),
                    }
                },
                async { Ok(direction(&server, socket, down).await.is_ok()) },
            )
        });
        until_idle(socket, &server, both).await
    };

    match ended {
        None => return Some(Remainder::Relay(server)),
        Some(Ok((true, true))) => {}
        Some(Ok(_)) => Box::pin(abort(socket, &server)).await,
        Some(Err(Refused(name, reason))) => {
            Box::pin(route.refuse(Some(&name), Via::Tls, reason)).await;
            server.abort().await;
            drop(server);
            // Past the ServerHello an alert of ours could land inside a record.
            match settled.into_inner() {
                true => socket.abort().await,
                false => Box::pin(client.close_with(&ACCESS_DENIED)).await,
            }
        }
    }
    None
}

async fn first_hello(
    client: &mut Reader<'_>,
    records: &mut ClientRecords,
) -> Result<(Name, usize), Reason> {
    loop {
        if let ClientStep::Hello { name, len } = records.scan(client.bytes())? {
            return Ok((name, len));
        }
        let Ok(true) = client.fill().await else {
            return Err(Reason::Protocol("the TLS hello was never finished"));
        };
    }
}

/// Carries the client's records, of which `cleared` bytes are judged already.
async fn upward(
    client: &mut Reader<'_>,
    server: &Socket,
    mut records: ClientRecords,
    mut cleared: usize,
    name: &Name,
    settled: &AtomicBool,
) -> Result<Option<Refused>, Broken> {
    let mut deadline = None;
    loop {
        if settled.load(Relaxed) {
            records.settle();
        }
        // All that has arrived is judged before any is sent, so that the
        // verdict on it does not depend on how fast the server answers.
        loop {
            match records.scan(&client.bytes()[cleared..]) {
                Ok(ClientStep::More) => break,
                Ok(ClientStep::Opaque) => return client.forward_all(server).await.map(|()| None),
                Ok(ClientStep::Hello { name: other, .. }) if other != *name => {
                    let reason = Reason::Protocol("a second TLS hello names another host");
                    return Ok(Some(Refused(other, reason)));
                }
                Ok(ClientStep::Hello { len, .. } | ClientStep::Pass(len)) => cleared += len,
                Err(Reason::NoName) => {
                    let reason = Reason::Protocol("a second TLS hello names no host");
                    return Ok(Some(Refused(name.clone(), reason)));
                }
                Err(reason) => return Ok(Some(Refused(name.clone(), reason))),
            }
        }
        if cleared > 0 {
            client.pass(server, std::mem::take(&mut cleared)).await?;
            deadline = None;
        }
        let more = if client.bytes().is_empty() {
            client.fill().await?
        } else {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + HEAD_TIME);
            match timeout_at(deadline, client.fill()).await {
                Ok(more) => more?,
                Err(_) => return Ok(Some(Refused(name.clone(), LATE))),
            }
        };
        if !more {
            return server.send_fin().map(|()| None);
        }
    }
}

/// Carries the server's side, in whole records for as long as an alert may follow.
async fn downward(
    mut server: Reader<'_>,
    client: &Socket,
    settled: &AtomicBool,
) -> Result<(), Broken> {
    let mut records = ServerRecords::default();
    loop {
        match records.scan(server.bytes()) {
            ServerStep::More if server.fill().await? => {}
            ServerStep::Pass(len) => server.pass(client, len).await?,
            ServerStep::More | ServerStep::Foreign => break,
            ServerStep::Settled => {
                // Before the client can see it, since its reply is judged by this.
                settled.store(true, Relaxed);
                break;
            }
        }
    }
    server.forward_all(client).await
}

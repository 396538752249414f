//! Carries two directions at once, so that each end sees what the other did.
//!
//! A FIN ends one direction and leaves the other running. A reset ends the
//! direction towards its sender at once, while the direction from it first
//! delivers what was sent before. Silence ends nothing.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use tokio::net::TcpStream;

use super::reader::Reader;
use super::socket::{Broken, Socket};
use super::{Pipes, Traffic};

/// Relays a connection whose bytes are not read.
pub async fn relay(client: TcpStream, server: TcpStream, traffic: Arc<Traffic>, pipes: &Pipes) {
    between(
        &Socket::new(client),
        &Socket::counted(server, traffic),
        pipes,
    )
    .await
}

/// Most connections are idle most of the time, so the state of a transfer exists only during one.
pub async fn between(client: &Socket, server: &Socket, pipes: &Pipes) {
    loop {
        poll_fn(|context| match client.poll_readable(context) {
            Poll::Pending => server.poll_readable(context),
            ready => ready,
        })
        .await;
        if Box::pin(transfer(client, server, pipes)).await.is_some() {
            return;
        }
    }
}

async fn transfer(client: &Socket, server: &Socket, pipes: &Pipes) -> Option<()> {
    let (mut from_client, mut from_server) =
        (Reader::new(client, pipes), Reader::new(server, pipes));
    // Pinned, since a future that is passed by value takes its room again at each step.
    let (up, down) = (
        pin!(from_client.forward_all(server)),
        pin!(from_server.forward_all(client)),
    );
    let both = pin!(async {
        tokio::join!(
            direction(client, server, up),
            direction(server, client, down)
        )
    });
    let (up, down) = until_idle(client, server, both).await?;
    if up.is_err() || down.is_err() {
        Box::pin(abort(client, server)).await;
    }
    Some(())
}

/// Gives nothing if both sockets fall idle first. The work then holds no byte, and can be dropped.
pub async fn until_idle<T>(
    client: &Socket,
    server: &Socket,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> Option<T> {
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Pending if client.is_idle() && server.is_idle() => Poll::Ready(None),
        polled => polled.map(Some),
    })
    .await
}

/// Runs the work of one direction until it ends or a reset makes it pointless.
pub async fn direction<T>(
    from: &Socket,
    to: &Socket,
    work: impl Future<Output = Result<T, Broken>>,
) -> Result<T, Broken> {
    let undeliverable = async {
        from.broken().await;
        Box::pin(to.stalled()).await
    };
    tokio::select! {
        biased;
        result = work => result,
        broken = to.broken() => Err(broken),
        broken = undeliverable => Err(broken),
    }
}

/// Resets both ends, each after what was written to it.
pub async fn abort(client: &Socket, server: &Socket) {
    tokio::join!(client.abort(), server.abort());
}

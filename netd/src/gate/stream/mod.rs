//! The bytes of a connection: finding the name in them, and carrying them across.
//!
//! What a name is allowed, and where it is dialled, is the `Route`'s business.

mod http;
mod memory;
mod pipes;
mod reader;
mod relay;
mod socket;
#[cfg(test)]
mod tests;
mod tls;
mod traffic;

use std::sync::Arc;
use std::time::Duration;

use fence_core::http::{Protocol, Sniffer};
use fence_core::name::Name;
use fence_core::verdict::{Reason, Refusal, Via};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

pub use pipes::Pipes;
use reader::Reader;
pub use relay::relay;
use socket::Socket;
pub use traffic::{Appeal, Traffic};

use crate::upstream::Forwarder;

/// How long a client may take over a ClientHello or a request head.
pub const HEAD_TIME: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum Failure {
    Refused(Refusal),
    /// With the cause, already printable.
    Unreachable(String),
}

/// The start of a TLS stream for an inspected host, none of which has been passed on.
pub struct Unread {
    pub name: Name,
    pub bytes: Vec<u8>,
}

/// The way out for one client connection.
pub trait Route: Send + Sync {
    /// Judges the name for this connection's port and dials it. Logs for
    /// itself, refusals included.
    async fn open(&self, name: &Name, via: Via) -> Result<TcpStream, Failure>;

    /// Logs a refusal that the stream code found, and returns it filled in
    /// with address and port.
    async fn refuse(&self, name: Option<&Name>, via: Via, reason: Reason) -> Refusal;

    /// Where to count the bytes of the server that was opened last.
    fn traffic(&self) -> Arc<Traffic>;

    /// The port that the client connected to.
    fn port(&self) -> u16;

    /// Whether the gate ends this name's TLS on this port.
    fn inspects(&self, _name: &Name) -> bool {
        false
    }

    /// Set if the server that was opened last is a proxy, which takes whole URLs.
    fn forwarder(&self) -> Option<Forwarder> {
        None
    }

    /// Tells the user why the server that was opened last cannot be used.
    fn report_failure(&self, _cause: String) {}
}

/// What is left of a connection once nothing more in it is to be judged here.
enum Remainder {
    Unread(Unread),
    /// With the server.
    Relay(Socket),
}

/// Serves a connection to a checked port, as TLS or HTTP by its first bytes.
/// One for an inspected host is given back.
pub async fn checked(
    client: TcpStream,
    route: &impl Route,
    pipes: &Pipes,
) -> Option<(TcpStream, Unread)> {
    let client = Socket::new(client);
    let server = match Box::pin(serve_within_memory(&client, route, pipes)).await? {
        Remainder::Unread(unread) => return Some((client.into_stream(), unread)),
        Remainder::Relay(server) => server,
    };
    relay::between(&client, &server, pipes).await;
    None
}

async fn serve_within_memory(
    client: &Socket,
    route: &impl Route,
    pipes: &Pipes,
) -> Option<Remainder> {
    let claim = pipes.memory.claim();
    let revoked = claim.revoked.clone();
    tokio::select! {
        biased;
        () = revoked.notified() => {
            let reason = Reason::Limit("too many large hellos or HTTP heads are unfinished");
            Box::pin(route.refuse(None, Via::Tcp, reason)).await;
            None
        }
        rest = serve(Reader::new(client, pipes).claiming(claim), route) => rest,
    }
}

async fn serve(mut reader: Reader<'_>, route: &impl Route) -> Option<Remainder> {
    let deadline = Instant::now() + HEAD_TIME;
    let late = Reason::Limit("the connection named no host within 30 s");
    let sniffed = timeout_at(deadline, sniff(&mut reader)).await;
    match sniffed.unwrap_or(Err(late)) {
        Ok(Some(Protocol::Tls)) => return tls::serve(reader, route, deadline).await,
        Ok(Some(Protocol::Http)) => Box::pin(http::serve(reader, route, deadline)).await,
        Ok(None) => {}
        Err(reason) => {
            Box::pin(route.refuse(None, Via::Tcp, reason)).await;
            reader.socket.abort().await;
        }
    }
    None
}

/// `None` if the client left without sending anything, as a port probe does.
async fn sniff(client: &mut Reader<'_>) -> Result<Option<Protocol>, Reason> {
    let mut sniffer = Sniffer::default();
    while let Ok(true) = client.fill().await {
        if let Some(protocol) = sniffer.scan(client.bytes())? {
            return Ok(Some(protocol));
        }
    }
    match client.bytes() {
        [] => Ok(None),
        _ => Err(Reason::Protocol(
            "the connection ended before it named a host",
        )),
    }
}

/// Closes the stream so that its peer sees a failure, not an end.
pub fn reset(stream: TcpStream) {
    reset_on_close(&stream);
}

fn reset_on_close(stream: &TcpStream) {
    // This cannot fail on an open socket.
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

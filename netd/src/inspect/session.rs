//! One inspected connection: both handshakes, and then HTTP until either side ends.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fence_core::http::MAX_HEAD;
use fence_core::inspected::Inspected;
use fence_core::text::printable;
use fence_core::verdict::Via;
use hyper::rt::Executor;
use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::server::Acceptor;
use tokio::io::{AsyncWriteExt, BufReader, Interest};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::adapter::Adapter;
use super::exchange::{Exchanges, Upstream};
use super::refuse::OVERLOADED;
use super::slots::Turn;
use super::tasks::{Owner, Tasks};
use super::{Inspector, Site};
use crate::gate::stream::{self, Failure, HEAD_TIME, Route, Unread};
use crate::gate::{Connection, Inspect, tcp};
use crate::state::State;

const H2: &[u8] = b"h2";
const HTTP_1: &[u8] = b"http/1.1";

/// rustls reads 4 KiB at a time.
const READ_BUFFER: usize = 64 << 10;
const MAX_BUFFERED: usize = 128 << 10;
const MAX_HEADERS: usize = 256;
const MAX_STREAMS: u32 = 100;
/// What one stream may have in netd that its receiver has not taken. The sandbox is near, so
/// uploads need less. A connection's window is that of all its streams together, so that no
/// number of paused ones stops the rest; the slots for requests bound the memory.
const DOWNLOAD_WINDOW: u32 = 1 << 20;
const UPLOAD_WINDOW: u32 = 256 << 10;
/// A server that takes nothing of an upload for this long has stalled.
const STALL_TIME: Duration = Duration::from_secs(5);

type Raw = Adapter<BufReader<TcpStream>>;
type Client = tokio_rustls::server::TlsStream<Raw>;
type Server = tokio_rustls::client::TlsStream<Raw>;

#[async_trait::async_trait]
impl Inspect for Inspector {
    async fn serve(&self, connection: &Connection<'_>, mut client: TcpStream, hello: Unread) {
        let (Unread { name, bytes }, port) = (hello, connection.port());
        let site = &self.sites[&Inspected { name, port }];
        let name = &site.host.name;
        let session = Session {
            inspector: self,
            site,
            connection,
        };
        let turn = tokio::select! {
            turn = site.slots.connection() => turn,
            () = has_left(&client) => return,
        };
        let slot = match turn {
            Turn::Served(slot) => slot,
            Turn::Overloaded(_place) => {
                return drop(timeout(HEAD_TIME, session.run(raw(client).after(bytes), None)).await);
            }
            Turn::Refused => {
                connection.refuse(Some(name), Via::Tls, OVERLOADED).await;
                return stream::reset(client);
            }
        };
        let mut opening = pin!(connection.open(name, Via::Tls));
        let opened = tokio::select! {
            opened = &mut opening => opened,
            () = has_left(&client) => {
                drop((slot, client, bytes));
                // The dial goes on, so that the user still learns why the host did not answer.
                return drop(opening.await);
            }
        };
        let server = match opened {
            Ok(server) => server,
            Err(Failure::Refused(_)) => {
                return drop(client.write_all(&fence_core::hello::ACCESS_DENIED).await);
            }
            Err(Failure::Unreachable(_)) => return stream::reset(client),
        };
        let abandoned = session.abandoned(client.as_raw_fd(), server.as_raw_fd());
        let server = raw(server).counted(connection.traffic());
        tokio::select! {
            biased;
            () = session.run(raw(client).after(bytes), Some(server)) => {}
            () = abandoned => {}
        }
    }
}

/// Ends at the client's FIN or reset, even if bytes before it are unread.
async fn has_left(client: &TcpStream) {
    // The socket is not registered for urgent data, so only its end is reported.
    let _ = client.ready(Interest::PRIORITY).await;
}

struct Session<'a> {
    inspector: &'a Inspector,
    site: &'a Arc<Site>,
    connection: &'a Connection<'a>,
}

impl Session<'_> {
    /// Without a server, each request is told that the gate is overloaded.
    async fn run(&self, client: Raw, server: Option<Raw>) {
        let (client, server) = match self.shake_hands(client, server).await {
            Ok(both) => both,
            Err(error) => return explain(self.connection.state, self.site, &error),
        };
        let (tasks, closing) = (Owner::new(), Arc::new(Notify::new()));
        let is_h2 = client.get_ref().1.alpn_protocol() == Some(H2);
        let upstream = match server {
            Ok(server) => (start_http(server, is_h2, &tasks.0, closing.clone()).await)
                .unwrap_or_else(|error| Upstream::Unusable(error.to_string())),
            Err(absent) => absent,
        };
        let exchanges = Arc::new(Exchanges {
            program: self.connection.program().await,
            state: self.connection.state.clone(),
            site: self.site.clone(),
            flow: self.connection.flow,
            upstream,
            tasks: tasks.0.clone(),
            tunnel: Default::default(),
        });
        answer(client, is_h2, &exchanges, &closing).await;
    }

    /// The server goes first, so that the client is offered only what the server speaks.
    /// If the server fails, the client is still met, to be told why in a response.
    async fn shake_hands(
        &self,
        client: Raw,
        server: Option<Raw>,
    ) -> io::Result<(Client, Result<Server, Upstream>)> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), client);
        let hello = timeout(HEAD_TIME, hello).await??;
        let mut config = self.inspector.upstream.clone();
        config.alpn_protocols = (hello.client_hello().alpn().into_iter().flatten())
            .filter(|protocol| [H2, HTTP_1].contains(protocol))
            .map(<[u8]>::to_vec)
            .collect();
        let name = self.site.host.name.to_string();
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        let server = async {
            let server = server.ok_or(Upstream::Overloaded)?;
            let connecting = TlsConnector::from(Arc::new(config)).connect(name, server);
            let connected = timeout(HEAD_TIME, connecting).await;
            (connected.unwrap_or_else(|late| Err(late.into()))).map_err(|error| {
                let cause = upstream_fault(&error);
                self.connection.report_failure(cause.clone());
                Upstream::Unusable(cause)
            })
        };
        let server = tokio::select! {
            server = server => server,
            () = has_left(hello.io.get_ref().get_ref()) => {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
        };
        let mut config = self.site.tls.clone();
        let agreed = (server.as_ref().ok()).and_then(|it| it.get_ref().1.alpn_protocol());
        config.alpn_protocols.extend(agreed.map(<[u8]>::to_vec));
        let client = timeout(HEAD_TIME, hello.into_stream(Arc::new(config))).await??;
        Ok((client, server))
    }

    /// Ends when an upload has stalled, and its client has gone or its slot is wanted. The second
    /// covers the clients whose going cannot be seen: their FIN waits behind the upload.
    async fn abandoned(&self, client: RawFd, server: RawFd) {
        let (traffic, mut before) = (self.connection.traffic(), None);
        loop {
            sleep(STALL_TIME).await;
            let now = (traffic.totals(), tcp::unacked(server));
            let has_stalled = before.replace(now) == Some(now) && now.1 > 0;
            if has_stalled && (self.site.slots.are_wanted() || !tcp::is_established(client)) {
                return;
            }
        }
    }
}

fn raw(stream: TcpStream) -> Raw {
    Adapter::new(BufReader::with_capacity(READ_BUFFER, stream))
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn upstream_fault(error: &io::Error) -> String {
    match tls_error(error) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            "its certificate is from an unknown authority; add its CA certificate with --ca-cert"
                .to_owned()
        }
        _ => printable(format!("TLS with it failed: {error}")),
    }
}

fn explain(state: &State, site: &Site, error: &io::Error) {
    if let Some(rustls::Error::AlertReceived(_)) = tls_error(error) {
        state.events.notify(format!(
            "a program rejected fence's certificate for {}; it has roots of its own, so have it trust the system's, or the file that SSL_CERT_FILE names",
            site.host
        ));
    }
}

/// `closing` fires when the server will take no more requests.
async fn start_http(
    server: Server,
    is_h2: bool,
    tasks: &Tasks,
    closing: Arc<Notify>,
) -> hyper::Result<Upstream> {
    let server = TokioIo::new(Adapter::new(server));
    if is_h2 {
        let (sender, driver) = client::conn::http2::Builder::new(tasks.clone())
            .initial_stream_window_size(DOWNLOAD_WINDOW)
            .initial_connection_window_size(DOWNLOAD_WINDOW * MAX_STREAMS)
            .max_send_buf_size(MAX_BUFFERED)
            .max_header_list_size(MAX_HEAD as u32)
            .handshake(server)
            .await?;
        tasks.execute(async move { (driver.await, closing.notify_one()) });
        return Ok(Upstream::H2(sender));
    }
    let (sender, driver) = client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_BUFFERED)
        .handshake(server)
        .await?;
    tasks.execute(async move { (driver.with_upgrades().await, closing.notify_one()) });
    Ok(Upstream::H1(Mutex::new(sender)))
}

async fn answer(mut client: Client, is_h2: bool, exchanges: &Arc<Exchanges>, closing: &Notify) {
    // So that one read from the server is one write here.
    client.get_mut().1.set_buffer_limit(Some(2 * MAX_BUFFERED));
    let client = TokioIo::new(client);
    let shared = exchanges.clone();
    let service = service_fn(move |request| shared.clone().answer(request));
    if is_h2 {
        let mut serving = pin!(
            server::conn::http2::Builder::new(exchanges.tasks.clone())
                .auto_date_header(false)
                .initial_stream_window_size(UPLOAD_WINDOW)
                .initial_connection_window_size(UPLOAD_WINDOW * MAX_STREAMS)
                .max_concurrent_streams(MAX_STREAMS)
                .max_send_buf_size(MAX_BUFFERED)
                .max_header_list_size(MAX_HEAD as u32)
                .serve_connection(client, service)
        );
        tokio::select! {
            _ = &mut serving => return,
            () = closing.notified() => serving.as_mut().graceful_shutdown(),
        }
        return drop(serving.await);
    }
    let mut serving = pin!(
        server::conn::http1::Builder::new()
            .auto_date_header(false)
            .preserve_header_case(true)
            // It would also end a connection that is only idle.
            .header_read_timeout(None)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_BUFFERED)
            .serve_connection(client, service)
            .with_upgrades()
    );
    tokio::select! {
        _ = &mut serving => {}
        () = closing.notified() => {
            // An upgrade ends the server's HTTP too, and its 101 must not say `close`.
            if !exchanges.is_upgrading() {
                serving.as_mut().graceful_shutdown();
            }
            let _ = serving.await;
        }
    }
    exchanges.tunnel().await;
}

//! Both ends of real HTTPS, for the measures in which the middle ends TLS.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::streams::{Dialler, Route, client_config};
use super::{download, timed};

pub const PORT: u16 = 8444;
/// The server answers only this key, so a subject that swaps none fails.
pub const KEY: &str = "bench-3f9c1e7a5b2d4c6e8f0a1b3c5d7e9f2a";
pub const KEY_VARIABLE: &str = "BENCH_KEY";
const BLOCK: usize = 256 << 10;
/// In a streamed reply. Each comes alone, as a model's do.
const EVENTS: usize = 25;
const BETWEEN_EVENTS: Duration = Duration::from_millis(1);

/// Printable noise, which a search for the key cannot skip as it would one repeated byte.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1));
    let states = std::iter::successors(Some(1), next).take(BLOCK);
    states.map(|it| b' ' + ((it >> 33) % 95) as u8).collect()
});

/// 1 MB in Anthropic's Messages API: an agent's tool calls, and the source files that they gave.
static CONVERSATION: LazyLock<String> = LazyLock::new(|| {
    let source = "    let name = format!(\"{}/{}\", dir, file);\n".repeat(20);
    let call = json!({"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {"path": "src/main.rs"}});
    let result = json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": source});
    let turn = [
        json!({"role": "assistant", "content": [call]}),
        json!({"role": "user", "content": [result]}),
    ];
    let count = 2 * 1_000_000_usize.div_ceil(json!(turn).to_string().len() - 1);
    let messages = Vec::from_iter(turn.iter().cycle().take(count));
    let tools = json!([{"name": "Read", "input_schema": {"type": "object"}}]);
    json!({"model": "claude", "tools": tools, "messages": messages}).to_string()
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Visit {
    pub route: Route,
    /// Without these, the client takes what its variables say, as in a sandbox.
    pub roots: Option<PathBuf>,
    pub key: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Workload {
    /// Mbit/s.
    Download(Duration),
    /// The time of each request on one connection.
    Kept(usize),
    /// The time from each connect to its response.
    Fresh(usize),
    /// As `Kept`, for requests to a model.
    Conversation(usize),
    /// The time that each event of a streamed reply takes from the server to the client.
    Stream,
}

type Stream = BufReader<StreamOwned<ClientConnection, TcpStream>>;

struct Client {
    dialler: Dialler,
    tls: Arc<ClientConfig>,
    name: String,
    key: String,
}

impl Visit {
    pub fn perform(self, workload: Workload) -> io::Result<Vec<u64>> {
        let client = self.client().map_err(io::Error::other)?;
        match workload {
            Workload::Download(time) => Ok(vec![client.download(time)?]),
            Workload::Kept(count) => client.repeat(count, "GET /", ""),
            Workload::Conversation(count) => {
                client.repeat(count, "POST /v1/messages", &CONVERSATION)
            }
            Workload::Stream => client.stream(),
            Workload::Fresh(count) => (0..count)
                .map(|_| timed(|| client.ask(&mut client.open()?, "GET /", "")))
                .collect(),
        }
    }

    fn client(self) -> Result<Client, Box<dyn std::error::Error + Send + Sync>> {
        let file = self
            .roots
            .or(std::env::var_os("SSL_CERT_FILE").map(PathBuf::from));
        let mut roots = RootCertStore::empty();
        let all = CertificateDer::pem_file_iter(file.ok_or("there are no roots")?)?;
        roots.add_parsable_certificates(all.flatten());
        let mut tls = client_config(roots)?;
        // Not every subject offers it, and all are to do the same work.
        tls.resumption = rustls::client::Resumption::disabled();
        Ok(Client {
            dialler: self.route.prepare(PORT)?,
            tls: Arc::new(tls),
            name: self.route.name,
            key: self.key.map_or_else(|| std::env::var(KEY_VARIABLE), Ok)?,
        })
    }
}

impl Client {
    fn open(&self) -> io::Result<Stream> {
        let name = self.name.clone().try_into().map_err(io::Error::other)?;
        let tls = ClientConnection::new(self.tls.clone(), name).map_err(io::Error::other)?;
        let socket = self.dialler.connect()?;
        Ok(BufReader::new(StreamOwned::new(tls, socket)))
    }

    fn repeat(&self, count: usize, target: &str, body: &str) -> io::Result<Vec<u64>> {
        let mut stream = self.open()?;
        self.ask(&mut stream, target, body)?;
        (0..count)
            .map(|_| timed(|| self.ask(&mut stream, target, body)))
            .collect()
    }

    /// `target` has the method too. Returns after the response's head.
    fn ask(&self, stream: &mut Stream, target: &str, body: &str) -> io::Result<()> {
        let (Self { name, key, .. }, length) = (self, body.len());
        let request = format!(
            "{target} HTTP/1.1\r\nHost: {name}:{PORT}\r\nAuthorization: Bearer {key}\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        stream.get_mut().write_all(request.as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
        match head.starts_with("HTTP/1.1 200") {
            true => Ok(()),
            false => Err(io::Error::other(format!(
                "the response was {:?}",
                head.lines().next()
            ))),
        }
    }

    fn stream(&self) -> io::Result<Vec<u64>> {
        let mut stream = self.open()?;
        self.ask(&mut stream, "POST /v1/messages?stream", "")?;
        let delay = |line: io::Result<String>| {
            let event: serde_json::Value = line.ok()?.strip_prefix("data: ")?.parse().ok()?;
            now().checked_sub(event["sent"].as_u64()?)
        };
        let lines = stream.lines().take_while(Result::is_ok);
        let delays = Vec::from_iter(lines.filter_map(delay).take(EVENTS));
        (delays.len() == EVENTS)
            .then_some(delays)
            .ok_or(io::Error::other("the stream ended early"))
    }

    fn download(&self, time: Duration) -> io::Result<u64> {
        let mut stream = self.open()?;
        self.ask(&mut stream, "GET /bulk", "")?;
        // Decrypting it all would take a share of the cores from the subject.
        download(&stream.get_ref().sock, time)
    }
}

pub async fn serve(stream: tokio::net::TcpStream, tls: Arc<ServerConfig>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = TlsAcceptor::from(tls).accept(stream).await?;
    stream.get_mut().1.set_buffer_limit(Some(BLOCK));
    let mut stream = tokio::io::BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let length = head
            .lines()
            .find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        tokio::io::copy_buf(
            &mut (&mut stream).take(length.unwrap_or(0)),
            &mut tokio::io::sink(),
        )
        .await?;
        if head.contains(KEY) && head.contains("?stream ") {
            return send_events(stream).await;
        }
        let (status, length) = match (head.contains(KEY), head.starts_with("GET /bulk ")) {
            (false, _) => ("401 Unauthorized", 0),
            (true, false) => ("200 OK", 0),
            (true, true) => ("200 OK", 1u64 << 40),
        };
        let response = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n");
        stream.write_all(response.as_bytes()).await?;
        for _ in 0..length / BLOCK as u64 {
            stream.write_all(&NOISE).await?;
        }
        stream.flush().await?;
    }
}

async fn send_events(mut stream: impl AsyncWriteExt + Unpin) -> io::Result<()> {
    let head =
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
    stream.write_all(head.as_bytes()).await?;
    for _ in 0..EVENTS {
        tokio::time::sleep(BETWEEN_EVENTS).await;
        let data =
            json!({"type": "content_block_delta", "delta": {"text": " word"}, "sent": now()});
        let event = format!("event: content_block_delta\ndata: {data}\n\n");
        let chunk = format!("{:x}\r\n{event}\r\n", event.len());
        stream.write_all(chunk.as_bytes()).await?;
        stream.flush().await?;
    }
    stream.write_all(b"0\r\n\r\n").await?;
    stream.shutdown().await
}

/// In nanoseconds, by a clock that both ends share.
fn now() -> u64 {
    let time = nix::time::ClockId::CLOCK_MONOTONIC.now();
    time.map_or(0, |it| Duration::from(it).as_nanos() as u64)
}

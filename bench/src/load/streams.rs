//! Both ends of the bench's connections.
//!
//! A real ClientHello is followed by records that have TLS's framing and no encryption. Nothing
//! in the middle can tell, and ciphers at the ends would hide what the middle costs.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use rustls::{ClientConfig, ClientConnection, RootCertStore};
use serde::{Deserialize, Serialize};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{PATIENCE, dns, download, per_second};

pub const TLS_PORT: u16 = 443;
/// Its server sends one byte and closes.
pub const OPAQUE_PORT: u16 = 7000;
/// How many clients make connections at once.
const CLIENTS: usize = 8;
const MAX_HELLO: usize = 4096;
const MAX_RECORD: usize = 16 * 1024;
const RECORDS_PER_WRITE: usize = 16;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;

/// What a client wants once the hellos have crossed.
const REPLY_AND_CLOSE: [u8; 6] = [DATA, 3, 3, 0, 1, 0];
const REPLY_AND_WAIT: [u8; 6] = [DATA, 3, 3, 0, 1, 1];
const SEND_FOR_EVER: [u8; 6] = [DATA, 3, 3, 0, 1, 2];
const TAKE_FOR_EVER: [u8; 6] = [DATA, 3, 3, 0, 1, 3];

static SERVER_HELLO: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (version, random) = ([3, 3], [7; 32]);
    let suite_and_extensions = [0, 0x13, 1, 0, 0, 6, 0, 43, 0, 2, 3, 4];
    let body = [&version[..], &random, &suite_and_extensions].concat();
    record(
        HANDSHAKE,
        &[&[2, 0, 0, body.len() as u8], &body[..]].concat(),
    )
});
pub(super) static BULK: LazyLock<Vec<u8>> =
    LazyLock::new(|| record(DATA, &[0x55; MAX_RECORD]).repeat(RECORDS_PER_WRITE));

fn record(kind: u8, payload: &[u8]) -> Vec<u8> {
    [
        &[kind, 3, 3],
        &(payload.len() as u16).to_be_bytes()[..],
        payload,
    ]
    .concat()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Route {
    pub name: String,
    pub via: Via,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Via {
    /// The name's own address, as this resolver gives it.
    Resolver(SocketAddr),
    SniProxy(SocketAddr),
    ConnectProxy(SocketAddr),
}

pub struct Dialler {
    address: SocketAddr,
    connect: Option<String>,
    hello: Vec<u8>,
}

impl Route {
    pub fn new(name: &str, via: Via) -> Self {
        let name = name.to_owned();
        Self { name, via }
    }

    pub fn prepare(&self, port: u16) -> io::Result<Dialler> {
        let target = format!("{}:{port}", self.name);
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n");
        let (address, connect) = match self.via {
            Via::Resolver(server) => {
                let address = dns::Client::new(server)?.ask(&dns::query(&self.name))?;
                ((address, port).into(), None)
            }
            Via::SniProxy(proxy) => (proxy, None),
            Via::ConnectProxy(proxy) => (proxy, Some(request)),
        };
        Ok(Dialler {
            address,
            connect,
            hello: client_hello(&self.name).map_err(io::Error::other)?,
        })
    }
}

pub fn client_config(roots: RootCertStore) -> Result<ClientConfig, rustls::Error> {
    let mut provider = crate::lab::provider();
    provider.kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    Ok(ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

fn client_hello(name: &str) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
    let config = client_config(RootCertStore::empty())?;
    let mut hello = Vec::new();
    ClientConnection::new(Arc::new(config), name.to_owned().try_into()?)?.write_tls(&mut hello)?;
    Ok(hello)
}

impl Dialler {
    /// Mbit/s.
    pub fn download(&self, time: Duration) -> io::Result<u64> {
        let stream = self.open(SEND_FOR_EVER)?;
        let rate = download(&stream, time)?;
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        Ok(rate)
    }

    /// Mbit/s.
    pub fn upload(&self, time: Duration) -> io::Result<u64> {
        let mut stream = self.open(TAKE_FOR_EVER)?;
        let (start, mut bytes) = (Instant::now(), 0);
        while start.elapsed() < time {
            stream.write_all(&BULK)?;
            bytes += BULK.len() as u64;
        }
        // The server's close shows that all of it has arrived.
        stream.shutdown(std::net::Shutdown::Write)?;
        io::copy(&mut stream, &mut io::sink())?;
        Ok(per_second(bytes * 8, start) / 1_000_000)
    }

    /// Connections a second, each with a request, its reply and the server's close.
    pub fn connect_for(&self, time: Duration) -> io::Result<u64> {
        let start = Instant::now();
        let client = || {
            let mut count = 0;
            while count == 0 || start.elapsed() < time {
                let mut stream = self.open(REPLY_AND_CLOSE)?;
                expect(&mut stream, &REPLY_AND_CLOSE)?;
                if stream.read(&mut [0])? != 0 {
                    return Err(io::Error::other("a reply was too long"));
                }
                count += 1;
            }
            Ok(count)
        };
        let counts = thread::scope(|scope| {
            [(); CLIENTS]
                .map(|()| scope.spawn(client))
                .map(|it| it.join().expect("no client panics"))
        });
        Ok(per_second(
            counts.into_iter().sum::<io::Result<u64>>()?,
            start,
        ))
    }

    pub fn idle(&self) -> io::Result<TcpStream> {
        let mut stream = self.open(REPLY_AND_WAIT)?;
        expect(&mut stream, &REPLY_AND_WAIT)?;
        // A reset at the end leaves nothing for fence to deliver before it exits.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        Ok(stream)
    }

    pub fn connect(&self) -> io::Result<TcpStream> {
        let mut stream = dial(self.address)?;
        if let Some(connect) = &self.connect {
            stream.write_all(connect.as_bytes())?;
            let mut head = [0; 512];
            let length = stream.read(&mut head)?;
            if !head.starts_with(b"HTTP/1.1 200") || !head[..length].ends_with(b"\r\n\r\n") {
                return Err(io::Error::other("the proxy refused a CONNECT"));
            }
        }
        Ok(stream)
    }

    fn open(&self, request: [u8; 6]) -> io::Result<TcpStream> {
        let mut stream = self.connect()?;
        stream.write_all(&self.hello)?;
        expect(&mut stream, &SERVER_HELLO)?;
        stream.write_all(&request)?;
        Ok(stream)
    }
}

/// Returns once the server on the opaque port has spoken.
pub fn greeted(address: Ipv4Addr) -> io::Result<()> {
    dial((address, OPAQUE_PORT).into())?.read_exact(&mut [0])
}

fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn expect(stream: &mut TcpStream, wanted: &[u8]) -> io::Result<()> {
    let found = &mut [0; 64][..wanted.len()];
    stream.read_exact(found)?;
    match found == wanted {
        true => Ok(()),
        false => Err(io::Error::other("a reply was not the server's")),
    }
}

pub async fn serve_opaque(mut stream: tokio::net::TcpStream) -> io::Result<()> {
    stream.write_all(&[1]).await
}

pub async fn serve_tls(mut stream: tokio::net::TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut hello = Vec::with_capacity(MAX_HELLO);
    while !matches!(hello[..], [_, _, _, high, low, ref rest @ ..] if rest.len() >= u16::from_be_bytes([high, low]).into())
    {
        if hello.len() >= MAX_HELLO || stream.read_buf(&mut hello).await? == 0 {
            return Ok(());
        }
    }
    drop(hello);
    stream.write_all(&SERVER_HELLO).await?;
    let mut request = [0; 6];
    stream.read_exact(&mut request).await?;
    if request == SEND_FOR_EVER {
        loop {
            stream.write_all(&BULK).await?;
        }
    } else if request == TAKE_FOR_EVER {
        let mut stream = tokio::io::BufReader::with_capacity(BULK.len(), stream);
        return tokio::io::copy_buf(&mut stream, &mut tokio::io::sink())
            .await
            .map(drop);
    }
    stream.write_all(&request).await?;
    if request == REPLY_AND_WAIT {
        stream.read_u8().await?;
    }
    Ok(())
}

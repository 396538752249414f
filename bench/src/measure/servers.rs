//! The bench's internet. Unlike the lab's own servers these record nothing, for speed.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::thread;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::lab::{Handshake, Lab, Side};
use crate::load::streams::{OPAQUE_PORT, TLS_PORT, serve_opaque, serve_tls};
use crate::load::{dns, https};

/// The upstream resolver. In a sandbox, fence answers at this address as at any other.
pub const UPSTREAM: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(198, 51, 100, 54), 53));

/// They stop when this is dropped.
pub struct Servers {
    _stop: oneshot::Sender<()>,
}

impl Servers {
    pub fn start(lab: &Lab) -> io::Result<Self> {
        lab.set_resolv_conf(&format!("nameserver {}\n", UPSTREAM.ip()))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listen = |port| {
            let listener = lab.listen(Side::Internet, port)?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let resolver = lab.within(Side::Internet, || UdpSocket::bind(UPSTREAM))?;
        resolver.set_nonblocking(true)?;
        {
            let _inside = runtime.enter();
            tokio::spawn(resolve(resolver.try_into()?));
            tokio::spawn(accept(listen(TLS_PORT)?, serve_tls));
            tokio::spawn(accept(listen(OPAQUE_PORT)?, serve_opaque));
            let tls = lab.ca().server_config(Handshake::Direct)?;
            tokio::spawn(accept(listen(https::PORT)?, move |it| {
                https::serve(it, tls.clone())
            }));
        }
        let (stop, stopped) = oneshot::channel();
        thread::Builder::new().spawn(move || runtime.block_on(stopped))?;
        Ok(Self { _stop: stop })
    }
}

async fn resolve(socket: tokio::net::UdpSocket) -> io::Result<()> {
    let mut query = [0; dns::MAX_MESSAGE];
    loop {
        let (length, client) = socket.recv_from(&mut query).await?;
        if let Some(answer) = dns::answer(&query[..length]) {
            socket.send_to(&answer, client).await?;
        }
    }
}

async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F) -> io::Result<()>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        tokio::spawn(serve(listener.accept().await?.0));
    }
}

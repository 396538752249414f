//! Connects out, and only to a `Dial`. Nothing else in fence opens a socket for the sandbox.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use fence_core::judge::Dial;
use fence_core::proxy::is_synthetic;
use fence_core::verdict::Via;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive, Type};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::timeout;

use super::{Forwarder, Upstream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an address may be silent before the next is tried beside it.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES_TRIED: usize = 8;
pub const KEEPALIVE: Duration = Duration::from_secs(60);

impl Upstream {
    /// `first` and `more` are for one destination. What the proxy fails to reach is not tried directly.
    pub async fn dial(
        &self,
        via: Via,
        first: Vec<Dial>,
        more: impl Future<Output = Vec<Dial>>,
    ) -> io::Result<(Dial, TcpStream, Option<Forwarder>)> {
        if let (Some(dial), Some(proxies)) = (first.first(), &self.proxies)
            && dial.is_proxied()
        {
            let proxy = proxies.for_stream(via, dial.target().port());
            let connect = |proxy| self.connect(proxy, false);
            let reach =
                |addresses| async { Ok(race(addresses, async { Vec::new() }, connect).await?.1) };
            let (server, forwarder) = self.through(proxy, dial, via, reach).await?;
            return Ok((dial.clone(), server, forwarder));
        }
        let directly = |dial: Dial| async move {
            // The address guard lets a synthetic address pass, and only a proxy may be asked for one.
            if self.proxies.is_some() && is_synthetic(dial.target().ip()) {
                let reserved = "behind a proxy, fence keeps 198.19.0.0/16 for itself";
                return Err(io::Error::other(reserved));
            }
            (self.connect(dial.target(), matches!(via, Via::Tls | Via::Http))).await
        };
        let (dial, server) = race(first, more, directly).await?;
        Ok((dial, server, None))
    }

    pub fn dial_udp(&self, dial: &Dial) -> io::Result<UdpSocket> {
        let socket = self.sockets.open(dial.target(), Type::DGRAM)?;
        socket.connect(&dial.target().into())?;
        UdpSocket::from_std(socket.into())
    }

    async fn connect(&self, target: SocketAddr, has_bytes_ready: bool) -> io::Result<TcpStream> {
        let socket = self.sockets.open(target, Type::STREAM)?;
        // The sender has chosen its segments already; holding them again only adds delay.
        socket.set_tcp_nodelay(true)?;
        if has_bytes_ready {
            // They will carry the handshake's last ACK, which saves a packet.
            socket.set_tcp_quickack(false)?;
        }
        let socket = TcpSocket::from_std_stream(socket.into());
        let server = timeout(CONNECT_TIMEOUT, socket.connect(target)).await??;
        // The client's own keep-alives end at the gate, and a NAT forgets a silent stream.
        SockRef::from(&server).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        Ok(server)
    }
}

/// Dials `first` in turn and then `more`, starting the next when one fails or is slow.
async fn race<T: Clone, F: Future<Output = io::Result<TcpStream>>>(
    first: Vec<T>,
    more: impl Future<Output = Vec<T>>,
    connect: impl Fn(T) -> F,
) -> io::Result<(T, TcpStream)> {
    let later = futures_util::stream::once(more).flat_map(futures_util::stream::iter);
    let waiting = futures_util::stream::iter(first)
        .chain(later)
        .take(MAX_ADDRESSES_TRIED);
    let mut waiting = std::pin::pin!(waiting);
    let mut dialling = FuturesUnordered::new();
    let (mut next_is_due, mut exhausted) = (true, false);
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    while !(exhausted && dialling.is_empty()) {
        tokio::select! {
            target = waiting.next(), if next_is_due && !exhausted => {
                exhausted = target.is_none();
                if let Some(target) = target {
                    let connecting = connect(target.clone());
                    dialling.push(async { connecting.await.map(|server| (target, server)) });
                }
                next_is_due = false;
            }
            Some(outcome) = dialling.next() => match outcome {
                Ok(connected) => return Ok(connected),
                Err(error) => (failure, next_is_due) = (error, true),
            },
            () = tokio::time::sleep(NEXT_ADDRESS_AFTER), if !next_is_due => next_is_due = true,
        }
    }
    Err(failure)
}

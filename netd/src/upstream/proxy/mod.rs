//! The way out through a company proxy. The policy has spoken before anything here runs.

mod connect;
mod forward;
mod socks;
mod synthetic;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use fence_core::judge::Dial;
use fence_core::policy::LOCALHOST;
use fence_core::proxy::{Dialect, Endpoint, Proxy};
use fence_core::verdict::Via;
use tokio::net::TcpStream;

pub use self::forward::Forwarder;
pub use self::synthetic::SyntheticAddresses;
use super::Upstream;
use crate::runtime::lock;

/// For the proxy's answer, which waits for its own dial.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

const MAX_UNTUNNELLED: usize = 4096;

impl Upstream {
    /// A stream to the destination, or to the proxy itself if there is a `Forwarder`.
    pub(super) async fn through<F: Future<Output = io::Result<TcpStream>>>(
        &self,
        proxy: &Proxy,
        dial: &Dial,
        via: Via,
        connect: impl Fn(Vec<SocketAddr>) -> F,
    ) -> io::Result<(TcpStream, Option<Forwarder>)> {
        let target = match dial.name() {
            Some(name) => Endpoint::Name(name.clone(), dial.target().port()),
            None => Endpoint::Address(dial.target()),
        };
        let reach = || async {
            let addresses = self.addresses_of(&proxy.at).await?;
            let stream = connect(addresses).await;
            stream.map_err(|error| io::Error::other(format!("does not answer: {error}")))
        };
        let opened = async {
            let untunnelled = &self.untunnelled;
            let mut stream = reach().await?;
            if proxy.dialect == Dialect::Socks5 {
                socks::tunnel(&mut stream, proxy, &target).await?;
                return Ok((stream, None));
            }
            // A tunnel comes first: in one, the sandbox's bytes never meet the credentials.
            if via != Via::Http || !lock(untunnelled).contains(&target.to_string()) {
                let reply = connect::tunnel(&mut stream, proxy, &target).await?;
                if reply.is_success() {
                    return Ok((stream, None));
                }
                if via != Via::Http || !reply.refuses_tunnels() {
                    return Err(io::Error::other(reply.explain(proxy, &target)));
                }
                if lock(untunnelled).len() < MAX_UNTUNNELLED {
                    lock(untunnelled).insert(target.to_string());
                }
                stream = reach().await?;
            }
            Ok((stream, Some(Forwarder::new(proxy.clone(), target.clone()))))
        };
        let late = |_| Err(io::Error::other("did not answer within 60 s"));
        let opened = tokio::time::timeout(HANDSHAKE_TIMEOUT, opened).await;
        opened.unwrap_or_else(late).map_err(|error: io::Error| {
            let cause = match error.kind() {
                io::ErrorKind::Other => error.to_string(),
                _ => format!("closed the connection ({error}); check its scheme and port"),
            };
            io::Error::other(format!("the proxy {proxy} {cause}"))
        })
    }

    async fn addresses_of(&self, at: &Endpoint) -> io::Result<Vec<SocketAddr>> {
        let found = match at {
            Endpoint::Address(address) => vec![address.ip()],
            _ if at.is_loopback() => LOCALHOST.into(),
            Endpoint::Name(name, _) => self.resolver.resolve_proxy(name).await,
        };
        if found.is_empty() {
            return Err(io::Error::other(
                "has no address; check its name, or pass --proxy none",
            ));
        }
        let is_local = |ip: &IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
        // With a link that is the command's loopback, where it could listen for the password.
        if self.sockets.is_attached() && found.iter().any(is_local) {
            return Err(io::Error::other("is on the container's own loopback"));
        }
        Ok(found.into_iter().map(|ip| (ip, at.port()).into()).collect())
    }
}

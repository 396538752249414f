//! `--publish`: carries connections from a listener on the host to the sandbox's loopback.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use fence_core::policy::LOCALHOST;
use fence_protocol::channel::Channel;
use fence_protocol::process_lookup::SocketWanted;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Gate;
use super::stream::{self, Traffic};
use crate::runtime::accept_each;

/// For a server whose queue is full.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Has init open sockets in the sandbox, which netd cannot enter. It asks for one at a time.
#[derive(Clone)]
pub struct Inside(Arc<Mutex<Channel<SocketWanted, ()>>>);

impl Inside {
    /// Also returns init's end of the connection.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        Channel::pair().map(|(init, theirs)| (Self(Arc::new(Mutex::new(init))), theirs))
    }

    async fn connect(&self, target: SocketAddr) -> Option<TcpStream> {
        let ipv6 = target.is_ipv6();
        let init = self.0.clone().lock_owned().await;
        let given = spawn_blocking(move || {
            (init.send(&SocketWanted { ipv6 })).and_then(|()| init.recv_with())
        });
        let ((), mut sockets) = given.await.ok()?.ok()?;
        let socket = TcpSocket::from_std_stream(sockets.pop()?.into());
        socket.connect(target).await.ok()
    }
}

impl Gate {
    pub fn publish(&self, listener: OwnedFd, port: u16) -> io::Result<()> {
        let gate = self.clone();
        accept_each(listener, move |client| {
            _ = tokio::spawn(gate.clone().let_in(client, port))
        })
    }

    async fn let_in(self, client: TcpStream, port: u16) {
        let Some(entry) = self.open.enter() else {
            return stream::reset(client);
        };
        let carry = async {
            let either = async {
                for addr in LOCALHOST {
                    if let Some(server) = self.inside.connect((addr, port).into()).await {
                        return Some(server);
                    }
                }
                None
            };
            let Ok(Some(server)) = timeout(CONNECT_TIMEOUT, either).await else {
                self.state.events.notify(format!(
                    "a connection came for the published port {port}, and nothing in the sandbox took it"
                ));
                return stream::reset(client);
            };
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            // The host's end takes the server's part, so that a last reply outlives the command.
            let traffic = Arc::<Traffic>::default();
            entry.connected(&client, traffic.clone());
            stream::relay(server, client, traffic, &self.pipes).await;
        };
        tokio::select! {
            biased;
            () = entry.cut.notified() => {}
            () = carry => {}
        }
    }
}

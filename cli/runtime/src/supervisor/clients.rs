//! The supervisor's socket, for `fence exec`, `resume` and `publish`. Each client has a thread, so
//! the supervisor waits for none of them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use fence_config::failure::Failure;
use fence_config::spec::Publish;
use fence_protocol::Request;
use fence_protocol::handover::ToInit;
use fence_protocol::supervisor::{SOCKET_NAME, ToClient, ToSupervisor, VERSION};

use crate::backend::Init;
use crate::console::{Connection, Console};
use crate::messages;
use crate::netd::Requests;
use crate::state::LiveRecord;
use crate::sys::signals::spawn_with_signals_blocked;
use crate::sys::worker::lock;
use crate::sys::{files, network, peer};

pub struct Clients {
    listener: UnixListener,
    offer: Arc<Offer>,
}

/// What a client can have of the run.
pub struct Offer {
    /// None if no descriptor can be passed to the sandbox, since it is on another kernel.
    pub sandbox: Option<(Init, Requests)>,
    pub console: Option<Arc<Console>>,
    pub record: LiveRecord,
    /// Held while a port is counted and added.
    pub publishing: Mutex<()>,
}

impl Clients {
    pub fn listen(scratch: &Path, offer: Offer) -> io::Result<Self> {
        let listener = files::listen(scratch, SOCKET_NAME)?;
        listener.set_nonblocking(true)?;
        let offer = Arc::new(offer);
        Ok(Self { listener, offer })
    }

    /// A client that cannot be served finds its connection closed.
    pub fn accept(&self) {
        if let Ok((client, _)) = self.listener.accept() {
            let offer = self.offer.clone();
            let _ = spawn_with_signals_blocked(move || _ = offer.serve(client));
        }
    }
}

impl AsFd for Clients {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Offer {
    fn serve(&self, client: UnixStream) -> io::Result<()> {
        if !peer::is_beside_us(&client) {
            return Ok(());
        }
        client.set_nonblocking(false)?;
        let client = Connection::new(client);
        client.send(&ToClient::Greeting { version: VERSION })?;
        let terminal = self.console.as_ref().filter(|it| it.has_terminal());
        let refusal = match (client.recv()?, &self.sandbox, terminal) {
            (ToSupervisor::Exec, Some((init, _)), _) => {
                client.send(&ToClient::Accepted)?;
                return init.send_with(&ToInit::Client, &[client.as_fd()]);
            }
            (ToSupervisor::Publish(text), Some((_, netd)), _) => match self.publish(&text, netd) {
                Ok(url) => return client.send(&ToClient::Published { url }),
                Err(failure) => failure,
            },
            (ToSupervisor::Exec, None, _) => Failure::usage(
                "fence exec does not work with a remote engine\n`fence shell` opens a new sandbox with the same settings",
            ),
            (ToSupervisor::Publish(_), None, _) => Failure::usage(
                "fence publish does not work with a remote engine\nstart the run with --publish",
            ),
            (ToSupervisor::Resume(size), _, Some(console)) => {
                client.send(&ToClient::Accepted)?;
                return console.serve(client, size);
            }
            (ToSupervisor::Resume(_), _, None) => return client.send(&ToClient::NoTerminal),
            (ToSupervisor::Keys(_) | ToSupervisor::Resize(_), ..) => return Ok(()),
        };
        let (code, message) = (refusal.code, refusal.to_string());
        client.send(&ToClient::Refused { code, message })
    }

    fn publish(&self, text: &str, netd: &Requests) -> Result<String, Failure> {
        let wanted = Publish::parse(text).map_err(Failure::usage)?;
        let _alone = lock(&self.publishing);
        let earlier = self.record.get().published.len();
        let (publish, listeners) = network::listen(wanted, earlier)?;
        for listener in listeners {
            netd.send_with(Request::Listener { port: publish.port }, Some(listener));
        }
        self.record.update(|it| it.published.push(publish.into()));
        publish.warning().iter().for_each(messages::warn);
        Ok(publish.url())
    }
}

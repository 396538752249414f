//! The open connections: counts them, cuts those that a new rule denies, and
//! sees the rest out when the command has ended.
//!
//! A program may write and exit at once, trusting its kernel to deliver. Here
//! those bytes are still on their way through the gate. They are safe once the
//! relay has passed the FIN on, which the server-side socket's state shows.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fence_core::judge::Dial;
use fence_core::verdict::Reason;
use tokio::sync::Notify;
use tokio::task::yield_now;

use super::stream::Traffic;
use super::tcp;
use crate::runtime::{catch_up, lock};

const MAX_CONNECTIONS: usize = 16_384;
/// Kept from connections, for look-ups, pipes and the control socket.
const SPARE_DESCRIPTORS: u64 = 1024;
/// At the exit: how long a dial may take, a server may take nothing, and all of it may last.
const WAIT_FOR_DIAL: Duration = Duration::from_secs(1);
const WAIT_FOR_PROGRESS: Duration = Duration::from_secs(10);
const WAIT_IN_ALL: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(1);

pub struct OpenConnections(Mutex<Table>);

#[derive(Default)]
struct Table {
    most: usize,
    last_id: u64,
    /// Those with no server, which give way when the table is full.
    unsettled: BTreeSet<u64>,
    open: HashMap<u64, (Arc<Notify>, Option<Server>)>,
}

struct Server {
    /// A number, not a copy: a copy would keep the socket open past its relay's close.
    socket: RawFd,
    traffic: Arc<Traffic>,
}

pub struct Entry<'a> {
    open: &'a OpenConnections,
    id: u64,
    pub cut: Arc<Notify>,
}

impl OpenConnections {
    pub fn new(descriptor_limit: u64) -> Self {
        let usable = descriptor_limit - SPARE_DESCRIPTORS.min(descriptor_limit / 2);
        Self(Mutex::new(Table {
            most: (usable / 2).min(MAX_CONNECTIONS as u64) as usize,
            ..Table::default()
        }))
    }

    pub fn too_many(&self) -> Reason {
        Reason::Limit(match lock(&self.0).most {
            MAX_CONNECTIONS => "the sandbox has 16,384 connections open",
            _ => {
                "the sandbox has as many connections open as fence's limit on open files allows (ulimit -Hn)"
            }
        })
    }

    pub fn enter(&self) -> Option<Entry<'_>> {
        let table = &mut *lock(&self.0);
        if table.open.len() >= table.most {
            let (cut, _) = table.open.remove(&table.unsettled.pop_first()?)?;
            cut.notify_one();
        }
        table.last_id += 1;
        table.unsettled.insert(table.last_id);
        let cut = Arc::new(Notify::new());
        table.open.insert(table.last_id, (cut.clone(), None));
        Some(Entry {
            open: self,
            id: table.last_id,
            cut,
        })
    }

    /// Those that have a server which a rule let them reach.
    pub fn each_dialled(&self, mut visit: impl FnMut(&Dial, &Traffic)) {
        for server in lock(&self.0).open.values().flat_map(|(_, server)| server) {
            (server.traffic.dial().iter()).for_each(|dial| visit(dial, &server.traffic));
        }
    }

    /// Returns how many there were, once they have ended.
    pub async fn cut(&self, is_due: impl Fn(&Dial) -> bool) -> usize {
        self.cut_where(|server| server.and_then(|it| it.traffic.dial()).is_some_and(&is_due))
            .await
    }

    /// Returns how many were cut short with the command's data still on its way.
    pub async fn drain(&self) -> usize {
        let start = Instant::now();
        let (mut moved, mut sent) = (start, 0);
        // First, so that what is still in the listeners' queues is accepted.
        catch_up().await;
        loop {
            // Nobody is left to read a reply.
            self.cut_where(|server| server.is_some_and(Server::has_sent_all))
                .await;
            let (open, dialled, sent_now) = self.progress();
            if std::mem::replace(&mut sent, sent_now) != sent_now {
                moved = Instant::now();
            }
            let wait = if dialled > 0 {
                WAIT_FOR_PROGRESS
            } else {
                WAIT_FOR_DIAL
            };
            if open == 0 || moved.elapsed() >= wait || start.elapsed() >= WAIT_IN_ALL {
                self.cut_where(|_| true).await;
                return dialled;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn progress(&self) -> (usize, usize, u64) {
        let table = lock(&self.0);
        let servers = table.open.values().flat_map(|(_, server)| server);
        let sent = servers.clone().map(|server| server.traffic.totals().0);
        (table.open.len(), servers.count(), sent.sum())
    }

    async fn cut_where(&self, is_due: impl Fn(Option<&Server>) -> bool) -> usize {
        let mut due = Vec::new();
        for (id, (cut, server)) in &lock(&self.0).open {
            if is_due(server.as_ref()) {
                cut.notify_one();
                due.push(*id);
            }
        }
        for id in &due {
            while lock(&self.0).open.contains_key(id) {
                yield_now().await;
            }
        }
        due.len()
    }
}

impl Server {
    /// A datagram leaves as it comes.
    fn has_sent_all(&self) -> bool {
        self.traffic.dial().is_some_and(|dial| dial.is_udp()) || tcp::has_sent_fin(self.socket)
    }
}

impl Entry<'_> {
    pub fn connected(&self, server: &impl AsRawFd, traffic: Arc<Traffic>) {
        let server = Server {
            socket: server.as_raw_fd(),
            traffic,
        };
        self.set(Some(server));
    }

    /// For when the connection moves on from its server, and that socket's number is free.
    pub fn disconnected(&self) {
        self.set(None);
    }

    /// Whether it was cut to make room for a newer connection.
    pub fn was_evicted(&self) -> bool {
        !lock(&self.open.0).open.contains_key(&self.id)
    }

    fn set(&self, server: Option<Server>) {
        let table = &mut *lock(&self.open.0);
        if let Some((_, own)) = table.open.get_mut(&self.id) {
            match server {
                Some(_) => table.unsettled.remove(&self.id),
                None => table.unsettled.insert(self.id),
            };
            *own = server;
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let table = &mut *lock(&self.open.0);
        table.open.remove(&self.id);
        table.unsettled.remove(&self.id);
    }
}

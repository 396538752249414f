//! Asks init which program is behind a socket, and has it told of a refusal.
//! Every wait here is bounded, and no verdict depends on the answer.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fence_core::name::Name;
use fence_core::policy::LOCALHOST;
use fence_core::text::printable;
use fence_protocol::channel::Channel;
use fence_protocol::process_lookup::{Finding, Flow, Process, ProcessLookup, Subject};
use futures_util::future::join_all;
use tokio::io::Interest;
use tokio::sync::{mpsc, oneshot};

use super::Events;
use super::rate::RateLimit;
use crate::runtime::lock;

const MAX_QUEUED: usize = 1024;
const TIMEOUT: Duration = Duration::from_millis(500);
/// Each look-up reads /proc. A flood goes unnamed, and at full speed.
const ALLOWED_A_SECOND: u32 = 50;
const REFUSED_A_SECOND: u32 = 200;
/// A look-up that costs this much has met a huge table of descriptors, and a connection waited for it.
const SLOW: Duration = Duration::from_millis(5);
/// Allowed traffic then goes unnamed for this many times as long.
const REST: u32 = 10;
/// Ports that are checked for a listener at once. A rule may have every port.
const MAX_PORTS: usize = 100;
const MAX_REMEMBERED: usize = 16_384;

type Queued = (ProcessLookup, oneshot::Sender<Finding>);

pub struct Processes {
    queue: mpsc::Sender<Queued>,
    /// None when every program is to be named.
    allowed: Option<Mutex<RateLimit>>,
    refused: Mutex<RateLimit>,
    rest_until: Arc<Mutex<Instant>>,
    memory: Mutex<Memory>,
    /// Counts those who wait for a finding.
    waiting: Arc<()>,
}

#[derive(Default)]
struct Memory {
    /// Who last looked each name up.
    askers: HashMap<Name, Process>,
    /// The name under which each process last got each address.
    names: HashMap<(i32, IpAddr), Name>,
}

pub fn program_name(process: Option<&Process>) -> Option<String> {
    process.map(|process| printable(&process.name))
}

impl Processes {
    /// Call it in the runtime. Also returns init's end of the connection.
    pub fn start(name_every_program: bool, events: &Events) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (init, theirs) = (Channel::new(ours.try_clone()?), theirs.into());
        let (queue, lookups) = mpsc::channel(MAX_QUEUED);
        let rest_until = Arc::new(Mutex::new(Instant::now()));
        let readiness = tokio::net::UnixStream::from_std(ours)?;
        let (rest, notices) = (rest_until.clone(), events.notices.clone());
        tokio::spawn(async move {
            if let Err(error) = ask_in_turn(&init, readiness, lookups, rest).await
                && !init.is_closed()
            {
                notices.warn(format!(
                    "fence can no longer tell which program made a connection ({error}); the policy is still enforced"
                ));
            }
        });
        let allowed = (!name_every_program).then(|| Mutex::new(RateLimit::new(ALLOWED_A_SECOND)));
        Ok((
            Self {
                queue,
                allowed,
                refused: Mutex::new(RateLimit::new(REFUSED_A_SECOND)),
                rest_until,
                memory: Mutex::default(),
                waiting: Arc::default(),
            },
            theirs,
        ))
    }

    /// The look-up starts at once, so it can run beside a DNS query or a dial.
    pub fn identify(&self, flow: Flow) -> impl Future<Output = Option<Process>> + use<> {
        let wanted = self
            .allowed
            .as_ref()
            .is_none_or(|budget| *lock(&self.rest_until) <= Instant::now() && lock(budget).spend());
        let finding = self.look_up(wanted, Subject::Socket(flow), None);
        async { finding.await.process }
    }

    /// For a refusal. With a line, ends once the process has it.
    pub fn tell(
        &self,
        about: Subject,
        line: Option<String>,
    ) -> impl Future<Output = Finding> + use<> {
        self.look_up(lock(&self.refused).spend(), about, line)
    }

    /// As `tell`, for a line that depends on the program's name.
    pub async fn tell_by_name(&self, flow: Flow, line: impl FnOnce(String) -> String) -> Finding {
        let found = self.tell(Subject::Socket(flow), None).await;
        let Some(program) = program_name(found.process.as_ref()) else {
            return found;
        };
        let told = self.look_up(true, Subject::Socket(flow), Some(line(program)));
        let shown = told.await.shown;
        Finding { shown, ..found }
    }

    /// For a refusal that the process is not yet to be told of.
    pub async fn name_refused(&self, flow: Flow) -> Option<String> {
        let finding = self.tell(Subject::Socket(flow), None).await;
        program_name(finding.process.as_ref())
    }

    /// Those of `ports` that a process listens on at the sandbox's loopback.
    pub async fn listening(&self, ports: BTreeSet<u16>) -> Vec<u16> {
        let check = |port: u16| async move {
            // Asked for a connection that does not exist, the kernel gives the socket that would take it.
            let findings = LOCALHOST.map(|addr| {
                let (local, remote) = ((addr, port).into(), (addr, 0).into());
                self.look_up(
                    true,
                    Subject::Socket(Flow {
                        udp: false,
                        local,
                        remote,
                    }),
                    None,
                )
            });
            let findings = join_all(findings).await;
            findings
                .iter()
                .any(|it| it.process.is_some())
                .then_some(port)
        };
        let checked = join_all(ports.into_iter().take(MAX_PORTS).map(check)).await;
        checked.into_iter().flatten().collect()
    }

    fn look_up(
        &self,
        wanted: bool,
        about: Subject,
        line: Option<String>,
    ) -> impl Future<Output = Finding> + use<> {
        let asked = wanted.then(|| {
            let (reply, finding) = oneshot::channel();
            let _ = self.queue.try_send((ProcessLookup { about, line }, reply));
            (finding, self.waiting.clone())
        });
        async {
            let Some((finding, _waiting)) = asked else {
                return Finding::default();
            };
            match Box::pin(tokio::time::timeout(TIMEOUT, finding)).await {
                Ok(Ok(finding)) => finding,
                _ => Finding::default(),
            }
        }
    }

    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.waiting) > 1
    }

    pub fn remember(
        &self,
        process: &Process,
        name: &Name,
        addresses: impl Iterator<Item = IpAddr>,
    ) {
        let mut memory = lock(&self.memory);
        if memory.askers.len() + memory.names.len() > MAX_REMEMBERED {
            *memory = Memory::default();
        }
        memory.askers.insert(name.clone(), process.clone());
        memory
            .names
            .extend(addresses.map(|addr| ((process.pid, addr), name.clone())));
    }

    pub fn last_asker(&self, name: &Name) -> Option<Process> {
        lock(&self.memory).askers.get(name).cloned()
    }

    pub fn name_used_by(&self, process: &Process, addr: IpAddr) -> Option<Name> {
        lock(&self.memory).names.get(&(process.pid, addr)).cloned()
    }
}

/// One small message is under way at a time, so each is written and read whole. If init breaks that
/// rule, programs go unnamed, and netd does not wait.
async fn ask_in_turn(
    init: &Channel<ProcessLookup, Finding>,
    readiness: tokio::net::UnixStream,
    mut lookups: mpsc::Receiver<Queued>,
    rest_until: Arc<Mutex<Instant>>,
) -> io::Result<()> {
    while let Some((lookup, reply)) = lookups.recv().await {
        if reply.is_closed() {
            continue;
        }
        init.send(&lookup)?;
        let finding = readiness
            .async_io(Interest::READABLE, || init.recv())
            .await?;
        if finding.cost >= SLOW {
            *lock(&rest_until) = Instant::now() + finding.cost.min(TIMEOUT) * REST;
        }
        let _ = reply.send(finding);
    }
    Ok(())
}

//! The namespace helper: it holds the table in a namespace that has a link, writes netd's set elements and
//! marks netd's sockets. It reads nothing from the network, and its end changes no rule.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};

use fence_config::failure::Failure;
use fence_core::ruleset::{CAPTURE_MARK, GATE_PORT, LOG_GROUP};
use fence_init::capabilities;
use fence_init::nfnetlink::Rejected;
use fence_init::sockets::{self, Sockets};
use fence_netd::{SocketWanted, Table};
use fence_protocol::channel::{Channel, retry};
use fence_protocol::handover::{FromNetd, SetEdit, ToNetd};
use fence_protocol::{Context, StepError};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::{CloneFlags, setns};

use super::steering;
use super::{Report, Request};
use crate::backend::NETWORK;
use crate::sys::worker::lock;

/// How often the table is looked for. Before Linux 6.9, an administrator can flush it.
const CHECK_EVERY_MS: u8 = 250;
/// The kernel shows this setting in its first namespace alone.
const ONLY_ON_THE_HOST: &str = "/proc/sys/net/core/netdev_max_backlog";
/// A host that is itself a container has no such sign, but has its engine's bridge.
const ENGINE_BRIDGES: [&str; 4] = ["docker0", "podman0", "cni-podman0", "cni0"];
const NEEDED: &str = "fence needs the capabilities NET_ADMIN, NET_RAW and NET_BIND_SERVICE there, which in a container means being root";

type Cli = Channel<Report, Request>;
/// One request at a time, since each reads all the replies that wait.
type Shared = Arc<Mutex<Table>>;

/// The namespace helper's `main`.
pub fn serve(socket: Option<&Path>) -> Result<u8, Failure> {
    let _ = nix::sys::prctl::set_name(c"fence-keeper");
    let cli = match socket {
        Some(path) => UnixStream::connect(path).map(Cli::new),
        None => io::stdin().as_fd().try_clone_to_owned().map(Cli::new),
    };
    let cli = cli.context("reaching fence").map_err(Failure::other)?;
    if let Err(cause) = handle(&cli) {
        cli.send(&Err(cause.to_string()))
            .map_err(|_| Failure::other(cause))?;
    }
    Ok(0)
}

fn handle(cli: &Cli) -> Result<(), StepError> {
    let (request, passed) = cli.recv_with().context("waiting for a request")?;
    let mut passed = passed.into_iter();
    match request {
        Request::Raise { inbound } => {
            let netd = passed
                .next()
                .ok_or("the namespace helper was given no netd")?;
            enter(passed.next())?;
            keep(cli, netd, &inbound)
        }
        Request::Lift => {
            enter(passed.next())?;
            let lifted = lift()?;
            cli.send(&Ok(lifted)).context("answering fence")
        }
    }
}

fn enter(namespace: Option<OwnedFd>) -> Result<(), StepError> {
    if let Some(namespace) = namespace {
        let join = || setns(&namespace, CloneFlags::CLONE_NEWNET);
        // Whoever made a user namespace has every capability once inside it.
        let as_its_owner = |_| {
            // SAFETY: the request takes no argument, and returns a new descriptor.
            let owner = unsafe {
                let owner = libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS);
                OwnedFd::from_raw_fd(Errno::result(owner)?)
            };
            setns(&owner, CloneFlags::CLONE_NEWUSER).and_then(|()| join())
        };
        join().or_else(as_its_owner).map_err(|_| {
            "you may not enter that network namespace\nrun fence as root, or as the user who made it"
        })?;
    }
    let has_bridge =
        (ENGINE_BRIDGES.iter()).any(|name| nix::net::if_::if_nametoindex(*name).is_ok());
    match has_bridge || Path::new(ONLY_ON_THE_HOST).exists() {
        true => Err(
            "that is the host's own network, and fence would cut off the whole machine\n\
                     give the container or pod a network of its own"
                .into(),
        ),
        false => Ok(()),
    }
}

/// The log's group has one reader, and joining it takes a capability, so it serves as a lock.
fn check_vacant(table: &Table) -> Result<(), StepError> {
    if table
        .exists()
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    {
        return Err(format!("fence may not change this network\n{NEEDED}").into());
    }
    match sockets::refusal_log(LOG_GROUP) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(format!(
            "another fence is live in this network, or some program reads NFLOG group {LOG_GROUP} there\n\
             end that one first; `fence ps` lists your own"
        ).into()),
        _ => Ok(()),
    }
}

fn open_table() -> Result<Table, StepError> {
    let table = Table(sockets::netfilter().context("opening nftables")?.into());
    check_vacant(&table).map(|()| table)
}

fn lift() -> Result<bool, StepError> {
    let was_there = open_table()?.delete().context("deleting fence's table")?;
    steering::remove(CAPTURE_MARK).map(|()| was_there)
}

fn keep(cli: &Cli, netd: OwnedFd, inbound: &[u16]) -> Result<(), StepError> {
    let table = open_table()?;
    // Before the rest, so that whatever fails from here on leaves the namespace shut.
    table.shut(inbound)?;
    hold(cli, netd, inbound, table)
        .map_err(|cause| format!("{cause}\nthe network stays shut until `fence detach`").into())
}

fn hold(cli: &Cli, netd: OwnedFd, inbound: &[u16], table: Table) -> Result<(), StepError> {
    let ipv6 = steering::add(CAPTURE_MARK)?;
    let sockets = Sockets::open(&NETWORK, ipv6).map_err(|cause| {
        format!(
            "{cause}\nport 53, and port {GATE_PORT} of the loopback, must be free, and {NEEDED}"
        )
    })?;
    capabilities::keep_only(capabilities::CapabilitySet::NET_ADMIN, false)
        .context("dropping capabilities")?;

    let table = Arc::new(Mutex::new(table));
    let for_sockets = netd.try_clone().context("copying a descriptor")?;
    hand_over(&Channel::new(netd), sockets, ipv6, &table)?;
    start(move || mark_sockets(&Channel::new(for_sockets)))?;
    cli.send(&Ok(true)).context("answering fence")?;

    let mut ended = [PollFd::new(cli.as_fd(), PollFlags::POLLIN)];
    while retry(|| poll(&mut ended, CHECK_EVERY_MS)) == Ok(0) {
        if !lock(&table).exists().context("looking for fence's table")? {
            lock(&table).shut(inbound)?;
            return Err(
                "something deleted fence's nftables table, so the network was open for a moment"
                    .into(),
            );
        }
    }
    Ok(())
}

/// As init does it.
fn hand_over(
    netd: &Channel<ToNetd, FromNetd>,
    sockets: Sockets,
    ipv6: bool,
    table: &Shared,
) -> Result<(), StepError> {
    (netd.send_with(&ToNetd::Sockets { ipv6 }, &sockets.all()))
        .context("handing sockets to netd")?;
    // They must close when netd ends, so that connections are then refused at once.
    drop(sockets);
    loop {
        let sent = match netd.recv().context("waiting for netd")? {
            FromNetd::Load(batches) => netd.send(&ToNetd::Loaded(lock(table).load(&batches))),
            FromNetd::Relay { .. } => {
                let (ours, theirs) = Channel::pair().context("connecting the set relay")?;
                let table = table.clone();
                start(move || write_sets(&ours, &table))?;
                netd.send_with(&ToNetd::Relaying, &[theirs.as_fd()])
            }
            // Its connection for process look-ups closes: the command's processes are out of sight.
            FromNetd::Ready => return Ok(()),
        };
        sent.context("answering netd")?;
    }
}

fn write_sets(netd: &Channel<Result<(), Rejected>, Vec<SetEdit>>, table: &Shared) {
    while let Ok(edits) = netd.recv() {
        let _ = netd.send(&lock(table).write(&edits));
    }
}

fn mark_sockets(netd: &Channel<Result<(), i32>, SocketWanted>) {
    while let Ok(wanted) = netd.recv() {
        let made = wanted.open_marked();
        if let Err(error) = made.and_then(|it| netd.send_with(&Ok(()), &[it.as_fd()])) {
            let _ = netd.send(&Err(error.raw_os_error().unwrap_or(libc::EIO)));
        }
    }
}

fn start(work: impl FnOnce() + Send + 'static) -> Result<(), StepError> {
    let started = std::thread::Builder::new().spawn(work);
    started.map(drop).context("starting a thread")
}

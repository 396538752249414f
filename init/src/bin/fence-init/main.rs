//! The sandbox's first process. It is static, so it runs in any image.

mod cgroups;
mod channels;
mod command;
mod descriptors;
mod exec;
mod image;
mod opener;
mod owner;
mod privilege;
mod process_lookup;
mod refused_calls;
mod relay;
mod seccomp;
mod supervise;
mod why;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use fence_init::sockets::Sockets;
use fence_init::{network, nfnetlink};
use fence_protocol::handover::{self, FromNetd, Spec, ToInit, ToNetd};
use fence_protocol::{Context, StepError, exit};
use nix::unistd::{AccessFlags, access};

use crate::channels::{Cli, Netd};
use crate::command::{Failure, Streams, out_of_order};
use crate::opener::Opener;
use crate::supervise::{Ended, Sandbox};

fn main() -> ExitCode {
    // Any other process is this binary as the sandbox's `fence` command.
    if std::process::id() != 1 {
        return why::main();
    }
    let cli = match connect() {
        Ok(cli) => cli,
        Err(error) => {
            eprintln!("fence: this sandbox starts only through `fence run` ({error})");
            return exit::NOT_ENFORCED.into();
        }
    };
    // The kernel kills every other process in the namespace when this one ends.
    supervise::report(&cli, run(&cli)).into()
}

fn connect() -> std::io::Result<Cli> {
    if std::env::args().nth(1).as_deref() == Some("--stdin") {
        return std::io::stdin().as_fd().try_clone_to_owned().map(Cli::new);
    }
    // Beside this program: the image may have led another mount onto the usual directory.
    let own = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    UnixStream::connect(own.with_file_name(handover::SOCKET_NAME)).map(Cli::new)
}

fn run(cli: &Cli) -> Result<Ended, Failure> {
    // First, since secrets are about to arrive.
    privilege::hide()?;
    let (ToInit::Spec(spec), passed) = cli.recv_with().context("waiting for the command")? else {
        return Err(out_of_order());
    };
    let mut passed = passed.into_iter();
    let netd = Netd::new(passed.next().ok_or_else(out_of_order)?);

    // These need capabilities.
    let ipv6 = network::configure(&spec.network)?;
    let mut channels = set_up_firewall(&netd, &spec, ipv6)?.into_iter();
    let lookups = channels.next().ok_or_else(out_of_order)?;
    let opener = Opener::new(channels.next().ok_or_else(out_of_order)?);
    match &spec.image {
        Some(setup) => image::adjust(setup, &spec)?,
        None => match cli.recv_with().context("waiting for the limits")? {
            (ToInit::Limited, tasks_files) => {
                cgroups::join(tasks_files);
                // The limits hold all the same where they cannot be shown.
                let _ = cgroups::show();
            }
            _ => return Err(out_of_order()),
        },
    }

    // The command inherits this, so it never runs a moment without it.
    let held_calls = privilege::confine(&spec)?;
    for device in &spec.devices {
        access(device, AccessFlags::R_OK | AccessFlags::W_OK).context(format_args!(
            "--device {}: the command's user cannot open it",
            device.display()
        ))?;
    }

    // After the change of user, so that the terminal is the command's own.
    let (streams, foreground) = Streams::offer(cli, spec.streams, passed)?;

    // Before the command exists, so that no signal of its own or for it is missed.
    let signals = supervise::take_signals()?;
    let stderr = process_lookup::identity(streams.stderr());
    let command = command::start(cli, &spec, streams, foreground)?;
    // Only now, since starting the command forks.
    process_lookup::start(lookups, stderr);
    let sandbox = Sandbox {
        exec: &|client| exec::start(client, &spec),
        netd,
        opener,
        held_calls,
        stderr,
    };
    Ok(supervise::until_exit(
        &command,
        &signals,
        cli,
        Some(sandbox),
    )?)
}

/// Hands netd its sockets and does as it says, until it says that the network rules are in place.
fn set_up_firewall(netd: &Netd, spec: &Spec, ipv6: bool) -> Result<Vec<OwnedFd>, StepError> {
    let sockets = Sockets::open(&spec.network, ipv6)?;
    netd.send_with(&ToNetd::Sockets { ipv6 }, &sockets.all())
        .context("handing sockets to netd")?;
    loop {
        let (request, passed) = netd.recv_with().context("waiting for netd")?;
        let sent = match request {
            FromNetd::Load(batches) => {
                let load = |batch: &Vec<u8>| nfnetlink::transact(sockets.nftables.as_fd(), batch);
                netd.send(&ToNetd::Loaded(batches.iter().try_for_each(load)))
            }
            FromNetd::Relay { table, sets } => {
                let relay = relay::start(sockets.nftables.as_fd(), &table, &sets, spec.uid)?;
                netd.send_with(&ToNetd::Relaying, &[relay.as_fd()])
            }
            FromNetd::Ready => return Ok(passed),
        };
        sent.context("answering netd")?;
    }
}

//! The sandbox's first process. It is static, so it runs in any image.

mod command;
mod image;
mod opener;
mod owner;
mod privilege;
mod process_lookup;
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
use fence_protocol::handover::{self, FromInit, FromNetd, Spec, ToInit, ToNetd};
use fence_protocol::{Context, StepError, exit};

use crate::command::{Failure, Streams};
use crate::supervise::{Cli, Netd};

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
    let (code, report) = match run(&cli) {
        Ok((code, signal)) => {
            let out_of_memory = fence_init::memory::ran_out();
            (
                code,
                FromInit::Exited {
                    code,
                    signal,
                    out_of_memory,
                },
            )
        }
        Err(Failure { code, message }) => (code, FromInit::Failed { code, message }),
    };
    let _ = cli.send(&report);
    // The kernel kills every other process in the namespace when this one ends.
    code.into()
}

fn connect() -> std::io::Result<Cli> {
    if std::env::args().nth(1).as_deref() == Some("--stdin") {
        return std::io::stdin().as_fd().try_clone_to_owned().map(Cli::new);
    }
    // Beside this program: the image may have led another mount onto the usual directory.
    let own = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    UnixStream::connect(own.with_file_name(handover::SOCKET_NAME)).map(Cli::new)
}

/// Returns the command's exit code, and the signal that ended it.
fn run(cli: &Cli) -> Result<(u8, Option<i32>), Failure> {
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
    if let Some(setup) = &spec.image {
        image::adjust(setup, spec.uid, spec.gid)?;
    }

    // The command inherits this, so it never runs a moment without it.
    privilege::confine(&spec)?;

    // After the change of user, so that the terminal is the command's own.
    let (streams, master) = Streams::open(spec.streams, passed)?;
    let master: Vec<_> = master.iter().map(OwnedFd::as_fd).collect();
    cli.send_with(&FromInit::Ready, &master)
        .context("reporting to fence")?;
    let ToInit::Start { foreground } = cli.recv().context("waiting for the start")? else {
        return Err(out_of_order());
    };

    // Before the command exists, so that no signal of its own or for it is missed.
    let signals = supervise::take_signals()?;
    let stderr = process_lookup::identity(streams.stderr());
    let command = command::start(*spec, streams, foreground)?;
    // Only now, since starting the command forks.
    channels.try_for_each(opener::start)?;
    process_lookup::start(lookups, stderr);
    Ok(supervise::until_exit(&command, &signals, cli, &netd)?)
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

fn out_of_order() -> Failure {
    StepError::from("init got a start-up message out of order").into()
}

//! The other side of a live run's supervisor: `fence exec`, `resume` and `publish`.

mod exec;
mod keys;
mod resume;

use std::io::{self, ErrorKind};

use fence_config::failure::Failure;
use fence_protocol::channel::Channel;
use fence_protocol::control::PATIENCE;
use fence_protocol::supervisor::{SOCKET_NAME, ToClient, ToSupervisor, VERSION};

pub use self::exec::exec;
pub use self::keys::LEAVE_KEY;
pub use self::resume::{Left, resume};
use crate::state::{self, Found};
use crate::sys::files;

type Connection = Channel<ToSupervisor, ToClient>;

/// `port` is as for `--publish`. Returns the URL.
pub fn publish(run: &Found, port: &str) -> Result<String, Failure> {
    match call(run, &ToSupervisor::Publish(port.to_owned()))? {
        (_, ToClient::Published { url }) => Ok(url),
        _ => Err(unreachable(run, &ErrorKind::InvalidData.into())),
    }
}

/// Returns the first answer, unless that is a refusal.
fn call(run: &Found, request: &ToSupervisor) -> Result<(Connection, ToClient), Failure> {
    let label = run.label();
    if let verb @ ("attach" | "sidecar") = &*run.record.backend {
        return Err(Failure::usage(format_args!(
            "run {label} is a `fence {verb}`, which guards a network and starts no command\n\
             use the container engine's own exec, attach and ports"
        )));
    }
    let failed = |error| unreachable(run, &error);
    let scratch = run
        .scratch
        .as_ref()
        .ok_or_else(|| failed(ErrorKind::NotFound.into()))?;
    let socket = files::connect(scratch, SOCKET_NAME).map_err(failed)?;
    socket.set_read_timeout(Some(PATIENCE)).map_err(failed)?;
    let connection = Connection::new(socket.try_clone().map_err(failed)?);
    if !matches!(
        connection.recv().map_err(failed)?,
        ToClient::Greeting { version: VERSION }
    ) {
        return Err(Failure::other(format_args!(
            "run {label} was started by another version of fence\nuse that version for this command"
        )));
    }
    let answer = (connection.send(request)).and_then(|()| connection.recv());
    socket.set_read_timeout(None).map_err(failed)?;
    match answer.map_err(failed)? {
        ToClient::Refused { code, message } => Err(Failure::new(code, message)),
        answer => Ok((connection, answer)),
    }
}

fn unreachable(run: &Found, error: &io::Error) -> Failure {
    let label = run.label();
    if !state::is_live(&run.id) {
        return Failure::usage(format_args!("run {label} has ended"));
    }
    let hint = match error.kind() {
        ErrorKind::NotFound => "it is still starting, or an older fence started it",
        ErrorKind::ConnectionRefused => "it is ending",
        ErrorKind::WouldBlock => "if it is suspended, continue it with fg or bg",
        _ => "it answers only the user who started it, from outside any sandbox",
    };
    Failure::other(format_args!("run {label} gave no answer\n{hint}"))
}

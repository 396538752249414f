//! `--ssh-agent`: the agent's socket, and none of the key files.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::Builder;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::Mount;
use fence_protocol::Context;
use nix::unistd::geteuid;

use super::provided::{PLACE, Provided};
use crate::state::cannot_write;
use crate::sys::files;

pub const VARIABLE: &str = "SSH_AUTH_SOCK";
const NAME: &str = "ssh-agent";
const MAX_CONNECTIONS: usize = 64;

/// ssh-agent serves only its own uid, and a root caller's command has another. So fence connects for it.
pub struct Relay {
    listener: UnixListener,
    agent: PathBuf,
}

pub fn socket() -> Option<PathBuf> {
    let named = std::env::var_os(VARIABLE).filter(|it| !it.is_empty());
    named.map(PathBuf::from)
}

pub fn is_it(mount: &Mount) -> bool {
    mount.target == Path::new(PLACE).join(NAME)
}

pub fn share(provided: &Provided) -> Result<(Mount, Option<Relay>), Failure> {
    let problem = |cause: String| {
        Failure::config(format_args!(
            "--ssh-agent: {cause}\nstart an agent and add a key: eval \"$(ssh-agent)\" && ssh-add"
        ))
    };
    let agent = socket().ok_or_else(|| problem(format!("{VARIABLE} is not set")))?;
    let source = UnixStream::connect(&agent).and_then(|_| agent.canonicalize());
    let source =
        source.map_err(|error| problem(format!("no agent at {}: {error}", shown(&agent))))?;
    let mut mount = Mount {
        source,
        target: Path::new(PLACE).join(NAME),
        writable: false,
    };
    if !geteuid().is_root() || provided.dry {
        return Ok((mount, None));
    }
    let dir = provided.dir("")?;
    let agent = std::mem::replace(&mut mount.source, dir.join(NAME));
    let listener = files::listen(&dir, NAME).map_err(cannot_write(&mount.source))?;
    Ok((mount, Some(Relay { listener, agent })))
}

impl Relay {
    /// Serves until fence exits.
    pub fn start(self) -> Result<(), Failure> {
        let agent = Arc::new(self.agent);
        let serve = move || {
            for client in self.listener.incoming().map_while(Result::ok) {
                if Arc::strong_count(&agent) <= MAX_CONNECTIONS {
                    let agent = agent.clone();
                    let _ = Builder::new().spawn(move || carry(&client, &agent));
                }
            }
        };
        let started = Builder::new().spawn(serve).map(drop);
        started
            .context("relaying the ssh agent")
            .map_err(Failure::other)
    }
}

fn carry(client: &UnixStream, agent: &Path) -> io::Result<()> {
    let agent = UnixStream::connect(agent)?;
    let pass = |mut from: &UnixStream, mut to: &UnixStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    };
    std::thread::scope(|scope| {
        Builder::new().spawn_scoped(scope, || pass(client, &agent))?;
        pass(&agent, client);
        Ok(())
    })
}

//! `--ssh-agent`: the agent's socket, and none of the key files.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::thread::Builder;
use std::time::Duration;

use data_encoding::BASE64;
use fence_config::failure::Failure;
use fence_config::paths::{Route, shown};
use fence_config::spec::Mount;
use fence_protocol::Context;
use nix::unistd::geteuid;

use super::provided::{PLACE, Provided};
use super::untrusted;
use crate::state::cannot_write;
use crate::sys::files;

pub const VARIABLE: &str = "SSH_AUTH_SOCK";
const NAME: &str = "ssh-agent";
const MAX_CONNECTIONS: usize = 64;
/// For the agent's list of keys.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MAX_LIST: u32 = 256 << 10;
/// A length, and SSH_AGENTC_REQUEST_IDENTITIES.
const LIST_KEYS: [u8; 5] = [0, 0, 0, 1, 11];

/// ssh-agent serves only its own uid, and a root caller's command has another. So fence connects for it.
pub struct Relay {
    listener: UnixListener,
    agent: PathBuf,
}

pub fn socket() -> Option<PathBuf> {
    let named = std::env::var_os(VARIABLE).filter(|it| !it.is_empty());
    named.map(PathBuf::from)
}

/// The public key that starts `text`, without its comment, if the agent holds it.
pub fn held(text: &str) -> Option<String> {
    static LIST: LazyLock<Vec<u8>> = LazyLock::new(|| list_keys().unwrap_or_default());
    let mut words = text.split_whitespace();
    let (kind, key) = (words.next()?, words.next()?);
    let blob = BASE64.decode(key.as_bytes()).ok()?;
    let is_held = blob.get(4..)?.starts_with(kind.as_bytes())
        && LIST.windows(blob.len()).any(|it| it == blob);
    is_held.then(|| format!("{kind} {key}"))
}

/// The same, given the path of either half of a key. The private half is never read.
pub fn held_for(file: &Path) -> Option<String> {
    let public = match file.extension().is_some_and(|it| it == "pub") {
        true => file.to_owned(),
        false => file.with_added_extension("pub"),
    };
    let text = untrusted::read(&Route::to(&public).ok()?.end).ok()?;
    held(&String::from_utf8_lossy(&text))
}

fn list_keys() -> io::Result<Vec<u8>> {
    let mut agent = UnixStream::connect(socket().unwrap_or_default())?;
    agent.set_read_timeout(Some(MAX_WAIT))?;
    agent.write_all(&LIST_KEYS)?;
    let mut length = [0; 4];
    agent.read_exact(&mut length)?;
    let mut list = vec![0; u32::from_be_bytes(length).min(MAX_LIST) as usize];
    agent.read_exact(&mut list).map(|()| list)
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

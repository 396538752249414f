//! Where an engine's own command line would look for it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_core::text::printable;
use nix::unistd::geteuid;
use serde_json::Value;

use crate::sys::files::sha256;

const DOCKER_SOCKET: &str = "/var/run/docker.sock";
const ROOTS_PODMAN_SOCKET: &str = "/run/podman/podman.sock";

/// Where an engine's API is.
#[derive(Clone)]
pub enum Address {
    Unix(PathBuf),
    /// On the loopback, as a tunnel's end is.
    Tcp(SocketAddr),
}

/// The addresses to try, in order.
pub fn docker() -> Result<Vec<Address>, Failure> {
    if let Some(host) = variable("DOCKER_HOST") {
        return Ok(vec![local(&host, "DOCKER_HOST")?]);
    }
    let config = variable("DOCKER_CONFIG").map(PathBuf::from);
    let config = config.or_else(|| Some(paths::home()?.join(".docker")));
    let current = || text_at(&config.as_ref()?.join("config.json"), "/currentContext");
    let context = variable("DOCKER_CONTEXT").or_else(current);
    let Some(name) = context.filter(|name| !["", "default"].contains(&name.as_str())) else {
        let rootless = runtime_dir().join("docker.sock");
        let rootless = rootless.exists().then_some(rootless);
        let sockets = [DOCKER_SOCKET.into()].into_iter().chain(rootless);
        return Ok(sockets.map(Address::Unix).collect());
    };
    let source = format!("the Docker context {}", printable(&name));
    let meta = format!("contexts/meta/{}/meta.json", sha256(name.as_bytes()));
    let meta = config.unwrap_or_default().join(meta);
    let host = text_at(&meta, "/Endpoints/docker/Host").ok_or_else(|| {
        Failure::other(format_args!(
            "{source} is not in {}\nchoose one that `docker context ls` shows",
            shown(&meta)
        ))
    })?;
    Ok(vec![local(&host, &source)?])
}

/// The socket that the user named, if any.
pub fn named_podman() -> Result<Option<Address>, Failure> {
    let host = variable("CONTAINER_HOST");
    host.map(|host| local(&host, "CONTAINER_HOST")).transpose()
}

/// Where systemd listens for Podman, if the user has switched that on.
pub fn usual_podman() -> PathBuf {
    match geteuid().is_root() {
        true => ROOTS_PODMAN_SOCKET.into(),
        false => runtime_dir().join("podman/podman.sock"),
    }
}

pub fn prefers_podman() -> bool {
    let is_set = |name| variable(name).is_some();
    is_set("CONTAINER_HOST") && !is_set("DOCKER_HOST") && !is_set("DOCKER_CONTEXT")
}

/// `FENCE_NETD`: whether netd is to run in a container of its own, unless that is left to fence.
pub fn wants_netd_container() -> Result<Option<bool>, Failure> {
    match variable("FENCE_NETD").as_deref() {
        None | Some("auto") => Ok(None),
        Some("sidecar") => Ok(Some(true)),
        Some("local") => Ok(Some(false)),
        Some(other) => Err(Failure::config(format_args!(
            "FENCE_NETD={}: no such place for netd\nset it to auto, sidecar or local",
            printable(other)
        ))),
    }
}

/// Without one, the engine's default.
pub fn sidecar_network() -> Option<String> {
    variable("FENCE_SIDECAR_NETWORK")
}

/// The address is not repeated, since it may hold a password.
fn local(host: &str, source: &str) -> Result<Address, Failure> {
    if let Some(path) = host.strip_prefix("unix://").or(host.strip_prefix("unix:")) {
        return Ok(Address::Unix(path.into()));
    }
    // The run's variables go over this connection, which is not encrypted.
    let address = host.strip_prefix("tcp://").and_then(|rest| {
        let rest = rest.trim_end_matches('/');
        match rest.strip_prefix("localhost:") {
            Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
            None => rest.parse::<SocketAddr>().ok(),
        }
    });
    let address = address.filter(|it| it.ip().is_loopback());
    let address = address.filter(|_| variable("DOCKER_TLS_VERIFY").is_none());
    address.map(Address::Tcp).ok_or_else(|| {
        Failure::not_enforced(format_args!(
            "{source} names a remote engine in a way that fence cannot use: it speaks neither ssh nor TLS, and sends no secret in the clear\n\
             make a tunnel, as in `ssh -NL 2375:/var/run/docker.sock HOST`, and name tcp://127.0.0.1:2375"
        ))
    })
}

fn runtime_dir() -> PathBuf {
    let named = variable("XDG_RUNTIME_DIR");
    named.unwrap_or(format!("/run/user/{}", geteuid())).into()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn text_at(file: &Path, pointer: &str) -> Option<String> {
    let json: Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    Some(json.pointer(pointer)?.as_str()?.to_owned())
}

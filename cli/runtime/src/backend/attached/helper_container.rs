//! The namespace helper in a container of fence's own image, for a caller who may use a rootful engine
//! but may not enter its namespaces.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType};
use fence_config::failure::Failure;
use fence_protocol::Context;
use fence_protocol::channel::retry;
use nix::poll::{PollFd, PollFlags, poll};

use super::netns_helper::{NetnsHelper, WORDS};
use crate::backend::container::engine::Engine;
use crate::backend::container::{labels, netd_image};
use crate::sys::files;
use crate::{own_image, state};

/// Its value is the container whose network the helper has joined.
const LABEL: &str = "fence.keeper";
pub const PREFIX: &str = "fence-keeper-";
const SOCKET_INSIDE: &str = "/keeper.sock";
const CAPABILITIES: [&str; 3] = ["NET_ADMIN", "NET_BIND_SERVICE", "NET_RAW"];
const START_MS: u16 = 60_000;

/// Removes the container. If fence is killed, the namespace helper ends and the engine removes it.
pub struct HelperContainer<'a> {
    engine: &'a Engine,
    name: String,
}

impl Drop for HelperContainer<'_> {
    fn drop(&mut self) {
        let _ = self.engine.remove(&self.name);
    }
}

pub fn start<'a>(engine: &'a Engine, owner: &str) -> Result<NetnsHelper<'a>, Failure> {
    let image = netd_image::provide(engine)?.name;
    let state = state::state_dir()?;
    let start = || {
        // Only the caller can enter it. The helper gets the socket alone, which any uid may open.
        let mut private = tempfile::Builder::new();
        private
            .prefix("keeper-")
            .permissions(Permissions::from_mode(0o700));
        let dir = (fs::create_dir_all(&state).and_then(|()| private.tempdir_in(&state)))
            .context("making a directory for its socket")?;
        let listener = files::listen(dir.path(), "socket").context("making its socket")?;
        let name = format!("{PREFIX}{}", state::random_id().context("naming it")?);
        engine
            .create(&name, request(image, owner, &dir.path().join("socket")))
            .context("creating it")?;
        let helper = HelperContainer { engine, name };
        engine.start(&helper.name).context("starting it")?;
        let connection = accept(&listener).context("waiting for it")?;
        Ok::<_, fence_protocol::StepError>(NetnsHelper::in_helper(connection, helper))
    };
    (start().context("cannot start fence's helper container")).map_err(Failure::not_enforced)
}

fn accept(listener: &UnixListener) -> io::Result<UnixStream> {
    let mut watched = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
    match retry(|| poll(&mut watched, START_MS))? {
        0 => Err(io::ErrorKind::TimedOut.into()),
        _ => Ok(listener.accept()?.0),
    }
}

fn request(image: String, owner: &str, socket: &Path) -> ContainerCreateBody {
    let words = [own_image::BINARY].into_iter().chain(WORDS);
    // Or it would inherit the image's, and pass for a container of some run's.
    let marks = [(LABEL, owner), (labels::STATE, "")];
    ContainerCreateBody {
        image: Some(image),
        entrypoint: Some(words.chain([SOCKET_INSIDE]).map(String::from).collect()),
        labels: Some(marks.map(|(key, value)| (key.into(), value.into())).into()),
        host_config: Some(HostConfig {
            network_mode: Some(format!("container:{owner}")),
            cap_drop: Some(vec!["ALL".to_owned()]),
            cap_add: Some(CAPABILITIES.map(String::from).into()),
            security_opt: Some(vec!["no-new-privileges".to_owned()]),
            readonly_rootfs: Some(true),
            auto_remove: Some(true),
            mounts: Some(vec![Mount {
                typ: Some(MountType::BIND),
                source: Some(socket.to_string_lossy().into_owned()),
                target: Some(SOCKET_INSIDE.to_owned()),
                ..Mount::default()
            }]),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}

//! Podman runs in a virtual machine, which is the user's to start.

use std::path::PathBuf;

use fence_config::failure::Failure;

pub enum Service {}

impl Service {
    pub fn start() -> Result<Self, Failure> {
        Err(Failure::other(
            "no Podman was named\nset CONTAINER_HOST to the socket that `podman machine inspect` shows",
        ))
    }

    pub fn socket(&self) -> PathBuf {
        match *self {}
    }
}

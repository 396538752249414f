//! The bundle of CA certificates that the sandbox's programs are pointed at.

use std::path::Path;

use fence_config::failure::Failure;
use fence_config::spec::TRUST_VARIABLES;

use super::Layout;
use super::provided::PLACE;
use crate::state::cannot_write;
use crate::sys::network::host_roots;

const NAME: &str = "ca-bundle.pem";

impl Layout {
    /// Has the sandbox trust these certificates beside the usual roots. The first
    /// call must come before the sandbox is made.
    pub fn trust(&mut self, pem: &str) -> Result<(), Failure> {
        if let (None, Some(provided)) = (&self.bundle, &self.provided) {
            let mount = provided.mount(NAME, &host_roots(), Path::new(PLACE).join(NAME))?;
            self.bundle = Some(mount.source.clone());
            for variable in TRUST_VARIABLES {
                self.set(variable, &mount.target);
            }
            self.mounts.push(mount);
        }
        self.extend_bundle(pem)
    }

    pub fn has_bundle(&self) -> bool {
        self.bundle.is_some()
    }

    /// Does nothing if there is no bundle, or in a dry run.
    pub fn extend_bundle(&self, pem: &str) -> Result<(), Failure> {
        use std::io::Write;
        let is_made = self.provided.as_ref().is_some_and(|it| !it.dry);
        let Some(path) = self.bundle.as_ref().filter(|_| is_made) else {
            return Ok(());
        };
        let file = std::fs::File::options().append(true).open(path);
        file.and_then(|mut file| write!(file, "\n{pem}"))
            .map_err(cannot_write(path))
    }
}

//! The CA certificates that the sandbox trusts: a bundle that variables point to, and the stores.

mod formats;
mod nss;
mod stores;

use std::io::Write;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::spec::TRUST_VARIABLES;
use fence_config::values::certificates_in;
use fence_protocol::handover::HOME;

use super::provided::PLACE;
use super::{Layout, shares};
use crate::state::cannot_write;
use crate::sys::network::host_roots;

const NAME: &str = "ca-bundle.pem";
/// npm's `cafile` shuts out all other roots, so it gets a copy with ours added.
const NPM_NAME: &str = "npm-cafile.pem";

impl Layout {
    /// Has the sandbox trust these certificates beside the usual roots. The first
    /// call must come before the sandbox is made.
    pub fn trust(&mut self, pem: &str) -> Result<(), Failure> {
        if self.bundle.is_none() {
            self.bundle = self.add_bundle(NAME, &host_roots(), &TRUST_VARIABLES)?;
            if let Some(own) = self.npm_cafile() {
                self.add_bundle(NPM_NAME, own.as_bytes(), &["npm_config_cafile"])?;
            }
        }
        self.extend_bundle(pem)
    }

    pub fn has_bundle(&self) -> bool {
        self.bundle.is_some()
    }

    /// Does nothing if there is no bundle, or in a dry run.
    pub fn extend_bundle(&self, pem: &str) -> Result<(), Failure> {
        self.append(NPM_NAME, pem)?;
        self.append(NAME, pem)
    }

    /// The path and contents of each trust store that is to hold `pem` too. `read` gives a file of
    /// the sandbox's system. A store that the user mounts is left as it is.
    pub fn trust_stores(
        &self,
        pem: &str,
        java_stores: Vec<PathBuf>,
        read: impl FnMut(&Path) -> Option<Vec<u8>>,
    ) -> Vec<(PathBuf, Vec<u8>)> {
        if pem.trim().is_empty() {
            return Vec::new();
        }
        self.add_nss_module();
        let mut all = stores::with(pem, java_stores, read);
        all.retain(|(path, _)| self.on_host(path).is_none());
        all
    }

    /// Writes a file beside the bundle.
    pub fn add_beside_bundle(&self, name: &str, contents: &[u8]) -> Result<(), Failure> {
        (self.provided.iter()).try_for_each(|it| it.file(name, contents).map(drop))
    }

    /// Where the sandbox has the bundle.
    pub fn bundle_place() -> PathBuf {
        Path::new(PLACE).join(NAME)
    }

    fn add_bundle(
        &mut self,
        name: &str,
        roots: &[u8],
        variables: &[&str],
    ) -> Result<Option<PathBuf>, Failure> {
        let Some(provided) = &self.provided else {
            return Ok(None);
        };
        let mount = provided.mount(name, roots, Path::new(PLACE).join(name))?;
        (variables.iter()).for_each(|variable| self.set(variable, &mount.target));
        let source = mount.source.clone();
        self.mounts.push(mount);
        Ok(Some(source))
    }

    fn append(&self, name: &str, pem: &str) -> Result<(), Failure> {
        let is_made = self.provided.as_ref().is_some_and(|it| !it.dry);
        let path = self.on_host(&Path::new(PLACE).join(name));
        let Some(path) = path.filter(|_| is_made) else {
            return Ok(());
        };
        let file = std::fs::File::options().append(true).open(&path);
        file.and_then(|mut file| write!(file, "\n{pem}"))
            .map_err(cannot_write(&path))
    }

    /// Has the home's NSS database load ours beside it. Chromium prefers the older place if it exists.
    fn add_nss_module(&self) {
        let [older, newer] =
            [".pki", ".local/share/pki"].map(|it| format!("{it}/nssdb/pkcs11.txt"));
        let exists = |path| self.read(&Path::new(HOME).join(path)).is_some();
        let only_newer = exists(&newer) && !exists(&older);
        let list = if only_newer { &newer } else { &older };
        // The home is the command's, which may have put something else there.
        let _ = self.add_to_home(list.as_ref(), Some(nss::MODULE));
    }

    /// The certificates in the `cafile` that the project's or the home's .npmrc names.
    fn npm_cafile(&self) -> Option<String> {
        let named = [&self.cwd, Path::new(HOME)].into_iter().find_map(|dir| {
            let text = self.read(&dir.join(".npmrc"))?;
            let mut pairs = text.lines().filter_map(|line| line.split_once('='));
            let (_, value) = pairs.rfind(|(key, _)| key.trim() == "cafile")?;
            Some(PathBuf::from(value.trim().trim_matches(['"', '\''])))
        })?;
        let in_home = named.strip_prefix("~").map(|it| Path::new(HOME).join(it));
        let path = shares::tidy(&in_home.unwrap_or_else(|_| self.cwd.join(&named)));
        let text = match self.on_host(&path) {
            Some(_) => self.read(&path)?,
            // A sandbox may have written that line, so it names none but the system's files.
            None if path.starts_with("/etc") || path.starts_with("/usr") => {
                let real = path.canonicalize().ok()?;
                String::from_utf8(super::untrusted::read(&real).ok()?).ok()?
            }
            None => return None,
        };
        Some(certificates_in(&text)).filter(|pem| !pem.is_empty())
    }
}

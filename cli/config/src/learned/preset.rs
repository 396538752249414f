//! One learned preset, for one image and one client configuration.

use std::fs;
use std::path::PathBuf;

use fence_presets::probes::Probe;
use sha2::{Digest, Sha256};

use super::Learner;
use super::clients::{self, Settings};
use super::pin::{self, Pin};
use crate::failure::Failure;
use crate::paths::{self, is_program};
use crate::spec::{BackendSpec, CaCert, ImageSource, Mount, TRUST_VARIABLES};

const KEY_BYTES: usize = 12;
/// In the presets folder: the files that sandboxes are given, each named by its content.
const SETTINGS_DIR: &str = ".settings";
/// What a client runs on. The probe must not find these through the workspace either.
const INTERPRETERS: [&str; 4] = ["node", "python3", "rustc", "sh"];

pub struct Preset<'a> {
    pub learner: &'a Learner,
    pub probe: &'static Probe,
    pub settings: Settings,
    /// The native probe's PATH.
    pub search_path: Vec<PathBuf>,
    pub dir: PathBuf,
    /// Of the pin. No preset's name has an `@`, so none can be taken for it.
    pub path: PathBuf,
    /// Only a probe can tell whether an image has one.
    pub may_have_client: bool,
}

pub enum State {
    Unlearned,
    NoClient,
    Pinned(Pin),
}

impl Learner {
    pub fn preset(&self, probe: &'static Probe) -> Result<Preset<'_>, Failure> {
        let nowhere = "there is nowhere to keep a learned preset\nset HOME or XDG_CONFIG_HOME";
        let dir = paths::config_dir().and_then(|dir| paths::real(&dir.join("presets")).ok());
        let dir = dir.ok_or_else(|| Failure::config(nowhere))?;
        let settings = clients::read(probe.name, &self.host);
        let search_path = self
            .host
            .search_path(&[probe.clients, &INTERPRETERS].concat());
        let mut clients = probe.clients.to_vec();
        clients.retain(|name| search_path.iter().any(|dir| is_program(&dir.join(name))));
        let image = match &self.backend {
            BackendSpec::Native => serde_json::json!(clients),
            BackendSpec::Container(spec) => match &spec.image {
                ImageSource::Named(name) => serde_json::json!({ "name": name }),
                ImageSource::Built(it) => serde_json::json!([it.base, it.packages, it.script]),
            },
        };
        let key = serde_json::json!([image, settings.named, settings.variables, settings.files]);
        Ok(Preset {
            learner: self,
            probe,
            settings,
            search_path,
            path: dir.join(format!("{}@{}.allow", probe.name, digest(&key.to_string()))),
            dir,
            may_have_client: !self.backend.is_native() || !clients.is_empty(),
        })
    }
}

impl Preset<'_> {
    /// The clients' variables. Beside `--ca-cert`, a client's own bundle joins `ca_certs`
    /// instead, since its variable would shut the other out.
    pub fn variables(&self, ca_certs: &mut Vec<CaCert>) -> Vec<(&String, &String)> {
        let mut variables: Vec<_> = self.settings.variables.iter().collect();
        if !ca_certs.is_empty() {
            variables.retain(|(name, value)| {
                let is_bundle =
                    TRUST_VARIABLES.contains(&name.as_str()) || name.ends_with("cafile");
                let pem = self.settings.files.get(*value).filter(|_| is_bundle);
                ca_certs.extend(pem.map(|pem| CaCert {
                    path: value.into(),
                    pem: pem.clone(),
                }));
                pem.is_none()
            });
        }
        variables
    }

    pub fn state(&self) -> Result<State, Failure> {
        Ok(match pin::read(&self.path)? {
            Some(pin) if !pin.lines.is_empty() => State::Pinned(pin),
            None if self.may_have_client => State::Unlearned,
            _ => State::NoClient,
        })
    }

    /// The generated files, read-only. They are made only if they are `to_use`.
    pub fn mounts(&self, to_use: bool) -> Result<Vec<Mount>, Failure> {
        let mounts = self.settings.files.iter().map(|(target, text)| {
            let source = self.dir.join(SETTINGS_DIR).join(digest(text));
            if to_use && !fs::read(&source).is_ok_and(|bytes| bytes == text.as_bytes()) {
                pin::write(&source, text)?;
            }
            Ok(Mount {
                source,
                target: target.into(),
                writable: false,
            })
        });
        mounts.collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warnings = self.settings.warnings.iter();
        warnings.map(|text| format!("preset {}: {text}", self.probe.name))
    }

    pub fn no_client(&self) -> String {
        let mut clients = self.probe.clients.to_vec();
        clients.retain(|it| !INTERPRETERS.contains(it));
        // An image is known by its name, which may since have moved to another.
        let hint = match self.learner.backend {
            BackendSpec::Native => "",
            BackendSpec::Container(_) => "; `fence presets refresh` looks again",
        };
        format!(
            "the preset {} adds nothing, since {} has no {}{hint}",
            self.probe.name,
            self.sandbox(),
            clients.join(" or ")
        )
    }

    pub fn sandbox(&self) -> String {
        match &self.learner.backend {
            BackendSpec::Native => "this host".to_owned(),
            BackendSpec::Container(spec) => match &spec.image {
                ImageSource::Named(name) => {
                    format!("the image {}", fence_core::text::printable(name))
                }
                ImageSource::Built(_) => "the built image".to_owned(),
            },
        }
    }
}

fn digest(text: &str) -> String {
    let hash = Sha256::digest(text);
    data_encoding::HEXLOWER.encode(&hash[..KEY_BYTES])
}

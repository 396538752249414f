//! The presets that learn their hosts from the user's own package client.
//!
//! Reading the policy only notes which are wanted. They join the run after trust has been
//! checked, since to learn one runs a sandbox. That is left to the caller.

pub mod address;
mod clients;
mod host;
pub mod pin;
mod preset;

use std::ffi::OsString;
use std::path::PathBuf;

use fence_core::policy::Policy;
use fence_core::rule::Rule;
use fence_presets::probes::Probe;

use self::host::Host;
pub use self::pin::Pin;
pub use self::preset::{Preset, State};
use crate::problem::Remark;
use crate::rules::presets::Wanted;
use crate::settings::Variable;
use crate::spec::{BackendSpec, Network};

/// What a probe has in common with the run.
pub struct Learner {
    pub backend: BackendSpec,
    pub host: Host,
    pub denies: Vec<Rule>,
    pub allow_private: bool,
    /// The user's own. A pin serves every project, so no project may choose who answers a probe.
    pub network: Network,
}

/// A rule for each registry that the user's client configuration names.
pub fn named(probe: &Probe, writable: Option<PathBuf>) -> Vec<Rule> {
    let host = Host::new(Vec::from_iter(writable), true);
    let named = clients::read(probe.name, &host).named;
    named.iter().flat_map(|rule| Rule::parse(rule)).collect()
}

/// Whoever asks for apt's hosts is about to try `apt-get install`.
pub fn cannot_install(wanted: &[Wanted]) -> Option<Remark> {
    let note = "the preset apt lets the command download packages, but it lacks the privileges to install them; \
                `fence run --install PKG` builds an image that has one";
    let has_apt = wanted.iter().any(|it| it.probe.name == "apt" && !it.deny);
    has_apt.then(|| Remark::Note(note.to_owned()))
}

impl Learner {
    /// Nothing is read from, or run out of, the `writable` directories.
    pub fn new(backend: BackendSpec, policy: &Policy, writable: Vec<PathBuf>) -> Self {
        let denies = policy.rules().iter().filter(|rule| rule.is_deny());
        Self {
            host: Host::new(writable, backend.is_native()),
            backend,
            denies: denies.cloned().collect(),
            allow_private: policy.options().allow_private,
            network: Network::default(),
        }
    }

    /// Those with a value count as part of the clients' configuration.
    pub fn take_variables(&mut self, variables: &[Variable]) {
        for variable in variables {
            if let Variable::Set(name, value) = variable {
                let text = |it: &OsString| it.to_string_lossy().into_owned();
                self.host.variables.insert(text(name), text(value));
            }
        }
    }
}

pub fn unlearned(name: &str) -> String {
    format!(
        "the preset {name} is not learned yet; the first run learns it, as does `fence presets refresh {name}`"
    )
}

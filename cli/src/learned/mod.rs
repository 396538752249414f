//! The presets that learn their hosts from the user's own package client.
//!
//! Reading the policy only notes which are wanted. They join the plan here, after
//! trust has been checked, since to learn one runs a sandbox.

mod address;
mod clients;
mod host;
pub mod live;
mod pin;
mod preset;
mod probe;
pub mod project;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use fence_core::policy::{Net, Policy};
use fence_core::rule::Rule;
use fence_presets::probes::Probe;

use self::host::Host;
pub use self::pin::Pin;
pub use self::preset::{Preset, State};
pub use self::probe::is_probe;
use crate::backend::Backend;
use crate::config::presets::Wanted;
use crate::config::{Place, Variable, show};
use crate::failure::Failure;
use crate::launch::Plan;
use crate::network::Network;
use crate::output;

/// What a probe has in common with the run.
pub struct Learner {
    backend: Backend,
    host: Host,
    denies: Vec<Rule>,
    allow_private: bool,
    /// The user's own. A pin serves every project, so no project may choose who answers a probe.
    pub network: Network,
}

#[derive(Default)]
pub struct Added {
    /// One for each new rule.
    pub origins: Vec<Place>,
    pub unlearned: Vec<&'static str>,
}

/// A rule for each registry that the user's client configuration names.
pub fn named(probe: &Probe, writable: Option<PathBuf>) -> Vec<Rule> {
    let host = Host::new(Vec::from_iter(writable), true);
    let named = clients::read(probe.name, &host).named;
    named.iter().flat_map(|rule| Rule::parse(rule)).collect()
}

impl Learner {
    /// Nothing is read from, or run out of, the `writable` directories.
    pub fn new(backend: Backend, policy: &Policy, writable: Vec<PathBuf>) -> Self {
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

    /// Adds the presets' rules and their clients' settings to `plan`. Unless the plan
    /// is `to_run`, nothing is probed or written.
    pub fn apply(
        &self,
        wanted: &[Wanted],
        plan: &mut Plan,
        to_run: bool,
    ) -> Result<Added, Failure> {
        let (net, mut added) = (plan.policy.options().net, Added::default());
        if wanted.is_empty() || net == Net::None {
            return Ok(added);
        }
        let mut rules = plan.policy.rules().to_vec();
        let mut seen: HashSet<_> = rules.iter().cloned().collect();
        let mut done = HashSet::new();
        for wanted in wanted {
            if !done.insert((wanted.probe.name, wanted.deny, wanted.replaced)) {
                continue;
            }
            let preset = self.preset(wanted.probe)?;
            if !wanted.deny {
                preset.warnings().for_each(output::warn);
                hand_over(&preset, plan, to_run)?;
            }
            if wanted.replaced || (net == Net::Full && !wanted.deny) {
                continue;
            }
            let state = match to_run {
                true => preset.learn_once(&mut plan.backend)?,
                false => preset.state()?,
            };
            let note = match state {
                State::NoClient => preset.no_client(),
                State::Unlearned => {
                    added.unlearned.push(wanted.probe.name);
                    unlearned(wanted.probe.name)
                }
                State::Pinned(pin) => {
                    for (rule, line) in pin.rules {
                        let rule = if wanted.deny { rule.into_deny() } else { rule };
                        if seen.insert(rule.clone()) {
                            rules.push(rule);
                            added.origins.push(place(&preset.path, line));
                        }
                    }
                    continue;
                }
            };
            if !plan.quiet {
                output::say(format_args!("note: {note}"));
            }
        }
        plan.policy = plan.policy.with_rules(rules);
        Ok(added)
    }
}

pub fn unlearned(name: &str) -> String {
    format!(
        "the preset {name} is not learned yet; the first run learns it, as does `fence presets refresh {name}`"
    )
}

/// What the user or the project passes wins. npm reads its variables in either case.
fn hand_over(preset: &Preset, plan: &mut Plan, to_run: bool) -> Result<(), Failure> {
    let sandbox = &mut plan.sandbox;
    for (name, value) in preset.variables(&mut sandbox.network.ca_certs) {
        if !sandbox.env.keys().any(|it| it.eq_ignore_ascii_case(name)) {
            sandbox.env.insert(name.into(), value.into());
        }
    }
    let mounts = &mut sandbox.files.mounts;
    for mount in preset.mounts(to_run)? {
        if !mounts.iter().any(|it| mount.target.starts_with(&it.target)) {
            mounts.push(mount);
        }
    }
    Ok(())
}

fn place(file: &Path, line: usize) -> Place {
    Place::Entry {
        file: show(file),
        line,
        column: 1,
    }
}

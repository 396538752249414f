//! What the learned presets mean for trust and for a run, and what their probes may go by.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use fence_core::policy::Net;
use fence_core::rule::Rule;

use super::{Mode, Resolved};
use crate::failure::Failure;
use crate::layers::{Layers, Loaded};
use crate::learned::{self, Learner, Preset, State};
use crate::paths::holds_home;
use crate::problem::{Place, Remark, show};
use crate::settings::Layer;
use crate::spec::{BackendSpec, Network, RunSpec};
use crate::trust::{Grant, Grants, Reach};

/// What `project` would grant as the files in `dir`.
pub fn grants_of(project: Layer, dir: &Path) -> Result<Grants, Failure> {
    let layers = Layers::with_defaults(project, dir);
    Ok(all_grants(&layers, &super::load(&layers)?, dir))
}

/// A project that names a learned preset grants it by name, before anything is probed.
pub fn all_grants(layers: &Layers, loaded: &Loaded, dir: &Path) -> Grants {
    let mut grants = layers.grants(&loaded.of_project, dir);
    for wanted in loaded.learned.iter().filter(|it| it.in_project) {
        let name = wanted.probe.name;
        if wanted.deny {
            grants.restrictions.insert(format!("deny preset:{name}"));
            continue;
        }
        grants.granted.insert(Grant {
            text: format!("allow preset:{name}"),
            reach: Reach::Within,
        });
        if let Some(upload) = wanted.upload {
            grants.add_budget(format!("preset:{name}"), upload, &layers.user.settings);
        }
        if !wanted.replaced {
            // The user's mirror may be an address, or a service of the host's.
            let writable = (!holds_home(dir)).then(|| dir.to_owned());
            let named = grants_of_rules(learned::named(wanted.probe, writable), dir).granted;
            let beyond = named.into_iter().filter(Grant::reaches_beyond);
            grants.granted.extend(beyond);
        }
    }
    grants
}

/// What a project's file with these rules grants.
pub fn grants_of_rules(rules: impl IntoIterator<Item = Rule>, dir: &Path) -> Grants {
    Layers::default().grants(&rules.into_iter().collect(), dir)
}

pub fn learner(layers: &Layers, spec: &RunSpec, workspace: &Path) -> Learner {
    // To stand in the home, with no workspace, does not make it the sandbox's.
    let is_shared =
        |dir: &PathBuf| !holds_home(dir) || spec.settings.workspace.as_ref() == Some(dir);
    let workspaces = [workspace.to_owned(), spec.project.clone()];
    let mounts = spec.files.mounts.iter().filter(|it| it.writable);
    let writable = mounts.map(|it| it.source.clone());
    let writable = writable.chain(workspaces.into_iter().filter(is_shared));
    let mut learner = Learner::new(spec.backend.clone(), &spec.policy, writable.collect());
    // What the project sets is not among them.
    learner.take_variables(&layers.user.settings.env);
    learner.take_variables(&layers.flags.settings.env);
    let mut own = layers.user.settings.clone();
    own.add(&layers.flags.settings);
    learner.network = Network::new(&own);
    learner
}

/// Adds the presets' rules, and their clients' settings. A look probes and writes nothing.
pub fn add(
    resolved: &mut Resolved,
    learn: impl Fn(&Preset<'_>, &mut BackendSpec) -> Result<State, Failure>,
    said: &mut Vec<Remark>,
) -> Result<(), Failure> {
    let (spec, to_run) = (&mut resolved.spec, resolved.mode != Mode::Look);
    let mut rules = spec.policy.rules().to_vec();
    let mut seen: HashSet<_> = rules.iter().cloned().collect();
    let mut done = HashSet::new();
    for wanted in &resolved.learned {
        let name = wanted.probe.name;
        if !done.insert((name, wanted.deny, wanted.replaced, wanted.upload)) {
            continue;
        }
        let preset = resolved.learner.preset(wanted.probe)?;
        if !wanted.deny {
            said.extend(preset.warnings().map(Remark::Warning));
            hand_over(&preset, spec, to_run)?;
        }
        if wanted.replaced || (spec.policy.options().net == Net::Full && !wanted.deny) {
            continue;
        }
        let state = if to_run {
            learn(&preset, &mut spec.backend)
        } else {
            preset.state()
        };
        let note = match state? {
            State::NoClient => preset.no_client(),
            State::Unlearned => {
                resolved.unlearned.push(name);
                learned::unlearned(name)
            }
            State::Pinned(pin) => {
                for (rule, line) in pin.lines {
                    let rule = wanted.rule(rule);
                    if seen.insert(rule.clone()) {
                        rules.push(rule);
                        let (file, column) = (show(&preset.path), 1);
                        resolved.origins.push(Place::Entry { file, line, column });
                    }
                }
                continue;
            }
        };
        said.extend((!spec.quiet).then_some(Remark::Note(note)));
    }
    spec.policy = spec.policy.with_rules(rules);
    Ok(())
}

/// What the user or the project passes wins. npm reads its variables in either case.
fn hand_over(preset: &Preset, spec: &mut RunSpec, to_run: bool) -> Result<(), Failure> {
    for (name, value) in preset.variables(&mut spec.network.ca_certs) {
        if !spec.env.keys().any(|it| it.eq_ignore_ascii_case(name)) {
            spec.env.insert(name.into(), value.into());
        }
    }
    let mounts = &mut spec.files.mounts;
    for mount in preset.mounts(to_run)? {
        if !mounts.iter().any(|it| mount.target.starts_with(&it.target)) {
            mounts.push(mount);
        }
    }
    Ok(())
}

//! Learned presets for a run that has started already.

use fence_config::failure::Failure;
use fence_config::learned::{Learner, State};
use fence_config::paths;
use fence_config::rules::presets::Wanted;
use fence_config::spec::{BackendSpec, ContainerSpec, EngineKind, ImageSource, Network};
use fence_config::values::BackendChoice;
use fence_core::policy::{Options, Policy};
use fence_core::rule::Rule;
use fence_runtime::messages;
use fence_runtime::state::Found;

use crate::live;
use crate::resolve::{self, Mode};

/// Probes if need be. The project's pins are not read, since the run may have written them.
pub fn rules(wanted: &[Wanted], run: &Found) -> Result<Vec<Rule>, Failure> {
    let mut wanted = wanted.iter().filter(|it| !it.replaced).peekable();
    if wanted.peek().is_none() {
        return Ok(Vec::new());
    }
    let learner = learner(run)?;
    let mut rules = Vec::new();
    for wanted @ Wanted { probe, deny, .. } in wanted {
        let preset = learner.preset(probe)?;
        preset.warnings().for_each(messages::warn);
        let State::Pinned(pin) = crate::probe::learn(&preset, false)? else {
            messages::say(format_args!("note: {}", preset.no_client()));
            continue;
        };
        rules.extend(pin.rules().map(|rule| wanted.rule(rule)));
        if !deny && !preset.settings.named.is_empty() {
            messages::say(format_args!(
                "note: a live run gets the hosts of {}, but your client's settings reach only a run that starts with the preset",
                probe.name
            ));
        }
    }
    Ok(rules)
}

fn learner(run: &Found) -> Result<Learner, Failure> {
    let options = Options {
        allow_private: run.record.policy.allow_private,
        ..Options::default()
    };
    let mounts = run.record.mounts.iter().filter(|it| it.writable);
    let project = (!paths::holds_home(&run.project)).then(|| run.project.clone());
    let writable = mounts.map(|it| it.source.clone().into()).chain(project);
    let policy = Policy::new(live::rules(run)?, options);
    let mut learner = Learner::new(backend(run)?, &policy, writable.collect());
    let user = fence_config::layers::user(paths::config_dir().as_deref(), &run.project);
    learner.network = Network::new(&user.settings);
    Ok(learner)
}

fn backend(run: &Found) -> Result<BackendSpec, Failure> {
    let (engine, choice) = match &*run.record.backend {
        "native" => return Ok(BackendSpec::Native),
        "docker" => (Some(EngineKind::Docker), Some(BackendChoice::Docker)),
        "podman" => (Some(EngineKind::Podman), Some(BackendChoice::Podman)),
        "attach" | "sidecar" => {
            return Err(Failure::usage(
                "a preset is learned in a sandbox, and this run has made none\n\
                 `fence presets refresh NAME` prints the hosts to allow",
            ));
        }
        _ => (None, None),
    };
    if let Some(name) = &run.record.image {
        return Ok(BackendSpec::Container(ContainerSpec {
            engine,
            image: ImageSource::Named(name.clone()),
            rebuild: false,
            keep: false,
        }));
    }
    // The record does not name a built image, so the project's files have to.
    let mut request = resolve::Request {
        quiet: true,
        ..Default::default()
    };
    request.flags.settings.backend = choice;
    if live::here()? == run.project
        && let resolved = resolve::resolve(request, Mode::Look)?
        && resolved.spec.settings.names_an_image()
    {
        resolve::check_trust(&resolved)?;
        return Ok(resolved.spec.backend);
    }
    Err(Failure::usage(format_args!(
        "run {} has a built image that no file in this directory describes, so there is none to probe\n\
         `fence presets refresh NAME`, with the run's --profile or --install, prints the hosts to allow",
        run.label()
    )))
}

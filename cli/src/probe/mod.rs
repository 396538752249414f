//! Learns a preset, by running its probe in a throwaway sandbox.

mod trace;

use fence_config::failure::Failure;
use fence_config::learned::{Preset, State, pin};
use fence_config::paths::shown;
use fence_config::spec::BackendSpec;
use fence_runtime::backend::container;
use fence_runtime::messages;

pub use self::trace::is_probe;

/// Probes unless there is a pin. `--rebuild` makes a new image, so it probes too.
pub fn learn_once(preset: &Preset<'_>, backend: &mut BackendSpec) -> Result<State, Failure> {
    if let BackendSpec::Container(own) = backend
        && own.rebuild
    {
        container::build(own)?;
        own.rebuild = false;
    }
    learn(
        preset,
        matches!(&preset.learner.backend, BackendSpec::Container(asked) if asked.rebuild),
    )
}

/// Unless it is to be learned `again`, a pin that is there stands. A failed probe changes nothing.
pub fn learn(preset: &Preset<'_>, again: bool) -> Result<State, Failure> {
    let is_settled = || !preset.may_have_client || !again && preset.path.symlink_metadata().is_ok();
    if is_settled() {
        return preset.state();
    }
    let _lock = pin::lock(&preset.dir, || {
        messages::say("waiting for another fence, which is learning a preset")
    })?;
    if is_settled() {
        return preset.state();
    }
    let name = preset.probe.name;
    messages::say(format_args!(
        "learning the preset {name}: a throwaway sandbox fetches one small package, with the public internet open"
    ));
    let origins = trace::run(preset)?;
    pin::write(&preset.path, &pin::text(name, &preset.sandbox(), &origins))?;
    if !origins.is_empty() {
        let rules = Vec::from_iter(origins.into_keys()).join(", ");
        messages::say(format_args!(
            "the preset {name} is {rules}\npinned in {}",
            shown(&preset.path)
        ));
    }
    preset.state()
}

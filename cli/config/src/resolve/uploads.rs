//! Where an upload budget would not hold.

use fence_core::policy::{Net, Policy};
use fence_core::rule::Rule;

use super::Mode;
use crate::layers::{Layers, Loaded};
use crate::problem::{Problem, Remark, first_few};
use crate::settings::Settings;

const MAX_NAMED: usize = 3;

pub fn check(policy: &Policy, settings: &Settings, mode: Mode) -> Result<(), Vec<Problem>> {
    if policy.options().net != Net::Full || mode == Mode::Trace {
        return Ok(());
    }
    let written =
        (policy.rules().iter()).find(|it| it.upload().is_some_and(|it| it.bytes().is_some()));
    let fix = match (written, settings.max_upload().bytes()) {
        (Some(rule), _) => format!("drop it, or the budget of {rule}"),
        (None, Some(_)) => "drop it, or pass --max-upload unlimited".to_owned(),
        (None, None) => return Ok(()),
    };
    let cause = "--net full (network.mode: full) opens every address without a rule, so no upload budget could hold";
    Err(vec![Problem::new(cause, fix)])
}

/// Trust does not depend on flags, so it may not have asked about these.
pub fn beyond_the_flag(layers: &Layers, loaded: &Loaded, mode: Mode) -> Option<Remark> {
    let most = layers.flags.settings.max_upload?;
    if mode == Mode::Trace {
        let text = "--max-upload does not apply, since a trace has no upload budgets";
        return Some(Remark::Warning(text.to_owned()));
    }
    let is_beyond = |rule: &&Rule| rule.upload() > Some(most) && loaded.of_project.contains(rule);
    let rules = loaded.policy.rules().iter().filter(is_beyond);
    let learned = (loaded.learned.iter()).filter(|it| it.in_project && !it.replaced);
    let learned = learned.filter_map(|it| {
        let upload = it.upload.filter(|&upload| upload > most)?;
        Some(format!("preset:{} upload={upload}", it.probe.name))
    });
    let rules = Vec::from_iter(rules.map(Rule::to_string).chain(learned));
    (!rules.is_empty()).then(|| {
        Remark::Warning(format!(
            "--max-upload {most} does not apply to the project's rules that have a budget of their own: {}",
            first_few(&rules, MAX_NAMED)
        ))
    })
}

//! Takes `fence_config::resolve` through its steps: says what they have to say, asks for trust, and probes.

use std::path::Path;

use fence_core::secret::Secret;

pub use crate::config::layers::require_rules;
use crate::config::problem::Remark;
pub use crate::config::resolve::{Mode, Request, Resolved};
use crate::config::settings::Variable;
use crate::failure::Failure;
use crate::spec::RunSpec;
use crate::trust::Question;
use crate::{config, files, output, probe, prompt};

pub fn resolve(request: Request, mode: Mode) -> Result<Resolved, Failure> {
    let agreed = request.trust;
    let draft = telling(|said| config::resolve::draft(request, mode, said))?;
    output::debug("read the settings");
    ask(draft.question()?, agreed)?;
    let mut resolved = telling(|said| draft.finish(said))?;
    let spec = &resolved.spec;
    (spec
        .secrets
        .iter()
        .filter_map(|secret| readable_secret(spec, secret)))
    .for_each(output::warn);
    telling(|said| resolved.add_learned(probe::learn_once, said))?;
    Ok(resolved)
}

/// For a verb that runs no command, and so took only a look, but does act on the project's word.
pub fn check_trust(resolved: &Resolved) -> Result<(), Failure> {
    ask(resolved.question()?, resolved.request.trust)
}

/// Says a step's remarks, whether or not it fails.
pub fn telling<T>(step: impl FnOnce(&mut Vec<Remark>) -> T) -> T {
    let mut said = Vec::new();
    let outcome = step(&mut said);
    said.iter().for_each(tell);
    outcome
}

pub fn tell(remark: &Remark) {
    match remark {
        Remark::Warning(text) => output::warn(text),
        Remark::Note(text) => output::say(format_args!("note: {text}")),
    }
}

fn ask(question: Option<Question>, agreed: bool) -> Result<(), Failure> {
    let Some(question) = question else {
        return Ok(());
    };
    let text = &question.text;
    if agreed {
        output::debug(format_args!("{text}\ntrusted, as --trust says"));
        return question.record_yes();
    }
    match prompt::confirm(format_args!("{text}\ntrust them?")) {
        Some(true) => question.record_yes(),
        Some(false) => Err(Failure::config(
            "not trusted, so nothing was run\n--no-config runs without the project's files",
        )),
        None => Err(Failure::config(text)
            .hint("there is no terminal to ask on; to agree, run fence trust or pass --trust")),
    }
}

/// The usual mistake: the key is in a `.env` that the workspace shows.
fn readable_secret(spec: &RunSpec, secret: &Secret) -> Option<String> {
    let workspace = &spec.files.workspace.as_ref()?.path;
    let named = spec
        .settings
        .env
        .iter()
        .filter_map(|variable| match variable {
            Variable::File { path, .. } => Some(path.clone()),
            _ => None,
        });
    let shows_it = |path: &Path| {
        let inside = path.strip_prefix(workspace);
        inside.is_ok_and(|inside| !files::is_redacted(&spec.files.redact, inside))
            && config::files::within(workspace, path)
                .is_ok_and(|bytes| config::resolve::holds_secret(&bytes, secret))
    };
    let path = named
        .chain([workspace.join(".env")])
        .find(|it| shows_it(it))?;
    Some(format!(
        "the command can read the value of {} in {}; move that file, or list it under redact",
        secret.binding.variable,
        output::shown(&path)
    ))
}

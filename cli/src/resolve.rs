//! Takes `fence_config::resolve` through its steps: says what they have to say, asks for trust, and probes.

use std::path::Path;

use fence_config::failure::Failure;
pub use fence_config::layers::require_rules;
use fence_config::paths::shown;
use fence_config::problem::Remark;
pub use fence_config::resolve::{Mode, Request, Resolved};
use fence_config::settings::Variable;
use fence_config::spec::RunSpec;
use fence_config::trust::Question;
use fence_core::secret::Secret;
use fence_runtime::{host_command, messages, workspace};

use crate::probe;
use crate::ui::prompt;

pub fn resolve(request: Request, mode: Mode) -> Result<Resolved, Failure> {
    let agreed = request.trust;
    let draft = telling(|said| fence_config::resolve::draft(request, mode, said))?;
    messages::debug("read the settings");
    ask(draft.question()?, agreed)?;
    let mut resolved = telling(|said| draft.finish(host_command::first_secret, said))?;
    let spec = &resolved.spec;
    let readable = spec
        .secrets
        .iter()
        .filter_map(|it| readable_secret(spec, it));
    readable.for_each(messages::warn);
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
        Remark::Warning(text) => messages::warn(text),
        Remark::Note(text) => messages::say(format_args!("note: {text}")),
    }
}

fn ask(question: Option<Question>, agreed: bool) -> Result<(), Failure> {
    let Some(question) = question else {
        return Ok(());
    };
    let text = &question.text;
    if agreed {
        messages::debug(format_args!("{text}\ntrusted, as --trust says"));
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
    let named = spec.settings.env.iter().filter_map(|it| match it {
        Variable::File { path, .. } => Some(path.clone()),
        _ => None,
    });
    let shows_it = |path: &Path| {
        let inside = path.strip_prefix(workspace);
        inside.is_ok_and(|inside| !workspace::is_redacted(&spec.files.redact, inside))
            && fence_config::files::within(workspace, path)
                .is_ok_and(|bytes| fence_config::resolve::holds_secret(&bytes, secret))
    };
    let path = named
        .chain([workspace.join(".env")])
        .find(|it| shows_it(it))?;
    Some(format!(
        "the command can read the value of {} in {}; move that file, or list it under redact",
        secret.binding.variable,
        shown(&path)
    ))
}

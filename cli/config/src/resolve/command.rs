//! What runs: the words, the agent with the words after it, or a shell.

use std::ffi::OsString;

use super::{Mode, Request};
use crate::failure::Failure;
use crate::problem::Remark;
use crate::settings::Settings;

/// What to say of flags among the words, which depends on whether there turns out to be an agent.
#[derive(Clone, Default)]
pub struct AgentFlags {
    /// The error, if the words start with a flag and there is no agent to take it.
    pub without_agent: Option<String>,
    /// For when there is one.
    pub warnings: Vec<String>,
}

/// Only the sandbox knows whether it has bash.
pub const SHELL: [&str; 4] = [
    "sh",
    "-c",
    r#"command -v bash >/dev/null && exec bash "$@"; exec sh "$@""#,
    "sh",
];

pub fn argv(
    request: &Request,
    settings: &Settings,
    mode: Mode,
    said: &mut Vec<Remark>,
) -> Result<Vec<OsString>, Failure> {
    let words = request.words.iter().cloned();
    if request.shell {
        return Ok(SHELL.iter().map(OsString::from).chain(words).collect());
    }
    let replaced = request.exec || mode == Mode::Trace && !request.words.is_empty();
    if let Some(command) = settings.command.as_ref().filter(|_| !replaced) {
        let warnings = request.agent_flags.warnings.iter().cloned();
        said.extend(warnings.map(Remark::Warning));
        let agent = command.iter().chain(settings.args.iter().flatten());
        return Ok(agent.map(OsString::from).chain(words).collect());
    }
    if settings.command.is_none() && settings.args.as_ref().is_some_and(|args| !args.is_empty()) {
        said.push(Remark::Warning(
            "agent.args is unused, since there is no agent.command".to_owned(),
        ));
    }
    if let Some(error) = &request.agent_flags.without_agent {
        return Err(Failure::usage(error));
    }
    if request.words.is_empty() && mode != Mode::Look {
        return Err(Failure::usage(
            "there is no command to run\nput it after the flags: fence run --allow example.com -- curl https://example.com\nor write an Agentfile: fence init",
        ));
    }
    Ok(words.collect())
}

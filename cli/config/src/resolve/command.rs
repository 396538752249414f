//! What runs: the words, the agent with the words after it, or a shell.

use std::ffi::OsString;
use std::path::Path;

use fence_core::text::printable;

use super::{Mode, Request};
use crate::failure::Failure;
use crate::paths;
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

/// Programs on most machines, and more often meant as an agent's own verbs.
const AGENTS_VERBS: [&str; 2] = ["install", "login"];

/// The words without a profile's `sh -c SCRIPT`, whose last act is to run the word after it.
pub fn unwrapped(words: &[String]) -> &[String] {
    match words {
        [sh, flag, script, name, ..]
            if sh == "sh" && flag == "-c" && script.contains(&format!("exec {name} ")) =>
        {
            &words[3..]
        }
        _ => words,
    }
}

pub fn agent_name(command: &[String]) -> String {
    unwrapped(command)
        .first()
        .map(printable)
        .unwrap_or_default()
}

/// The words go to the agent even then, since a prompt may start with a program's name.
fn meant_as_a_command(words: &[OsString], agent: &[String]) -> Option<String> {
    let word = words.first()?.to_str()?;
    let is_program = match word.contains('/') {
        true => paths::is_program(Path::new(word)),
        false => (paths::search_path().iter()).any(|dir| paths::is_program(&dir.join(word))),
    };
    (is_program && !AGENTS_VERBS.contains(&word)).then(|| {
        format!(
            "these words go to the agent {}; to run {} itself, put --exec before them",
            agent_name(agent),
            printable(word)
        )
    })
}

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
        let warnings = warnings.chain(meant_as_a_command(&request.words, command));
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

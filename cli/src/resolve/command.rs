//! What runs: the words, the agent with the words after it, or a shell.

use std::ffi::OsString;

use super::Mode;
use crate::args::RunArgs;
use crate::config::Settings;
use crate::failure::Failure;
use crate::output;

/// Only the sandbox knows whether it has bash.
const SHELL: [&str; 4] = [
    "sh",
    "-c",
    r#"command -v bash >/dev/null && exec bash "$@"; exec sh "$@""#,
    "sh",
];

pub fn argv(args: &RunArgs, settings: &Settings, mode: Mode) -> Result<Vec<OsString>, Failure> {
    let words = args.words.iter().cloned();
    if mode == Mode::Shell || args.shell {
        return Ok(SHELL.iter().map(OsString::from).chain(words).collect());
    }
    let replaced = args.exec || mode == Mode::Trace && !args.words.is_empty();
    if let Some(command) = settings.command.as_ref().filter(|_| !replaced) {
        args.passed.warnings.iter().for_each(output::warn);
        let agent = command.iter().chain(settings.args.iter().flatten());
        return Ok(agent.map(OsString::from).chain(words).collect());
    }
    if settings.command.is_none() && settings.args.as_ref().is_some_and(|args| !args.is_empty()) {
        output::warn("agent.args is unused, since there is no agent.command");
    }
    if let Some(error) = &args.passed.without_agent {
        return Err(Failure::usage(error));
    }
    if args.words.is_empty() && mode != Mode::Look {
        return Err(Failure::usage(
            "there is no command to run\nput it after the flags: fence run --allow example.com -- curl https://example.com\nor write an Agentfile: fence init",
        ));
    }
    Ok(words.collect())
}

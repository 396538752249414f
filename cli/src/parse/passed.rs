//! Finds where fence's flags end and an agent's begin, so that
//! `alias pi='fence run --profile pi'` takes pi's own flags.
//!
//! Whether there is an agent is known only once the files are read, and the
//! flags say which files those are. So the line is split first and judged later.

use std::ffi::OsString;

use clap::{Arg, Command, CommandFactory, Parser};
use fence_config::problem::nearest;
use fence_config::resolve::AgentFlags;
use fence_core::text::printable;

use super::Args;

/// With one of these, no flag goes to an agent.
const KEEP_ALL: [&str; 2] = ["--exec", "--shell"];

/// Puts `--` before the first flag of `fence run` that is not fence's.
pub fn split(words: &mut Vec<OsString>) -> AgentFlags {
    let mut passed = AgentFlags::default();
    if words.get(1).is_none_or(|verb| verb != "run") {
        return passed;
    }
    let mut fence = Args::command();
    let run = fence.find_subcommand_mut("run").expect("run is a verb");
    run.build();
    let text: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let text: Vec<&str> = text.iter().map(AsRef::as_ref).collect();
    let text = text.split(|word| *word == "--").next().unwrap_or_default();
    let Some(start) = first_foreign(run, text) else {
        return passed;
    };
    let is_flag = text[start].starts_with('-') && text[start] != "-";
    if is_flag && text.contains(&"--strict-args") {
        return passed;
    }

    if matches!(text[start].split_once('='), Some(("upload" | "refs", _))) {
        passed.warnings.push(format!(
            "{} goes to the agent, and limits nothing; to make it a rule's option, put the two in one pair of quotes",
            printable(text[start])
        ));
    }
    let longs = || run.get_arguments().filter_map(Arg::get_long);
    if let Some(name) = long_name(text[start])
        && let Some(near) = nearest(name, longs())
        && strsim::damerau_levenshtein(name, near) <= 1 + name.len() / 8
    {
        passed.warnings.push(format!(
            "--{name} goes to the agent, with all that follows; did you mean fence's --{near}?"
        ));
    }
    let mut later = text[start..].iter().filter_map(|word| long_name(word));
    if let Some(name) = later.find(|name| *name != "help" && longs().any(|long| long == *name)) {
        passed.warnings.push(format!(
            "--{name} goes to the agent; if it is meant for fence, put it before the agent's arguments"
        ));
    }
    if is_flag {
        let error = Args::try_parse_from(&words[..=start]).err();
        passed.without_agent = Some(error.map_or_else(
            || format!("unknown flag {}: flags after --profile are passed to the agent, but no agent is configured", fence_core::text::printable(text[start])),
            |error| error.render().to_string(),
        ));
        words.insert(start, "--".into());
    }
    passed
}

/// The index of the first word that is neither a flag of fence's nor the value of one.
fn first_foreign(run: &Command, words: &[&str]) -> Option<usize> {
    let (mut index, mut after_profile) = (2, false);
    loop {
        let word = *words.get(index)?;
        if KEEP_ALL.contains(&word) {
            return None;
        }
        let length = match (long_name(word), word.strip_prefix('-')) {
            (Some(name), _) => {
                after_profile |= name == "profile";
                let flag = run.get_arguments().find(|arg| arg.get_long() == Some(name));
                flag.map(|flag| 1 + usize::from(takes_value(flag) && !word.contains('=')))
            }
            (None, Some(letters)) if !letters.is_empty() && !after_profile => shorts(run, letters),
            _ => None,
        };
        match length {
            Some(length) => index += length,
            None => return Some(index),
        }
    }
}

/// How many words a cluster such as `-qw DIR` takes, if all of it is fence's.
fn shorts(run: &Command, letters: &str) -> Option<usize> {
    let mut letters = letters.chars();
    while let Some(letter) = letters.next() {
        if takes_value(
            run.get_arguments()
                .find(|arg| arg.get_short() == Some(letter))?,
        ) {
            return Some(1 + usize::from(letters.as_str().is_empty()));
        }
    }
    Some(1)
}

fn long_name(word: &str) -> Option<&str> {
    word.strip_prefix("--")?.split('=').next()
}

fn takes_value(flag: &Arg) -> bool {
    flag.get_action().takes_values()
}

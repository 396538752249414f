//! Turns other tools' lists of hosts into an allow file. A reader for each format
//! finds the entries, and `rules` spells them. Where the meaning cannot be kept,
//! the result is the narrower one, and the user is told.

mod harden_runner;
mod rules;
mod settings;
mod squid;
mod squid_regex;

use std::collections::HashSet;

use clap::ValueEnum;
use fence_config::failure::Failure;
use fence_config::problem::{Problem, Remark};
use fence_core::allowfile::{self, FileError, MAX_RULES};
use fence_core::text::printable;

/// Of an entry, in a message.
const MAX_SHOWN: usize = 80;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// sandbox-runtime's or Claude Code's settings
    #[value(alias = "claude-code", alias = "srt")]
    SandboxRuntime,
    /// A dstdomain list, or a squid.conf
    Squid,
    /// allowed-endpoints, bare or in a workflow
    HardenRunner,
}

pub struct Imported {
    pub allow_file: String,
    /// How the file was read, and what was not carried over.
    pub report: String,
    pub remarks: Vec<Remark>,
}

struct Entry {
    /// A line or a key.
    place: String,
    text: String,
    deny: bool,
}

/// What a reader found.
#[derive(Default)]
struct Found {
    entries: Vec<Entry>,
    /// What has no counterpart here, and why.
    left: Vec<(Entry, String)>,
    notes: Vec<String>,
}

impl Found {
    fn leave(&mut self, entry: Entry, why: impl ToString) {
        self.left.push((entry, why.to_string()));
    }
}

impl Entry {
    fn new(place: impl Into<String>, text: &str, deny: bool) -> Self {
        Self {
            place: place.into(),
            text: text.to_owned(),
            deny,
        }
    }

    fn on_line(line: usize, text: &str) -> Self {
        Self::new(format!("line {line}"), text, false)
    }

    fn explain(&self, why: &str) -> String {
        // Before an @ there may be a password.
        let text = self.text.rsplit('@').next().unwrap_or_default();
        let text: String = text.chars().take(MAX_SHOWN).collect();
        let parts = [&self.place[..], &text, why].map(printable);
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        parts.join(": ")
    }
}

pub fn convert(
    file: &str,
    bytes: &[u8],
    format: Option<Format>,
    all_ports: bool,
) -> Result<Imported, Failure> {
    let failed = |problem: Problem| Failure::config(format_args!("{file}: {problem}"));
    let text = fence_config::files::text(bytes).map_err(failed)?;
    let is_guessed = format.is_none();
    let format = format.map_or_else(|| detect(&text), Ok).map_err(failed)?;
    let mut found = match format {
        Format::SandboxRuntime => settings::read(&text),
        Format::Squid => squid::read(&text),
        Format::HardenRunner => harden_runner::read(&text),
    }
    .map_err(failed)?;

    let (mut lines, mut seen, mut remarks) = (String::new(), HashSet::new(), Vec::new());
    let mut web_only = false;
    // Nothing in it says whose it is, and tools differ on what a plain name covers.
    let is_plain = is_guessed
        && format == Format::Squid
        && !squid::is_configuration(&text)
        && !found.entries.iter().any(|it| it.text.starts_with('.'));
    if is_plain {
        remarks.push(Remark::Warning(
            "each name is taken as exact, so the names below it are not allowed; to allow those too, pass the list itself to --allow-file".to_owned(),
        ));
    }
    for entry in std::mem::take(&mut found.entries) {
        let spelled = match rules::spell(&entry, format, all_ports) {
            Ok(spelled) => spelled,
            Err(why) => {
                found.leave(entry, why);
                continue;
            }
        };
        web_only |= spelled.web_only;
        let warning = match spelled.rules.iter().find_map(|rule| rule.remark()) {
            Some(Remark::Warning(text) | Remark::Note(text)) => Some(text),
            None => spelled.caveat.map(str::to_owned),
        };
        remarks.extend(warning.map(|text| Remark::Warning(entry.explain(&text))));
        for rule in spelled.rules {
            if seen.insert(rule.clone()) {
                lines += &format!("{rule}\n");
            }
        }
        if seen.len() > MAX_RULES {
            return Err(failed(FileError::TooManyRules.into()));
        }
    }

    let name = format.to_possible_value().expect("no format is hidden");
    let name = if is_plain {
        "a plain list"
    } else {
        name.get_name()
    };
    let left = found.left.iter();
    let left: String = left
        .map(|(entry, why)| format!("not carried over: {}\n", entry.explain(why)))
        .collect();
    if found.left.iter().any(|(entry, _)| entry.deny) {
        return Err(Failure::config(format_args!(
            "{left}{file}: a refusal cannot be carried over, so the rules might allow more than the file does\n\
             take it out of a copy, import that, and write its ! rule by hand"
        )));
    }
    if seen.is_empty() {
        return Err(Failure::config(format_args!(
            "{left}{file}: read as {name}, it gives no rule\nif it is something else, pass --format"
        )));
    }
    if web_only {
        let note = "ports other than 80 and 443 are not carried over; add a rule such as ssh://HOST, or pass --all-ports";
        found.notes.push(note.to_owned());
    }
    remarks.extend(found.notes.into_iter().map(Remark::Note));
    Ok(Imported {
        report: format!("read {file} as {name}\n{left}"),
        remarks,
        allow_file: format!(
            "# fence-allow: {}\n# Imported from {name}.\n{lines}",
            allowfile::VERSION
        ),
    })
}

fn detect(text: &str) -> Result<Format, Problem> {
    if text.trim_start().starts_with(['{', '[', '/']) {
        return Ok(Format::SandboxRuntime);
    }
    if squid::is_configuration(text) {
        return Ok(Format::Squid);
    }
    if harden_runner::is_workflow(text) {
        return Ok(Format::HardenRunner);
    }
    let words = allowfile::split(text)?;
    let any = |sign: fn(&str) -> bool| words.iter().any(|word| sign(&word.text));
    let dots = any(|word| word.starts_with('.'));
    let endpoints = any(|word| word.contains([':', '*']));
    // Prose and other configuration would otherwise pass for a list of one-label hosts.
    let dotted = words.iter().filter(|word| word.text.contains('.')).count();
    let is_prose = dotted * 2 < words.iter().filter(|word| word.text != "-").count();
    let unsure = |cause| {
        Err(Problem::new(
            cause,
            "pass --format squid or --format harden-runner",
        ))
    };
    match (dots, endpoints) {
        _ if is_prose => unsure("this does not look like a list of hosts"),
        (true, true) => unsure("it has squid's leading dots, and harden-runner's ports or stars"),
        (_, true) => Ok(Format::HardenRunner),
        _ => Ok(Format::Squid),
    }
}

/// The entries of a file that holds nothing else.
fn bare_list(text: &str) -> Result<Found, Problem> {
    let words = allowfile::split(text)?;
    let mut found = Found::default();
    for line in words.chunk_by(|a, b| a.line == b.line) {
        let words = || line.iter().filter(|word| word.text != "-");
        for word in words() {
            let entry = Entry::on_line(word.line, &word.text);
            // A title, or a remark with no # before it.
            if !word.text.contains(['.', ':']) && words().nth(1).is_some() {
                let why = "a word with no dot is taken for a host only on a line of its own";
                found.leave(entry, why);
            } else {
                found.entries.push(entry);
            }
        }
    }
    Ok(found)
}

//! Turns other tools' lists of hosts into an allow file. A reader for each format
//! finds the entries, and `rules` spells them. Where the meaning cannot be kept,
//! the result is the narrower one, and the user is told.

mod harden_runner;
mod rules;
mod settings;
mod squid;

use std::collections::HashSet;

use clap::ValueEnum;
use fence_config::failure::Failure;
use fence_core::allowfile::{self, FileError, MAX_RULES};
use fence_core::rule::Remark;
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
    pub remarks: Vec<String>,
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
    let failed = |cause: String| Failure::config(format_args!("{file}: {cause}"));
    let text = fence_config::files::text(bytes).map_err(|problem| failed(problem.to_string()))?;
    let format = format.map_or_else(|| detect(&text), Ok).map_err(failed)?;
    let mut found = match format {
        Format::SandboxRuntime => settings::read(&text),
        Format::Squid => squid::read(&text),
        Format::HardenRunner => harden_runner::read(&text),
    }
    .map_err(failed)?;

    let (mut lines, mut seen, mut warnings) = (String::new(), HashSet::new(), Vec::new());
    let mut web_only = false;
    for entry in found.entries {
        let spelled = match rules::spell(&entry, format, all_ports) {
            Ok(spelled) => spelled,
            Err(why) => {
                found.left.push((entry, why));
                continue;
            }
        };
        web_only |= spelled.web_only;
        let warning = match spelled.rules.iter().find_map(|rule| rule.remark()) {
            Some(Remark::Warning(text) | Remark::Note(text)) => Some(text),
            None => spelled.caveat.map(str::to_owned),
        };
        warnings.extend(warning.map(|text| format!("warning: {}", entry.explain(&text))));
        for rule in spelled.rules {
            if seen.insert(rule.clone()) {
                lines += &format!("{rule}\n");
            }
        }
        if seen.len() > MAX_RULES {
            return Err(failed(unreadable(FileError::TooManyRules)));
        }
    }

    let name = format.to_possible_value().expect("no format is hidden");
    let name = name.get_name();
    let left =
        (found.left.iter()).map(|(entry, why)| format!("not carried over: {}", entry.explain(why)));
    let fatal = if found.left.iter().any(|(entry, _)| entry.deny) {
        Some("a refusal cannot be carried over, so the rules might allow more than the file does\ntake it out of a copy, import that, and write its ! rule by hand".to_owned())
    } else {
        seen.is_empty().then(|| {
            format!("read as {name}, it gives no rule\nif it is something else, pass --format")
        })
    };
    if let Some(cause) = fatal {
        let lines: Vec<_> = left.chain([format!("{file}: {cause}")]).collect();
        return Err(Failure::config(lines.join("\n")));
    }
    if web_only {
        found.notes.push(
            "ports other than 80 and 443 are not carried over; add a rule such as ssh://HOST, or pass --all-ports"
                .to_owned(),
        );
    }
    let notes = found.notes.iter().map(|note| format!("note: {note}"));
    let remarks = [format!("read {file} as {name}")].into_iter();
    Ok(Imported {
        remarks: remarks.chain(left).chain(warnings).chain(notes).collect(),
        allow_file: format!(
            "# fence-allow: {}\n# Imported from {name}.\n{lines}",
            allowfile::VERSION
        ),
    })
}

fn unreadable(error: FileError) -> String {
    format!("{error}\n{}", error.fix())
}

fn detect(text: &str) -> Result<Format, String> {
    if text.trim_start().starts_with(['{', '[', '/']) {
        return Ok(Format::SandboxRuntime);
    }
    if squid::is_configuration(text) {
        return Ok(Format::Squid);
    }
    if harden_runner::is_workflow(text) {
        return Ok(Format::HardenRunner);
    }
    let words = allowfile::split(text).map_err(unreadable)?;
    let any = |sign: fn(&str) -> bool| words.iter().any(|word| sign(&word.text));
    let dots = any(|word| word.starts_with('.'));
    let endpoints = any(|word| word.contains([':', '*']));
    // Prose and other configuration would otherwise pass for a list of one-label hosts.
    let dotted = words.iter().filter(|word| word.text.contains('.')).count();
    match (dots, endpoints) {
        _ if dotted * 2 < words.iter().filter(|word| word.text != "-").count() => Err(
            "this does not look like a list of hosts\nif it is one, pass --format squid or --format harden-runner"
                .to_owned(),
        ),
        (true, true) => Err(
            "it has squid's leading dots, and harden-runner's ports or stars\npass --format squid or --format harden-runner"
                .to_owned(),
        ),
        (_, true) => Ok(Format::HardenRunner),
        _ => Ok(Format::Squid),
    }
}

/// The entries of a file that holds nothing else.
fn bare_list(text: &str) -> Result<Found, String> {
    let words = allowfile::split(text).map_err(unreadable)?;
    let mut found = Found::default();
    for line in words.chunk_by(|a, b| a.line == b.line) {
        let words = || line.iter().filter(|word| word.text != "-");
        for word in words() {
            let entry = Entry::on_line(word.line, &word.text);
            // A title, or a remark with no # before it.
            if !word.text.contains(['.', ':']) && words().nth(1).is_some() {
                let why = "a word with no dot is taken for a host only on a line of its own";
                found.left.push((entry, why.to_owned()));
            } else {
                found.entries.push(entry);
            }
        }
    }
    Ok(found)
}

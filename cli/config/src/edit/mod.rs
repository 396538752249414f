//! Adds rules to the project's policy, keeping its comments and order.

mod budgets;
mod slot;
#[cfg(test)]
mod tests;
mod yaml;

use std::io;
use std::path::{Path, PathBuf};

use fence_core::allowfile::{self, FileError, MAX_BYTES};
use fence_core::encoding;
use fence_core::rule::Term;

pub use self::slot::Slot;
use crate::failure::Failure;
use crate::learned::Pin;
use crate::paths::{AGENTFILE, FENCE_ALLOW, POLICY_FILES, shown};
use crate::resolve;
use crate::rules::RuleList;
use crate::rules::presets::{PINS, pin_path};
use crate::settings::Layer;
use crate::trust;

/// In characters.
const MAX_COMMENT: usize = 200;

/// Why a file cannot be edited. Each is a cause, for the caller to put in its message.
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("it is {0}")]
    Unfit(&'static str),
    #[error("{}", slot::cause(.0))]
    Io(#[from] io::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Yaml(#[from] crate::yaml::Stop),
    #[error("line {line}: {cause}")]
    BadRule { line: usize, cause: String },
    #[error("its network rules use an anchor, alias or merge, so an edit could change more")]
    Shared,
    #[error("fence cannot add to network.{0} as it is laid out")]
    Layout(&'static str),
    #[error("the edit would have changed more than the new rules")]
    ChangesMore,
}

pub struct Addition {
    entry: Term,
    /// Empty, or ASCII that starts with `  # `.
    comment: String,
}

impl Addition {
    pub fn new(entry: Term, why: Option<&str>) -> Self {
        let comment = why.map_or(String::new(), |why| format!("  # {}", comment(why)));
        Self { entry, comment }
    }
}

/// Writes to `config` or the project's Agentfile, or else its allow file, and
/// trusts that change alone. Returns the file.
pub fn add(
    project: &Path,
    config: Option<&Path>,
    additions: &[Addition],
) -> Result<PathBuf, Failure> {
    let project = project.canonicalize().unwrap_or(project.to_owned());
    let (path, is_yaml) = target(&project, config);
    let entries: Vec<_> = additions.iter().map(|it| it.entry.to_string()).collect();
    let mut own = Layer::default();
    own.settings.rules = Vec::from_iter(entries.iter().map(|it| RuleList::Allow.entries(it)));
    trusting(&project, config, own, || {
        edit_file(&path, is_yaml, additions).map_err(|cause| {
            let failure = Failure::config(format_args!("cannot edit {}: {cause}", shown(&path)));
            failure.hint(format_args!(
                "it is unchanged; add by hand: {}",
                entries.join(" ")
            ))
        })
    })?;
    Ok(path)
}

/// Makes a change to the project's files, and trusts what `own` grants and nothing else. That is not
/// read back from the files, since by then a live sandbox may have added to them.
pub fn trusting(
    project: &Path,
    config: Option<&Path>,
    own: Layer,
    change: impl FnOnce() -> Result<(), Failure>,
) -> Result<(), Failure> {
    let own = resolve::grants_of(own, project)?;
    let _turn = slot::take_turn()?;
    // If a file is unreadable now, it will need trust once it is mended.
    let all = resolve::grants(project, config).unwrap_or_default();
    change()?;
    trust::amend(project, &all, &own)
}

/// Writes a learned preset into the project, so that CI needs no probe and no client, and trusts it.
pub fn pin(project: &Path, name: &str, pin: Pin) -> Result<PathBuf, Failure> {
    let path = pin_path(project, name);
    let written = Slot::open_making_parents(&path).and_then(|it| it.replace(pin.text.as_bytes()));
    written.map_err(|cause| {
        Failure::config(format_args!("cannot write {}: {cause}", shown(&path))).hint(format_args!(
            "{PINS} has to be a directory that you can write, with no link in its path"
        ))
    })?;
    let added = resolve::grants_of_rules(pin.rules(), project);
    trust::amend(project, &Default::default(), &added).map(|()| path)
}

/// The file to edit, and whether it is an Agentfile.
fn target(project: &Path, config: Option<&Path>) -> (PathBuf, bool) {
    if let Some(config) = config {
        return (project.join(config), true);
    }
    let exists = |file: &&str| project.join(file).symlink_metadata().is_ok();
    let file = POLICY_FILES.into_iter().find(exists).unwrap_or(FENCE_ALLOW);
    (project.join(file), file == AGENTFILE)
}

fn edit_file(path: &Path, is_yaml: bool, additions: &[Addition]) -> Result<(), EditError> {
    let slot = Slot::open_making_parents(path)?;
    let old = slot.read()?;
    let new = edited(&old, is_yaml, additions)?;
    if new != old {
        slot.replace(&new)?;
    }
    Ok(())
}

/// Text that stays one line of comment, in any encoding and to any editor.
pub fn comment(text: &str) -> String {
    let plain = |c: char| if matches!(c, ' '..='~') { c } else { '?' };
    text.chars().take(MAX_COMMENT).map(plain).collect()
}

fn edited(old: &[u8], is_yaml: bool, items: &[Addition]) -> Result<Vec<u8>, EditError> {
    let mut text = encoding::decode(old)?.into_owned();
    if encoding::encode_like(old, &text) != old {
        return Err(EditError::Unfit("not text"));
    }
    let read = |text: &str| match is_yaml {
        true => yaml::entries(text),
        false => entries(&encoding::encode_like(old, text)),
    };
    for item in items {
        budgets::replace(&mut text, &item.entry, read)?;
    }
    let mut present = read(&text)?;
    let mut fresh = Vec::new();
    for item in items {
        if !present.contains(&item.entry) {
            present.push(item.entry.clone());
            fresh.push(item);
        }
    }
    if fresh.is_empty() {
        return Ok(encoding::encode_like(old, &text));
    }
    let end = match text.split_once('\n') {
        Some((first, _)) if first.ends_with('\r') => "\r\n",
        None if text.contains('\r') => "\r",
        _ => "\n",
    };
    if is_yaml {
        text = yaml::add(&text, end, &fresh)?;
    } else {
        if !text.is_empty() && !text.ends_with(['\n', '\r']) {
            text += end;
        }
        for item in fresh {
            text += &format!("{}{}{end}", item.entry, item.comment);
        }
    }
    let new = encoding::encode_like(old, &text);
    if new.len() > MAX_BYTES {
        return Err(FileError::TooLarge.into());
    }
    if !is_yaml && entries(&new)? != present {
        return Err(EditError::ChangesMore);
    }
    Ok(new)
}

/// Those of an allow file.
fn entries(bytes: &[u8]) -> Result<Vec<Term>, EditError> {
    let words = allowfile::parse(bytes)?;
    let entry = |word: &allowfile::Word| {
        Term::parse(&word.text).map_err(|error| EditError::BadRule {
            line: word.line,
            cause: error.cause.to_string(),
        })
    };
    words.iter().map(entry).collect()
}

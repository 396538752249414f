//! Adds rules to the project's policy, keeping its comments and order.

mod slot;
#[cfg(test)]
mod tests;
mod yaml;

use std::path::{Path, PathBuf};

use fence_core::allowfile::{self, MAX_BYTES};
use fence_core::encoding;
use fence_core::rule::Entry;
use fence_core::text::printable;

pub use self::slot::Slot;
use crate::failure::Failure;
use crate::output::shown;
use crate::resolve;
use crate::trust::{self, Grants};

const AGENTFILE: &str = "Agentfile";
const FENCE_ALLOW: &str = ".fence/allow";
/// The first of these that exists takes the additions.
pub const FILES: [&str; 3] = [AGENTFILE, FENCE_ALLOW, ".ai-sandbox/allow"];
/// In characters.
const MAX_COMMENT: usize = 200;

pub struct Addition {
    /// A rule, or `preset:NAME`.
    pub entry: String,
    /// One printable line.
    pub comment: Option<String>,
}

/// An addition that has been checked.
struct Item {
    entry: Entry,
    /// Empty, or ASCII that starts with `  # `.
    comment: String,
}

/// Writes to `config` or the project's Agentfile, or else its allow file, and
/// trusts that change alone. Returns the file.
pub fn add(
    project: &Path,
    config: Option<&Path>,
    additions: &[Addition],
) -> Result<PathBuf, Failure> {
    let items = items(additions)?;
    let project = project.canonicalize().unwrap_or(project.to_owned());
    let (path, is_yaml) = target(&project, config);
    let problem = |cause: String| {
        let entries: Vec<_> = items.iter().map(|item| spell(&item.entry)).collect();
        Failure::config(format_args!(
            "cannot edit {}: {cause}\nit is unchanged; add by hand: {}",
            shown(&path),
            entries.join(" ")
        ))
    };
    let own = grants_of(&items)?;
    let _turn = slot::take_turn()?;
    // If a file is unreadable now, it will need trust once it is mended.
    let mut before = resolve::grants(&project, config).unwrap_or_default();
    let slot = Slot::open_making_parent(&path).map_err(problem)?;
    let old = slot.read().map_err(problem)?;
    let new = edited(&old, is_yaml, &items).map_err(problem)?;
    if new != old {
        slot.replace(&new).map_err(problem)?;
    }
    // The user has asked for these, whoever put them in the file first.
    before.granted.retain(|grant| !own.granted.contains(grant));
    before
        .restrictions
        .retain(|held| !own.restrictions.contains(held));
    let after = Grants {
        granted: &before.granted | &own.granted,
        restrictions: &before.restrictions | &own.restrictions,
    };
    trust::amend(&project, &before, &after)?;
    Ok(path)
}

/// Read from a file that no sandbox can reach, so that a live one cannot add to what is trusted.
fn grants_of(items: &[Item]) -> Result<Grants, Failure> {
    let entries: Vec<_> = items.iter().map(|item| spell(&item.entry)).collect();
    let alone = || {
        let dir = tempfile::tempdir()?;
        std::fs::create_dir(dir.path().join(".fence"))?;
        std::fs::write(dir.path().join(FENCE_ALLOW), entries.join("\n"))?;
        Ok((dir.path().canonicalize()?, dir))
    };
    let (path, _dir) = alone().map_err(|error: std::io::Error| {
        Failure::other(format_args!("cannot write a temporary file: {error}"))
    })?;
    resolve::grants(&path, None)
}

/// The file to edit, and whether it is an Agentfile.
fn target(project: &Path, config: Option<&Path>) -> (PathBuf, bool) {
    if let Some(config) = config {
        return (project.join(config), true);
    }
    let exists = |file: &&str| project.join(file).symlink_metadata().is_ok();
    let file = FILES.into_iter().find(exists).unwrap_or(FENCE_ALLOW);
    (project.join(file), file == AGENTFILE)
}

fn items(additions: &[Addition]) -> Result<Vec<Item>, Failure> {
    let item = |addition: &Addition| {
        let entry = Entry::parse(&addition.entry).map_err(|error| {
            let text = printable(&addition.entry);
            Failure::config(format_args!("{text}: {}\n{}", error.cause, error.fix))
        })?;
        let comment = addition.comment.as_deref().map(comment);
        Ok(Item {
            entry,
            comment: comment.map_or(String::new(), |text| format!("  # {text}")),
        })
    };
    additions.iter().map(item).collect()
}

/// Text that stays one line of comment, in any encoding and to any editor.
pub fn comment(text: &str) -> String {
    let plain = |c: char| if matches!(c, ' '..='~') { c } else { '?' };
    text.chars().take(MAX_COMMENT).map(plain).collect()
}

fn spell(entry: &Entry) -> String {
    match entry {
        Entry::Rule(rule) => rule.to_string(),
        Entry::Preset { deny: true, name } => format!("!preset:{name}"),
        Entry::Preset { name, .. } => format!("preset:{name}"),
    }
}

/// The error is the cause.
fn edited(old: &[u8], is_yaml: bool, items: &[Item]) -> Result<Vec<u8>, String> {
    let mut text = encoding::decode(old)
        .map_err(|error| error.to_string())?
        .into_owned();
    if encoding::encode_like(old, &text) != old {
        return Err("it is not text".to_owned());
    }
    let mut present = match is_yaml {
        true => yaml::entries(&text)?,
        false => entries(old)?,
    };
    let mut fresh = Vec::new();
    for item in items {
        if !present.contains(&item.entry) {
            present.push(item.entry.clone());
            fresh.push(item);
        }
    }
    if fresh.is_empty() {
        return Ok(old.to_vec());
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
            text += &format!("{}{}{end}", spell(&item.entry), item.comment);
        }
    }
    let new = encoding::encode_like(old, &text);
    if new.len() > MAX_BYTES {
        return Err(allowfile::FileError::TooLarge.to_string());
    }
    if !is_yaml && entries(&new)? != present {
        return Err("the edit would have changed more than the new rules".to_owned());
    }
    Ok(new)
}

/// Those of an allow file.
fn entries(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    let words = allowfile::parse(bytes).map_err(|error| error.to_string())?;
    let entry = |word: &allowfile::Word| {
        Entry::parse(&word.text).map_err(|error| format!("line {}: {}", word.line, error.cause))
    };
    words.iter().map(entry).collect()
}

//! The `key=value` words that may follow a rule or a preset.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Entry, Rule, RuleError, parse, typos};
use crate::request::is_ref_name;
use crate::size;

const UNLIMITED: &str = "unlimited";
const MAX_UPLOAD: u64 = 1 << 50;
const BRANCHES: &str = "refs/heads/";

/// How much a run may send under a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Upload {
    Bytes(u64),
    Unlimited,
}

/// An entry as it is written. It differs from an `Entry` in that a preset may have an option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub entry: Entry,
    /// For each rule of a preset. A rule holds its own.
    pub upload: Option<Upload>,
}

impl Upload {
    pub fn parse(text: &str) -> Result<Self, RuleError> {
        let text = text.trim();
        let cause = match size::parse(text) {
            _ if text.eq_ignore_ascii_case(UNLIMITED) => return Ok(Self::Unlimited),
            None => "the upload budget is not a size",
            // `upload=5 MiB` would otherwise be five bytes and a host.
            Some(1..) if text.ends_with(|c: char| c.is_ascii_digit()) => {
                "the upload budget has no unit"
            }
            Some(bytes) if bytes > MAX_UPLOAD => "the upload budget is more than 1024T",
            Some(bytes) => return Ok(Self::Bytes(bytes)),
        };
        let fix = "write one such as 500K, 5M or 1.5G, with no space, or unlimited";
        Err(RuleError::new(cause, fix))
    }

    pub fn bytes(self) -> Option<u64> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Unlimited => None,
        }
    }
}

impl fmt::Display for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) if bytes % 1024 != 0 => write!(f, "{bytes}B"),
            Self::Bytes(bytes) => f.write_str(&size::show(bytes)),
            Self::Unlimited => f.write_str(UNLIMITED),
        }
    }
}

impl Term {
    pub fn parse(text: &str) -> Result<Self, RuleError> {
        typos::check_length(text)?;
        let (mut rest, mut upload, mut refs) = (text, None, Vec::new());
        while let Some((before, word)) = rest.rsplit_once(' ')
            && let Some((key, value)) = option(word)
        {
            match key {
                "upload" if upload.is_none() => upload = Some(Upload::parse(value)?),
                "upload" => return Err(RuleError::new("upload= is given twice", "keep one")),
                "refs" => refs.insert(0, branches(value)?),
                _ => {
                    let cause = format!("there is no option '{key}'");
                    return Err(RuleError::new(cause, "the options are upload= and refs="));
                }
            }
            rest = before.trim_end();
        }
        if upload.is_some() && rest.starts_with('!') {
            let fix = "put upload= on the rule that allows the host";
            return Err(RuleError::new("a deny rule takes no budget", fix));
        }
        let entry = match parse::entry(rest)? {
            Entry::Rule(rule) => {
                let rule = rule.with_refs(refs)?.with_upload(upload.take());
                // Its spelling may be longer, and it has to read back.
                typos::check_length(&rule.to_string())?;
                Entry::Rule(rule)
            }
            _ if !refs.is_empty() => return Err(misplaced_refs()),
            preset => preset,
        };
        Ok(Self { entry, upload })
    }

    /// The budget that is written, whether for a rule or a preset.
    pub fn budget(&self) -> Option<Upload> {
        match &self.entry {
            Entry::Rule(rule) => rule.upload(),
            Entry::Preset { .. } => self.upload,
        }
    }

    pub fn with_budget(self, upload: Option<Upload>) -> Self {
        match self.entry {
            Entry::Rule(rule) => rule.with_upload(upload).into(),
            entry => Self { entry, upload },
        }
    }
}

impl From<Rule> for Term {
    fn from(rule: Rule) -> Self {
        let (entry, upload) = (Entry::Rule(rule), None);
        Self { entry, upload }
    }
}

/// The canonical spelling.
impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.entry {
            Entry::Rule(rule) => rule.fmt(f),
            Entry::Preset { deny: true, name } => write!(f, "!preset:{name}"),
            Entry::Preset { name, .. } => write!(f, "preset:{name}"),
        }?;
        self.upload.map_or(Ok(()), |it| write!(f, " upload={it}"))
    }
}

/// The key and the value, if the word has the shape of an option.
pub fn option(word: &str) -> Option<(&str, &str)> {
    let is_in_key = |c: char| c.is_ascii_alphabetic() || matches!(c, '-' | '_');
    (word.split_once('=')).filter(|(key, _)| !key.is_empty() && key.chars().all(is_in_key))
}

pub(super) fn misplaced_refs() -> RuleError {
    RuleError::new(
        "only a GIT-PUSH rule takes refs=",
        "write it as in GIT-PUSH https://example.com/acme/app refs=agent/*",
    )
}

/// A pattern of branches, without `refs/heads/`.
fn branches(value: &str) -> Result<String, RuleError> {
    let pattern = value.strip_prefix(BRANCHES).unwrap_or(value);
    let sample = format!("{BRANCHES}{}", pattern.replace('*', "x"));
    // These would end the rule in a file, or not be shown as they are.
    let is_plain = |c: char| c.is_alphanumeric() || "*/._-+@=".contains(c);
    if pattern.starts_with("refs/") {
        let fix = "name branches, as in refs=agent/*";
        Err(RuleError::new("GIT-PUSH allows no tags or other refs", fix))
    } else if !pattern.chars().all(is_plain) || !is_ref_name(sample.as_bytes()) {
        let fix = "write one such as refs=agent/*, and repeat refs= for more";
        Err(RuleError::new("refs= does not name branches", fix))
    } else {
        Ok(pattern.to_owned())
    }
}

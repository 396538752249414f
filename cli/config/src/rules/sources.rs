//! The places that rules come from, each reduced to the same thing: entries with a place.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fence_core::allowfile;
use fence_core::rule::Term;

use crate::files;
use crate::problem::{Excerpt, Place, Problem, show};

/// One that could not be read keeps its place in the order of the messages.
pub type Sources = Vec<Result<Source, Problem>>;

#[derive(Clone, Default)]
pub struct Source {
    /// What to call it in the list of things read. Flags are not listed.
    pub label: Option<Arc<str>>,
    /// For a file that the user named.
    pub path: Option<PathBuf>,
    pub(super) entries: Arc<[Placed]>,
}

/// The lists that take rules, each with what its entries are read as having before them.
#[derive(Clone, Copy, PartialEq)]
pub enum RuleList {
    Presets,
    Allow,
    Deny,
}

impl RuleList {
    pub const ALL: [Self; 3] = [Self::Presets, Self::Allow, Self::Deny];

    /// The list that an entry belongs in.
    pub fn of(entry: &str) -> Self {
        let mut marked = [Self::Deny, Self::Presets].into_iter();
        let list = marked.find(|list| entry.starts_with(list.prefix()));
        list.unwrap_or(Self::Allow)
    }

    /// In an Agentfile's `network` section.
    pub fn key(self) -> &'static str {
        ["presets", "allow", "deny"][self as usize]
    }

    pub fn prefix(self) -> &'static str {
        ["preset:", "", "!"][self as usize]
    }

    /// As if `value` were given to the list's flag.
    pub fn entries(self, value: &str) -> Result<Source, Problem> {
        let flag = ["--preset", "--allow", "--deny"][self as usize];
        Source::value(Place::Flag(flag), self, value, None)
    }
}

/// An entry that has not been parsed yet.
#[derive(Clone)]
pub(super) struct Placed {
    pub text: String,
    pub place: Place,
    pub excerpt: Option<Excerpt>,
}

impl Source {
    /// The entries that are valid.
    pub fn parsed(&self) -> impl Iterator<Item = Term> {
        self.entries.iter().flat_map(|it| Term::parse(&it.text))
    }

    /// A file that has no rules of its own, but is to be listed.
    pub(crate) fn listed(label: Arc<str>) -> Self {
        Self {
            label: Some(label),
            ..Self::default()
        }
    }

    /// A file that the user named.
    pub fn named(path: &Path) -> Result<Self, Problem> {
        let source = Self::file(show(path), &files::named(path)?)?;
        Ok(Self {
            path: Some(path.to_owned()),
            ..source
        })
    }

    pub fn file(label: Arc<str>, bytes: &[u8]) -> Result<Self, Problem> {
        let words = allowfile::parse(bytes)
            .map_err(|error| Problem::from(error).at(Place::File(label.clone())))?;
        let entries = words.into_iter().map(|word| Placed {
            text: word.text,
            place: Place::Entry {
                file: label.clone(),
                line: word.line,
                column: word.column,
            },
            excerpt: None,
        });
        Ok(Self {
            entries: entries.collect(),
            ..Self::listed(label)
        })
    }

    /// A flag's or a key's value. It implies the list's prefix before each entry; writing that too does no harm.
    pub(crate) fn value(
        place: Place,
        list: RuleList,
        value: &str,
        excerpt: Option<Excerpt>,
    ) -> Result<Self, Problem> {
        let prefix = list.prefix();
        let words =
            allowfile::split(value).map_err(|error| Problem::from(error).at(place.clone()))?;
        if words.is_empty() {
            let fix = "give it a value; is a shell variable unset?";
            return Err(Problem::new("there is nothing in it", fix).at(place));
        }
        let entries = words.into_iter().map(|word| Placed {
            text: format!(
                "{prefix}{}",
                word.text.strip_prefix(prefix).unwrap_or(&word.text)
            ),
            place: place.clone(),
            excerpt: excerpt.clone(),
        });
        Ok(Self {
            entries: entries.collect(),
            ..Self::default()
        })
    }
}

//! Where a setting came from, and what is wrong with it.

mod excerpt;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use fence_core::allowfile::FileError;
pub use fence_core::rule::Remark;
use fence_core::text::printable;

pub(crate) use self::excerpt::Excerpt;
use crate::failure::Failure;

/// How many characters of an offending entry are quoted.
const MAX_QUOTED: usize = 80;

/// Every text in a place is already printable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Flag(&'static str),
    File(Arc<str>),
    Entry {
        file: Arc<str>,
        line: usize,
        column: usize,
    },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => f.write_str(flag),
            Self::File(file) => f.write_str(file),
            Self::Entry { file, line, column } => write!(f, "{file}:{line}:{column}"),
        }
    }
}

/// A reason not to run. It displays as one line, and perhaps an excerpt, that are safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problem {
    place: Option<Place>,
    text: Option<Box<str>>,
    cause: String,
    fix: String,
    excerpt: Option<Excerpt>,
}

impl Problem {
    pub fn new(cause: impl fmt::Display, fix: impl fmt::Display) -> Self {
        Self {
            place: None,
            text: None,
            excerpt: None,
            cause: printable(cause.to_string()),
            fix: printable(fix.to_string()),
        }
    }

    /// For an error of fence-core's, whose text holds its own fix.
    pub fn whole(message: impl fmt::Display) -> Self {
        Self::new(message, "")
    }

    /// As `at`, unless it has a place already.
    pub(crate) fn or_at(self, place: Place) -> Self {
        let place = self.place.clone().unwrap_or(place);
        self.at(place)
    }

    pub fn at(self, place: Place) -> Self {
        let place = Some(place);
        Self { place, ..self }
    }

    pub fn in_file(self, path: &Path) -> Self {
        self.at(Place::File(show(path)))
    }

    /// Names the key whose value is wrong.
    pub(crate) fn about(self, key: &str) -> Self {
        let cause = format!("{key}: {}", self.cause);
        Self { cause, ..self }
    }

    pub(crate) fn showing(self, excerpt: Option<Excerpt>) -> Self {
        Self { excerpt, ..self }
    }

    pub fn quoting(self, text: &str) -> Self {
        let text = without_credentials(text);
        let mut quoted: String = text.chars().take(MAX_QUOTED).collect();
        if quoted.len() < text.len() {
            quoted.push_str("...");
        }
        let text = Some(printable(quoted).into());
        Self { text, ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        if let Some(text) = &self.text {
            write!(f, "\"{text}\": ")?;
        }
        let between = if self.fix.is_empty() { "" } else { "; " };
        write!(f, "{}{between}{}", self.cause, self.fix)?;
        self.excerpt
            .iter()
            .try_for_each(|excerpt| write!(f, "\n{excerpt}"))
    }
}

impl From<FileError> for Problem {
    fn from(error: FileError) -> Self {
        Self::new(error, error.fix())
    }
}

/// Fails if there are any.
pub(crate) fn require_none(problems: Vec<Problem>) -> Result<(), Vec<Problem>> {
    problems.is_empty().then_some(()).ok_or(problems)
}

impl From<Vec<Problem>> for Failure {
    fn from(problems: Vec<Problem>) -> Self {
        let lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
        Self {
            cause: lines.join("\n"),
            ..Self::config("")
        }
    }
}

/// The first `most` items, and a count of the rest.
pub fn first_few(items: &[impl ToString], most: usize) -> String {
    let first = Vec::from_iter(items.iter().take(most).map(ToString::to_string)).join(", ");
    match items.len().saturating_sub(most) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// The known word that `word` is most likely a typo for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// Longer words are near nothing, and costly to compare.
    const MAX_WORD: usize = 64;
    let known = known.into_iter().filter(|_| word.len() <= MAX_WORD);
    let (distance, near) = known
        .map(|known| (strsim::damerau_levenshtein(word, known), known))
        .min()?;
    (distance <= word.len().div_ceil(3)).then_some(near)
}

/// As `paths::shown`, for a `Place`.
pub fn show(path: &Path) -> Arc<str> {
    crate::paths::shown(path).into()
}

/// A pasted URL may hold a token, and our messages end up in CI logs.
fn without_credentials(text: &str) -> String {
    let parts = text.split_once("://");
    match parts.and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
        Some((scheme, host)) => format!("{scheme}://***@{host}"),
        None => text.to_owned(),
    }
}

//! A line of a file, with the offending part marked.
//!
//! Any line may hold a secret, most of all in a file too broken to tell where the
//! values are. So an excerpt has only the line's key and the part that is marked.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use fence_core::text::printable;

use super::{MAX_QUOTED, without_credentials};

const HIDDEN: &str = "...";
/// How much of a line is searched for its key.
const MAX_LEAD: usize = 120;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt(Arc<Parts>);

#[derive(Debug, PartialEq, Eq)]
struct Parts {
    line: usize,
    text: String,
    marked: Range<usize>,
}

impl Excerpt {
    /// Marks `length` characters at byte `start` of the line. With none, what is there stays hidden.
    pub fn new(
        line: usize,
        text: &str,
        start: usize,
        length: usize,
        is_key: fn(&str) -> bool,
    ) -> Self {
        let (before, rest) = text.split_at(start);
        let indent = before
            .bytes()
            .take(MAX_LEAD)
            .take_while(|byte| b" \t-".contains(byte))
            .count();
        let key = before[indent..]
            .bytes()
            .take(MAX_LEAD)
            .position(|byte| byte == b':');
        let key = key.filter(|&end| is_key(&before[indent..indent + end]));
        let (lead, between) = before.split_at(indent + key.map_or(0, |end| end + 1));
        let before = match between.len() < MAX_LEAD
            && between.bytes().all(|byte| b" \t[{".contains(&byte))
        {
            true => before.to_owned(),
            false => format!("{lead} {HIDDEN} "),
        };
        let end = rest
            .char_indices()
            .nth(length)
            .map_or(rest.len(), |(at, _)| at);
        let marked: String = without_credentials(rest[..end].trim_end())
            .chars()
            .take(MAX_QUOTED)
            .collect();
        let (marked, after) = match rest[end..].trim() {
            _ if marked.is_empty() => (HIDDEN.to_owned(), ""),
            whole @ ("" | ":" | "]") => (printable(marked), whole),
            more if more.starts_with(':') => (printable(marked), ": ..."),
            _ => (printable(marked), " ..."),
        };
        let before = before.replace('\t', "    ");
        let text = format!("{before}{marked}{after}");
        let marked = before.len()..before.len() + marked.len();
        Self(Arc::new(Parts { line, text, marked }))
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { line, text, marked } = &*self.0;
        let mark = AnnotationKind::Primary.span(marked.clone());
        let snippet = Snippet::source(text).line_start(*line).annotation(mark);
        f.write_str(&Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]))
    }
}

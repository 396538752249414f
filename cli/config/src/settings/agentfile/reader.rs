//! Takes plain values from the tree, and reports each mistake with its place.

use std::collections::HashSet;
use std::fmt::Display;

use super::{Origin, keys};
use crate::problem::{Excerpt, Place, Problem, Remark, nearest};
use crate::settings::{Layer, Settings};
use crate::yaml::{Node, Value};

/// Past this, places are kept but no more excerpts are made.
const MAX_EXCERPTS: usize = 1000;

pub struct Reader<'a> {
    pub origin: &'a Origin<'a>,
    pub layer: &'a mut Layer,
    /// The key being read, such as `network.allow`.
    pub key: &'static str,
    /// While this is set, no message or excerpt has any of a value's text.
    pub secret: bool,
    lines: Vec<&'a str>,
    excerpts: usize,
    problems: Vec<((usize, usize), Problem)>,
}

pub type Pairs = Vec<(Node, Node)>;

impl<'a> Reader<'a> {
    pub fn new(text: &'a str, origin: &'a Origin<'a>, layer: &'a mut Layer) -> Self {
        Self {
            origin,
            layer,
            key: "",
            secret: false,
            lines: text.lines().collect(),
            excerpts: 0,
            problems: Vec::new(),
        }
    }

    /// Hands over the problems, in the file's order.
    pub fn finish(mut self) {
        self.problems.sort_by_key(|(at, _)| *at);
        self.layer
            .problems
            .extend(self.problems.into_iter().map(|(_, problem)| problem));
    }

    pub fn settings(&mut self) -> &mut Settings {
        &mut self.layer.settings
    }

    pub fn place(&self, node: &Node) -> Place {
        self.place_at(node.span.start.line(), node.span.start.col())
    }

    fn place_at(&self, line: usize, column: usize) -> Place {
        Place::Entry {
            file: self.origin.label.clone(),
            line,
            column: column + 1,
        }
    }

    pub fn excerpt(&mut self, node: &Node) -> Option<Excerpt> {
        let start = node.span.start;
        self.excerpt_at(start.line(), start.col(), self.length(node))
    }

    /// How many characters of the node may be shown.
    fn length(&self, node: &Node) -> usize {
        let (start, end) = (node.span.start, node.span.end);
        match node.text() {
            Some(text) if !self.secret && start.line() == end.line() => {
                let quotes = if node.plain().is_some() { 0 } else { 2 };
                end.col()
                    .saturating_sub(start.col())
                    .min(text.chars().count() + quotes)
            }
            _ => 0,
        }
    }

    fn excerpt_at(&mut self, line: usize, column: usize, length: usize) -> Option<Excerpt> {
        self.excerpts += 1;
        let text = self
            .lines
            .get(line.checked_sub(1)?)
            .filter(|_| self.excerpts <= MAX_EXCERPTS)?;
        let (start, _) = text.char_indices().nth(column)?;
        Some(Excerpt::new(line, text, start, length, keys::is_known))
    }

    /// With a length, there is an excerpt that shows so many characters.
    pub fn report_at(
        &mut self,
        line: usize,
        column: usize,
        length: Option<usize>,
        problem: Problem,
    ) {
        let excerpt = length.and_then(|length| self.excerpt_at(line, column, length));
        let problem = problem.at(self.place_at(line, column)).showing(excerpt);
        self.problems.push(((line, column), problem));
    }

    pub fn report_problem(&mut self, node: &Node, mut problem: Problem) {
        if !self.key.is_empty() {
            problem = problem.about(self.key);
        }
        let start = node.span.start;
        self.report_at(start.line(), start.col(), Some(self.length(node)), problem);
    }

    pub fn report(&mut self, node: &Node, cause: impl Display, fix: impl Display) {
        self.report_problem(node, Problem::new(cause, fix));
    }

    /// As `report`, where a value was wanted.
    pub fn fail<T>(&mut self, node: &Node, cause: impl Display, fix: impl Display) -> Option<T> {
        self.report(node, cause, fix);
        None
    }

    pub fn check<T>(&mut self, node: &Node, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|it| self.report_problem(node, it)).ok()
    }

    pub fn warn(&mut self, node: &Node, text: &str) {
        let line = Remark::Warning(format!("{}: {}: {text}", self.place(node), self.key));
        self.layer.warnings.push(line);
    }

    pub fn text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let (cause, fix) = match &*node.value {
            Value::List(_) => (
                "a single value belongs here, and this is a list",
                "if the brackets are part of it, put it in quotes",
            ),
            Value::Map(_) => (
                "a single value belongs here, and this has keys",
                "if a colon or braces are part of it, put it in quotes",
            ),
            Value::Text { text, .. } if text.contains(['\0', char::REPLACEMENT_CHARACTER]) => {
                ("it has bytes that are not text", "save the file as UTF-8")
            }
            Value::Text { text, plain: true } if text.starts_with(['\u{201c}', '\u{2018}']) => {
                ("it starts with a curly quote", "use straight quotes")
            }
            Value::Text { text, .. } => return Some(text),
        };
        self.fail(node, cause, fix)
    }

    /// As `text`, where a line that YAML has joined to the next one would be misread.
    pub fn line<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let text = self.text(node)?;
        let start = node.span.start;
        let written = self.lines.get(start.line().wrapping_sub(1)).unwrap_or(&"");
        let joined = node.span.end.line() > start.line() && !written.contains(text);
        if node.plain().is_some() && joined {
            let fix = "start each entry with \"- \", and indent all alike";
            return self.fail(node, "the value runs on into the next line", fix);
        }
        Some(text)
    }

    /// By one of `values`' functions.
    pub fn parsed<T>(
        &mut self,
        node: &Node,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Option<T> {
        let parsed = parse(self.line(node)?);
        self.check(node, parsed)
    }

    /// As `parsed`, for each item of a list.
    pub fn each<T>(&mut self, node: &Node, parse: fn(&str) -> Result<T, Problem>) -> Vec<T> {
        self.list(node, |reader, item| reader.parsed(item, parse))
    }

    /// What `read` makes of each item of a list.
    pub fn list<I: IntoIterator>(
        &mut self,
        node: &Node,
        read: impl Fn(&mut Self, &Node) -> I,
    ) -> Vec<I::Item> {
        self.items(node)
            .iter()
            .flat_map(|item| read(self, item))
            .collect()
    }

    pub fn flag(&mut self, node: &Node) -> Option<bool> {
        match &*self.text(node)?.to_lowercase() {
            "true" | "yes" | "on" | "y" => Some(true),
            "false" | "no" | "off" | "n" => Some(false),
            _ => self.fail(node, "it is neither true nor false", "write one of those"),
        }
    }

    /// The index of the word.
    pub fn choice(&mut self, node: &Node, words: &[&str]) -> Option<usize> {
        let text = self.text(node)?.to_lowercase();
        let found = words.iter().position(|word| *word == text);
        let fix = format!("write one of {}", words.join(", "));
        found.or_else(|| self.fail(node, "there is no such choice", fix))
    }

    /// A list's items, or a lone value as the only one. Empty items are dropped.
    pub fn items(&self, node: &Node) -> Vec<Node> {
        match &*node.value {
            Value::List(items) => items.iter().filter(|it| !it.is_null()).cloned().collect(),
            _ => vec![node.clone()],
        }
    }

    /// A map's entries, with `<<` merged in and repeated keys reported.
    pub fn pairs(&mut self, node: &Node) -> Option<Pairs> {
        let Value::Map(written) = &*node.value else {
            return None;
        };
        let (mut pairs, mut merged, mut seen) = (Pairs::new(), Pairs::new(), HashSet::new());
        for (key, value) in written {
            if !seen.insert(key.text().map(str::to_owned)) {
                let cause = "this key was given before, and one of the two would be lost";
                self.report(key, cause, "join them");
            } else if key.plain() == Some("<<") {
                for other in self.items(value) {
                    match self.pairs(&other) {
                        Some(found) => merged.extend(found),
                        None => self.report(
                            key,
                            "only keys can be merged",
                            "name an anchor that has keys",
                        ),
                    }
                }
            } else {
                pairs.push((key.clone(), value.clone()));
            }
        }
        merged.retain(|(key, _)| seen.insert(key.text().map(str::to_owned)));
        pairs.extend(merged);
        Some(pairs)
    }

    /// The values of a map that may have only these keys.
    pub fn fields<const N: usize>(&mut self, pairs: Pairs, names: [&str; N]) -> [Option<Node>; N] {
        let mut found = [const { None }; N];
        for (key, value) in pairs {
            let name = key.text().unwrap_or_default();
            if let Some(index) = names.iter().position(|known| *known == name) {
                found[index] = Some(value);
                continue;
            }
            let fix = match nearest(name, names) {
                Some(near) => format!("did you mean {near}?"),
                None => format!("an entry has {}", names.join(", ")),
            };
            self.report(&key, "there is no such key", fix);
        }
        found
    }
}

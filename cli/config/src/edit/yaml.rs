//! Adds entries to an Agentfile by splicing text, since no YAML writer keeps a
//! file as its author laid it out.
//!
//! YAML has too many layouts to get each right by reasoning. So every edit is only
//! a proposal: it is parsed, and stands if it means the old file plus the entries.

use std::ops::Range;
use std::rc::Rc;

use fence_core::rule::Term;
use saphyr_parser::Marker;

use super::{Addition, EditError};
use crate::rules::{RuleList, Source};
use crate::yaml::{self, Node, Value};

const SECTION: &str = "network";
/// For a file that shows no indent of its own.
const STEP: usize = 2;
/// Comments that may be a key which is waiting to be used. Each costs a parse.
const MAX_COMMENTED: usize = 4;

/// Replacements, in the order of their places.
type Edit = Vec<(Range<usize>, String)>;

fn parse(text: &str) -> Result<Node, EditError> {
    let root = yaml::parse(text)?;
    Ok(root.unwrap_or_else(|| scalar("")))
}

/// An empty one is YAML's null.
fn scalar(text: &str) -> Node {
    let (text, plain) = (text.to_owned(), text.is_empty());
    Value::Text { text, plain }.into()
}

/// What the three lists hold. A bad entry is for the next run to report.
pub fn entries(text: &str) -> Result<Vec<Term>, EditError> {
    let root = parse(text)?;
    let mut entries = Vec::new();
    for list in RuleList::ALL {
        let Some((_, node)) = root.pair(SECTION).and_then(|(_, all)| all.pair(list.key())) else {
            continue;
        };
        let items = node.list().iter().chain([node]);
        for text in items.filter(|it| !it.is_null()).filter_map(Node::text) {
            entries.extend(list.entries(text).iter().flat_map(Source::parsed));
        }
    }
    Ok(entries)
}

pub fn add(text: &str, line_end: &str, items: &[&Addition]) -> Result<String, EditError> {
    let mut text = text.to_owned();
    for list in RuleList::ALL {
        let spelled = items
            .iter()
            .map(|item| (item.entry.to_string(), &*item.comment));
        let values: Vec<_> = spelled
            .filter(|(entry, _)| RuleList::of(entry) == list)
            .map(|(entry, comment)| (entry[list.prefix().len()..].to_owned(), comment))
            .collect();
        if !values.is_empty() {
            text = add_to(&text, line_end, list.key(), &values)?;
        }
    }
    Ok(text)
}

fn add_to(
    text: &str,
    end: &str,
    key: &'static str,
    values: &[(String, &str)],
) -> Result<String, EditError> {
    let path = [SECTION, key];
    let root = parse(text)?;
    let mut wanted = root.clone();
    extend(&mut wanted, &path, values)?;
    let editor = Editor::new(text, &root, end, values);
    let apply = |edit: Edit| {
        let mut new = text.to_owned();
        for (range, with) in edit.into_iter().rev() {
            new.get(range.clone())?;
            new.replace_range(range, &with);
        }
        Some(new)
    };
    let proposals = match root.is_null() {
        true => vec![editor.after_line(text.len(), editor.block(0, &path))],
        false => editor.in_map(&root, &path, true),
    };
    let mut proposals = proposals.into_iter().filter_map(apply);
    proposals
        .find(|new| parse(new).is_ok_and(|new| new == wanted))
        .ok_or(EditError::Layout(key))
}

/// What the file is to mean afterwards.
fn extend(node: &mut Node, path: &[&str], values: &[(String, &str)]) -> Result<(), EditError> {
    let (merges, is_null) = (node.pair("<<").is_some(), node.is_null());
    if node.anchored || node.is_alias {
        return Err(EditError::Shared);
    }
    match (Rc::make_mut(&mut node.value), path) {
        (value, []) if is_null => *value = Value::List(Vec::new()),
        (value, _) if is_null => *value = Value::Map(Vec::new()),
        (lone @ Value::Text { .. }, []) => *lone = Value::List(vec![lone.clone().into()]),
        (Value::List(list), []) => {
            list.extend(values.iter().map(|(value, _)| scalar(value)));
            return Ok(());
        }
        (Value::Map(pairs), [key, rest @ ..]) => {
            match pairs.iter_mut().find(|pair| pair.0.text() == Some(key)) {
                Some((_, value)) => return extend(value, rest, values),
                None if merges => return Err(EditError::Shared),
                None => pairs.push((scalar(key), scalar(""))),
            }
        }
        _ => {
            return Err(EditError::Unfit(
                "not a valid Agentfile: `fence validate` says why",
            ));
        }
    }
    extend(node, path, values)
}

struct Editor<'a> {
    text: &'a str,
    /// Where each starts.
    lines: Vec<usize>,
    end: &'a str,
    /// Each with its comment.
    values: &'a [(String, &'a str)],
    step: usize,
    /// The file may be JSON, and has to stay so.
    json: bool,
}

impl<'a> Editor<'a> {
    fn new(text: &'a str, root: &Node, end: &'a str, values: &'a [(String, &'a str)]) -> Self {
        let ends = text.match_indices(['\n', '\r']).map(|(at, _)| at);
        let ends = ends.filter(|&at| !text[at..].starts_with("\r\n"));
        let mut editor = Self {
            text,
            lines: [0].into_iter().chain(ends.map(|at| at + 1)).collect(),
            end,
            values,
            step: STEP,
            json: false,
        };
        editor.json = editor.is_flow(root);
        if !editor.json {
            let own = root.map().iter().find_map(|pair| editor.step_within(pair));
            editor.step = own.unwrap_or(STEP);
        }
        editor
    }

    /// How far a section's keys are indented.
    fn step_within(&self, (key, section): &(Node, Node)) -> Option<usize> {
        let (first, _) = section.map().first()?;
        let step = first.span.start.col().checked_sub(key.span.start.col())?;
        (step > 0 && !self.is_flow(section) && !section.is_alias).then_some(step)
    }

    /// The parser counts characters, and a splice needs bytes.
    fn offset(&self, marker: Marker) -> usize {
        let line = self.lines.get(marker.line().saturating_sub(1));
        let start = line.copied().unwrap_or(self.text.len());
        let found = self.text[start..].char_indices().nth(marker.col());
        found.map_or(self.text.len(), |(at, _)| start + at)
    }

    fn start_of(&self, node: &Node) -> usize {
        self.offset(node.span.start)
    }

    /// A scalar's text as it is written, or the opening of a list or a map.
    fn written(&self, node: &Node) -> &str {
        let range = self.start_of(node)..self.offset(node.span.end);
        self.text.get(range).unwrap_or_default()
    }

    /// Whether it is in brackets or braces.
    fn is_flow(&self, node: &Node) -> bool {
        node.text().is_none() && self.written(node).starts_with(['[', '{'])
    }

    /// Just past its last character, comments aside.
    fn end_of(&self, node: &Node) -> usize {
        let (start, written) = (self.start_of(node), self.written(node));
        match node.text() {
            _ if node.is_alias => self.offset(node.end),
            // A value that is left out has the place of whatever is near.
            Some(text) if node.is_null() && text != written => start,
            Some(_) if node.plain().is_none() && written.starts_with(['"', '\'']) => {
                start + quoted_length(written)
            }
            Some(_) => start + written.trim_end().len(),
            None if self.is_flow(node) => self.text.ceil_char_boundary(self.offset(node.end) + 1),
            None => {
                let mut ends = children(node)
                    .rev()
                    .map(|child| (self.start_of(child), self.end_of(child)));
                ends.find(|(start, end)| end > start)
                    .map_or(start, |(_, end)| end)
            }
        }
    }

    fn in_map(&self, map: &Node, path: &[&str], is_root: bool) -> Vec<Edit> {
        let Some((key, value)) = map.pair(path[0]) else {
            if self.is_flow(map) {
                return vec![self.at_flow_end(map, &self.flow_pair(path))];
            }
            let indent = map.map()[0].0.span.start.col();
            let lines = self.block(indent, path);
            let last = [self.text.len()].into_iter().filter(|_| is_root);
            let places = last.chain([self.end_of(map)]);
            let in_place = self
                .commented(indent, path[0])
                .map(|comment| vec![(comment, lines.join(self.end))]);
            let after = places.map(|at| self.after_line(at, lines.clone()));
            return in_place.chain(after).collect();
        };
        let rest = &path[1..];
        let indent = column(self.text, self.start_of(key));
        let colon = self.text[self.end_of(key)..].find(':');
        let colon = colon.map_or(self.end_of(key), |at| self.end_of(key) + at + 1);
        let word = match self.end_of(value) > self.start_of(value) {
            true => colon..self.end_of(value),
            false => colon..colon,
        };
        match &*value.value {
            Value::Map(_) => self.in_map(value, rest, false),
            Value::List(_) if self.is_flow(value) => self.in_flow_list(value),
            Value::List(_) => {
                let lines = self.text[colon..].lines().flat_map(|line| line.split('\r'));
                let mut lines = lines.skip(1).filter(|l| l.trim_start().starts_with('-'));
                let dash = lines.next().and_then(|line| line.find('-')).unwrap_or(0);
                vec![self.after_line(self.end_of(value), self.block(dash, &[]))]
            }
            _ if value.is_null() && self.is_flow(map) => {
                vec![vec![(word, format!(" {}", self.flow(rest)))]]
            }
            _ if value.is_null() => {
                let mut edit = self.after_line(word.end, self.block(indent + self.step, rest));
                edit.insert(0, (word, String::new()));
                vec![edit]
            }
            _ if self.is_flow(map) => vec![vec![
                insert(self.start_of(value), "["),
                insert(self.end_of(value), format!(", {}]", self.flow_values())),
            ]],
            // A lone string becomes the first item. One of several lines needs the dash further out.
            _ => Vec::from([indent + self.step, indent].map(|dash| {
                let mut edit = self.after_line(self.end_of(value), self.block(dash, &[]));
                edit.insert(0, insert(colon, format!("{}{:dash$}-", self.end, "")));
                edit
            })),
        }
    }

    /// Lines such as the template's `# allow:`. With the key added elsewhere, to uncomment one would
    /// give it twice.
    fn commented(&self, indent: usize, key: &str) -> impl Iterator<Item = Range<usize>> {
        let comment = format!("{:indent$}# {key}:", "");
        let lines = self.lines.iter().map(|&at| at..line_end(self.text, at));
        let found = lines.filter(move |line| self.text[line.clone()].trim_end() == comment);
        found.take(MAX_COMMENTED)
    }

    /// A list with an item on each line gets more such lines.
    fn in_flow_list(&self, list: &Node) -> Vec<Edit> {
        let inline = self.at_flow_end(list, &self.flow_values());
        let last = list.list().last();
        let Some(last) =
            last.filter(|last| line_end(self.text, self.end_of(last)) < self.end_of(list))
        else {
            return vec![inline];
        };
        let has_comma = self.text[self.end_of(last)..].trim_start().starts_with(',');
        let indent = column(self.text, self.start_of(last));
        let line = |(index, (value, comment)): (usize, &(String, &str))| {
            let more = has_comma || index + 1 < self.values.len();
            let comma = if more { "," } else { "" };
            let comment = if self.json { "" } else { comment };
            format!("{:indent$}\"{value}\"{comma}{comment}", "")
        };
        let lines = self.values.iter().enumerate().map(line).collect();
        let mut edit = self.after_line(self.end_of(last), lines);
        if !has_comma {
            edit.insert(0, insert(self.end_of(last), ","));
        }
        vec![edit, inline]
    }

    fn at_flow_end(&self, node: &Node, more: &str) -> Edit {
        vec![match children(node).next_back() {
            Some(last) => insert(self.end_of(last), format!(", {more}")),
            None => insert(self.start_of(node) + 1, more),
        }]
    }

    /// Puts lines after the one that `at` is on.
    fn after_line(&self, at: usize, lines: Vec<String>) -> Edit {
        let (at, lines, end) = (line_end(self.text, at), lines.join(self.end), self.end);
        let at_start = column(self.text, at) == 0;
        vec![match at_start {
            true => insert(at, format!("{lines}{end}")),
            false if at == self.text.len() => insert(at, format!("{end}{lines}{end}")),
            false => insert(at, format!("{end}{lines}")),
        }]
    }

    /// The keys of `path`, each within the last, and then the values.
    fn block(&self, mut indent: usize, path: &[&str]) -> Vec<String> {
        let mut lines = Vec::new();
        for key in path {
            lines.push(format!("{:indent$}{key}:", ""));
            indent += self.step;
        }
        for (value, comment) in self.values {
            // Any YAML reader takes these for text. `null`, `on` and `1.5` it would not.
            let plain = value.starts_with(|c: char| c.is_ascii_lowercase())
                && (value.contains('.') || value.len() > "false".len())
                && !value.contains(['[', '*']);
            let quote = if plain { "" } else { "\"" };
            lines.push(format!("{:indent$}- {quote}{value}{quote}{comment}", ""));
        }
        lines
    }

    fn flow(&self, path: &[&str]) -> String {
        match path {
            [] => format!("[{}]", self.flow_values()),
            _ => format!("{{{}}}", self.flow_pair(path)),
        }
    }

    fn flow_pair(&self, path: &[&str]) -> String {
        let quote = if self.json { "\"" } else { "" };
        format!("{quote}{}{quote}: {}", path[0], self.flow(&path[1..]))
    }

    /// No rule has a quote or a backslash in it.
    fn flow_values(&self) -> String {
        let quoted = self.values.iter().map(|(value, _)| format!("\"{value}\""));
        quoted.collect::<Vec<_>>().join(", ")
    }
}

fn children(node: &Node) -> impl DoubleEndedIterator<Item = &Node> {
    let pairs = node.map().iter().flat_map(|(key, value)| [key, value]);
    node.list().iter().chain(pairs)
}

/// The parser's span may run on past the closing quote, over a comment.
fn quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while at < bytes.len() {
        match (bytes[0], &bytes[at..]) {
            (b'"', [b'\\', ..]) | (b'\'', [b'\'', b'\'', ..]) => at += 2,
            (quote, [next, ..]) if quote == *next => return at + 1,
            _ => at += 1,
        }
    }
    text.len()
}

fn insert(at: usize, text: impl Into<String>) -> (Range<usize>, String) {
    (at..at, text.into())
}

fn column(text: &str, at: usize) -> usize {
    let before = text[..at].chars().rev();
    before.take_while(|c| !matches!(c, '\n' | '\r')).count()
}

fn line_end(text: &str, at: usize) -> usize {
    let found = text[at..].find(['\n', '\r']);
    found.map_or(text.len(), |length| at + length)
}

//! The one reader of YAML: a tree that knows its places, built within fixed limits.

use std::collections::HashMap;
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Span, Tag};

pub const MAX_DEPTH: usize = 64;
/// Both count what an alias stands for each time that it is used.
pub const MAX_NODES: usize = 500_000;
const MAX_TEXT: usize = fence_core::allowfile::MAX_BYTES;

#[derive(Clone)]
pub struct Node {
    pub value: Rc<Value>,
    /// Of a scalar's text, or of the opening of a list or a map.
    pub span: Span,
    /// Where a scalar or an alias ends, or where a list or a map closes.
    pub end: Marker,
    /// It has an anchor, so a change to it is a change wherever that is used.
    pub anchored: bool,
    /// `value` is that of the anchor that it names.
    pub is_alias: bool,
}

#[derive(Clone)]
pub enum Value {
    Text {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    /// In fence's own files, every key is text.
    Map(Vec<(Node, Node)>),
}

/// Why the text is no tree.
#[derive(Debug, thiserror::Error)]
#[error("line {}: {cause}", span.start.line())]
pub struct Stop {
    pub span: Span,
    pub cause: String,
    pub fix: &'static str,
    /// A word on these lines may have been meant as text.
    pub suspect_from: Option<usize>,
    /// The top-level key that was being read.
    pub section: Box<str>,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &*self.value {
            Value::Text { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Its text, if it has no quotes.
    pub fn plain(&self) -> Option<&str> {
        match &*self.value {
            Value::Text { text, plain: true } => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// A list's items, and nothing for anything else.
    pub fn list(&self) -> &[Node] {
        match &*self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// A map's keys and values as they are written, and nothing for anything else.
    pub fn map(&self) -> &[(Node, Node)] {
        match &*self.value {
            Value::Map(pairs) => pairs,
            _ => &[],
        }
    }

    pub fn pair(&self, key: &str) -> Option<&(Node, Node)> {
        self.map().iter().find(|pair| pair.0.text() == Some(key))
    }

    /// Visits each value, with the keys that lead to it. A list's items share their keys.
    pub fn walk<'a>(&'a self, keys: &mut Vec<&'a str>, visit: &mut impl FnMut(&[&str], &Node)) {
        visit(keys, self);
        self.list().iter().for_each(|item| item.walk(keys, visit));
        for (key, value) in self.map() {
            keys.push(key.text().unwrap_or_default());
            value.walk(keys, visit);
            keys.pop();
        }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        Self {
            value: Rc::new(value),
            span: Span::default(),
            end: Marker::default(),
            anchored: false,
            is_alias: false,
        }
    }
}

/// By meaning, wherever the two stand and however they are quoted.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        let alike = match (&*self.value, &*other.value) {
            (Value::List(own), Value::List(others)) => own == others,
            (Value::Map(own), Value::Map(others)) => own == others,
            _ if self.is_null() || other.is_null() => self.is_null() == other.is_null(),
            _ => self.text().is_some() && self.text() == other.text(),
        };
        alike && (self.anchored, self.is_alias) == (other.anchored, other.is_alias)
    }
}

/// One of fence's own files, where whatever YAML would drop is an error. Nothing, for a file of comments.
pub fn parse(text: &str) -> Result<Option<Node>, Stop> {
    Ok(documents(text, true)?.pop())
}

/// Another program's file, which may have tags and several documents.
pub fn parse_foreign(text: &str) -> Result<Vec<Node>, Stop> {
    documents(text, false)
}

fn documents(text: &str, strict: bool) -> Result<Vec<Node>, Stop> {
    let mut builder = Builder {
        parser: Parser::new_from_str(text),
        strict,
        anchors: HashMap::new(),
        used: Size::default(),
        lines: [1, 1],
        section: String::new(),
    };
    let mut roots = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(roots),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => match builder.node(event, span, 0)? {
                node if node.is_null() => {}
                _ if strict && !roots.is_empty() => {
                    let cause = "a second document starts here";
                    return Err(builder.stop(span, cause, "remove the --- above it"));
                }
                node => roots.push(node),
            },
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    text: usize,
    depth: usize,
}

struct Builder<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    strict: bool,
    anchors: HashMap<usize, (Rc<Value>, Size)>,
    /// So far. Its depth is the deepest level reached within the node being built.
    used: Size,
    /// Where the last two events started.
    lines: [usize; 2],
    section: String,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Stop> {
        match self
            .parser
            .next_event()
            .unwrap_or(Ok((Event::StreamEnd, Span::default())))
        {
            Ok((event, span)) => {
                self.lines = [self.lines[1], span.start.line()];
                Ok((event, span))
            }
            // The parser reads ahead, so it may meet its own limit before we meet ours.
            Err(error) if error.info().contains("recursion limit") => {
                Err(self.too_deep(Span::empty(*error.marker())))
            }
            Err(error) => {
                let cause = format!("it is not valid YAML: {}", error.info());
                let fix = "check the indents, quotes and brackets here and just above";
                Err(self.suspect(Span::empty(*error.marker()), &cause, fix))
            }
        }
    }

    fn too_deep(&self, span: Span) -> Stop {
        let cause = format!("it is nested more than {MAX_DEPTH} deep");
        self.stop(span, &cause, "no key needs that")
    }

    fn stop(&self, span: Span, cause: &str, fix: &'static str) -> Stop {
        Stop {
            span,
            cause: cause.to_owned(),
            fix,
            suspect_from: None,
            section: self.section.as_str().into(),
        }
    }

    fn suspect(&self, span: Span, cause: &str, fix: &'static str) -> Stop {
        Stop {
            suspect_from: Some(self.lines[0].min(span.start.line())),
            ..self.stop(span, cause, fix)
        }
    }

    fn spend(&mut self, nodes: usize, text: usize, depth: usize, span: Span) -> Result<(), Stop> {
        self.used.nodes += nodes;
        self.used.text += text;
        self.used.depth = self.used.depth.max(depth);
        if self.used.depth > MAX_DEPTH {
            return Err(self.too_deep(span));
        }
        if self.used.nodes > MAX_NODES || self.used.text > MAX_TEXT {
            let cause = format!(
                "with its aliases expanded, it has more than {MAX_NODES} values or {} MiB",
                MAX_TEXT >> 20
            );
            return Err(self.stop(span, &cause, "use fewer"));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Stop> {
        let (anchor, tag) = match &event {
            Event::Scalar(_, _, anchor, tag)
            | Event::SequenceStart(anchor, tag)
            | Event::MappingStart(anchor, tag) => (*anchor, tag.as_deref()),
            Event::Alias(anchor) if self.anchors.contains_key(anchor) => {
                let (value, size) = self.anchors[anchor].clone();
                self.spend(size.nodes, size.text, depth + size.depth, span)?;
                return Ok(Node {
                    value,
                    span: Span::empty(span.start),
                    end: span.end,
                    anchored: false,
                    is_alias: true,
                });
            }
            _ => {
                return Err(self.stop(
                    span,
                    "an alias is used within what it stands for",
                    "write the value out",
                ));
            }
        };
        // `!x` is a tag on nothing, and `! x` a tag on x: either would lose a deny rule.
        if self.strict
            && tag.is_some_and(|tag: &Tag| !(tag.is_yaml_core_schema() && tag.suffix == "str"))
        {
            return Err(self.suspect(
                span,
                "YAML reads a value that starts with ! as a tag",
                "put it in quotes",
            ));
        }
        let (tagged, before) = (tag.is_some(), self.used);
        self.used.depth = depth;
        self.spend(1, 0, depth, span)?;
        let (value, end) = match event {
            Event::Scalar(text, style, ..) => {
                self.spend(0, text.len(), depth, span)?;
                let (text, plain) = (text.into_owned(), style == ScalarStyle::Plain && !tagged);
                (Value::Text { text, plain }, span.end)
            }
            Event::SequenceStart(..) => self.list(depth + 1)?,
            _ => self.map(depth + 1)?,
        };
        let value = Rc::new(value);
        if anchor != 0 {
            let size = Size {
                nodes: self.used.nodes - before.nodes,
                text: self.used.text - before.text,
                depth: self.used.depth - depth,
            };
            self.anchors.insert(anchor, (value.clone(), size));
        }
        self.used.depth = self.used.depth.max(before.depth);
        Ok(Node {
            value,
            span,
            end,
            anchored: anchor != 0,
            is_alias: false,
        })
    }

    fn list(&mut self, depth: usize) -> Result<(Value, Marker), Stop> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, span) => return Ok((Value::List(items), span.start)),
                (event, span) => items.push(self.node(event, span, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<(Value, Marker), Stop> {
        let mut pairs = Vec::new();
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, span) => return Ok((Value::Map(pairs), span.start)),
                (event, span) => self.node(event, span, depth)?,
            };
            match key.text() {
                Some(name) if depth == 1 => name.clone_into(&mut self.section),
                None if self.strict => {
                    return Err(self.suspect(
                        key.span,
                        "YAML reads these brackets as a key",
                        "put the value in quotes",
                    ));
                }
                _ => {}
            }
            let (event, span) = self.next()?;
            pairs.push((key, self.node(event, span, depth)?));
        }
    }
}

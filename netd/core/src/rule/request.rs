//! The method and the path of a request rule.

use std::fmt;

use super::options::misplaced_refs;
use super::{Rule, RuleError};
use crate::name::Name;
use crate::request::{Action, Asked, GIT_PUSH, GIT_READ, WEBSOCKET, decode, encode, not_dots};

/// With `GIT_PUSH`, a closed list, so that a typo in a deny rule is an error and not a hole.
#[rustfmt::skip]
pub const METHODS: [&str; 20] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY", "PURGE",
    "PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT",
    GIT_READ, WEBSOCKET,
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestPattern {
    method: Option<&'static str>,
    path: Vec<Segment>,
    /// For `GIT_PUSH`: patterns of branches.
    refs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Segment {
    /// `**`
    Any,
    /// What stands around its stars, decoded.
    Parts(Vec<String>),
}

fn methods() -> impl Iterator<Item = &'static str> {
    METHODS.into_iter().chain([GIT_PUSH])
}

pub(crate) fn known_method(word: &str) -> Option<&'static str> {
    methods().find(|known| *known == word)
}

pub(super) fn method(word: &str) -> Result<&'static str, RuleError> {
    let upper = word.to_ascii_uppercase();
    let distance = |known: &&str| strsim::damerau_levenshtein(&upper, known);
    let near = methods().min_by_key(distance).unwrap_or_default();
    let fix = match distance(&near) {
        0 if upper == word => return Ok(near),
        0 | 1 => format!("write {near}"),
        _ => "use one such as GET or POST; if it is a host, put a comma after it".to_owned(),
    };
    let cause = format!("'{word}' is not a method that a rule can name");
    Err(RuleError::new(cause, fix))
}

impl Rule {
    pub(super) fn with_refs(mut self, refs: Vec<String>) -> Result<Self, RuleError> {
        match (self.request.as_mut()).filter(|it| it.method == Some(GIT_PUSH)) {
            Some(_) if refs.is_empty() && !self.deny => {
                let fix = "add refs=agent/* for those below agent/, or refs=* for every branch";
                return Err(RuleError::new("the rule names no branch", fix));
            }
            Some(pattern) => pattern.refs = refs,
            None if refs.is_empty() => {}
            None => return Err(misplaced_refs()),
        }
        Ok(self)
    }
}

impl RequestPattern {
    /// An empty path stands for every path.
    pub(super) fn parse(method: Option<&'static str>, path: &str) -> Result<Self, RuleError> {
        if path.contains(['?', '#']) {
            return Err(RuleError::new(
                "a rule cannot hold a query or a fragment",
                "end it before the ? or #; it covers every query",
            ));
        }
        let path = if path.is_empty() { "/**" } else { path };
        let segments = path.split('/').filter(|it| !it.is_empty());
        Ok(Self {
            method,
            path: segments.map(Segment::parse).collect::<Result<_, _>>()?,
            refs: Vec::new(),
        })
    }

    pub fn method(&self) -> Option<&'static str> {
        self.method
    }

    /// The branches of a `GIT-PUSH` rule. Only a deny may have none, and then it covers every ref.
    pub fn refs(&self) -> &[String] {
        &self.refs
    }

    /// A deny reads widely, since servers forgive case. The error says why the path cannot be judged.
    /// Of a `GIT-PUSH` rule this is the part about fetches: `Policy::push` judges the rest.
    pub fn covers(&self, asked: &Asked, deny: bool) -> Result<bool, &'static str> {
        if self.method == Some(GIT_PUSH) && deny {
            return match asked.path {
                Err(why) if asked.method != "GET" => Err(why),
                _ => Ok(false),
            };
        } else if !self.covers_method(asked, deny) {
            return Ok(false);
        } else if self.path == [Segment::Any] {
            return Ok(true);
        }
        let segments = asked.path.as_ref().map_err(|why| *why)?.segments();
        Ok(match self.method {
            Some(GIT_READ | GIT_PUSH) => {
                self.covers_repository(asked.repository().unwrap_or(segments), deny)
            }
            _ => self.covers_path(segments, deny),
        })
    }

    /// With or without its `.git`.
    pub(crate) fn covers_repository(&self, repository: &[String], deny: bool) -> bool {
        let mut other = repository.to_vec();
        if let Some(last) = other.last_mut() {
            if deny {
                last.make_ascii_lowercase();
            }
            *last = (last.strip_suffix(".git")).map_or(format!("{last}.git"), str::to_owned);
        }
        self.covers_path(repository, deny) || self.covers_path(&other, deny)
    }

    /// A star covers slashes too, as in git's refspecs.
    pub(crate) fn covers_branch(&self, branch: &[u8], deny: bool) -> bool {
        (self.refs.iter()).any(|pattern| fits_text(pattern.split('*'), branch, deny))
    }

    fn covers_method(&self, asked: &Asked, deny: bool) -> bool {
        let is = |known: &str| match deny {
            true => asked.method.eq_ignore_ascii_case(known),
            false => asked.method == known,
        };
        match self.method {
            None => true,
            Some(GIT_READ) if deny => asked.path.is_err() || asked.repository().is_some(),
            Some(GIT_READ | GIT_PUSH) => asked.action == Action::GitRead,
            Some(WEBSOCKET) => asked.action == Action::WebSocket,
            // Whoever allows GET means reading, and a WebSocket writes too.
            Some(_) if asked.action == Action::WebSocket && !deny => false,
            Some("GET") => is("GET") || is("HEAD"),
            Some(method) => is(method),
        }
    }

    fn covers_path(&self, segments: &[String], fold_case: bool) -> bool {
        let runs: Vec<_> = self.path.split(|it| *it == Segment::Any).collect();
        fits(&runs, segments, |pattern, segment| {
            let Segment::Parts(parts) = pattern else {
                return false;
            };
            let parts = parts.iter().map(String::as_str);
            fits_text(parts, segment.as_bytes(), fold_case)
        })
    }
}

impl Asked {
    /// The rule for this request alone. There is none for an ambiguous or a very long path.
    pub fn narrowest_rule(&self, name: &Name, port: u16) -> Option<Rule> {
        let segments = match self.action {
            Action::GitRead => self.repository()?,
            _ => self.path.as_ref().ok()?.segments(),
        };
        let segments: Vec<_> = segments.iter().map(|it| encode(it)).collect();
        self.rule_for(name, port, &segments.join("/"))
    }

    /// A rule for this kind of request. `pattern` lacks its first slash.
    pub fn rule_for(&self, name: &Name, port: u16, pattern: &str) -> Option<Rule> {
        let url = format!("https://{name}:{port}/{pattern}");
        let word = match self.action {
            Action::Plain => &self.method,
            Action::WebSocket => WEBSOCKET,
            Action::GitRead => GIT_READ,
        };
        // A client may call its method anything, `!GET` included.
        let is_fit = |rule: &Rule| !rule.is_deny() && rule.request().is_some();
        let rules = [format!("{word} {url}"), format!("{url}/")].into_iter();
        rules.filter_map(|it| Rule::parse(&it).ok()).find(is_fit)
    }
}

/// `parts` are what stands around a pattern's stars.
fn fits_text<'a>(parts: impl Iterator<Item = &'a str>, text: &[u8], fold_case: bool) -> bool {
    fits(&Vec::from_iter(parts.map(str::as_bytes)), text, |a, b| {
        a == b || fold_case && a.eq_ignore_ascii_case(b)
    })
}

/// Whether `items` is `runs` in order, with anything at all between two runs.
fn fits<P, T>(runs: &[&[P]], items: &[T], same: impl Fn(&P, &T) -> bool) -> bool {
    let is_at = |run: &[P], at: usize| {
        let window = items.get(at..at + run.len());
        window.is_some_and(|window| run.iter().zip(window).all(|(a, b)| same(a, b)))
    };
    let [first, middle @ .., last] = runs else {
        return runs[0].len() == items.len() && is_at(runs[0], 0);
    };
    // The earliest place for each run leaves the most room for the next.
    let end = middle.iter().try_fold(first.len(), |from, run| {
        let found = (from..=items.len()).find(|&at| is_at(run, at));
        found.map(|at| at + run.len())
    });
    is_at(first, 0)
        && end.is_some_and(|end| end + last.len() <= items.len())
        && is_at(last, items.len() - last.len())
}

impl Segment {
    fn parse(text: &str) -> Result<Self, RuleError> {
        if text == "**" {
            return Ok(Self::Any);
        } else if text.contains("**") {
            let fix = "put slashes around it; one * covers part of a segment";
            return Err(RuleError::new("** stands for whole segments", fix));
        } else if text.contains(['{', '}', '[', ']', '<', '>']) {
            let fix = "write * for any one segment, or a rule for each path";
            return Err(RuleError::new("only * and ** are patterns in a path", fix));
        }
        let parts = match text.contains('*') {
            true => text.split('*').map(decode).collect(),
            false => decode(text).and_then(not_dots).map(|whole| vec![whole]),
        };
        let fix = "such a request is allowed only by a rule whose path is /**";
        (parts.map(Self::Parts)).map_err(|cause| RuleError::new(cause, fix))
    }
}

/// The path alone.
impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |segment: &Segment| match segment {
            Segment::Any => "**".to_owned(),
            Segment::Parts(parts) => Vec::from_iter(parts.iter().map(|it| encode(it))).join("*"),
        };
        let path = Vec::from_iter(self.path.iter().map(spell)).join("/");
        // With no method before it, a lone slash would read back as the whole host.
        let is_bare_root = path.is_empty() && self.method.is_none();
        write!(f, "/{path}{}", if is_bare_root { "/" } else { "" })
    }
}

//! A request to an inspected host, as request rules see it.
//!
//! A rule is worth something only if the server reads the path as we do. What all
//! servers agree on is normalised, and sent on in that form. The rest is ambiguous.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// In bytes. It bounds the cost of matching.
pub const MAX_PATH: usize = 8192;

pub const GIT_READ: &str = "GIT-READ";
pub const GIT_PUSH: &str = "GIT-PUSH";
pub const WEBSOCKET: &str = "WEBSOCKET";

/// All that could end a rule, or be a star.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b':')
    .remove(b'@')
    .remove(b'+')
    .remove(b'=');

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path {
    /// Decoded, and none is empty.
    segments: Vec<String>,
    sent: String,
}

/// What a request does, where its method does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Action {
    Plain,
    WebSocket,
    /// A step of git's clone or fetch.
    GitRead,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Asked {
    pub method: String,
    /// The error says what is ambiguous.
    pub path: Result<Path, &'static str>,
    pub action: Action,
}

impl Path {
    pub fn normalise(raw: &str) -> Result<Self, &'static str> {
        let rest = raw.strip_prefix('/').ok_or("the path has no leading /")?;
        if raw.len() > MAX_PATH {
            return Err("the path is longer than 8 KiB");
        }
        let mut kept = Vec::new();
        for segment in rest.split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(kept.pop().ok_or("the path climbs above its root")?),
                _ => kept.push(segment),
            }
        }
        let is_directory = matches!(rest.rsplit('/').next(), Some("" | "." | ".."));
        let end = if is_directory && !kept.is_empty() {
            "/"
        } else {
            ""
        };
        let segments = kept.iter().map(|it| decode(it).and_then(not_dots));
        Ok(Self {
            segments: segments.collect::<Result<_, _>>()?,
            sent: format!("/{}{end}", kept.join("/")),
        })
    }

    pub fn segments(&self) -> &[String] {
        &self.segments
    }

    /// For the server: the client's own escapes, less dot segments and doubled slashes.
    pub fn as_sent(&self) -> &str {
        &self.sent
    }
}

/// One segment, or the part of one between stars.
pub(crate) fn decode(raw: &str) -> Result<String, &'static str> {
    let escapes = |text: &str| {
        let is_escape = |at: &usize| {
            let digits = text.as_bytes().get(at + 1..at + 3);
            digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
        };
        let signs = text.match_indices('%').map(|(at, _)| at);
        signs.filter(is_escape).count()
    };
    if escapes(raw) != raw.matches('%').count() {
        return Err("the path has a broken % escape");
    }
    let text = percent_decode_str(raw).decode_utf8();
    let text = text.map_err(|_| "the path is not UTF-8")?;
    if text.contains(['/', '\\']) {
        Err("the path has an encoded slash or a backslash")
    } else if text.contains([';', '?', '#']) {
        Err("the path has a ; or an encoded ? or #, at which some servers end it")
    } else if text.contains(char::is_control) {
        Err("the path has a control character")
    } else if escapes(&text) > 0 || text.contains("%u") {
        Err("the path is encoded twice")
    } else {
        Ok(text.into_owned())
    }
}

pub(crate) fn not_dots(segment: String) -> Result<String, &'static str> {
    match segment.chars().all(|c| c == '.' || c == ' ') {
        true => Err("the path has a segment that some servers read as . or .."),
        false => Ok(segment),
    }
}

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Action {
    /// The `action` field of events. These words are a stored format.
    pub fn code(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::WebSocket => Some("websocket"),
            Self::GitRead => Some("git-read"),
        }
    }

    pub fn from_code(code: Option<&str>) -> Self {
        let mut known = [Self::WebSocket, Self::GitRead].into_iter();
        known.find(|it| it.code() == code).unwrap_or(Self::Plain)
    }
}

impl Asked {
    pub fn new(method: &str, path: &str, action: Action) -> Self {
        Self {
            method: method.to_owned(),
            path: Path::normalise(path),
            action,
        }
    }

    /// Marks it if it is one of the two requests by which git's smart protocol reads.
    pub fn noting_git(mut self, query: Option<&str>, content_type: Option<&[u8]>) -> Self {
        let fits = match self.method.as_str() {
            "GET" => query == Some("service=git-upload-pack"),
            _ => query.is_none() && content_type == Some(b"application/x-git-upload-pack-request"),
        };
        if fits && self.action == Action::Plain && self.repository().is_some() {
            self.action = Action::GitRead;
        }
        self
    }

    /// The repository, if the path is one of the two that a push goes to.
    pub fn pushed_repository(&self) -> Option<&[String]> {
        let is = str::eq_ignore_ascii_case;
        match self.path.as_ref().ok()?.segments() {
            [repository @ .., last] if is(last, "git-receive-pack") => Some(repository),
            _ => {
                (self.repository()).filter(|_| self.method == "GET" && self.action == Action::Plain)
            }
        }
    }

    pub(crate) fn repository(&self) -> Option<&[String]> {
        let is = str::eq_ignore_ascii_case;
        match (self.method.as_str(), self.path.as_ref().ok()?.segments()) {
            ("GET", [repository @ .., a, b]) if is(a, "info") && is(b, "refs") => Some(repository),
            ("POST", [repository @ .., last]) if is(last, "git-upload-pack") => Some(repository),
            _ => None,
        }
    }
}

/// By git's rules, as in `refs/heads/main`.
pub(crate) fn is_ref_name(name: &[u8]) -> bool {
    gix_validate::reference::name(name.into()).is_ok()
}

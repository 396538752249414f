//! The rule grammar, shared by flags, allow files and presets. A rule is
//! `[!][scheme://]host[:ports]`, or `[!][METHOD ]https://host[:port]/path` for an
//! inspected host, and then any options; docs/reference/rules.md says what each form covers.

mod address;
mod error;
mod options;
mod parse;
mod pattern;
mod remark;
mod request;
mod suffix;
mod typos;

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::error::RuleError;
pub(crate) use self::options::option;
pub use self::options::{Term, Upload};
pub(crate) use self::parse::has_path;
pub use self::remark::Remark;
pub(crate) use self::request::known_method;
pub use self::request::{METHODS, RequestPattern};
use crate::name::Name;
use crate::ports::PortRange;

/// In bytes. It leaves room for the longest name, written in Unicode.
pub const MAX_RULE: usize = 1024;

/// What may stand where a rule is expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Rule(Rule),
    /// The name is lower-case, and safe to use as a file name.
    Preset {
        deny: bool,
        name: String,
    },
}

/// `Display` gives the canonical spelling, which parses back to an equal rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    deny: bool,
    scheme: Scheme,
    host: Host,
    ports: Option<PortRange>,
    request: Option<Box<RequestPattern>>,
    upload: Option<Upload>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Bare,
    Https,
    Http,
    Tcp,
    Ssh,
    Udp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// This name alone.
    Exact(Name),
    /// This name and every name below it.
    Tree(Name),
    /// Every name below this one.
    Below(Name),
    /// The children of `parent` that fit `label`, which holds one star.
    Glob { label: Box<str>, parent: Name },
    /// Never IPv4-mapped, and with no bits beyond the prefix.
    Net(IpNet),
    /// The host's loopback.
    Localhost,
}

impl Entry {
    /// A preset with an option is an error here, and needs [`Term::parse`].
    pub fn parse(text: &str) -> Result<Self, RuleError> {
        match Term::parse(text)? {
            Term {
                entry,
                upload: None,
            } => Ok(entry),
            _ => Err(RuleError::new(
                "a preset cannot have an option here",
                "write its rules",
            )),
        }
    }
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, RuleError> {
        match Entry::parse(text)? {
            Entry::Rule(rule) => Ok(rule),
            Entry::Preset { .. } => Err(RuleError::new(
                "a preset cannot stand here",
                "write one of its rules",
            )),
        }
    }

    pub fn is_deny(&self) -> bool {
        self.deny
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The ports that were written, or else the scheme's usual one.
    pub fn ports(&self) -> Option<PortRange> {
        self.ports
    }

    /// Set for a rule that is about some requests to its host, and opens or shuts no port.
    pub fn request(&self) -> Option<&RequestPattern> {
        self.request.as_deref()
    }

    /// The budget that is written after it.
    pub fn upload(&self) -> Option<Upload> {
        self.upload
    }

    /// A deny rule stays as it is.
    pub fn with_upload(self, upload: Option<Upload>) -> Self {
        let upload = upload.filter(|_| !self.deny);
        Self { upload, ..self }
    }

    /// What its upload budget covers. Bytes are counted undecrypted, so for a request rule that is the whole host.
    pub fn upload_scope(&self) -> Self {
        Self {
            request: None,
            upload: None,
            host: self.host.clone(),
            ..*self
        }
    }

    /// This rule as it reads with a `!` before it.
    pub fn into_deny(self) -> Self {
        let host = match (self.scheme, self.host) {
            // Only an allow rule is narrowed to the name itself.
            (Scheme::Bare, Host::Exact(name)) => Host::Tree(name),
            (_, host) => host,
        };
        Self {
            deny: true,
            host,
            upload: None,
            ..self
        }
    }
}

impl Scheme {
    const WRITTEN: [Self; 5] = [Self::Https, Self::Http, Self::Tcp, Self::Ssh, Self::Udp];

    fn as_str(self) -> &'static str {
        match self {
            Self::Bare => "",
            Self::Https => "https",
            Self::Http => "http",
            Self::Tcp => "tcp",
            Self::Ssh => "ssh",
            Self::Udp => "udp",
        }
    }

    fn default_port(self) -> Option<PortRange> {
        match self {
            Self::Https => Some(PortRange::single(443)),
            Self::Http => Some(PortRange::single(80)),
            Self::Ssh => Some(PortRange::single(22)),
            Self::Bare | Self::Tcp | Self::Udp => None,
        }
    }

    pub fn is_web(self) -> bool {
        matches!(self, Self::Https | Self::Http)
    }
}

impl Host {
    pub fn covers(&self, name: &Name) -> bool {
        let below = |parent: &Name| name.strip_suffix(parent).filter(|it| !it.is_empty());
        match self {
            Self::Exact(own) => own == name,
            Self::Tree(own) => own == name || below(own).is_some(),
            Self::Below(parent) => below(parent).is_some(),
            Self::Glob { label, parent } => {
                let (head, tail) = label.split_once('*').unwrap_or_default();
                let first = below(parent).filter(|it| !it.contains('.'));
                (first.and_then(|it| it.strip_prefix(head))).is_some_and(|it| it.ends_with(tail))
            }
            Self::Net(_) | Self::Localhost => false,
        }
    }

    /// The name below which this host covers others.
    fn suffix(&self) -> Option<&Name> {
        match self {
            Self::Tree(name) | Self::Below(name) | Self::Glob { parent: name, .. } => Some(name),
            Self::Exact(_) | Self::Net(_) | Self::Localhost => None,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.deny {
            f.write_str("!")?;
        }
        if let Some(method) = self.request().and_then(RequestPattern::method) {
            write!(f, "{method} ")?;
        }
        if self.scheme != Scheme::Bare {
            write!(f, "{}://", self.scheme.as_str())?;
        }
        let ports = self
            .ports
            .filter(|_| self.ports != self.scheme.default_port());
        match (&self.host, ports) {
            (Host::Net(net), Some(ports)) => write!(f, "{}:{ports}", address::spell(*net, true)),
            (host, Some(ports)) => write!(f, "{host}:{ports}"),
            (host, None) => host.fmt(f),
        }?;
        if let Some(request) = self.request() {
            request.fmt(f)?;
            (request.refs().iter()).try_for_each(|it| write!(f, " refs={it}"))?;
        }
        self.upload.map_or(Ok(()), |it| write!(f, " upload={it}"))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) | Self::Tree(name) => name.fmt(f),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::Glob { label, parent } => write!(f, "{label}.{parent}"),
            Self::Net(net) => f.write_str(&address::spell(*net, false)),
            Self::Localhost => f.write_str("localhost"),
        }
    }
}

impl TryFrom<String> for Rule {
    type Error = RuleError;

    fn try_from(text: String) -> Result<Self, RuleError> {
        Self::parse(&text)
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> String {
        rule.to_string()
    }
}

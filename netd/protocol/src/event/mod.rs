//! The event log's format: one JSON object a line. It is a stored format, so fields and values may
//! be added, and any other change needs a new `VERSION`. docs/reference/events.md describes each
//! field.

mod read;

use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use fence_core::misuse::{self, Misuse};
use fence_core::name::Name;
use fence_core::verdict::{Reason, Refusal, RuleText, Via};
use serde::{Deserialize, Serialize};

pub use self::read::{Entry, ReadError, Reader, Segments};

const VERSION: u64 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Dns,
    Connect,
    Close,
    Request,
    Policy,
    Warning,
    #[default]
    Run,
    /// Written by a later fence.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Deny,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tls,
    Http,
    H2,
    Tcp,
    Udp,
    Ip,
    #[serde(other)]
    Unknown,
}

/// The `reason` field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    // Why something was refused.
    Unlisted,
    Port,
    Denied,
    PrivateAddress,
    GuardedAddress,
    NoName,
    BadName,
    Protocol,
    NotTcp,
    Limit,
    Uninspected,
    Request,
    Fronting,
    Credential,
    Upload,
    Push,
    ProviderTool,
    SearchSuffix,
    Incidental,
    Overflow,
    // Why something that was allowed failed or ended.
    UpstreamNxdomain,
    UpstreamFailure,
    Unreachable,
    SetWrite,
    Cut,
    // What happened to the policy.
    Added,
    AddedOnce,
    Asked,
    LeaseEvicted,
    // What happened to the run.
    Start,
    Exit,
    Dropped,
    #[serde(other)]
    Unknown,
}

impl From<&Reason> for Code {
    fn from(reason: &Reason) -> Self {
        match reason {
            Reason::Unlisted => Self::Unlisted,
            Reason::Port => Self::Port,
            Reason::Denied(_) => Self::Denied,
            Reason::Private => Self::PrivateAddress,
            Reason::Guarded => Self::GuardedAddress,
            Reason::NoName => Self::NoName,
            Reason::BadName(_) => Self::BadName,
            Reason::Protocol(_) => Self::Protocol,
            Reason::NotTcp => Self::NotTcp,
            Reason::Limit(_) => Self::Limit,
            Reason::Uninspected => Self::Uninspected,
            Reason::Request(_) => Self::Request,
            Reason::Fronting => Self::Fronting,
            Reason::Credential(_) => Self::Credential,
        }
    }
}

/// Its free text may be the sandbox's, so it is not yet safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Event {
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addr: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addrs: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<RuleText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_ns: Option<u64>,
}

impl Event {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }

    /// `code` is fence's exit code, unless fence was killed.
    pub fn exit(code: Option<u8>) -> Self {
        let event = Self::new(Kind::Run).reason(Code::Exit);
        Self { code, ..event }
    }

    /// Stands for refusals of which only the number is known.
    pub fn overflow(kind: Kind) -> Self {
        let (verdict, event) = (Some(Verdict::Deny), Self::new(kind).reason(Code::Overflow));
        Self { verdict, ..event }
    }

    pub fn warning(text: String) -> Self {
        Self::new(Kind::Warning).detail(text)
    }

    pub fn dns(name: &Name, query: impl ToString) -> Self {
        let (name, event) = (Some(name.clone()), Self::new(Kind::Dns).query(query));
        Self { name, ..event }
    }

    pub fn connect(name: Option<&Name>, target: SocketAddr, via: Via) -> Self {
        Self {
            name: name.cloned(),
            addr: Some(target.ip()),
            port: Some(target.port()),
            protocol: protocol(via),
            ..Self::new(Kind::Connect)
        }
    }

    pub fn refusal(refusal: &Refusal) -> Self {
        let (rule, detail) = match &refusal.reason {
            Reason::Denied(rule) => (Some(rule.clone()), None),
            Reason::BadName(text) => (None, Some(text.clone())),
            Reason::Protocol(what) | Reason::Limit(what) | Reason::Credential(what) => {
                (None, Some((*what).to_owned()))
            }
            _ => (None, None),
        };
        let kind = match refusal.via {
            Via::Dns => Kind::Dns,
            _ => Kind::Connect,
        };
        Self {
            verdict: Some(Verdict::Deny),
            name: refusal.name.clone(),
            addr: refusal.addr,
            port: refusal.port,
            protocol: protocol(refusal.via),
            reason: Some(Code::from(&refusal.reason)),
            rule,
            detail,
            suggestion: refusal.suggestion(),
            ..Self::new(kind)
        }
    }

    /// Makes a refusal's event say what the misuse was.
    pub fn misuse(self, misuse: &Misuse) -> Self {
        let code = match misuse.kind {
            misuse::Kind::Upload => Code::Upload,
            misuse::Kind::Push => Code::Push,
            misuse::Kind::ProviderTool => Code::ProviderTool,
            _ => Code::Request,
        };
        Self {
            suggestion: misuse.suggestion.as_ref().map(ToString::to_string),
            ..self.reason(code).detail(misuse.why.clone())
        }
    }

    pub fn allowed(self, rule: &RuleText) -> Self {
        Self {
            verdict: Some(Verdict::Allow),
            rule: Some(rule.clone()),
            ..self
        }
    }

    pub fn query(self, query: impl ToString) -> Self {
        let query = Some(query.to_string());
        Self { query, ..self }
    }

    /// A suggestion belongs to the reason that is replaced, so it goes too.
    pub fn reason(self, reason: Code) -> Self {
        Self {
            reason: Some(reason),
            suggestion: None,
            ..self
        }
    }

    pub fn detail(self, detail: String) -> Self {
        let detail = Some(detail);
        Self { detail, ..self }
    }

    pub fn addresses<'a>(self, addresses: impl IntoIterator<Item = &'a IpAddr>) -> Self {
        let addrs: Vec<IpAddr> = addresses.into_iter().copied().collect();
        Self {
            addr: addrs.first().copied(),
            addrs,
            ..self
        }
    }

    pub fn is_refusal(&self) -> bool {
        self.verdict == Some(Verdict::Deny)
    }

    /// Refused, though no program missed anything by it.
    pub fn is_noise(&self) -> bool {
        matches!(self.reason, Some(Code::SearchSuffix | Code::Incidental))
    }

    /// Whether a log keeps it however full it is. The sandbox cannot cause many of these.
    pub fn is_always_kept(&self) -> bool {
        matches!(self.kind, Kind::Run | Kind::Warning)
            || matches!(self.reason, Some(Code::Added | Code::AddedOnce))
    }

    /// The line for `count` occurrences, with its newline.
    pub fn line(&self, time: SystemTime, count: u64) -> Vec<u8> {
        #[derive(Serialize)]
        struct Line<'a> {
            v: u64,
            time: String,
            #[serde(flatten)]
            event: &'a Event,
            #[serde(skip_serializing_if = "Option::is_none")]
            count: Option<u64>,
        }
        crate::json::line(&Line {
            v: VERSION,
            time: humantime::format_rfc3339_millis(time).to_string(),
            event: self,
            count: (count != 1).then_some(count),
        })
    }
}

fn protocol(via: Via) -> Option<Protocol> {
    match via {
        Via::Dns => None,
        Via::Tls => Some(Protocol::Tls),
        Via::Http => Some(Protocol::Http),
        Via::Tcp => Some(Protocol::Tcp),
        Via::Udp => Some(Protocol::Udp),
        Via::Ip => Some(Protocol::Ip),
    }
}

/// The word that the log has for a value of one of the enums above.
pub fn word(value: impl Serialize) -> String {
    let json = serde_json::json!(value);
    json.as_str().unwrap_or_default().to_owned()
}

//! Why something was refused, and what would allow it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::name::Name;
use crate::request::Asked;
use crate::rule::{Remark, Rule};
use crate::text::{printable, shell_word};

/// A rule in its canonical spelling.
pub type RuleText = Arc<str>;

/// How much of an invalid name is kept for messages.
const MAX_SHOWN: usize = 256;
pub(crate) const POLICY: &str = "this is policy, so retrying will not help";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// No rule lists the name or the address.
    Unlisted,
    /// The name is listed, but not for this port.
    Port,
    /// A deny rule matches.
    Denied(RuleText),
    /// The address is in a private range, which the name's rule does not open.
    Private,
    /// Loopback, link-local, metadata, multicast, unspecified or the host's own.
    Guarded,
    /// A stream on a checked port carried no name.
    NoName,
    /// What stood in the name's place, already printable.
    BadName(String),
    /// The stream broke the rules of its protocol in the way described.
    Protocol(&'static str),
    /// Something other than TCP, DNS and listed UDP.
    NotTcp,
    /// The limit described was reached.
    Limit(&'static str),
    /// The name is inspected, and this would have gone around that.
    Uninspected,
    /// No rule allows this request to an inspected host.
    Request(Box<Asked>),
    /// A request names another host than its connection does.
    Fronting,
    /// A request to a host with a secret carries the other credential described.
    Credential(&'static str),
}

impl Reason {
    pub fn bad_name(bytes: &[u8]) -> Self {
        Self::BadName(printable(&bytes[..bytes.len().min(MAX_SHOWN)]))
    }

    /// Short of a deny, UDP is refused for one reason: it has no rule.
    pub fn for_udp(self) -> Self {
        match self {
            Self::Denied(_) => self,
            _ => Self::NotTcp,
        }
    }

    /// The `reason` field of events. These words are a stored format.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unlisted => "unlisted",
            Self::Port => "port",
            Self::Denied(_) => "denied",
            Self::Private => "private-address",
            Self::Guarded => "guarded-address",
            Self::NoName => "no-name",
            Self::BadName(_) => "bad-name",
            Self::Protocol(_) => "protocol",
            Self::NotTcp => "not-tcp",
            Self::Limit(_) => "limit",
            Self::Uninspected => "uninspected",
            Self::Request(_) => "request",
            Self::Fronting => "fronting",
            Self::Credential(_) => "credential",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlisted => f.write_str("no rule lists it"),
            Self::Port => f.write_str("no rule lists that port"),
            Self::Denied(rule) => write!(f, "the rule {rule} denies it"),
            Self::Private => f.write_str("it resolves to a private address"),
            Self::Guarded => f.write_str("the address is the host's own or a special one"),
            Self::NoName => f.write_str("the connection names no host (TLS SNI or HTTP Host)"),
            Self::BadName(text) => write!(f, "\"{text}\" is not a host name"),
            Self::Protocol(what) | Self::Limit(what) | Self::Credential(what) => f.write_str(what),
            Self::Uninspected => {
                f.write_str("the host is inspected, so it takes only TLS, on its inspected port")
            }
            Self::Request(asked) => {
                let path = asked.path.as_ref().map_or("", |path| path.as_sent());
                let text = format!("{} {path}", asked.method);
                let shown = printable(&text.as_bytes()[..text.len().min(MAX_SHOWN)]);
                write!(f, "no rule allows {shown}")
            }
            Self::Fronting => f.write_str("the request's Host is not the name that TLS gave"),
            Self::NotTcp => {
                f.write_str("only TCP, and UDP that a rule lists, can leave the sandbox")
            }
        }
    }
}

/// What the sandbox was doing when it was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Via {
    Dns,
    Tls,
    Http,
    /// TCP whose contents were not read, or were not recognised.
    Tcp,
    Udp,
    /// Any other IP protocol, such as ICMP.
    Ip,
}

/// A refusal, with all that is known of the destination.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub via: Via,
    pub name: Option<Name>,
    pub addr: Option<IpAddr>,
    pub port: Option<u16>,
    pub reason: Reason,
}

impl Refusal {
    /// Of a connection or a datagram.
    pub fn at(via: Via, name: Option<&Name>, target: SocketAddr, reason: Reason) -> Self {
        Self {
            via,
            port: Some(target.port()),
            ..Self::of_lookup(name, Some(target.ip()), reason)
        }
    }

    /// With `addr`, only that address of the answer is withheld.
    pub fn of_lookup(name: Option<&Name>, addr: Option<IpAddr>, reason: Reason) -> Self {
        Self {
            via: Via::Dns,
            name: name.cloned(),
            addr,
            port: None,
            reason,
        }
    }

    /// The narrowest rule that would have let this through, if any rule would.
    pub fn suggestion(&self) -> Option<String> {
        // No rule can name `com`, for one.
        let opens = |rule: Rule| !matches!(rule.remark(), Some(Remark::Note(_)));
        self.candidate()
            .filter(|rule| Rule::parse(rule).is_ok_and(opens))
    }

    fn candidate(&self) -> Option<String> {
        match (&self.reason, &self.name) {
            // QUIC falls back to TCP, where its name can be checked.
            (Reason::NotTcp, name) if self.via == Via::Udp && self.port != Some(443) => {
                match name {
                    Some(name) => Some(format!("udp://{name}:{}", self.port?)),
                    None => Some(format!("udp://{}", SocketAddr::new(self.addr?, self.port?))),
                }
            }
            (Reason::Request(asked), Some(name)) => {
                asked.narrowest_rule(name, self.port?).map(String::from)
            }
            (Reason::Unlisted | Reason::Port, Some(name)) => Some(self.name_rule(name)),
            (Reason::NoName, Some(name)) => Some(format!("tcp://{name}:{}", self.port?)),
            (Reason::Protocol(_), Some(name)) if self.via == Via::Tcp => {
                Some(format!("tcp://{name}:{}", self.port?))
            }
            (Reason::Private, Some(name)) if self.via == Via::Dns => Some(name.to_string()),
            (Reason::Private, Some(name)) => Some(self.name_rule(name)),
            (Reason::Unlisted | Reason::Port | Reason::NoName | Reason::Guarded, _) => {
                self.address()
            }
            (Reason::Protocol(_), None) if self.via == Via::Tcp => self.address(),
            (Reason::Private, None) => self.address(),
            _ => None,
        }
    }

    fn name_rule(&self, name: &Name) -> String {
        match (self.via, self.port) {
            (_, None) => name.to_string(),
            (_, Some(port)) if name.is_localhost() => format!("{name}:{port}"),
            (Via::Tls, Some(443)) => format!("https://{name}"),
            (Via::Tls, Some(port)) => format!("https://{name}:{port}"),
            (Via::Http, Some(80)) => format!("http://{name}"),
            (Via::Http, Some(port)) => format!("http://{name}:{port}"),
            (_, Some(22)) => format!("ssh://{name}"),
            (_, Some(port)) => format!("tcp://{name}:{port}"),
        }
    }

    fn address(&self) -> Option<String> {
        Some(match self.port {
            Some(port) => SocketAddr::new(self.addr?, port).to_string(),
            None => self.addr?.to_string(),
        })
    }

    /// The line for the refused program. An agent takes a bare failure for a flaky network.
    pub fn for_program(&self) -> String {
        match (self.suggestion(), &self.reason) {
            (Some(rule), _) => format!(
                "{self} ({POLICY}; ask the user to run: fence allow {})",
                shell_word(&rule)
            ),
            (None, Reason::Limit(_)) => self.to_string(),
            (None, _) => format!("{self} ({POLICY})"),
        }
    }

    /// The destination, as messages name it.
    pub fn target(&self) -> String {
        let about_address = matches!(self.reason, Reason::Private | Reason::Guarded);
        let Some(name) = &self.name else {
            return self.address().unwrap_or_else(|| "a look-up".to_owned());
        };
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        match self.addr {
            Some(addr) if about_address => format!("{name}{port} ({addr})"),
            _ => format!("{name}{port}"),
        }
    }
}

/// One line: what was refused, why, and the flag that would allow it.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.via == Via::Udp { "UDP to " } else { "" };
        write!(f, "refused {what}{}: {}", self.target(), self.reason)?;
        if let Some(rule) = self.suggestion() {
            write!(f, "; to allow it: --allow {}", shell_word(&rule))?;
        }
        if self.reason == Reason::Private {
            f.write_str(" or --allow-private")?;
        }
        Ok(())
    }
}

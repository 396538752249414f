//! Refusals of what the sandbox does at a host that it may reach. They are apart from `Reason`,
//! which is released and can take no further variant.

use std::net::SocketAddr;

use crate::name::Name;
use crate::rule::Rule;
use crate::text::shell_word;
use crate::verdict::{POLICY, Reason, Refusal, Via};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misuse {
    pub kind: Kind,
    /// Printable. It names a ref, a key, a tool's type or a host, and holds nothing else of a body.
    pub why: String,
    /// The rule that would let it pass.
    pub suggestion: Option<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Upload,
    /// No rule allows any push to the repository.
    Request,
    Push,
    ProviderTool,
}

/// Why a request to an inspected host is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    Reason(Reason),
    Misuse(Box<Misuse>),
}

impl Misuse {
    pub(crate) fn new(kind: Kind, why: impl Into<String>) -> Self {
        let (why, suggestion) = (why.into(), None);
        Self {
            kind,
            why,
            suggestion,
        }
    }

    /// Stands for it where only a `Reason` fits.
    pub fn reason(&self) -> Reason {
        Reason::Limit(match self.kind {
            Kind::Upload => "an upload budget that covers it is spent",
            Kind::Request | Kind::Push => "no rule allows that push",
            Kind::ProviderTool => "the provider's own tools are denied",
        })
    }

    /// Of a connection or a datagram.
    pub fn at(&self, via: Via, name: Option<&Name>, target: SocketAddr) -> Refusal {
        Refusal::at(via, name, target, self.reason())
    }

    /// As a `Refusal` is displayed. `at` says where it happened.
    pub fn for_user(&self, at: &Refusal) -> String {
        let cure = (self.command()).map(|command| format!("; to allow it: {command}"));
        self.line(at) + &cure.unwrap_or_default()
    }

    /// As `Refusal::for_program`.
    pub fn for_program(&self, at: &Refusal) -> String {
        let cure = (self.command()).map(|command| format!("; ask the user to run: {command}"));
        format!("{} ({POLICY}{})", self.line(at), cure.unwrap_or_default())
    }

    fn line(&self, at: &Refusal) -> String {
        let what = if at.via == Via::Udp { "UDP to " } else { "" };
        format!("refused {what}{}: {}", at.target(), self.why)
    }

    fn command(&self) -> Option<String> {
        let rule = self.suggestion.as_ref()?.to_string();
        Some(format!("fence allow {}", shell_word(&rule)))
    }
}

impl From<Reason> for Denial {
    fn from(reason: Reason) -> Self {
        Self::Reason(reason)
    }
}

impl From<Misuse> for Denial {
    fn from(misuse: Misuse) -> Self {
        Self::Misuse(Box::new(misuse))
    }
}

//! Proof that the policy was asked. Only the policy can make these, and the
//! steps that reach the network take one, so a skipped check does not compile.

use std::net::{IpAddr, SocketAddr};

use crate::name::Name;
use crate::ports::PortRange;
use crate::verdict::RuleText;

/// Where two rules meet, the greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    /// The stream must carry the name.
    Checked,
    /// The stream is not read.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    pub ports: PortRange,
    pub mode: Mode,
}

/// This name may be looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub(super) name: Name,
    pub(super) rule: RuleText,
}

impl Listed {
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn rule(&self) -> &RuleText {
        &self.rule
    }
}

/// This address may be given out for this name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeasePermit {
    pub(super) name: Name,
    pub(super) addr: IpAddr,
    pub(super) grants: Vec<Grant>,
}

impl LeasePermit {
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// An IPv4-mapped address has become IPv4, as it would on the wire.
    pub fn addr(&self) -> IpAddr {
        self.addr
    }

    /// Sorted, disjoint and never empty.
    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }
}

/// The rules allow this destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    pub(super) name: Option<Name>,
    pub(super) target: SocketAddr,
    pub(super) is_udp: bool,
    pub(super) mode: Mode,
    pub(super) rule: RuleText,
}

impl Permit {
    pub fn name(&self) -> Option<&Name> {
        self.name.as_ref()
    }

    /// An IPv4-mapped address has become IPv4, as it would on the wire.
    pub fn target(&self) -> SocketAddr {
        self.target
    }

    pub fn is_udp(&self) -> bool {
        self.is_udp
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn rule(&self) -> &RuleText {
        &self.rule
    }
}

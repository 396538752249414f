//! A run's traffic and refusals, summed up in bounded space. It is a stored format, and also
//! crosses the control socket, so fields may be added with defaults, and any other change needs a
//! new `VERSION`.

mod fold;
mod table;
mod timeline;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use fence_core::judge::Dial;
use fence_core::name::Name;
use fence_core::uploads::Budget;
use fence_core::verdict::RuleText;
use serde::{Deserialize, Serialize};

pub use self::fold::Fold;
pub use self::timeline::{Bucket, Timeline};
use crate::event::{Code, Event, Protocol};

pub const VERSION: u32 = 1;
/// While they change, netd sends the totals to be saved this often.
pub const SAVE_EVERY: Duration = Duration::from_secs(5);
/// As JSON. Well above what the limits on rows and texts allow.
pub const MAX_BYTES: usize = 32 << 20;
/// For each row.
const MAX_PROGRAMS: usize = 8;
/// Of a program's name, a detail or a suggestion, which the sandbox can choose.
const MAX_TEXT: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Totals {
    pub version: u32,
    /// When they were taken.
    pub time: SystemTime,
    /// netd had ended every connection by then.
    pub is_final: bool,
    pub destinations: Rows<Target, Usage>,
    pub refusals: Rows<Cause, Attempts>,
    /// What the policy allowed, and could not be reached.
    pub failures: Rows<Cause, Attempts>,
    pub timeline: Timeline,
    /// The upload budgets that are written or in use, the fullest first.
    #[serde(default)]
    pub budgets: Vec<Budget>,
}

/// The largest first. With `others`, they add up to all that was counted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rows<K, V> {
    pub rows: Vec<(K, V)>,
    /// The sum of the rows that had to make room.
    pub others: Option<V>,
}

/// A destination, as far as it is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub name: Option<Name>,
    /// Only where there is no name, since a name's addresses come and go.
    pub addr: Option<IpAddr>,
    pub port: Option<u16>,
    pub udp: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub connections: u64,
    pub open: u64,
    pub sent: u64,
    pub received: u64,
    #[serde(flatten)]
    pub programs: Programs,
}

/// What attempts must share to be counted together. The fields are the event's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cause {
    pub target: Target,
    pub reason: Option<Code>,
    pub detail: Option<String>,
    pub rule: Option<RuleText>,
    pub suggestion: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempts {
    pub count: u64,
    pub last: Option<SystemTime>,
    #[serde(flatten)]
    pub programs: Programs,
}

/// In the order of their first time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Programs {
    #[serde(rename = "programs")]
    pub names: Vec<String>,
    #[serde(rename = "more_programs")]
    pub has_more: bool,
}

/// What a row holds.
pub trait Sum: Clone + Default {
    fn add(&mut self, other: &Self);
    /// Rows are ordered by this, and the smallest make room.
    fn size(&self) -> u64;
}

impl<K, V: Sum> Rows<K, V> {
    pub fn total(&self) -> V {
        let mut total = self.others.clone().unwrap_or_default();
        self.rows.iter().for_each(|(_, row)| total.add(row));
        total
    }
}

impl Sum for Usage {
    fn add(&mut self, other: &Self) {
        grow(&mut self.connections, other.connections);
        grow(&mut self.open, other.open);
        grow(&mut self.sent, other.sent);
        grow(&mut self.received, other.received);
        self.programs.add_all(&other.programs);
    }

    fn size(&self) -> u64 {
        self.sent.saturating_add(self.received)
    }
}

impl Sum for Attempts {
    fn add(&mut self, other: &Self) {
        grow(&mut self.count, other.count);
        self.last = self.last.max(other.last);
        self.programs.add_all(&other.programs);
    }

    fn size(&self) -> u64 {
        self.count
    }
}

impl Programs {
    fn add(&mut self, name: &str) {
        let name = shortened(name);
        if self.names.iter().any(|known| known == name) {
            return;
        }
        match self.names.len() < MAX_PROGRAMS {
            true => self.names.push(name.to_owned()),
            false => self.has_more = true,
        }
    }

    fn add_all(&mut self, other: &Self) {
        other.names.iter().for_each(|name| self.add(name));
        self.has_more |= other.has_more;
    }
}

impl Target {
    fn new(name: Option<&Name>, addr: Option<IpAddr>, port: Option<u16>, udp: bool) -> Self {
        Self {
            name: name.cloned(),
            addr: addr.filter(|_| name.is_none()),
            port,
            udp,
        }
    }
}

impl From<&Event> for Target {
    fn from(event: &Event) -> Self {
        let udp = event.protocol == Some(Protocol::Udp);
        Self::new(event.name.as_ref(), event.addr, event.port, udp)
    }
}

impl From<&Dial> for Target {
    fn from(dial: &Dial) -> Self {
        let to = dial.target();
        Self::new(dial.name(), Some(to.ip()), Some(to.port()), dial.is_udp())
    }
}

/// The host and the port. It is empty if neither a name nor an address is known.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.addr, self.port) {
            (Some(name), _, Some(port)) => write!(f, "{name}:{port}"),
            (Some(name), _, None) => name.fmt(f),
            (None, Some(addr), Some(port)) => SocketAddr::new(addr, port).fmt(f),
            (None, Some(addr), None) => addr.fmt(f),
            (None, None, _) => Ok(()),
        }
    }
}

/// A damaged log may hold any number.
fn grow(sum: &mut u64, by: u64) {
    *sum = sum.saturating_add(by);
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

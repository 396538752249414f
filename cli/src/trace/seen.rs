//! What a log shows that a command did, with repeats added up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_core::inspected::Inspected;
use fence_core::name::Name;
use fence_core::request::{Action, Asked};
use fence_core::verdict::{Reason, Refusal, Via};
use fence_protocol::event::{Code, Entry, Kind, Protocol, Reader, Verdict};

use super::usage::{Programs, Usage, grow};

/// Distinct contacts, look-ups and refusals, in all.
const MAX_DISTINCT: usize = 100_000;
const MAX_NAMES_ON_ADDRESS: usize = 64;
/// What netd gives as the rule for traffic that only a trace allows.
const BY_TRACE: &str = "trace";

#[derive(Default)]
pub struct Seen {
    pub contacts: BTreeMap<Contact, Usage>,
    /// UDP and the host's services, which a trace does not open. By the narrowest rule.
    pub by_rule: BTreeMap<String, ByRule>,
    pub requests: BTreeMap<(Inspected, Asked), Programs>,
    /// The names whose requests were read, so that rules for those stand in for one for the host.
    pub inspected: BTreeSet<Name>,
    pub lookups: BTreeMap<Name, Lookup>,
    /// What an ordinary rule would not, or should not unasked, let through. By target and cause.
    pub refusals: BTreeMap<(String, String), Refused>,
    /// The names that led to each address, in order.
    names_on: HashMap<IpAddr, Vec<Name>>,
    /// Why the log may not show everything.
    pub gaps: BTreeSet<&'static str>,
    /// If not, `contacts` and `lookups` hold what the run was refused.
    pub is_trace: bool,
    /// The id that the log gives, if it looks like one.
    pub run: Option<String>,
    unclosed: i128,
    unended: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contact {
    pub name: Option<Name>,
    pub target: SocketAddr,
    pub stream: Stream,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    /// These two named their host, as a checked port requires.
    Tls,
    Http,
    Opaque,
    /// The kernel refused it before it could show.
    Unknown,
}

#[derive(Default)]
pub struct Lookup {
    pub programs: Programs,
    /// An SRV or TXT query, whose answer is of use without a connection.
    pub for_records: bool,
    pub refused: bool,
}

#[derive(Default)]
pub struct ByRule {
    pub name: Option<Name>,
    /// The rule that let it through.
    pub rule: Option<String>,
    pub usage: Usage,
}

pub struct Refused {
    pub cure: Option<String>,
    pub programs: Programs,
}

impl Seen {
    /// `path` is a run's directory or a log file. `is_trace` is `None` if only the log can tell whether it is a trace's.
    pub fn read(path: &Path, is_trace: Option<bool>) -> Result<Self, Failure> {
        let open = || match path.is_dir() && is_trace.is_some() {
            true => Ok(Reader::of_run(path)),
            false => Reader::of_file(path),
        };
        let by_trace = |event: Entry| event.rule.as_deref() == Some(BY_TRACE);
        let mut seen = Self {
            is_trace: match is_trace {
                Some(known) => known,
                None => open()?.map_while(Result::ok).any(by_trace),
            },
            ..Self::default()
        };
        let mut reader = open()?;
        let mut is_empty = true;
        for event in reader.by_ref() {
            seen.add(&event?);
            is_empty = false;
        }
        if is_empty && is_trace.is_none() {
            return Err(Failure::config(format_args!(
                "{} has no events in it\nname a run, or a file that --log wrote",
                shown(path)
            )));
        }
        if reader.damaged > 0 {
            seen.gaps.insert("some lines are damaged");
        }
        if is_empty || seen.unended > 0 || reader.is_torn() {
            seen.gaps.insert("it stops before the run's end");
        }
        if seen.unended == 0 && seen.unclosed != 0 {
            seen.gaps.insert("some events are missing");
        }
        Ok(seen)
    }

    /// The names whose look-ups had led to the contact's address before it was made.
    pub fn names_before(&self, contact: &Contact) -> &[Name] {
        let names = self.names_on.get(&contact.target.ip());
        names.map_or(&[], |names| &names[..self.contacts[contact].names_before])
    }

    fn add(&mut self, event: &Entry) {
        let reason = event.reason;
        match (event.kind, event.verdict, reason) {
            (_, _, Some(Code::Overflow)) => drop(self.gaps.insert("it overflowed")),
            (Kind::Run, _, Some(Code::Dropped)) => drop(self.gaps.insert("it was full")),
            (Kind::Run, _, Some(Code::Start)) => {
                self.unended += 1;
                self.run =
                    (event.run.clone()).filter(|id| id.bytes().all(|it| it.is_ascii_hexdigit()));
            }
            (Kind::Run, _, Some(Code::Exit)) => self.unended -= 1,
            _ if self.contacts.len()
                + self.by_rule.len()
                + self.lookups.len()
                + self.requests.len()
                + self.refusals.len()
                >= MAX_DISTINCT =>
            {
                self.gaps.insert("it has too many destinations");
            }
            (Kind::Dns | Kind::Connect, Some(Verdict::Deny), Some(reason)) => {
                self.refused(event, reason)
            }
            (Kind::Request, Some(Verdict::Deny), Some(Code::Request)) => self.requested(event),
            (Kind::Request, Some(Verdict::Deny), Some(reason)) => self.refused(event, reason),
            _ if !self.is_trace => {}
            (Kind::Request, Some(Verdict::Allow), _) => self.requested(event),
            (Kind::Dns, Some(Verdict::Allow), None) => self.answered(event),
            (Kind::Connect, Some(Verdict::Allow), _) => {
                if reason.is_none() {
                    self.unclosed += i128::from(event.count);
                }
                if let Some(usage) = self.usage(event, stream(event)) {
                    grow(&mut usage.connections, event.count);
                    grow(&mut usage.failed, reason.map_or(0, |_| event.count));
                }
            }
            (Kind::Close, ..) => {
                self.unclosed -= 1;
                if let Some(usage) = self.usage(event, stream(event)) {
                    let (sent, received) = (event.sent.unwrap_or(0), event.received.unwrap_or(0));
                    grow(&mut usage.idle, u64::from(sent == 0 && received == 0));
                    grow(&mut usage.sent, sent);
                    grow(&mut usage.received, received);
                }
            }
            _ => {}
        }
    }

    fn requested(&mut self, event: &Entry) {
        let (Some(name), Some(port), Some(method), Some(path)) =
            (event.name.clone(), event.port, &event.method, &event.path)
        else {
            return;
        };
        let mut asked = Asked::new(method, path, Action::from_code(event.action.as_deref()));
        if path.ends_with('…') {
            asked.path = Err("the log has only the start of the path");
        }
        self.inspected.insert(name.clone());
        let programs = self.requests.entry((Inspected { name, port }, asked));
        programs.or_default().add(event.program.as_ref());
    }

    fn answered(&mut self, event: &Entry) {
        let for_records = matches!(event.query.as_deref(), Some("SRV" | "TXT"));
        let wanted = for_records || !event.addrs.is_empty();
        let Some(name) = event.name.as_ref().filter(|_| wanted) else {
            return;
        };
        for addr in &event.addrs {
            let names = self.names_on.entry(*addr).or_default();
            if names.len() < MAX_NAMES_ON_ADDRESS && !names.contains(name) {
                names.push(name.clone());
            }
        }
        let lookup = self.lookups.entry(name.clone()).or_default();
        lookup.programs.add(event.program.as_ref());
        lookup.for_records |= for_records;
    }

    fn usage(&mut self, event: &Entry, stream: Stream) -> Option<&mut Usage> {
        if let Some(entry) = rule_outside_the_trace(event) {
            let known = self.by_rule.entry(entry).or_default();
            (known.name, known.rule) =
                (event.name.clone(), event.rule.as_deref().map(str::to_owned));
            known.usage.programs.add(event.program.as_ref());
            return Some(&mut known.usage);
        }
        let contact = Contact {
            name: event.name.clone(),
            target: SocketAddr::new(event.addr?, event.port?),
            stream,
        };
        let names_before = self.names_on.get(&event.addr?).map_or(0, Vec::len);
        let usage = self.contacts.entry(contact).or_insert_with(|| Usage {
            names_before,
            ..Usage::default()
        });
        usage.programs.add(event.program.as_ref());
        Some(usage)
    }

    /// The event's own `suggestion` is not used: in a forged log it could be any rule.
    fn refused(&mut self, event: &Entry, reason: Code) {
        let via = match (event.kind, event.protocol) {
            (Kind::Dns, _) => Via::Dns,
            (Kind::Request, _) | (_, Some(Protocol::Tls)) => Via::Tls,
            (_, Some(Protocol::Http)) => Via::Http,
            (_, Some(Protocol::Udp)) => Via::Udp,
            (_, Some(Protocol::Tcp)) => Via::Tcp,
            _ => Via::Ip,
        };
        let is_public = match &event.name {
            Some(name) => !name.is_localhost(),
            None => event.addr.is_some_and(|addr| {
                fence_core::guard::classify(addr, &[]) == fence_core::guard::Class::Public
            }),
        };
        let needed = match (reason, via) {
            (Code::Denied | Code::SearchSuffix | Code::Incidental, _) => return,
            (_, Via::Udp | Via::Ip) => None,
            (Code::Unlisted | Code::Port, Via::Tls | Via::Http) => Some(stream(event)),
            (Code::Unlisted | Code::Port, _) => Some(Stream::Unknown),
            (Code::NoName, _) | (Code::Protocol, Via::Tcp) => Some(Stream::Opaque),
            _ => None,
        };
        match (needed.filter(|_| is_public), &event.name) {
            (Some(_), Some(name)) if via == Via::Dns => {
                let lookup = self.lookups.entry(name.clone()).or_default();
                lookup.programs.add(event.program.as_ref());
                lookup.refused = true;
            }
            (Some(stream), _) => {
                if let Some(usage) = self.usage(event, stream) {
                    grow(&mut usage.connections, event.count);
                }
            }
            (None, _) => self.set_aside(event, via, reason),
        }
    }

    fn set_aside(&mut self, event: &Entry, via: Via, reason: Code) {
        let (reason, cause) = match reason {
            Code::Upload => (Reason::Limit(""), "its upload budget was spent"),
            _ if via == Via::Udp => (Reason::NotTcp, "UDP needs a rule, even in a trace"),
            Code::NotTcp => (Reason::NotTcp, "only TCP and UDP can leave the sandbox"),
            Code::PrivateAddress => (Reason::Private, "a private address"),
            Code::Unlisted | Code::Port | Code::NoName => {
                (Reason::Unlisted, "not a public address")
            }
            Code::GuardedAddress => (Reason::Guarded, "the host's own or a special address"),
            Code::BadName => (Reason::NotTcp, "not a host name"),
            Code::Uninspected => (Reason::Uninspected, "the host takes only inspected TLS"),
            Code::Credential => (Reason::Fronting, "a credential that is not the placeholder"),
            Code::Push => (Reason::NotTcp, "a push that no GIT-PUSH rule allows"),
            Code::ProviderTool => (Reason::NotTcp, "one of the provider's own tools"),
            Code::Limit => (Reason::NotTcp, "a limit was reached"),
            _ => (Reason::NotTcp, "no rule would allow it"),
        };
        let refusal = Refusal {
            via,
            name: event.name.clone(),
            addr: event.addr,
            port: event.port,
            reason,
        };
        let cure = match (&refusal.reason, &refusal.name) {
            (Reason::Private, Some(name)) if via == Via::Dns => Some(format!("https://{name}")),
            _ => refusal.suggestion(),
        };
        let refused = self.refusals.entry((refusal.target(), cause.to_owned()));
        let refused = refused.or_insert(Refused {
            cure,
            programs: Programs::default(),
        });
        refused.programs.add(event.program.as_ref());
    }
}

fn rule_outside_the_trace(event: &Entry) -> Option<String> {
    let port = event.port?;
    match (event.protocol, &event.name) {
        (Some(Protocol::Udp), Some(name)) => Some(format!("udp://{name}:{port}")),
        (Some(Protocol::Udp), None) => {
            Some(format!("udp://{}", SocketAddr::new(event.addr?, port)))
        }
        (_, Some(name)) if name.is_localhost() => Some(format!("localhost:{port}")),
        _ => None,
    }
}

fn stream(event: &Entry) -> Stream {
    match (event.protocol, &event.name) {
        (Some(Protocol::Tls), Some(_)) => Stream::Tls,
        (Some(Protocol::Http), Some(_)) => Stream::Http,
        _ => Stream::Opaque,
    }
}

//! The smallest policy for what was seen: a rule for each origin, less those that others make needless.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};

use fence_core::judge::{RecordKind, is_incidental};
use fence_core::name::Name;
use fence_core::policy::Policy;
use fence_core::rule::{Remark, Rule};
use fence_core::uploads;
use fence_runtime::messages;

use super::presets::Presets;
use super::replay::{is_settled, listed_as, lookup_is_settled, needs_opaque};
use super::seen::{Contact, Seen, Stream};
use super::usage::{Programs, grow};

/// So many hosts under one parent earn the offer of a wildcard.
pub const MIN_SIBLINGS: usize = 3;

#[derive(Default)]
pub struct Suggestion {
    /// Sorted by host, after any presets.
    pub needed: Vec<Line>,
    /// To be commented out.
    pub aside: BTreeMap<Aside, Vec<Line>>,
}

pub struct Line {
    pub entry: String,
    pub comment: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aside {
    Wildcard,
    SameAddress,
    Telemetry,
    LookedUp,
    Unreachable,
    Refused,
    Incurable,
    Budget,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

pub type Origin = (Host, u16);

pub fn origin(contact: &Contact) -> Origin {
    let address = Host::Address(contact.target.ip());
    let host = contact.name.clone().map_or(address, Host::Name);
    (host, contact.target.port())
}

/// All that one rule would be for.
#[derive(Default)]
struct Need<'a> {
    contacts: Vec<&'a Contact>,
    programs: Programs,
    scheme: &'static str,
    /// For a rule that no connection of its own calls for.
    remark: Option<String>,
}

type Needs<'a> = BTreeMap<Origin, Need<'a>>;

/// With `given`, only what that policy lacks.
pub fn suggest(seen: &Seen, given: Option<&Policy>, presets: &Presets) -> Suggestion {
    let mut out = Suggestion::default();
    let mut needs = Needs::new();
    for (contact, usage) in &seen.contacts {
        let by_requests = (contact.name.as_ref()).is_some_and(|name| seen.inspected.contains(name));
        if !by_requests && !given.is_some_and(|policy| is_settled(policy, seen, contact)) {
            let need = needs.entry(origin(contact)).or_default();
            need.contacts.push(contact);
            need.programs.merge(&usage.programs);
        }
    }
    for ((_, port), need) in &mut needs {
        need.scheme = scheme(seen, &need.contacts, *port);
    }
    let unreached =
        |_: &Origin, need: &mut Need| !need.contacts.iter().any(|c| seen.contacts[*c].reached());
    let unreached: Needs = needs.extract_if(.., unreached).collect();
    let idle_names = add_lookups(seen, given, &mut needs);
    for (origin, need) in &unreached {
        out.set_aside(Aside::Unreachable, line(origin, need));
    }
    let by_rule: BTreeSet<_> = seen.by_rule.values().flat_map(|it| &it.name).collect();
    for (origin, need) in idle_names {
        let has_rule = matches!(&origin.0, Host::Name(name) if by_rule.contains(name));
        if !has_host(&unreached, &origin.0) && !has_rule {
            out.set_aside(Aside::LookedUp, line(&origin, &need));
        }
    }
    let telemetry = |(host, _): &Origin, _: &mut Need| matches!(host, Host::Name(name) if presets.is_telemetry(name));
    for (origin, need) in needs.extract_if(.., telemetry) {
        out.set_aside(Aside::Telemetry, line(&origin, &need));
    }
    drop_shadowed(seen, &mut needs, &mut out);
    for ((target, cause), refused) in &seen.refusals {
        let comment = format!("{}: {cause}", refused.programs);
        let (aside, entry) = match &refused.cure {
            Some(cure) => (Aside::Refused, cure.clone()),
            None => (Aside::Incurable, target.clone()),
        };
        out.set_aside(aside, Line { entry, comment });
    }
    out.finish(&needs, presets);
    let (needed, wildcards) = super::requests::suggest(seen, given);
    out.needed.extend(needed);
    for line in wildcards {
        out.set_aside(Aside::Wildcard, line);
    }
    for (entry, known) in &seen.by_rule {
        let is_it = |rule: &Rule| Some(rule.to_string()) == known.rule;
        if !given.is_some_and(|policy| policy.rules().iter().any(is_it)) {
            out.needed.push(Line {
                entry: entry.clone(),
                comment: known.usage.programs.to_string(),
            });
        }
    }
    for line in budgets(seen, presets) {
        out.set_aside(Aside::Budget, line);
    }
    out
}

/// One for each destination that was sent anything.
fn budgets(seen: &Seen, presets: &Presets) -> Vec<Line> {
    let mut origins = BTreeMap::<Origin, (Need, u64)>::new();
    for (contact, usage) in &seen.contacts {
        if !contact
            .name
            .as_ref()
            .is_some_and(|it| presets.is_telemetry(it))
        {
            let (need, sent) = origins.entry(origin(contact)).or_default();
            need.contacts.push(contact);
            grow(sent, usage.sent);
        }
    }
    let dialled = origins.into_iter().map(|(origin, (mut need, sent))| {
        need.scheme = scheme(seen, &need.contacts, origin.1);
        (line(&origin, &need).entry, sent)
    });
    let by_rule = (seen.by_rule.iter()).map(|(entry, it)| (entry.clone(), it.usage.sent));
    let budget = |(entry, sent): (String, u64)| Line {
        entry: format!("{entry} upload={}", uploads::suggest(sent)),
        comment: messages::bytes(sent),
    };
    dialled
        .chain(by_rule)
        .filter(|it| it.1 > 0)
        .map(budget)
        .collect()
}

/// A stream that named no host needs an opaque rule, which then serves those that did.
fn scheme(seen: &Seen, contacts: &[&Contact], port: u16) -> &'static str {
    let any = |stream| contacts.iter().any(|contact| contact.stream == stream);
    let checkable = !contacts.iter().any(|contact| needs_opaque(seen, contact));
    match port {
        _ if checkable && any(Stream::Tls) => "https",
        _ if checkable && any(Stream::Http) => "http",
        443 if checkable => "https",
        80 if checkable => "http",
        22 => "ssh",
        _ => "tcp",
    }
}

fn has_host(needs: &Needs, host: &Host) -> bool {
    ports_of(needs, host) > 0
}

fn ports_of(needs: &Needs, host: &Host) -> usize {
    let range = (host.clone(), 0)..=(host.clone(), u16::MAX);
    needs.range(range).take(2).count()
}

/// Adds the names that are needed though no connection bears them, and returns the others.
fn add_lookups<'a>(seen: &'a Seen, given: Option<&Policy>, needs: &mut Needs<'a>) -> Needs<'a> {
    // A stream that names no host is put down to the last name that its process looked up.
    // A process that looked up several names of that address may have meant any of them.
    let mut rivals: HashMap<&Name, &Contact> = HashMap::new();
    for (contact, usage) in &seen.contacts {
        if contact.stream == Stream::Opaque && usage.carried_data() {
            for name in seen.names_before(contact) {
                if seen.lookups[name].programs.may_overlap(&usage.programs) {
                    rivals.entry(name).or_insert(contact);
                }
            }
        }
    }
    let contacted: BTreeSet<_> = seen.contacts.keys().flat_map(|c| &c.name).collect();
    let mut idle = Needs::new();
    for (name, lookup) in &seen.lookups {
        let host = Host::Name(listed_as(name));
        if has_host(needs, &host)
            || seen.inspected.contains(name)
            || given.is_some_and(|policy| lookup_is_settled(policy, name))
            || is_incidental(name, RecordKind::Srv)
        {
            continue;
        }
        let rival = rivals.get(name).filter(|_| !contacted.contains(name));
        let guess = || Some("the port is a guess".to_owned());
        let (port, remark) = match rival {
            Some(contact) => {
                let other = contact.name.as_ref().map_or("a connection", Name::as_str);
                let remark = format!("same address as {other}");
                (contact.target.port(), Some(remark))
            }
            None if lookup.refused && lookup.programs.is_only("ssh") => (22, guess()),
            None if lookup.refused => (443, guess()),
            None if lookup.for_records => (443, Some("for SRV or TXT records".to_owned())),
            None => (443, None),
        };
        let need = Need {
            contacts: Vec::new(),
            programs: lookup.programs.clone(),
            scheme: scheme(seen, rival.map_or(&[], std::slice::from_ref), port),
            remark,
        };
        match need.remark {
            Some(_) => needs.insert((host, port), need),
            None => idle.insert((host, port), need),
        };
    }
    idle
}

/// An opaque rule opens its addresses to every name. So a name that another rule lets
/// be looked up needs none for a port that was open by then.
fn drop_shadowed(seen: &Seen, needs: &mut Needs, out: &mut Suggestion) {
    let mut relied_on = BTreeSet::new();
    for origin in needs.keys().cloned().collect::<Vec<_>>() {
        let is_opaque = |other: &Origin| {
            let opaque = |need: &Need| {
                matches!(other.0, Host::Address(_)) || matches!(need.scheme, "tcp" | "ssh")
            };
            *other != origin && needs.get(other).is_some_and(opaque)
        };
        let opener = |contact: &&Contact| {
            let names = seen.names_before(contact).iter().cloned().map(Host::Name);
            let hosts = [Host::Address(contact.target.ip())]
                .into_iter()
                .chain(names);
            hosts.map(|host| (host, origin.1)).find(is_opaque)
        };
        let openers: Option<Vec<_>> = needs[&origin].contacts.iter().map(opener).collect();
        if let Some(openers) = openers.filter(|openers| !openers.is_empty())
            && matches!(origin.0, Host::Name(_))
            && ports_of(needs, &origin.0) > 1
            && !relied_on.contains(&origin)
            && let Some(need) = needs.remove(&origin)
        {
            relied_on.extend(openers);
            out.set_aside(Aside::SameAddress, line(&origin, &need));
        }
    }
}

fn line((host, port): &Origin, need: &Need) -> Line {
    let entry = match host {
        Host::Name(name) => format!("{}://{name}:{port}", need.scheme),
        Host::Address(addr) => SocketAddr::new(*addr, *port).to_string(),
    };
    Line {
        entry: Rule::parse(&entry).map_or(entry, String::from),
        comment: match &need.remark {
            Some(remark) => format!("{}; {remark}", need.programs),
            None => need.programs.to_string(),
        },
    }
}

impl Suggestion {
    fn set_aside(&mut self, why: Aside, line: Line) {
        self.aside.entry(why).or_default().push(line);
    }

    /// Writes the needs out, with presets in place of the rules that they fit.
    fn finish(&mut self, needs: &Needs, presets: &Presets) {
        let mut rules = HashMap::new();
        for (origin, need) in needs {
            let line = line(origin, need);
            match Rule::parse(&line.entry) {
                Ok(rule) if !matches!(rule.remark(), Some(Remark::Note(_))) => {
                    rules.insert(rule, origin);
                }
                // No rule can name `com`, for one.
                _ => self.set_aside(Aside::Incurable, line),
            }
        }
        while let Some((name, own)) = presets.best_fit(|rule| rules.contains_key(rule)) {
            let used: Vec<_> = own.iter().filter_map(|rule| rules.remove(rule)).collect();
            let mut programs = Programs::default();
            used.iter()
                .for_each(|at| programs.merge(&needs[at].programs));
            self.needed.push(Line {
                entry: format!("preset:{name}"),
                comment: format!("{programs}; {} of its {} rules", used.len(), own.len()),
            });
        }
        let mut siblings = BTreeMap::<_, usize>::new();
        for origin in rules.into_values().collect::<BTreeSet<_>>() {
            self.needed.push(line(origin, &needs[origin]));
            if let Host::Name(name) = &origin.0
                && let Some((_, parent)) = name.as_str().split_once('.')
            {
                let key = (parent, needs[origin].scheme, origin.1);
                *siblings.entry(key).or_default() += 1;
            }
        }
        for ((parent, scheme, port), count) in siblings {
            if count >= MIN_SIBLINGS
                && has_one_owner(parent)
                && let Ok(rule) = Rule::parse(&format!("{scheme}://*.{parent}:{port}"))
            {
                let (entry, comment) = (rule.into(), format!("for {count} of the rules above"));
                self.set_aside(Aside::Wildcard, Line { entry, comment });
            }
        }
    }
}

/// Under a suffix that is shared, any level may be: the list of those is never whole.
fn has_one_owner(parent: &str) -> bool {
    let above = parent.match_indices('.').map(|(dot, _)| &parent[dot + 1..]);
    let is_shared = |suffix: &str| {
        Rule::parse(&format!("*.{suffix}")).is_ok_and(|rule| rule.remark().is_some())
    };
    parent.contains('.') && !above.chain([parent]).any(is_shared)
}

//! An event in words.

use fence_core::text::{printable, shell_word};
use fence_protocol::event::{Code, Entry, Event, Kind, word};
use fence_protocol::totals::Target;
use fence_runtime::messages;

use crate::ui::table;

pub fn destination(event: &Event) -> Option<String> {
    Some(Target::from(event).to_string()).filter(|it| !it.is_empty())
}

/// Why it was refused, or why it failed although it was allowed.
pub fn cause(event: &Event) -> String {
    explain(event.reason, event.rule.as_deref(), event.detail.as_deref())
}

/// As `cause`, from those fields of an event.
pub fn explain(reason: Option<Code>, rule: Option<&str>, detail: Option<&str>) -> String {
    let words = match reason.unwrap_or(Code::Unknown) {
        Code::Unlisted => "no rule lists it",
        Code::Port => "no rule lists that port",
        Code::Denied => return format!("denied by {}", rule.unwrap_or("a rule")),
        Code::PrivateAddress => "a private address",
        Code::GuardedAddress => "the host's own or a special address",
        Code::NoName => "the connection names no host",
        Code::BadName => return format!("\"{}\" is not a host name", detail.unwrap_or_default()),
        Code::NotTcp => "it is not TCP, and no udp:// rule lists it",
        Code::Uninspected => "the host takes only inspected TLS",
        Code::Request => detail.unwrap_or("no rule allows that request"),
        Code::Fronting => "its Host is not the name that TLS gave",
        Code::SearchSuffix => "a resolver's search-list try",
        Code::Incidental => "asked in passing",
        Code::Overflow => "too many to list",
        Code::UpstreamNxdomain => "there is no such name",
        other => return detail.map_or_else(|| word(other), str::to_owned),
    };
    words.to_owned()
}

/// One line, or more where 80 columns are too few. No name is cut.
pub fn describe(event: &Entry) -> String {
    let target = destination(event).unwrap_or_else(|| "-".to_owned());
    let target = match (&event.method, &event.path) {
        (Some(method), Some(path)) => format!("{method} {target}{path}"),
        _ => target,
    };
    let rule = event.rule.as_deref().unwrap_or_default();
    let how = event.query.clone().or(event.protocol.map(word));
    let notes: Vec<_> = how.into_iter().chain(event.program.clone()).collect();
    let subject = match notes.is_empty() {
        true => target,
        false => format!("{target} ({})", notes.join(", ")),
    };
    let kind = word(event.kind);
    let (word, text) = match (event.kind, event.reason) {
        _ if event.is_refusal() => {
            let cure = event.suggestion.as_deref();
            let cure = cure.map(|rule| format!("; needs {}", shell_word(rule)));
            (
                "refused",
                format!("{subject}: {}{}", cause(event), cure.unwrap_or_default()),
            )
        }
        (Kind::Run, Some(Code::Start)) => {
            let day = event.time.get(..10).unwrap_or_default();
            ("started", format!("on {day}; times are UTC"))
        }
        (Kind::Run, Some(Code::Exit)) => match event.code {
            Some(code) => ("ended", format!("with exit code {code}")),
            None => ("ended", "as fence was killed".to_owned()),
        },
        (Kind::Run, Some(Code::Dropped)) => (
            "dropped",
            "traffic events are missing here, to keep the log within its limit".to_owned(),
        ),
        (Kind::Warning, _) => ("warning", cause(event).replace('\n', "; ")),
        (Kind::Policy, Some(Code::Added)) => ("added", rule.to_owned()),
        (Kind::Policy, Some(Code::AddedOnce)) => ("added", format!("{rule}, for one connection")),
        (Kind::Policy, Some(Code::Asked)) => ("asked", subject),
        (Kind::Close, reason) => (
            if reason == Some(Code::Cut) {
                "cut"
            } else {
                "closed"
            },
            format!(
                "{subject}: sent {}, received {}",
                messages::bytes(event.sent.unwrap_or(0)),
                messages::bytes(event.received.unwrap_or(0))
            ),
        ),
        (Kind::Dns | Kind::Connect | Kind::Request, Some(_)) => (
            "failed",
            format!("{subject}: allowed, but {}", cause(event)),
        ),
        (Kind::Dns, None) => (
            "look-up",
            match (event.addr, event.addrs.len()) {
                (None, _) => format!("{subject}: no address"),
                (Some(addr), ..=1) => format!("{subject}: {addr}"),
                (Some(addr), all) => format!("{subject}: {addr} and {} more", all - 1),
            },
        ),
        (Kind::Connect, None) => ("allowed", format!("{subject}: by {rule}")),
        (Kind::Request, None) => {
            let status = event
                .status
                .map_or("no answer".to_owned(), |it| it.to_string());
            ("request", format!("{subject}: {status}"))
        }
        _ => (kind.as_str(), format!("{subject}: {}", cause(event))),
    };
    let times = match event.count {
        1 => String::new(),
        count => format!(" [x{count}]"),
    };
    let label = format!("{} {word:<7} ", event.time.get(11..19).unwrap_or_default());
    table::hanging(&printable(label), &printable(text + &times))
}

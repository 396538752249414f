//! The rules for the requests that were made to inspected hosts.

use std::collections::BTreeMap;

use fence_core::inspected::Inspected;
use fence_core::misuse::Denial;
use fence_core::policy::Policy;
use fence_core::request::{Asked, GIT_PUSH};
use fence_core::verdict::Reason;

use super::seen::Seen;
use super::suggest::{Line, MIN_SIBLINGS};
use super::usage::Programs;

/// The rules that are needed, and wildcards that could stand for several. With `given`, only what that lacks.
pub fn suggest(seen: &Seen, given: Option<&Policy>) -> (Vec<Line>, Vec<Line>) {
    let mut needs = BTreeMap::<_, (Programs, &str)>::new();
    for ((host, asked), programs) in &seen.requests {
        if given.is_some_and(|policy| is_settled(policy, host, asked)) {
            continue;
        }
        let (rule, remark) = match asked.narrowest_rule(&host.name, host.port) {
            Some(rule) if rule.request().is_some_and(|it| it.method().is_none()) => (
                Some(rule),
                "; for every method, since no rule can name the one used",
            ),
            Some(rule) if asked.method == "POST" && asked.pushed_repository().is_some() => (
                Some(rule),
                "; for any ref, where GIT-PUSH could name branches",
            ),
            Some(rule) => (Some(rule), ""),
            None => (
                asked.rule_for(&host.name, host.port, "**"),
                "; one path was ambiguous or too long for a narrower rule",
            ),
        };
        if let Some(rule) = rule {
            let need = needs.entry(rule.to_string()).or_default();
            need.0.merge(programs);
            need.1 = remark;
        }
    }
    // A rule for GET covers HEAD.
    let heads = needs.keys().filter_map(|it| it.strip_prefix("GET "));
    for head in heads.map(|url| format!("HEAD {url}")).collect::<Vec<_>>() {
        needs.remove(&head);
    }
    let mut siblings = BTreeMap::<_, usize>::new();
    for (parent, _) in needs.keys().filter_map(|entry| entry.rsplit_once('/')) {
        *siblings.entry(format!("{parent}/*")).or_default() += 1;
    }
    let wildcards = (siblings.into_iter())
        .filter(|(_, count)| *count >= MIN_SIBLINGS)
        .map(|(entry, count)| Line {
            entry,
            comment: format!("for {count} of the rules above"),
        });
    let needed = needs.into_iter().map(|(entry, (programs, remark))| Line {
        entry,
        comment: format!("{programs}{remark}"),
    });
    (needed.collect(), wildcards.collect())
}

/// A deny rule counts too: whoever wrote it wants no rule suggested.
fn is_settled(policy: &Policy, host: &Inspected, asked: &Asked) -> bool {
    // The log does not have a push's refs.
    match (
        policy.push(host, asked, true),
        policy.inspected().contains(host),
    ) {
        (Ok((rule, _)), _) if rule.starts_with(GIT_PUSH) => true,
        (verdict, true) => matches!(verdict, Ok(_) | Err(Denial::Reason(Reason::Denied(_)))),
        (_, false) => policy.request_rule(host, asked) != Ok(None),
    }
}

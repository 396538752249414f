//! sandbox-runtime's settings, and Claude Code's, which hold the same under `sandbox`.

use fence_config::problem::Problem;
use serde_json::Value;

use super::{Entry, Found};

const LISTS: [(&str, bool); 2] = [("allowedDomains", false), ("deniedDomains", true)];

pub fn read(text: &str) -> Result<Found, Problem> {
    let root: Value = serde_json::from_str(text).map_err(|error| {
        let fix = "mend it there; JSON has no comments or trailing commas";
        Problem::new(format!("it is not JSON: {error}"), fix)
    })?;
    let mut found = Found::default();
    // Claude Code's other settings are not about its sandbox, so they go unmentioned.
    let is_claudes = root.get("sandbox").is_some() || root.get("permissions").is_some();
    section(&mut found, "", &root, !is_claudes);
    section(&mut found, "network.", &root["network"], true);
    let sandbox = &root["sandbox"];
    section(&mut found, "sandbox.", sandbox, true);
    section(&mut found, "sandbox.network.", &sandbox["network"], true);

    // Claude Code adds these to its sandbox's lists.
    for (key, deny) in [("allow", false), ("deny", true)] {
        let permissions = items(&root["permissions"][key]).iter();
        let domains = permissions.filter_map(|rule| {
            let rest = rule.as_str()?.trim().strip_prefix("WebFetch(domain:")?;
            rest.strip_suffix(')')
        });
        let entry = |domain| Entry::new(format!("permissions.{key}"), domain, deny);
        found.entries.extend(domains.map(entry));
    }
    Ok(found)
}

fn section(found: &mut Found, prefix: &str, section: &Value, mention_others: bool) {
    for (key, value) in section.as_object().into_iter().flatten() {
        let place = format!("{prefix}{key}");
        if let Some(&(_, deny)) = LISTS.iter().find(|(name, _)| name == key) {
            for item in items(value) {
                match item.as_str() {
                    Some(text) => found.entries.push(Entry::new(&place, text, deny)),
                    None => found.leave(Entry::new(&place, "", deny), "an item is not a string"),
                }
            }
        } else if mention_others && !["network", "enabled", "$schema"].contains(&&key[..]) {
            let why = "an allow file holds only hosts; see the Agentfile for the rest";
            found.leave(Entry::new(place, "", false), why);
        }
    }
}

/// One value may stand where a list is usual.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

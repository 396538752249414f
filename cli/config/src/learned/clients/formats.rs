//! As much of the clients' file formats as their registry settings need.

use crate::learned::host::Host;
use crate::yaml;

/// Section, key and value. An indented line with no key continues the value above it.
pub fn ini(text: &str) -> Vec<(String, String, String)> {
    let mut entries: Vec<(String, String, String)> = Vec::new();
    let mut section = "";
    for raw in text.lines() {
        let line = raw.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let pair = line.split_once('=').or_else(|| line.split_once(": "));
        let pair = pair.filter(|(key, _)| !key.contains("://"));
        if let Some(name) = line.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            section = name;
        } else if let Some((key, value)) = pair {
            entries.push((section.into(), key.trim().into(), unquoted(value).into()));
        } else if let Some((_, _, value)) = entries.last_mut().filter(|_| !raw.starts_with(line)) {
            *value += &format!(" {line}");
        }
    }
    entries
}

pub fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

/// Each scalar, with the keys that lead to it. A list's items share their keys.
pub fn yaml(text: &str) -> Option<Vec<(Vec<String>, String)>> {
    let mut found = Vec::new();
    for document in yaml::parse_foreign(text).ok()? {
        document.walk(&mut Vec::new(), &mut |keys, node| {
            let keys = keys.iter().map(|key| key.to_string());
            found.extend(node.text().map(|text| (keys.collect(), text.to_owned())));
        });
    }
    Some(found)
}

/// Fills in each `${NAME}`.
pub fn expand(mut text: &str, host: &Host) -> String {
    let mut out = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        out += before;
        out += host.variable(name).unwrap_or_default();
        text = after;
    }
    out + text
}

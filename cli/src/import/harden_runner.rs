//! harden-runner's `allowed-endpoints`: a bare list, or each one in a workflow.

use fence_config::problem::Problem;
use fence_config::yaml;

use super::{Entry, Found, bare_list};

const KEY: &str = "allowed-endpoints";

pub fn is_workflow(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim_start);
    lines.any(|line| line.starts_with("jobs:") || line.contains(KEY) && !line.starts_with('#'))
}

pub fn read(text: &str) -> Result<Found, Problem> {
    if !is_workflow(text) {
        return bare_list(text);
    }
    let documents = yaml::parse_foreign(text)
        .map_err(|error| Problem::new(error, "mend it, or pass a file with the endpoints alone"))?;
    let (mut found, mut lists) = (Found::default(), 0);
    for document in documents {
        document.walk(&mut Vec::new(), &mut |keys, node| {
            lists += usize::from(node.pair(KEY).is_some());
            if let Some(text) = node.text().filter(|_| keys.last() == Some(&KEY)) {
                endpoints(&mut found, node.span.start.line(), text);
            }
        });
    }
    if lists > 1 {
        let note = format!("the lists of {lists} steps are merged into one");
        found.notes.push(note);
    }
    Ok(found)
}

fn endpoints(found: &mut Found, line: usize, value: &str) {
    let (mut in_expression, mut after_hash) = (false, false);
    for word in value
        .split([' ', '\t', '\n', ','])
        .filter(|word| !word.is_empty())
    {
        let entry = Entry::new(format!("the list at line {line}"), word, false);
        let commented = std::mem::replace(&mut after_hash, word == "#") || word.starts_with('#');
        let why = if in_expression || word.contains("${{") {
            in_expression = !word.contains("}}");
            "only GitHub knows an expression's value"
        } else if commented || !word.contains(['.', ':']) {
            "it looks like part of a comment"
        } else {
            found.entries.push(entry);
            continue;
        };
        if !["#", "${{", "}}"].contains(&word) {
            found.leave(entry, why);
        }
    }
}

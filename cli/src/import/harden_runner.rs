//! harden-runner's `allowed-endpoints`: a bare list, or each one in a workflow.

use fence_config::problem::Problem;
use fence_config::yaml::{self, Node};
use fence_core::allowfile::MAX_BYTES;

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
    let mut workflow = Workflow::default();
    documents.iter().for_each(|it| workflow.visit(it));
    let Workflow {
        mut found, lists, ..
    } = workflow;
    if lists > 1 {
        let note = format!("the lists of {lists} steps are merged into one");
        found.notes.push(note);
    }
    Ok(found)
}

#[derive(Default)]
struct Workflow<'a> {
    found: Found,
    lists: usize,
    /// The `env` of the workflow, the job and the step that are being read, outermost first.
    scopes: Vec<&'a Node>,
    /// The work that variables have caused, in bytes and entries. Past `MAX_BYTES`, none is looked up.
    spent: usize,
}

impl<'a> Workflow<'a> {
    fn visit(&mut self, node: &'a Node) {
        let outer = self.scopes.len();
        self.scopes.extend(node.pair("env").map(|(_, env)| env));
        node.list().iter().for_each(|item| self.visit(item));
        for (key, value) in node.map() {
            if key.text() != Some(KEY) {
                self.visit(value);
                continue;
            }
            self.lists += 1;
            for item in value.list().iter().chain([value]) {
                let text = self.expanded(item.text().unwrap_or_default());
                endpoints(&mut self.found, item.span.start.line(), &text);
            }
        }
        self.scopes.truncate(outer);
    }

    /// With the value in place of each `${{ env.NAME }}` that the workflow itself sets.
    fn expanded(&mut self, text: &str) -> String {
        let mut parts = text.split("${{");
        let mut out = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (expression, rest) = part.split_once("}}").unwrap_or_default();
            out += &match self.variable(expression) {
                Some(value) => format!("{value}{rest}"),
                None => ["${{", part].concat(),
            };
        }
        out
    }

    fn variable(&mut self, expression: &str) -> Option<&'a str> {
        let name = expression.trim().strip_prefix("env.");
        let name = name.filter(|_| self.spent < MAX_BYTES)?;
        for &env in self.scopes.iter().rev() {
            self.spent += env.map().len();
            // The whole of it is an expression, which may set any name.
            if env.text().is_some() && !env.is_null() {
                return None;
            } else if let Some((_, value)) = env.pair(name) {
                self.spent += value.text()?.len();
                return value.text();
            }
        }
        None
    }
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

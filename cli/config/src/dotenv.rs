//! Env files. Nothing in one is expanded or run, and none can pass a variable of
//! the host's: the agent may have written it. No error repeats any of its text.

use std::sync::Arc;

use crate::problem::{Place, Problem, require_none};
use crate::values::is_variable;

/// Past this, the file is more likely something else than an env file.
const MAX_PROBLEMS: usize = 10;

type Mistake = (&'static str, &'static str);

pub fn parse(file: Arc<str>, bytes: &[u8]) -> Result<Vec<(String, String)>, Vec<Problem>> {
    let text =
        crate::files::text(bytes).map_err(|problem| vec![problem.at(Place::File(file.clone()))])?;
    let (mut variables, mut problems) = (Vec::new(), Vec::new());
    let (mut rest, mut line) = (text.as_str(), 1);
    while !rest.is_empty() && problems.len() < MAX_PROBLEMS {
        let start = rest;
        match entry(&mut rest) {
            Ok(variable) => variables.extend(variable),
            Err((cause, fix)) => problems.push(Problem::new(cause, fix).at(Place::Entry {
                file: file.clone(),
                line,
                column: 1,
            })),
        }
        line += start[..start.len() - rest.len()].matches('\n').count();
    }
    require_none(problems).map(|()| variables)
}

fn take_line<'a>(rest: &mut &'a str) -> &'a str {
    let line;
    (line, *rest) = rest.split_once('\n').unwrap_or((rest, ""));
    line
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty() || text.trim_start().starts_with('#')
}

/// Takes a line from `rest`, or several if a quoted value goes on.
fn entry(rest: &mut &str) -> Result<Option<(String, String)>, Mistake> {
    let start = *rest;
    let line = take_line(rest);
    if is_blank(line) {
        return Ok(None);
    }
    let (name, after) = line.split_once('=').ok_or((
        "the line has no =",
        "write NAME=VALUE, and quote a value of several lines; to pass a variable of yours, use --env NAME",
    ))?;
    let name = match name.trim().split_once(char::is_whitespace) {
        Some(("export", name)) => name.trim_start(),
        _ => name.trim(),
    };
    if !is_variable(name) {
        return Err((
            "what is before the = is not a variable's name",
            "use letters, digits and underscores",
        ));
    }
    let value = match after.trim_start().chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => {
            *rest = &start[line.len() - after.trim_start().len() + 1..];
            let value = quoted(rest, quote)?;
            if !is_blank(take_line(rest)) {
                return Err((
                    "text follows the closing quote",
                    "put the whole value in one pair of quotes, with \\\" for a quote within \"...\"",
                ));
            }
            value
        }
        Some('\u{201c}' | '\u{2018}') => {
            return Err(("the value starts with a curly quote", "use straight quotes"));
        }
        // A # within a word is part of it, as in a shell.
        _ => {
            let comment = after
                .match_indices('#')
                .find(|(at, _)| after[..*at].ends_with(char::is_whitespace));
            after[..comment.map_or(after.len(), |(at, _)| at)]
                .trim()
                .to_owned()
        }
    };
    if value.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        return Err((
            "the value has bytes that are not text",
            "save the file as UTF-8",
        ));
    }
    Ok(Some((name.to_owned(), value)))
}

/// Takes up to the closing quote. Only double quotes know escapes.
fn quoted(rest: &mut &str, quote: char) -> Result<String, Mistake> {
    let mut value = String::new();
    let mut chars = std::mem::take(rest).chars();
    while let Some(c) = chars.next() {
        match c {
            c if c == quote => {
                // A shell's way to put a quote within single quotes.
                if let ('\'', Some(more)) = (quote, chars.as_str().strip_prefix(r"\''")) {
                    value.push(quote);
                    chars = more.chars();
                    continue;
                }
                *rest = chars.as_str();
                return Ok(value);
            }
            '\\' if quote == '"' => match chars.next() {
                Some('n') => value.push('\n'),
                Some('r') => value.push('\r'),
                Some('t') => value.push('\t'),
                Some('\n') | None => {}
                Some(c @ ('"' | '\\' | '$' | '`')) => value.push(c),
                Some(c) => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
    Err(("a quote is never closed", "close it"))
}

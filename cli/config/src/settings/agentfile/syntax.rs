//! Explains text that is not the YAML that its author took it for, and carries on
//! past a word that lacks its quotes, so that one pass shows every mistake.

use std::ops::Range;

use fence_core::rule::Term;

use super::keys;
use super::reader::Reader;
use crate::problem::Problem;
use crate::yaml::{self, Node, Stop};

/// Each costs another pass over the file.
const MAX_UNQUOTED: usize = 20;

pub fn parse(text: &str, reader: &mut Reader<'_>) -> Option<Node> {
    for (number, line) in (1..).zip(text.lines()) {
        if let Some(problem) = foreign(line) {
            reader.report_at(number, 0, None, problem);
            return None;
        }
    }
    let mut text = text.to_owned();
    for _ in 0..MAX_UNQUOTED {
        let stop = match yaml::parse(&text) {
            Ok(root) => return root,
            Err(stop) => stop,
        };
        if let Some(at) = outdented_bracket(&text, &stop) {
            text.insert(at, ' ');
            continue;
        }
        let Some((line, column, word)) = unquoted(&text, &stop) else {
            explain(&text, &stop, reader);
            return None;
        };
        let length = text[word.clone()].chars().count();
        let (mark, meaning, example) = match text.as_bytes()[word.start] {
            b'!' => ('!', "a tag", "!ads.example.com"),
            b'*' => ('*', "an alias", "*.example.com"),
            _ => ('[', "a list", "[2001:db8::1]:443"),
        };
        let cause = format!("YAML reads a word that starts with {mark} as {meaning}");
        let shown = &*stop.section == "network" && Term::parse(&text[word.clone()]).is_ok();
        let problem = Problem::new(cause, format!("put it in quotes, as in \"{example}\""));
        reader.report_at(line, column, Some(if shown { length } else { 0 }), problem);
        // As long as the word, so that later places stay right.
        let null = if length < 4 { "~" } else { "null" };
        text.replace_range(word, &format!("{null:length$}"));
    }
    let parsed = yaml::parse(&text);
    parsed.map_err(|stop| explain(&text, &stop, reader)).ok()?
}

/// A list closed as in JSON, under its key. YAML 1.2 wants one more space, and most readers do not.
fn outdented_bracket(text: &str, stop: &Stop) -> Option<usize> {
    let mut lines = text.split_inclusive('\n');
    let before = lines.by_ref().take(stop.span.start.line().checked_sub(1)?);
    let start: usize = before.map(str::len).sum();
    let closes = lines.next()?.trim_start().starts_with([']', '}']);
    // The parser gives its errors no kind, so its words are all there is to go by.
    (closes && stop.cause.contains("indentation")).then_some(start)
}

/// What copying and saving leave in a line, and the parser would misread or misname.
fn foreign(line: &str) -> Option<Problem> {
    let lead = line.split_once('\u{a0}').map(|(lead, _)| lead.trim_start());
    let is_key = |lead: &str| {
        lead.trim_start_matches(['-', ' '])
            .strip_suffix(':')
            .is_some_and(keys::is_known)
    };
    // The parser takes a NUL for the end, and would lose the rest.
    let (cause, fix) = if line.contains('\0') {
        ("it has bytes that are not text", "save it again as UTF-8")
    } else if line.starts_with("```") {
        ("this line is Markdown's, not YAML", "remove both ``` lines")
    } else if lead.is_some_and(|lead| lead == "-" || is_key(lead)) {
        (
            "a no-break space follows the key or dash",
            "use a plain space",
        )
    } else {
        return None;
    };
    Some(Problem::new(cause, fix))
}

fn explain(text: &str, stop: &Stop, reader: &mut Reader<'_>) {
    let (line, column) = (stop.span.start.line(), stop.span.start.col());
    let has_tab = |line: &str| {
        line[..line.len() - line.trim_start().len()].contains('\t') && !line.trim().is_empty()
    };
    // The parser may blame the line before.
    let mut near = (1..).zip(text.lines()).skip(line.saturating_sub(1)).take(2);
    if let Some((line, _)) = near.find(|(_, line)| stop.suspect_from.is_some() && has_tab(line)) {
        let cause = "the line is indented with a tab, which YAML forbids";
        return reader.report_at(line, 0, None, Problem::new(cause, "indent with spaces"));
    }
    reader.report_at(line, column, Some(0), Problem::new(&stop.cause, stop.fix));
}

/// The line, the column and the bytes of the first word near the stop that needs quotes.
fn unquoted(text: &str, stop: &Stop) -> Option<(usize, usize, Range<usize>)> {
    let suspects = stop.suspect_from?..=stop.span.start.line();
    let mut offset = 0;
    for (number, line) in (1..=*suspects.end()).zip(text.split_inclusive('\n')) {
        if suspects.contains(&number)
            && let Some(word) = needs_quotes(line, text)
        {
            let column = line[..word.start].chars().count();
            return Some((number, column, offset + word.start..offset + word.end));
        }
        offset += line.len();
    }
    None
}

fn needs_quotes(line: &str, file: &str) -> Option<Range<usize>> {
    /// Each alias costs a search of the file.
    const MAX_ALIASES: usize = 16;
    let (mut quote, mut aliases) = (None, 0);
    for (at, c) in line.char_indices() {
        let before = &line[..at];
        let rest = &line[at..];
        let starts_value = || {
            let lead = before.trim_end();
            lead.is_empty()
                || lead.ends_with(['[', ','])
                || lead.len() < before.len() && lead.ends_with(['-', ':'])
        };
        match (quote, c) {
            (Some(open), c) if open == c => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') if starts_value() => quote = Some(c),
            (None, '#') if before.is_empty() || before.ends_with([' ', '\t']) => return None,
            (None, '!' | '*' | '[') if starts_value() => {
                let head = rest.chars().take(fence_core::rule::MAX_RULE);
                let word: String = head
                    .take_while(|&c| c != ',' && c != '}' && !c.is_whitespace())
                    .collect();
                // The last bracket may be the list's.
                let unmatched = word.matches(']').count() > word.matches('[').count();
                let word = word
                    .strip_suffix(']')
                    .filter(|_| unmatched)
                    .unwrap_or(&word);
                aliases += usize::from(c == '*');
                let needs = match c {
                    '!' => word != "!!str",
                    '*' => {
                        aliases <= MAX_ALIASES && !file.contains(&format!("&{}", &word[1..]))
                            || word == "*"
                    }
                    _ => word.contains("]:") && !word.starts_with("[[") && !word.starts_with("[!"),
                };
                if needs {
                    return Some(at..at + word.len());
                }
            }
            _ => {}
        }
    }
    None
}

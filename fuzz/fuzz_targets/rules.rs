//! Allow files and their rules.
#![no_main]

use fence_core::allowfile::{self, Word};
use fence_core::name::Name;
use fence_core::policy::{Options, Policy};
use fence_core::rule::{Entry, Host, Rule, Term};
use fence_fuzz::{assert_printable, within};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // A flag or an Agentfile can hold an entry that no file can.
    entry(&String::from_utf8_lossy(input));
    let Ok(words) = within(4096 + 128 * input.len(), || allowfile::parse(input)) else {
        return;
    };
    let text = fence_core::encoding::decode(input).expect("it has been decoded once");
    positions_are_true(&text, &words);
    encodings_agree(&text, &words);
    let rules: Vec<Rule> = words.iter().filter_map(|word| entry(&word.text)).collect();
    a_saved_file_reads_back(&rules);
    rules.iter().for_each(|rule| a_deny_wins(rule, &rules));
});

fn entry(text: &str) -> Option<Rule> {
    let term = within((64 << 10) + 64 * text.len(), || Term::parse(text));
    if let Ok(term) = &term {
        assert_eq!(
            Term::parse(&term.to_string()).as_ref(),
            Ok(term),
            "{text:?}"
        );
    }
    match term.map(|it| it.entry) {
        Ok(Entry::Rule(rule)) => {
            for rule in [rule.clone(), rule.clone().into_deny()] {
                assert_eq!(Rule::parse(&rule.to_string()), Ok(rule), "{text:?}");
            }
            assert_eq!(rule.is_deny(), text.starts_with('!'));
            return Some(rule);
        }
        Ok(Entry::Preset { name, .. }) => {
            assert!(!name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0']));
        }
        Err(error) => assert_printable(&error.to_string()),
    }
    None
}

fn positions_are_true(text: &str, words: &[Word]) {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<&str> = text.split(['\r', '\n']).collect();
    for word in words {
        let line = lines[word.line - 1];
        let (at, _) = line.char_indices().nth(word.column - 1).expect("a column");
        let there = &line[at..];
        let unquoted = there.strip_prefix(['"', '\'']).unwrap_or(there);
        // A method is joined to its URL by one space, whatever stood between them.
        let first = word.text.split(' ').next().unwrap_or_default();
        assert!(there.starts_with(first) || unquoted.starts_with(first));
    }
}

/// An encoding may be refused, but never read as other entries.
fn encodings_agree(text: &str, words: &[Word]) {
    let marked = format!("\u{feff}{text}");
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = marked.encode_utf16().flat_map(unit).collect();
        if let Ok(again) = allowfile::parse(&bytes) {
            assert_eq!(again, words);
        }
    }
}

fn a_saved_file_reads_back(rules: &[Rule]) {
    let file: String = rules.iter().map(|rule| format!("{rule}\n")).collect();
    let words = allowfile::parse(file.as_bytes()).expect("a saved file");
    let read: Result<Vec<_>, _> = words.iter().map(|word| Rule::parse(&word.text)).collect();
    assert_eq!(read.as_deref(), Ok(rules));
}

/// Whatever else the file allows, a rule with a `!` before it shuts what it names.
fn a_deny_wins(rule: &Rule, others: &[Rule]) {
    const COMPANY: usize = 8;
    let name = match rule.host() {
        _ if rule.scheme() == fence_core::rule::Scheme::Udp => return,
        Host::Exact(name) | Host::Tree(name) => name.to_string(),
        Host::Below(parent) => format!("x.{parent}"),
        Host::Glob { label, parent } => format!("{}.{parent}", label.replace('*', "x")),
        Host::Net(_) | Host::Localhost => return,
    };
    let Ok(name) = Name::parse(&name) else { return };
    let port = rule.ports().map_or(443, |ports| ports.last);
    let mut rules: Vec<Rule> = others.iter().take(COMPANY).cloned().collect();
    rules.push(rule.clone().into_deny());
    let policy = Policy::new(rules, Options::default());
    match rule.request() {
        // Nothing here is inspected, so it could not hold, and must be an error.
        Some(_) => assert!(
            policy.conflict(&rule.clone().into_deny()).is_some(),
            "{rule}"
        ),
        None => assert!(policy.name_port(&name, port).is_err(), "{rule}"),
    }
}

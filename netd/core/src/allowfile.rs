//! Cuts an allow file into entries. Such files come from every editor and
//! shell, so the encoding, the line ends and the separators are all forgiving.
//! What an entry means is `rule`'s business.

use std::borrow::Cow;

pub use crate::file_error::{FileError, MAX_BYTES, MAX_RULES, VERSION};
use crate::rule::{has_path, known_method, option};

const VERSION_KEY: &str = "fence-allow:";

/// One entry, without its quotes. Lines and columns count from 1, in characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    pub text: String,
    pub line: usize,
    pub column: usize,
}

/// The entries of a file. Bytes that are not text become U+FFFD, which is
/// harmless in a comment and an error in a rule.
pub fn parse(bytes: &[u8]) -> Result<Vec<Word>, FileError> {
    if bytes.len() > MAX_BYTES {
        return Err(FileError::TooLarge);
    }
    let text = crate::encoding::decode(bytes)?;
    check_version(lines(&text).next().unwrap_or_default())?;
    split(&text)
}

/// The entries of some text, such as a flag's value.
pub fn split(text: &str) -> Result<Vec<Word>, FileError> {
    let mut words = Vec::new();
    for (line, mut rest) in (1..).zip(lines(text)) {
        let mut column = 1;
        loop {
            let start = rest.trim_start_matches(is_separator);
            column += rest[..rest.len() - start.len()].chars().count();
            let word = first_word(start);
            if word.is_empty() {
                break;
            }
            if words.len() == MAX_RULES {
                return Err(FileError::TooManyRules);
            }
            let (text, after) = entry(word, start);
            words.push(Word { text, line, column });
            column += start[..start.len() - after.len()].chars().count();
            rest = after;
        }
    }
    Ok(words)
}

/// As [`crate::encoding::decode`], but a byte order mark is left in.
#[deprecated = "use `encoding::decode`"]
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, FileError> {
    let text = crate::encoding::decode(bytes)?;
    Ok(match encoding_rs::Encoding::for_bom(bytes) {
        Some(_) => format!("\u{feff}{text}").into(),
        None => text,
    })
}

fn check_version(line: &str) -> Result<(), FileError> {
    let comment = line.trim_start().strip_prefix('#');
    let Some(number) = comment.and_then(|text| text.trim_start().strip_prefix(VERSION_KEY)) else {
        return Ok(());
    };
    match number.trim().parse() {
        Ok(VERSION) => Ok(()),
        Ok(version) if version > VERSION => Err(FileError::Newer(version)),
        _ => Err(FileError::BadVersion),
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace()
}

/// A `#` starts a comment, except inside a URL: a pasted fragment must not
/// swallow the rest of its line.
fn first_word(text: &str) -> &str {
    let word = text.split(is_separator).next().unwrap_or(text);
    match word.split_once('#') {
        Some((before, _)) if !before.contains("://") => before,
        _ => word,
    }
}

/// The entry that `line` starts with, of which `first` is the first word, and the rest of the line.
fn entry<'a>(first: &'a str, line: &'a str) -> (String, &'a str) {
    let (mut words, mut rest) = (vec![unquote(first)], &line[first.len()..]);
    loop {
        let after = rest.trim_start();
        let next = first_word(after);
        if !(words.len() == 1 && is_method(first, next) || option(unquote(next)).is_some()) {
            break;
        }
        words.push(unquote(next));
        rest = &after[next.len()..];
    }
    match words[..] {
        [alone] => (alone.to_owned(), rest),
        _ => (unquote(&words.join(" ")).to_owned(), rest),
    }
}

/// What only looks like one counts too, or it would pass for a host and leave its path open to every method.
fn is_method(word: &str, url: &str) -> bool {
    let method = word.trim_start_matches(['"', '\'', '!']);
    let (upper, is_url) = (method.to_ascii_uppercase(), url.contains("://"));
    let is_word = method.starts_with(|c: char| c.is_ascii_alphabetic())
        && method.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    let is_like_one = known_method(&upper).is_some() || method == upper || has_path(unquote(url));
    known_method(method).is_some() && url.contains('.') || is_word && is_url && is_like_one
}

fn unquote(word: &str) -> &str {
    let inside = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(word)
}

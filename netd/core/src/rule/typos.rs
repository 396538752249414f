//! Typos that show without parsing: pasted punctuation and reserved words.
//! Most would fail later anyway, but with a cause that helps nobody.

use super::{MAX_RULE, RuleError, known_method};

const CURLY_QUOTES: [char; 7] = ['“', '”', '„', '‘', '’', '«', '»'];
const QUOTES: [char; 3] = ['"', '\'', '`'];
const BULLETS: [&str; 5] = ["-", "+", "•", "–", "—"];

pub(super) fn check_length(text: &str) -> Result<(), RuleError> {
    match text.len() > MAX_RULE {
        true => Err(RuleError::new(
            format!("the rule is longer than {MAX_RULE} bytes"),
            "put a space, a comma or a new line between rules",
        )),
        false => Ok(()),
    }
}

pub(super) fn check(text: &str) -> Result<(), RuleError> {
    let body = text.strip_prefix('!').unwrap_or(text);
    check_length(text)?;
    let error = if text.is_empty() {
        RuleError::new("the rule is empty", "name a host, as in example.com")
    } else if body.is_empty() {
        RuleError::new(
            "no rule follows the '!'",
            "join the two, as in !example.com",
        )
    } else if body.starts_with('!') {
        RuleError::new("a rule takes one '!'", "keep one to deny, or none to allow")
    } else if body.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        RuleError::new("the rule is not valid text", "save the file as UTF-8")
    } else if body.contains(CURLY_QUOTES) {
        RuleError::meant("the quotes are curly ones", text.replace(CURLY_QUOTES, ""))
    } else if body.contains(QUOTES) {
        RuleError::new(
            "the quotes do not enclose exactly one rule",
            "drop them, or put a pair around each rule",
        )
    } else if BULLETS.contains(&body) {
        RuleError::new(
            "this is a list bullet",
            "drop it, and keep the rule after it",
        )
    } else if body.starts_with("//") && !body.contains('.') {
        RuleError::new("this is not how a comment starts", "start it with #")
    } else if body.contains([';', '|', ',']) || body.contains(char::is_whitespace) {
        RuleError::new(
            "this looks like more than one rule",
            format!("separate rules by commas: {}", with_commas(text)),
        )
    } else if known_method(body).is_some() || body == "CONNECT" {
        RuleError::new(
            "no URL follows the method",
            "give each method its own, as in 'GET https://example.com/**', with quotes in a shell",
        )
    } else if body
        .split(['/', '?'])
        .next()
        .is_some_and(|s| s.contains('='))
    {
        RuleError::new(
            "key=value is reserved for an option, which follows its rule",
            "put the two on one line, with no comma between them, as in 'example.com upload=5M' (a shell needs the quotes)",
        )
    } else {
        return Ok(());
    };
    Err(error)
}

fn with_commas(text: &str) -> String {
    // What stands before an `@` may be a password, which must not be repeated.
    if text.contains('@') {
        return "a.example,b.example".to_owned();
    }
    let parts = text.split(|c: char| matches!(c, ';' | '|' | ',') || c.is_whitespace());
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    parts.join(",")
}

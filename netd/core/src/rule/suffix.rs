//! Who can obtain a name below a given one, going by the Public Suffix List.

use fence_suffix::Type;

use crate::name::Name;

/// Top-level domains that nobody would call a machine. Country codes count too.
const NEVER_HOSTS: [&str; 10] = [
    "com", "net", "org", "edu", "gov", "mil", "int", "arpa", "info", "biz",
];

/// The list has only names further down, but a rule for these covers those.
const ABOVE_SHARED: [&str; 4] = [
    "amazonaws.com",
    "aliyuncs.com",
    "googleusercontent.com",
    "windows.net",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Suffix {
    /// One party controls what lies below.
    Owned,
    /// A provider hands names out to its customers: `github.io`.
    Shared,
    /// A registry sells them: `com`, `co.uk`.
    Icann,
    /// A top-level domain that is also a likely name for a machine: `nexus`, `build`.
    Word,
}

pub(super) fn classify(name: &Name) -> Suffix {
    let text = name.as_str();
    if ABOVE_SHARED.contains(&text) {
        return Suffix::Shared;
    }
    // Asking about a child also finds the list's wildcard entries.
    let child = format!("_.{text}");
    let suffix =
        fence_suffix::suffix(child.as_bytes()).filter(|s| s.as_bytes().len() >= text.len());
    match suffix.and_then(|suffix| suffix.typ()) {
        None => Suffix::Owned,
        Some(Type::Private) => Suffix::Shared,
        // It is on the list, but each home network has its own.
        Some(Type::Icann) if text == "home.arpa" => Suffix::Owned,
        Some(Type::Icann) if is_word(text) => Suffix::Word,
        Some(Type::Icann) => Suffix::Icann,
    }
}

fn is_word(text: &str) -> bool {
    text.len() > 2 && !text.contains('.') && !NEVER_HOSTS.contains(&text)
}

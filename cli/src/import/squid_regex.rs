//! Recognises the regular expressions with which a squid.conf refuses bare addresses.

/// What may stand before the host in a `url_regex`.
const SCHEMES: [&str; 5] = [
    "(https?://)?",
    "(http|https)://",
    "https?://",
    "https://",
    "http://",
];
const DIGITS: [(&str, &str); 3] = [("[:digit:]", "0-9"), ("[:xdigit:]", "0-9a-f"), (r"\d", "0")];

/// It goes by the pattern's text: it is anchored, spells no name, and has an address's shape.
pub fn is_for_addresses(pattern: &str) -> bool {
    let pattern = pattern.replace("A-F", "a-f");
    let pattern = SCHEMES
        .iter()
        .fold(pattern, |it, scheme| it.replace(scheme, ""));
    let pattern = DIGITS
        .iter()
        .fold(pattern, |it, (class, plain)| it.replace(class, plain));
    let is_ipv6 = pattern.contains(':');
    let rest = match is_ipv6 {
        true => pattern.replace("a-f", ""),
        false => pattern.clone(),
    };
    let bare = rest.replace(r"\.", "0");
    let takes_any = ["[^", ".*", ".+"].iter().any(|it| bare.contains(it));
    let has_no_letter = bare
        .chars()
        .all(|c| c.is_ascii_digit() || r"^$()[]{}|?*+,.:-/\".contains(c));
    let (starts, ends) = (pattern.contains('^'), pattern.contains('$'));
    let has_shape = is_ipv6 || pattern.contains("{3}") || pattern.matches('.').count() >= 3;
    has_no_letter && !takes_any && (starts && ends || (starts || ends) && has_shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_for_addresses_are_told_from_those_for_names() {
        for pattern in [
            r"^[0-9]+\.[0-9]+\.[0-9]+\.[0-9]+$",
            r"^([[:digit:]]{1,3}\.){3}\d{1,3}",
            r"^[0-9.]+$",
            r"^\[?[0-9a-fA-F:]+\]?$",
            r"^https?://[0-9]+\.[0-9]+\.[0-9]+\.[0-9]+/",
        ] {
            assert!(is_for_addresses(pattern), "{pattern}");
        }
        for pattern in [
            r"^ads\.",
            "^[0-9]",
            "^.*$",
            "^[^0-9]+$",
            r"^\D+$",
            r"^[0-9.]+$|^ads",
            r"^[a-f]+\.[a-f]+$",
            "[0-9]+",
        ] {
            assert!(!is_for_addresses(pattern), "{pattern}");
        }
    }
}

//! The names that Kubernetes accepts.

use fence_config::problem::Problem;
use fence_config::values;

const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 253;

/// For a Job or a namespace.
pub fn label_name(text: &str) -> Result<String, Problem> {
    let form = format!("up to {MAX_LABEL} lower-case letters, digits and inner dashes");
    require(is_dns_label(text), &form).map(|()| text.to_owned())
}

/// For a Secret or a claim.
pub fn object_name(text: &str) -> Result<String, Problem> {
    let fits = text.len() <= MAX_NAME && text.split('.').all(is_dns_label);
    require(fits, "lower-case letters, digits, inner dashes and dots").map(|()| text.to_owned())
}

pub fn label(key: &str, value: &str) -> Result<(), Problem> {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    let is_value = value.is_empty() || is_word(value, "-_.");
    let fits = object_name(prefix).is_ok() && is_word(name, "-_.") && is_value;
    let each = format!("up to {MAX_LABEL} letters, digits and inner - _ . in each");
    require(fits, &format!("[DOMAIN/]NAME=VALUE, with {each}"))
}

/// Whether it can name both a variable and a key of a Secret.
pub fn is_key(text: &str) -> bool {
    text.len() <= MAX_NAME && values::is_variable(text)
}

fn require(fits: bool, form: &str) -> Result<(), Problem> {
    fits.then_some(())
        .ok_or_else(|| Problem::whole(format!("Kubernetes takes {form}")))
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, "-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= MAX_LABEL
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

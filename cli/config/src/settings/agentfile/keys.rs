//! The table's keys, as the reader and the JSON Schema look them up.

use super::entries::{ENV, HOME, MOUNT, PASSTHROUGH};
use crate::settings::TABLE;
pub use crate::settings::declare::Key;

/// How a key's value is written, for the JSON Schema.
pub enum Shape {
    Version,
    Flag,
    Text,
    /// Text, or a bare number.
    Amount,
    OneOf(Vec<&'static str>),
    /// A list of texts, or a lone one.
    Texts,
    /// The same, where a lone one may be a number.
    Ports,
    Env,
    Passthrough,
    Mounts,
    Home,
    Labels,
}

/// In the order that they are read.
pub fn all() -> impl Iterator<Item = &'static Key> {
    TABLE.keys.iter().map(|(key, _)| key)
}

impl Key {
    /// Its section, which is empty at the top level, and its own name.
    pub fn parts(&self) -> (&'static str, &'static str) {
        self.path.split_once('.').unwrap_or(("", self.path))
    }
}

/// What may stand in a section. At the top level, that includes the sections.
pub fn within(section: &str) -> Vec<&'static str> {
    let names = all().filter_map(|key| match key.parts() {
        (own, name) if own == section => Some(name),
        (own, _) => section.is_empty().then_some(own),
    });
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    names
}

pub fn is_known(name: &str) -> bool {
    let in_entries = [&MOUNT[..], &ENV, &PASSTHROUGH, &HOME];
    all().any(|key| key.path.split('.').any(|part| part == name))
        || in_entries.iter().any(|names| names.contains(&name))
}

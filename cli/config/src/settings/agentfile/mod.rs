//! Reads an Agentfile, or the user's config.yaml, into a layer.

mod entries;
mod keys;
mod network;
mod reader;
mod schema;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

pub(super) use self::keys::Shape;
pub(super) use self::reader::Reader;
pub use self::schema::schema;
use super::{Layer, TABLE};
use crate::problem::{Place, Problem, nearest};
use crate::rules::Source;
use crate::values::BackendChoice;
use crate::yaml::Node;

const VERSION: u32 = 1;
/// A top-level key that starts so is the author's own, to hold anchors.
const OWN_KEYS: &str = "x-";

pub struct Origin<'a> {
    /// What messages call the file.
    pub label: Arc<str>,
    /// Where relative paths start.
    pub base: &'a Path,
    pub workspace_base: &'a Path,
    /// For a project's file: the directory that the allow files it names must be in.
    pub confined_to: Option<&'a Path>,
}

type Found = HashMap<&'static str, Node>;

pub fn read(bytes: &[u8], origin: &Origin<'_>, layer: &mut Layer) {
    let text =
        crate::files::text(bytes).map_err(|problem| problem.at(Place::File(origin.label.clone())));
    let Some(text) = layer.ok(text) else { return };
    let listed = Source::listed(origin.label.clone());
    layer.settings.rules.push(Ok(listed));
    let network_only = layer.network_only;
    let mut reader = Reader::new(&text, origin, layer);
    if let Some(root) =
        syntax::parse(&text, &mut reader).filter(|root| has_our_version(root, &mut reader))
    {
        let mut found = Found::new();
        gather(&root, "", &mut reader, &mut found);
        // A copy is read so that it can be refused: its user counts on the files being safe.
        let is_kept = |path: &str| path.starts_with("network.") || path == "workspace.copy";
        found.retain(|path, _| !network_only || is_kept(path));
        for (key, read) in &TABLE.keys {
            // A bare ~ is for the key to refuse: YAML's nothing, but the author's home.
            let given = |node: &&Node| {
                !node.is_null() || key.path == "workspace.path" && node.plain() == Some("~")
            };
            if let Some(node) = found.get(key.path).filter(given) {
                (reader.key, reader.secret) = (key.path, false);
                read(&mut reader, node);
            }
        }
        (reader.key, reader.secret) = ("", false);
        check_together(&found, &mut reader);
    }
    reader.finish();
}

/// A newer file's keys would only be so many more errors.
fn has_our_version(root: &Node, reader: &mut Reader<'_>) -> bool {
    let Some((_, node)) = root.pair("version") else {
        return true;
    };
    let text = node.text().unwrap_or_default();
    match text.strip_suffix(".0").unwrap_or(text).parse() {
        Ok(VERSION) => return true,
        Ok(newer) if newer > VERSION => {
            let cause = format!("it is in format {newer}, and this fence reads format {VERSION}");
            reader.report(node, cause, "upgrade fence");
        }
        _ => {
            let fix = format!("write version: {VERSION}, or drop the line");
            reader.report(node, "it is not a format's number", fix);
        }
    }
    false
}

/// Finds the value of each key in a section, and reports the keys that are not ours.
fn gather(node: &Node, section: &'static str, reader: &mut Reader<'_>, found: &mut Found) {
    let names = keys::within(section);
    let Some(pairs) = reader.pairs(node) else {
        let cause = match section {
            "" => "the file has no keys in it".to_owned(),
            _ => format!("{section} has no keys in it"),
        };
        let fix = format!(
            "write KEY: VALUE lines, with these keys: {}",
            names.join(", ")
        );
        // It could be any file, with anything in it.
        let start = node.span.start;
        return reader.report_at(start.line(), start.col(), Some(0), Problem::new(cause, fix));
    };
    for (key, value) in pairs {
        let name = key.text().unwrap_or_default();
        if let Some(known) = keys::all().find(|known| known.parts() == (section, name)) {
            found.insert(known.path, value);
        } else if let Some(inner) = names.iter().find(|inner| **inner == name) {
            if !value.is_null() {
                gather(&value, inner, reader, found);
            }
        } else if !(section.is_empty() && name.starts_with(OWN_KEYS)) {
            // The rest of a value that lost its indent can pass for a key.
            let in_a_key = |c: char| c.is_ascii_alphabetic() || "_-.".contains(c);
            reader.secret = !name.trim().chars().all(in_a_key);
            reader.report_problem(&key, unknown(name, section, &names));
            reader.secret = false;
        }
    }
}

fn unknown(name: &str, section: &str, names: &[&'static str]) -> Problem {
    let usual = name.to_lowercase().replace('-', "_");
    let key = keys::all().find(|key| key.parts().1 == usual || key.path == usual);
    let top = keys::within("").into_iter().find(|top| *top == usual);
    let elsewhere = key.map(keys::Key::parts).or(top.map(|top| ("", top)));
    let fix = match (elsewhere, nearest(&usual, names.iter().copied())) {
        _ if name.starts_with(char::is_whitespace) => {
            "the line is indented with no-break spaces: use plain ones".to_owned()
        }
        (Some((own, name)), _) if own == section || names.contains(&name) => {
            format!("did you mean {name}?")
        }
        (Some(("", name)), _) => format!("{name} belongs at the top level, with no indent"),
        (Some((own, name)), _) => format!("{name} belongs under {own}:, indented"),
        (None, Some(near)) => format!("did you mean {near}?"),
        (None, None) => format!("the keys here are {}", names.join(", ")),
    };
    match section {
        "" => Problem::new("there is no such key", fix),
        _ => Problem::new(format!("{section} has no such key"), fix),
    }
}

fn check_together(found: &Found, reader: &mut Reader<'_>) {
    let settings = reader.settings();
    let both = settings.image.is_some() && settings.base_image.is_some();
    if settings.backend == Some(BackendChoice::Native) && settings.names_an_image() {
        let fix = "drop this key, or the image, packages and build script";
        reader.report(&found["backend"], "the native backend runs no image", fix);
    }
    if both {
        let cause = "there is both an image and a base image";
        reader.report(&found["container.image"], cause, "keep one");
    }
}

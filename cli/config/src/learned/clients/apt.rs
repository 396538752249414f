//! apt. An image has sources of its own, for its own system, and the native sandbox
//! sees the host's. Only those that APT_CONFIG names have to be handed over.

use std::path::PathBuf;

use super::{Reader, formats};
use crate::files;

const MAX_SOURCE_FILES: usize = 256;

pub fn read(reader: &mut Reader) {
    let host = reader.host;
    if !host.native {
        return;
    }
    let config = host.read_all([host.path_in("APT_CONFIG")]).concat();
    let option = |name: &str| {
        let mut options = config
            .lines()
            .filter_map(|line| line.trim().split_once(' '));
        let (_, value) = options.rfind(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(formats::unquoted(value.trim_end_matches(';')))
    };
    let (list, parts) = (
        option("Dir::Etc::SourceList"),
        option("Dir::Etc::SourceParts"),
    );
    let etc = PathBuf::from("/etc/apt");
    let mut paths = files::list(
        &etc.join(parts.unwrap_or("sources.list.d")),
        MAX_SOURCE_FILES,
    );
    paths.sort();
    let with = |ending: &str| {
        let paths = paths
            .iter()
            .filter(|it| it.extension().is_some_and(|it| it == ending));
        host.read_all(paths.cloned().map(Some)).join("\n\n")
    };
    let main = host.read_all([Some(etc.join(list.unwrap_or("sources.list")))]);
    let lines = one_line(reader, &format!("{}\n{}", main.concat(), with("list")));
    let stanzas = deb822(reader, &with("sources"));

    let mut own = String::new();
    if list.is_some() || parts.is_some() {
        let list = reader.file("apt/sources.list", lines);
        let part = reader.file("apt/parts/all.sources", stanzas);
        let parts = part.trim_end_matches("/all.sources");
        own += &format!("Dir::Etc::SourceList \"{list}\";\nDir::Etc::SourceParts \"{parts}\";\n");
    }
    let bundle = option("Acquire::https::CaInfo").and_then(|path| reader.bundle("CaInfo", path));
    own.extend(bundle.map(|path| format!("Acquire::https::CaInfo \"{path}\";\n")));
    if !own.is_empty() {
        let path = reader.file("apt/apt.conf", own);
        reader.set("APT_CONFIG", &path);
    }
}

/// The lines that name a registry, without credentials.
fn one_line(reader: &mut Reader, text: &str) -> String {
    let lines = text.lines().filter_map(|line| line.split('#').next());
    let lines = lines.filter(|line| line.trim_start().starts_with("deb") && line.contains("://"));
    lines.filter_map(|line| cleaned(reader, line)).collect()
}

fn deb822(reader: &mut Reader, text: &str) -> String {
    let is_off = |line: &str| line.to_lowercase().replace(' ', "") == "enabled:no";
    let stanzas = text.split("\n\n").filter(|it| !it.lines().any(is_off));
    let stanzas = stanzas.filter_map(|stanza| {
        let lines = stanza.lines().filter(|line| !line.starts_with('#'));
        let lines: Option<String> = lines.map(|line| cleaned(reader, line)).collect();
        Some(lines? + "\n")
    });
    stanzas.collect()
}

fn cleaned(reader: &mut Reader, line: &str) -> Option<String> {
    let words = line.split([' ', '\t']).map(|word| match word {
        _ if word.starts_with("http") && word.contains("://") => {
            reader.registry("an apt source", word)
        }
        // Another transport, whose credentials could not be told from the rest.
        _ if word.contains("://") && word.contains('@') => None,
        _ => Some(word.to_owned()),
    });
    Some(words.collect::<Option<Vec<_>>>()?.join(" ") + "\n")
}

//! cargo. Source replacement has no variables, so it takes a file.

use toml::{Table, Value};

use super::Reader;

/// cargo looks in each directory above the one it runs in, and the nearer wins.
const FILE: &str = "/.cargo/config.toml";

pub fn read(reader: &mut Reader) {
    let host = reader.host;
    let dir = host
        .path_in("CARGO_HOME")
        .or_else(|| host.in_home(".cargo"));
    let texts = host.read_all(["config", "config.toml"].map(|name| Some(dir.as_ref()?.join(name))));
    let config = reader.toml(
        "cargo's config.toml",
        texts.first().map_or("", String::as_str),
    );

    let mut kept = Table::new();
    for (section, key) in [("source", "registry"), ("registries", "index")] {
        let entries = config.get(section).and_then(Value::as_table);
        let mut table = Table::new();
        for (name, entry) in entries.into_iter().flatten() {
            let text = |key: &str| entry.get(key)?.as_str();
            let url = text(key).and_then(|url| reader.registry(&format!("{section}.{name}"), url));
            let mut copy = Table::new();
            copy.extend(url.map(|url| (key.to_owned(), url.into())));
            for key in ["replace-with", "protocol"] {
                copy.extend(text(key).map(|value| (key.to_owned(), value.into())));
            }
            if !copy.is_empty() {
                table.insert(name.clone(), copy.into());
            }
        }
        if !table.is_empty() {
            kept.insert(section.into(), table.into());
        }
    }
    for (name, value) in &host.variables {
        if name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX") {
            reader.set_registries(name, value);
        }
    }
    drop_dangling(&mut kept, reader);
    if !kept.is_empty() {
        reader.settings.files.insert(FILE.into(), kept.to_string());
    }
    let bundle = config
        .get("http")
        .and_then(|http| http.get("cainfo")?.as_str());
    reader.set_bundle("CARGO_HTTP_CAINFO", bundle);
    reader.set_bundle("SSL_CERT_FILE", None);
}

/// A source that is replaced with a local folder, which was left out, would stop cargo.
fn drop_dangling(kept: &mut Table, reader: &Reader) {
    let all = kept.clone();
    let is_known = |name: &str| {
        let variable = format!(
            "CARGO_REGISTRIES_{}_INDEX",
            name.to_uppercase().replace('-', "_")
        );
        all.values().any(|section| section.get(name).is_some())
            || reader.settings.variables.contains_key(&variable)
    };
    if let Some(Value::Table(sources)) = kept.get_mut("source") {
        sources.retain(|_, it| {
            it.get("replace-with")
                .and_then(Value::as_str)
                .is_none_or(is_known)
        });
    }
}

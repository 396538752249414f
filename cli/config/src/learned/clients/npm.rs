//! npm, pnpm, yarn and bun.

use std::collections::BTreeMap;

use toml::Value;

use super::{Reader, formats};
use crate::paths::is_program;

const PREFIX: &str = "npm_config_";
const SCOPED: &str = ":registry";

/// In the terms of .npmrc.
type Values = BTreeMap<String, String>;

pub fn read(reader: &mut Reader) {
    let mut values = Values::new();
    yarn(reader, &mut values);
    bun(reader, &mut values);
    npmrc(reader, &mut values);
    let get = |key: &str| values.get(key).map(String::as_str);

    reader.set_registries("npm_config_registry", get("registry").unwrap_or_default());
    reader.set_bundle("npm_config_cafile", get("cafile"));
    reader.set_bundle("NODE_EXTRA_CA_CERTS", None);
    // A shell drops a variable with `@` in its name, so the scopes take a file.
    let scopes: String = (values.iter())
        .filter(|(key, _)| key.starts_with('@') && key.ends_with(SCOPED))
        .filter_map(|(key, url)| Some(format!("{key}={}\n", reader.registry(key, url)?)))
        .collect();
    if !scopes.is_empty() {
        let path = reader.file("npmrc", scopes);
        reader.set("npm_config_globalconfig", &path);
    }
}

fn npmrc(reader: &Reader, values: &mut Values) {
    let host = reader.host;
    let mut variables = Values::new();
    for (name, value) in host.variables.iter().filter(|(_, it)| !it.is_empty()) {
        if let Some(key) = name.to_lowercase().strip_prefix(PREFIX) {
            variables.insert(key.into(), value.clone());
        }
    }
    let named = |key: &str| variables.get(key).map(Into::into);
    let beside_node = || {
        let dirs = host.search_path(&["node"]);
        let mut nodes = dirs.iter().map(|dir| dir.join("node"));
        let node = nodes.find(|node| is_program(node))?.canonicalize().ok()?;
        Some(node.parent()?.with_file_name("etc/npmrc"))
    };
    for text in host.read_all([
        Some("/etc/npmrc".into()),
        named("globalconfig").or_else(beside_node),
        host.in_config("pnpm/rc"),
        named("userconfig").or_else(|| host.in_home(".npmrc")),
    ]) {
        for (_, key, value) in formats::ini(&text) {
            values.insert(key, value);
        }
    }
    values.extend(variables);
}

fn yarn(reader: &mut Reader, values: &mut Values) {
    let host = reader.host;
    let mut own = BTreeMap::new();
    for text in host.read_all([host.in_home(".yarnrc")]) {
        for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
            let value = formats::unquoted(value).to_owned();
            match formats::unquoted(key) {
                "registry" => own.insert("YARN_REGISTRY", value),
                key if key.ends_with(SCOPED) => values.insert(key.into(), value),
                _ => None,
            };
        }
    }
    for text in host.read_all([host.in_home(".yarnrc.yml")]) {
        for (keys, value) in reader.yaml(".yarnrc.yml", &text) {
            match keys.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["npmRegistryServer"] => own.insert("YARN_NPM_REGISTRY_SERVER", value),
                ["npmScopes", scope, "npmRegistryServer"] => values.insert(scoped(scope), value),
                _ => None,
            };
        }
    }
    for variable in ["YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"] {
        let url = host
            .variable(variable)
            .or(own.get(variable).map(String::as_str));
        reader.set_registries(variable, url.unwrap_or_default());
    }
}

fn bun(reader: &mut Reader, values: &mut Values) {
    let host = reader.host;
    let url = |entry: &Value| Some(entry.get("url").unwrap_or(entry).as_str()?.to_owned());
    let mut registry = None;
    for text in host.read_all([host.in_home(".bunfig.toml"), host.in_config(".bunfig.toml")]) {
        let file = reader.toml(".bunfig.toml", &text);
        let get = |key: &str| file.get("install")?.get(key);
        registry = get("registry").and_then(url).or(registry);
        let scopes = get("scopes").and_then(Value::as_table);
        for (scope, entry) in scopes.into_iter().flatten() {
            values.extend(url(entry).map(|url| (scoped(scope), url)));
        }
    }
    let registry = host.variable("BUN_CONFIG_REGISTRY").or(registry.as_deref());
    reader.set_registries("BUN_CONFIG_REGISTRY", registry.unwrap_or_default());
}

fn scoped(scope: &str) -> String {
    format!("@{}{SCOPED}", scope.trim_start_matches('@'))
}

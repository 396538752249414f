//! pip and uv. Both take every registry setting as a variable.

use std::collections::BTreeMap;

use toml::Value;

use super::{Reader, formats};

pub fn read(reader: &mut Reader) {
    pip(reader);
    uv(reader);
    reader.set_bundle("REQUESTS_CA_BUNDLE", None);
    reader.set_bundle("SSL_CERT_FILE", None);
}

fn pip(reader: &mut Reader) {
    let host = reader.host;
    let mut paths = vec![
        Some("/etc/xdg/pip/pip.conf".into()),
        Some("/etc/pip.conf".into()),
    ];
    match host.path_in("PIP_CONFIG_FILE") {
        Some(path) if path.as_os_str() == "/dev/null" => paths.clear(),
        Some(path) if host.read(&path).is_some() => paths.push(Some(path)),
        _ => paths.extend([
            host.in_home(".pip/pip.conf"),
            host.in_config("pip/pip.conf"),
        ]),
    }
    let texts = host.read_all(paths);
    let entries: Vec<_> = texts.iter().flat_map(|text| formats::ini(text)).collect();
    let mut values = BTreeMap::new();
    for wanted in ["global", "install"] {
        for (_, key, value) in entries.iter().filter(|entry| entry.0 == wanted) {
            let variable = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
            values.insert(variable, value.as_str());
        }
    }
    let get = |name: &str| host.variable(name).or(values.get(name).copied());
    for variable in ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"] {
        reader.set_registries(variable, get(variable).unwrap_or_default());
    }
    reader.set("PIP_TRUSTED_HOST", &hosts(get("PIP_TRUSTED_HOST")));
    reader.set_bundle("PIP_CERT", get("PIP_CERT"));
}

fn uv(reader: &mut Reader) {
    let host = reader.host;
    let paths = match host.path_in("UV_CONFIG_FILE") {
        Some(path) => vec![Some(path)],
        None => vec![Some("/etc/uv/uv.toml".into()), host.in_config("uv/uv.toml")],
    };
    let mut values = BTreeMap::new();
    for text in host.read_all(paths) {
        let file = Value::Table(reader.toml("uv.toml", &text));
        for table in [Some(&file), file.get("pip")].into_iter().flatten() {
            for (key, variable) in [
                ("index-url", "UV_INDEX_URL"),
                ("extra-index-url", "UV_EXTRA_INDEX_URL"),
                ("allow-insecure-host", "UV_INSECURE_HOST"),
                ("native-tls", "UV_NATIVE_TLS"),
            ] {
                values.extend(table.get(key).map(|value| (variable, words(value))));
            }
        }
        let indexes = file.get("index").and_then(Value::as_array);
        for index in indexes.into_iter().flatten() {
            let is = |key| index.get(key).and_then(Value::as_bool) == Some(true);
            let url = index.get("url").map(words).unwrap_or_default();
            if is("default") {
                values.insert("UV_DEFAULT_INDEX", url);
            } else if is("explicit") {
                // As a variable, it would be searched for every package.
                reader.registry("an index of uv's", &url);
            } else {
                let name = index.get("name").map(|name| words(name) + "=");
                *values.entry("UV_INDEX").or_default() +=
                    &format!(" {}{url}", name.unwrap_or_default());
            }
        }
    }
    let get = |name: &str| host.variable(name).or(values.get(name).map(String::as_str));
    for variable in [
        "UV_DEFAULT_INDEX",
        "UV_INDEX",
        "UV_INDEX_URL",
        "UV_EXTRA_INDEX_URL",
    ] {
        let indexes = get(variable).unwrap_or_default().split_whitespace();
        let indexes = indexes.filter_map(|index| match index.split_once('=') {
            Some((name, url)) if !name.contains(':') => {
                Some(format!("{name}={}", reader.registry(variable, url)?))
            }
            _ => reader.registry(variable, index),
        });
        let indexes: Vec<_> = indexes.collect();
        reader.set(variable, &indexes.join(" "));
    }
    reader.set("UV_INSECURE_HOST", &hosts(get("UV_INSECURE_HOST")));
    reader.set("UV_NATIVE_TLS", get("UV_NATIVE_TLS").unwrap_or_default());
}

fn hosts(list: Option<&str>) -> String {
    let hosts = list.unwrap_or_default().split_whitespace();
    let hosts: Vec<_> = hosts.filter_map(|host| host.rsplit('@').next()).collect();
    hosts.join(" ")
}

fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(" "),
        Value::Boolean(yes) => yes.to_string(),
        _ => String::new(),
    }
}

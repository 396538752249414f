//! conda and mamba.

use serde_json::{Map, Value};

use super::Reader;

const LISTS: [&str; 2] = ["channels", "default_channels"];

pub fn read(reader: &mut Reader) {
    let host = reader.host;
    // The one that wins comes first, as do its channels.
    let texts = host.read_all([
        host.path_in("MAMBARC"),
        host.path_in("CONDARC"),
        host.in_home(".mambarc"),
        host.in_home(".condarc"),
        host.in_home(".conda/.condarc"),
        host.in_config("conda/.condarc"),
        host.in_config("conda/condarc"),
        host.path_in("CONDA_ROOT").map(|root| root.join(".condarc")),
        host.path_in("MAMBA_ROOT_PREFIX")
            .map(|root| root.join(".condarc")),
        Some("/etc/conda/.condarc".into()),
        Some("/etc/conda/condarc".into()),
    ]);
    let mut entries = Vec::new();
    for key in LISTS.into_iter().chain(["channel_alias", "ssl_verify"]) {
        let values = host.variable(&format!("CONDA_{}", key.to_uppercase()));
        let values = values.into_iter().flat_map(|it| it.split(','));
        entries.extend(values.map(|value| (vec![key.to_owned()], value.trim().to_owned())));
    }
    for text in texts {
        entries.extend(reader.yaml(".condarc", &text));
    }

    let mut kept = Map::new();
    for (keys, value) in entries {
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        take(reader, &mut kept, &keys, &value);
    }
    if !kept.is_empty() {
        // JSON is YAML too. mamba reads only files whose names it knows.
        let path = reader.file("condarc", format!("{:#}\n", Value::Object(kept)));
        reader.set("CONDARC", &path);
    }
    reader.set_bundle("REQUESTS_CA_BUNDLE", None);
    reader.set_bundle("CURL_CA_BUNDLE", None);
}

fn take(
    reader: &mut Reader,
    kept: &mut Map<String, Value>,
    keys: &[&str],
    value: &str,
) -> Option<()> {
    match *keys {
        [key] if LISTS.contains(&key) => append(kept, key, channel(reader, value)?),
        [key @ "channel_alias"] if !kept.contains_key(key) => {
            kept.insert(key.into(), reader.registry(key, value)?.into());
        }
        [key @ "ssl_verify"] if !kept.contains_key(key) && value.contains('/') => {
            kept.insert(key.into(), reader.bundle(key, value)?.into());
        }
        [key @ "custom_channels", name] => {
            let url = reader.registry(key, value)?;
            map(kept, key)?.entry(name).or_insert(url.into());
        }
        [key @ ("custom_multichannels" | "mirrored_channels"), name] => {
            let channel = channel(reader, value)?;
            append(map(kept, key)?, name, channel);
        }
        _ => {}
    }
    Some(())
}

/// A URL, or a name that the client finds under its alias.
fn channel(reader: &mut Reader, text: &str) -> Option<String> {
    let is_name = text.starts_with(char::is_alphanumeric) && !text.contains([':', '$', '@']);
    match is_name && !text.starts_with("t/") {
        true => Some(text.to_owned()),
        false => reader.registry("a conda channel", text),
    }
}

fn map<'a>(within: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Map<String, Value>> {
    within
        .entry(key)
        .or_insert(Map::new().into())
        .as_object_mut()
}

fn append(within: &mut Map<String, Value>, key: &str, item: String) {
    if let Value::Array(list) = within.entry(key).or_insert(Value::Array(Vec::new()))
        && !list.iter().any(|known| *known == item)
    {
        list.push(item.into());
    }
}

use std::fs;

use super::*;

/// Every credential in `files` is the word SECRET.
fn settings(preset: &str, files: &[(&str, &str)], variables: &[(&str, &str)]) -> Settings {
    let dir = tempfile::tempdir().unwrap();
    let home = dir.path().canonicalize().unwrap();
    let placed = |text: &str| text.replace("HOME", home.to_str().unwrap());
    for (path, text) in files {
        fs::create_dir_all(home.join(path).parent().unwrap()).unwrap();
        fs::write(home.join(path), placed(text)).unwrap();
    }
    let host = Host {
        variables: variables
            .iter()
            .map(|(name, value)| ((*name).into(), placed(value)))
            .collect(),
        writable: vec![home.join("work"), "/etc".into(), "/usr".into()],
        home: Some(home),
        native: true,
        ..Host::default()
    };
    let settings = read(preset, &host);
    assert!(!format!("{settings:?}").contains("SECRET"), "{settings:?}");
    settings
}

#[track_caller]
fn assert_names(settings: &Settings, hosts: &str) {
    let rules = hosts
        .split_whitespace()
        .map(|host| format!("https://{host}.test"));
    assert_eq!(settings.named, rules.collect());
}

#[test]
fn pip_and_uv_indexes_are_read() {
    let pip = "[global]\nindex-url = https://old.test\ncert = ~/ca.pem\nextra_index_url =\n  https://u:SECRET@b.test/s\n  https://c.test/s?k=SECRET\n";
    let uv = "[[index]]\nname = 'x'\nurl = 'https://SECRET@d.test/s'\n[[index]]\nurl = 'https://e.test/s'\ndefault = true\n";
    let ca = "-----BEGIN PRIVATE KEY-----\nSECRETAA\n-----END PRIVATE KEY-----\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";
    let files = [
        (".config/pip/pip.conf", pip),
        (".config/uv/uv.toml", uv),
        ("ca.pem", ca),
    ];
    let found = settings("pypi", &files, &[("PIP_INDEX_URL", "https://a.test/s")]);
    assert_names(&found, "a b c d e");
    assert_eq!(found.variables["UV_INDEX"], "x=https://d.test/s");
    assert!(found.files[&found.variables["PIP_CERT"]].contains("\nAAAA\n"));
}

#[test]
fn a_file_in_the_workspace_is_not_read_even_if_a_variable_names_it() {
    let files = [("work/pip.conf", "[global]\nindex-url = https://a.test\n")];
    assert_names(
        &settings("pypi", &files, &[("PIP_CONFIG_FILE", "HOME/work/pip.conf")]),
        "",
    );
}

#[test]
fn npm_yarn_and_bun_registries_are_read() {
    let files = [
        (
            ".npmrc",
            "registry=https://a.test/\n@co:registry=https://u:${KEY}@b.test/\n//b.test/:_authToken=SECRET\n@path:registry=https://g.test/${KEY}/\n",
        ),
        (".yarnrc", "registry \"https://c.test\"\n"),
        (
            ".yarnrc.yml",
            "npmScopes:\n  y:\n    npmAuthToken: SECRET\n    npmRegistryServer: https://d.test\n",
        ),
        (
            ".bunfig.toml",
            "[install]\nregistry = { url = 'https://e.test', token = 'SECRET' }\nscopes.z = 'https://u:SECRET@f.test'\n",
        ),
    ];
    let found = settings(
        "npm",
        &files,
        &[("KEY", "SECRET"), ("NPM_CONFIG__AUTH", "SECRET")],
    );
    assert_names(&found, "a b c d e f g");
    let scopes = &found.files[&found.variables["npm_config_globalconfig"]];
    assert!(
        scopes.starts_with("@co:registry=https://b.test/\n@y:"),
        "{scopes}"
    );
}

#[test]
fn cargo_sources_and_registries_are_read() {
    let config = "[source.one]\nreplace-with = 'co'\n[source.two]\nreplace-with = 'local'\n[source.local]\ndirectory = 'v'\n[registries.co]\nindex = 'sparse+https://a.test/i/'\ntoken = 'SECRET'\n";
    let variables = [
        ("CARGO_REGISTRIES_B_INDEX", "https://u:SECRET@b.test/i"),
        ("CARGO_REGISTRIES_B_TOKEN", "SECRET"),
    ];
    let found = settings("cargo", &[(".cargo/config.toml", config)], &variables);
    assert_names(&found, "a b");
    let file = &found.files["/.cargo/config.toml"];
    assert!(
        file.contains("[source.one]") && !file.contains("local"),
        "{file}"
    );
    let broken = settings("cargo", &[(".cargo/config.toml", "token = SECRET")], &[]);
    assert_eq!(broken.warnings.len(), 1);
}

#[test]
fn conda_channels_are_read() {
    let rc = "channels: [main, 'https://a.test/t/SECRET/x']\ncustom_channels:\n  co: https://u:SECRET@b.test\nchannel_alias: https://c.test\n";
    let found = settings("conda", &[(".condarc", rc)], &[]);
    assert_names(&found, "a b c");
    assert!(found.files[&found.variables["CONDARC"]].contains("\"main\""));
}

#[test]
fn apt_sources_are_read_in_both_formats() {
    let files = [
        (
            "conf",
            "Dir::Etc::SourceList \"HOME/list\";\nDir::Etc::SourceParts \"HOME/parts\";\n",
        ),
        (
            "list",
            "deb [arch=all] https://u:SECRET@a.test/d s main # SECRET\n# deb https://off.test s\n",
        ),
        (
            "parts/x.sources",
            "Types: deb\nURIs: https://b.test https://c.test\n\nEnabled: no\nURIs: https://off.test\n",
        ),
    ];
    assert_names(
        &settings("apt", &files, &[("APT_CONFIG", "HOME/conf")]),
        "a b c",
    );
}

//! Reads the package clients' configuration. Only named settings are taken over,
//! so a password or token that sits beside them is never copied.

mod apt;
mod cargo;
mod conda;
mod formats;
mod npm;
mod pypi;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::address;
use super::host::Host;
use crate::paths::{self, shown};

/// Where the sandbox has the files that a variable points to.
const PLACE: &str = "/.fence-presets";
/// What the native sandbox shows of the host, where CA bundles are kept.
const SHOWN: [&str; 3] = ["/etc", "/usr", "/nix/store"];

/// What the probe and the real run both get. It holds no credential.
#[derive(Debug, Default)]
pub struct Settings {
    /// A rule for each registry that is named.
    pub named: BTreeSet<String>,
    pub variables: BTreeMap<String, String>,
    /// By their path in the sandbox.
    pub files: BTreeMap<String, String>,
    pub warnings: BTreeSet<String>,
}

pub fn read(preset: &str, host: &Host) -> Settings {
    let settings = read_with(preset, host, true);
    // Where the user names no registry, an image's own stands, and so must its CA certificates.
    match host.native || !settings.named.is_empty() {
        true => settings,
        false => read_with(preset, host, false),
    }
}

fn read_with(preset: &str, host: &Host, takes_bundles: bool) -> Settings {
    let mut reader = Reader {
        host,
        takes_bundles,
        settings: Settings::default(),
    };
    match preset {
        "apt" => apt::read(&mut reader),
        "cargo" => cargo::read(&mut reader),
        "conda" => conda::read(&mut reader),
        "npm" => npm::read(&mut reader),
        _ => pypi::read(&mut reader),
    }
    for path in host.passed_over.take() {
        let path = shown(&path);
        reader.warn(format!(
            "{path} is not read, since a sandbox could have written it"
        ));
    }
    reader.settings
}

struct Reader<'a> {
    host: &'a Host,
    takes_bundles: bool,
    settings: Settings,
}

impl Reader<'_> {
    /// Notes a registry, and returns its URL without credentials. A local folder is no registry.
    fn registry(&mut self, setting: &str, text: &str) -> Option<String> {
        let expanded = formats::expand(text.trim(), self.host);
        if !expanded.contains("://") || expanded.starts_with("file:") {
            return None;
        }
        let url = address::parse(text, &expanded).and_then(|address| {
            self.settings.named.insert(address.rule.to_string());
            address.url
        });
        if url.is_none() {
            self.warn(format!(
                "{setting} is not passed on: it is no http(s) URL, or its path may hold a secret"
            ));
        }
        url
    }

    /// Sets a variable to the registries that `text` lists.
    fn set_registries(&mut self, variable: &str, text: &str) {
        let words = text.split_whitespace();
        let urls: Vec<_> = words.filter_map(|it| self.registry(variable, it)).collect();
        self.set(variable, &urls.join(" "));
    }

    fn set(&mut self, variable: &str, value: &str) {
        if !value.is_empty() && !value.contains('\0') {
            self.settings
                .variables
                .insert(variable.into(), value.into());
        }
    }

    fn warn(&mut self, text: String) {
        self.settings.warnings.insert(text);
    }

    /// Returns the file's path in the sandbox.
    fn file(&mut self, name: &str, text: String) -> String {
        let path = format!("{PLACE}/{name}");
        self.settings.files.insert(path.clone(), text);
        path
    }

    /// Where the sandbox finds a CA bundle. One that it cannot see is copied, less any key in it.
    fn bundle(&mut self, setting: &str, path: &str) -> Option<String> {
        if !self.takes_bundles {
            return None;
        }
        let path = match path.strip_prefix("~/") {
            Some(rest) => self.host.in_home(rest)?,
            None => PathBuf::from(formats::expand(path, self.host)),
        };
        let is_shown = |path: &Path| SHOWN.iter().any(|dir| path.starts_with(dir));
        if self.host.native
            && is_shown(&path)
            && paths::real(&path).is_ok_and(|end| is_shown(&end) && end.exists())
        {
            return path.into_os_string().into_string().ok();
        }
        let certificates =
            crate::values::certificates_in(&self.host.read(&path).unwrap_or_default());
        if certificates.is_empty() {
            self.warn(format!(
                "{setting} is not passed on: it names no file of certificates outside the workspace"
            ));
            return None;
        }
        Some(self.file(&format!("{setting}.pem"), certificates))
    }

    /// The user's variable of that name wins over `configured`.
    fn set_bundle(&mut self, variable: &str, configured: Option<&str>) {
        let path = self.host.variable(variable).or(configured);
        if let Some(inside) = path.and_then(|path| self.bundle(variable, path)) {
            self.set(variable, &inside);
        }
    }

    /// The parser's own message would quote the file, which may hold a token.
    fn toml(&mut self, what: &str, text: &str) -> toml::Table {
        text.parse().unwrap_or_else(|_| {
            self.warn(format!("{what} is not valid TOML, so it is not read"));
            toml::Table::new()
        })
    }

    fn yaml(&mut self, what: &str, text: &str) -> Vec<(Vec<String>, String)> {
        formats::yaml(text).unwrap_or_else(|| {
            self.warn(format!("{what} is not valid YAML, so it is not read"));
            Vec::new()
        })
    }
}

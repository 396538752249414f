//! Version managers, whose shims look in the home for the programs that they stand for.

use std::path::{Path, PathBuf};

use fence_config::paths::{Route, is_program};
use fence_config::spec::WORKSPACE;
use fence_config::{files, trust};
use toml::{Table, Value};

use super::{Finder, MAX_ENTRIES};

/// Not `pyenv.d` or `rbenv.d`: their hooks rewrite the read-only shims after an install, and fail it.
const SHIM_PARTS: &[&str] = &[
    "bin", "libexec", "shims", "versions", "version", "plugins", "installs",
];
const MISE: &str = "MISE_DATA_DIR";
/// What on the PATH gives one away, the variable for its root, its usual root, and its parts.
const MANAGERS: [(&str, &str, &str, &[&str]); 4] = [
    ("rustup", "RUSTUP_HOME", ".rustup", &["."]),
    ("shims", "PYENV_ROOT", ".pyenv", SHIM_PARTS),
    ("shims", "RBENV_ROOT", ".rbenv", SHIM_PARTS),
    ("shims", MISE, ".local/share/mise", SHIM_PARTS),
];
const MISE_SETTINGS: &str = "/.fence/mise.toml";

impl Finder<'_> {
    pub(super) fn managers(&mut self, dirs: &[PathBuf]) {
        for (sign, variable, usual, parts) in MANAGERS {
            let root = self.named_or_in_home(variable, usual);
            let Some(root) = root.filter(|root| root.is_dir()) else {
                continue;
            };
            if (dirs.iter()).any(|dir| *dir == root.join(sign) || is_program(&dir.join(sign))) {
                (parts.iter()).for_each(|part| _ = self.reach_and_show(&root.join(part)));
                self.tools.env.insert(variable.into(), root.clone().into());
                if variable == MISE {
                    self.mise(&root);
                }
            }
        }
    }

    /// mise gets the user's choice of versions, and not the variables beside it, which may be keys.
    fn mise(&mut self, root: &Path) {
        let tools = files::list(&root.join("installs"), MAX_ENTRIES);
        for version in tools.iter().flat_map(|it| files::list(it, MAX_ENTRIES)) {
            let settings = version.join("etc").canonicalize().ok();
            if let Some(dir) = settings.filter(|it| !version.is_symlink() && self.is_shown(it)) {
                self.hide_private(&dir);
            }
        }
        let usual = || {
            let config = self.named_or_in_home("XDG_CONFIG_HOME", ".config")?;
            Some(config.join("mise/config.toml"))
        };
        let path = std::env::var_os("MISE_GLOBAL_CONFIG_FILE").map(PathBuf::from);
        let versions = path.or_else(usual).and_then(|path| versions_in(&path));
        if let Some(text) = versions {
            self.tools.files.push((MISE_SETTINGS.into(), text));
            (self.tools.env).insert("MISE_GLOBAL_CONFIG_FILE".into(), MISE_SETTINGS.into());
        }
        // Its record of trusted projects stays outside, and in here there is nothing to guard.
        let shared = self.writable.iter().copied().chain([Path::new(WORKSPACE)]);
        if let Ok(paths) = std::env::join_paths(shared.filter(|it| it.is_dir() || *it == WORKSPACE))
        {
            (self.tools.env).insert("MISE_TRUSTED_CONFIG_PATHS".into(), paths);
        }
    }

    fn named_or_in_home(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        let named = std::env::var_os(variable).map(PathBuf::from);
        (named.or_else(|| Some(self.home?.join(usual)))).filter(|it| it.is_absolute())
    }
}

/// A file of mise's with only its `tools`, and only the version of each.
fn versions_in(path: &Path) -> Option<String> {
    let route = Route::to(path).ok()?;
    (route.end.is_file() && trust::planted_link(&route).is_none()).then_some(())?;
    let text = String::from_utf8(files::named(path).ok()?).ok()?;
    let all: Table = text.parse().ok()?;
    let tools = all.get("tools")?.as_table()?.iter();
    let tools = tools.filter_map(|(name, value)| Some((name.clone(), version(value)?)));
    Some(Table::from_iter([("tools".to_owned(), Value::Table(tools.collect()))]).to_string())
}

fn version(value: &Value) -> Option<Value> {
    match value {
        Value::Table(options) => options.get("version").cloned(),
        Value::Array(several) => Some(Value::Array(several.iter().filter_map(version).collect())),
        plain => Some(plain.clone()),
    }
}

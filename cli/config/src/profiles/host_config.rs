//! What a profile brings of the user's own configuration of its agent. The lists are the
//! `.host.toml` files in `presets/profiles`. Nothing here reads or writes the user's files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fence_protocol::handover::HOME;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::paths;
use crate::spec::Variables;

/// How much of a key Claude Code keeps, to remember that its use was approved.
const KEY_END: usize = 20;

type Table = Map<String, Value>;

/// A path here starts at `folder`, or with `~/` at the home.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostConfig {
    /// Under the home.
    folder: String,
    /// The variable that moves the folder on the host.
    moved_by: Option<String>,
    /// Files and folders to show read-only. A last part of `*` or `*.md` stands for each match.
    pub files: Vec<String>,
    pub settings: Vec<SettingsFile>,
}

/// A JSON or TOML file, of which some keys go into the sandbox's own.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsFile {
    pub file: String,
    /// Where the host has it otherwise.
    pub or: Option<String>,
    /// The only ones that are brought. None may hold a credential or name a program to run unasked.
    keys: Vec<String>,
    /// A key stays behind if one of these is set, since it makes no sense without that one.
    unless: BTreeMap<String, Vec<String>>,
    /// Its other keys are the agent's own records, which are not worth naming.
    is_state: bool,
    /// The table of MCP servers, at the top and for each project.
    servers: String,
    /// Answers to the first-run screens. `@CWD@` is where the command starts.
    first_run: Table,
    /// If the sandbox has this variable and no login, `with_key` answers what is not yet answered.
    key: String,
    with_key: Table,
}

/// The host's settings, sorted out.
#[derive(Default)]
pub struct Chosen {
    values: Table,
    /// The names of the keys that are brought, and of those that are not.
    pub brought: Vec<String>,
    pub left: Vec<String>,
    pub servers: Vec<String>,
}

/// What the first-run screens ask about.
pub struct FirstRun<'a> {
    pub cwd: &'a Path,
    pub env: &'a Variables,
    pub has_login: bool,
}

impl HostConfig {
    pub fn of(profile: &str) -> Option<Self> {
        let text = fence_presets::profiles::get(profile)?.host_config()?;
        Some(toml::from_str(text).expect("a unit test reads each one"))
    }

    pub fn on_host(&self, path: &str) -> Option<PathBuf> {
        let moved = self.moved_by.as_ref().and_then(std::env::var_os);
        match moved.map(PathBuf::from).filter(|it| it.is_absolute()) {
            Some(folder) if !path.starts_with("~/") => Some(folder.join(path)),
            _ => Some(self.below(&paths::home()?, path)),
        }
    }

    pub fn inside(&self, path: &str) -> PathBuf {
        self.below(HOME.as_ref(), path)
    }

    fn below(&self, home: &Path, path: &str) -> PathBuf {
        match path.strip_prefix("~/") {
            Some(rest) => home.join(rest),
            None => home.join(&self.folder).join(path),
        }
    }
}

impl SettingsFile {
    /// An error is a clause about the file. It quotes nothing, since the file may hold secrets.
    pub fn choose(&self, bytes: &[u8], project: &Path) -> Result<Chosen, &'static str> {
        let all = Value::Object(self.parse(bytes)?);
        let mut chosen = Chosen::default();
        chosen.values = self.sort(&all, &all, "", &mut chosen);
        for holder in [&all, &all["projects"][&*project.to_string_lossy()]] {
            let servers = holder[&self.servers].as_object().into_iter().flatten();
            chosen.servers.extend(servers.map(|(name, _)| name.clone()));
        }
        Ok(chosen)
    }

    fn sort(&self, all: &Value, table: &Value, prefix: &str, chosen: &mut Chosen) -> Table {
        let is_set = |key: &String| !key.split('.').fold(all, |it, part| &it[part]).is_null();
        let mut kept = Table::new();
        for (name, value) in table.as_object().into_iter().flatten() {
            let (key, below) = (format!("{prefix}{name}"), format!("{prefix}{name}."));
            let is_unusable = self.unless.get(&key).into_iter().flatten().any(is_set);
            // Each agent's `projects` are records too, and the answers are fence's own.
            let is_setting = !self.is_state
                && !["projects", "$schema", "$docs", &self.servers].contains(&&*key)
                && self.first_run.get(&key) != Some(value);
            if self.keys.contains(&key) && !is_unusable {
                kept.insert(name.clone(), value.clone());
                chosen.brought.push(key);
            } else if self.keys.iter().any(|it| it.starts_with(&below)) {
                let inner = self.sort(all, value, &below, chosen);
                kept.extend((!inner.is_empty()).then(|| (name.clone(), inner.into())));
            } else if is_setting {
                chosen.left.push(key);
            }
        }
        kept
    }

    /// The sandbox's own file with these settings and the answers in it, unless it has them all.
    pub fn merged(
        &self,
        own: &[u8],
        chosen: &Chosen,
        first_run: &FirstRun<'_>,
    ) -> Result<Option<Vec<u8>>, &'static str> {
        let before = self.parse(own)?;
        let mut after = before.clone();
        add(&mut after, chosen.values.clone(), true);
        let cwd = first_run.cwd.to_string_lossy();
        add(&mut after, filled(&self.first_run, "@CWD@", &cwd), true);
        let key = first_run.env.get(std::ffi::OsStr::new(&self.key));
        let key = key.and_then(|it| it.to_str()).map(str::trim);
        // Beside a login, which of the two pays is for the user to say.
        if let Some(key) = key.filter(|it| !it.is_empty() && !first_run.has_login) {
            let end = key.get(key.len().saturating_sub(KEY_END)..);
            let answers = filled(&self.with_key, "@KEY_END@", end.unwrap_or_default());
            add(&mut after, answers, false);
        }
        if after == before {
            return Ok(None);
        }
        let text = match self.is_toml() {
            true => toml::to_string(&after).ok(),
            false => serde_json::to_string_pretty(&after).ok(),
        };
        Ok(Some(text.ok_or("it cannot be written back")?.into_bytes()))
    }

    fn is_toml(&self) -> bool {
        self.file.ends_with(".toml")
    }

    fn parse(&self, bytes: &[u8]) -> Result<Table, &'static str> {
        match self.is_toml() {
            _ if bytes.trim_ascii().is_empty() => Ok(Table::new()),
            true => toml::from_slice(bytes).map_err(|_| "it is not TOML"),
            false => serde_json::from_slice(bytes).map_err(|_| "it is not plain JSON"),
        }
    }
}

/// Tables are merged, and any other value is taken whole. A list is always replaced, since it may
/// hold the end of an earlier run's key.
fn add(table: &mut Table, more: Table, replace: bool) {
    for (name, value) in more {
        match (table.get_mut(&name), value) {
            (Some(Value::Object(old)), Value::Object(new)) => add(old, new, replace),
            (Some(_), value) if !replace && !value.is_array() => {}
            (_, value) => _ = table.insert(name, value),
        }
    }
}

/// With `text` for each key or string that is `mark`.
fn filled(table: &Table, mark: &str, text: &str) -> Table {
    let json = Value::from(table.clone()).to_string();
    let json = json.replace(&format!("\"{mark}\""), &Value::from(text).to_string());
    serde_json::from_str(&json).expect("one string took another's place")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_this_runs_key_is_kept() {
        let all = HostConfig::of("claude-code").unwrap().settings;
        let file = all.iter().find(|it| !it.key.is_empty()).unwrap();
        let first_run = FirstRun {
            cwd: "/workspace".as_ref(),
            env: &Variables::from_iter([(file.key.clone().into(), "placeholder".into())]),
            has_login: false,
        };
        let own = br#"{"customApiKeyResponses": {"approved": ["real"]}}"#;
        let text = file.merged(own, &Chosen::default(), &first_run).unwrap();
        let after: Value = serde_json::from_slice(&text.unwrap()).unwrap();
        let approved = &after["customApiKeyResponses"]["approved"];
        assert_eq!(*approved, serde_json::json!(["placeholder"]));
    }

    #[test]
    fn each_list_can_be_read_and_its_template_asks_for_it() {
        for agent in fence_presets::profiles::AGENTS {
            let asks = agent
                .agentfile(true, &[], &[])
                .contains("host_config: true");
            assert_eq!(HostConfig::of(agent.name).is_some(), asks, "{}", agent.name);
        }
    }
}

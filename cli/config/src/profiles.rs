//! Ready Agentfiles for well-known agents: a template, filled in for this host.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fence_core::text::printable;
use fence_presets::profiles::{self as data, PROVIDERS};
use fence_protocol::handover::HOME;

use crate::failure::Failure;
use crate::paths::shown;
use crate::paths::{self, Route};
use crate::problem::{Remark, nearest};
use crate::values::Mount;

/// Under the host's home. Each can name commands that the agent then runs.
const HOST_CONFIGURATION: [&str; 6] = [
    ".claude",
    ".claude.json",
    ".codex",
    ".gemini",
    ".pi",
    ".aider.conf.yml",
];
const CONFIGURATION_VARIABLES: [&str; 3] =
    ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR"];

/// What `--profile NAME` stands for on this host.
pub struct Profile {
    /// An Agentfile's text, which lies between the user's defaults and the project's files.
    pub agentfile: String,
    pub notes: Vec<Remark>,
    /// Whether it runs the host's own agent.
    pub is_native: bool,
}

pub struct Agent(&'static data::Agent);

impl std::ops::Deref for Agent {
    type Target = data::Agent;

    fn deref(&self) -> &data::Agent {
        self.0
    }
}

impl Agent {
    pub fn login_folder(&self) -> Option<PathBuf> {
        Some(paths::state_dir()?.join("logins").join(self.name))
    }

    pub fn how_to_get_a_key(&self) -> String {
        match (self.keys.first(), &self.login) {
            (Some(key), Some(_)) => format!("set {key}, or run fence login {}", self.name),
            (None, _) if !self.takes_any_provider => "pass a key with --env NAME".to_owned(),
            _ => format!("set one of {}", provider_keys()),
        }
    }

    pub fn next_steps(&self) -> Vec<String> {
        let signed_in = !login_mounts(self.name).is_empty();
        // The notes cover an agent that takes any provider.
        let ready = signed_in || self.takes_any_provider || self.keys.iter().any(|key| is_set(key));
        let first = (!ready).then(|| format!("next: {}", self.how_to_get_a_key()));
        let word = if ready { "next" } else { "then" };
        let run = format!("{word}: {}", self.usage);
        first.into_iter().chain([run]).collect()
    }
}

pub fn find(name: &str) -> Result<Agent, Failure> {
    data::get(name).map(Agent).ok_or_else(|| {
        let names = || data::AGENTS.iter().map(|agent| agent.name);
        let guess = names()
            .find(|known| known.split('-').next() == name.split('-').next())
            .or_else(|| nearest(name, names()))
            .map(|near| format!("; did you mean {near}?"));
        Failure::config(format_args!(
            "there is no profile {}{}\nthe profiles are {}",
            printable(name),
            guess.unwrap_or_default(),
            names().collect::<Vec<_>>().join(", ")
        ))
    })
}

/// `native_possible` is false where flags or files ask for a container anyway.
pub fn load(name: &str, native_possible: bool) -> Result<Profile, Failure> {
    let agent = find(name)?;
    let is_native = native_possible && !agent.always_an_image && is_on_path(agent.program);
    let (mut keys, mut presets, mut notes) = (agent.keys.to_vec(), Vec::new(), Vec::new());
    if agent.takes_any_provider {
        (keys, presets) = PROVIDERS.into_iter().filter(|(key, _)| is_set(key)).unzip();
        let pairs = keys.iter().zip(&presets);
        notes.extend(pairs.map(|(key, preset)| {
            Remark::Note(format!(
                "{key} is set, so {name} gets it, and the preset {preset}"
            ))
        }));
        if keys.is_empty() {
            notes.push(Remark::Note(format!(
                "none of {} is set, so name {name}'s provider with --preset or --allow",
                provider_keys()
            )));
        }
    }
    Ok(Profile {
        agentfile: agent.agentfile(is_native, &keys, &presets),
        notes,
        is_native,
    })
}

fn provider_keys() -> String {
    PROVIDERS.map(|(key, _)| key).join(", ")
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// As the native backend will find it, which shows no relative directory.
fn is_on_path(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .filter(|dir| dir.is_absolute())
        .filter_map(|dir| dir.join(program).metadata().ok())
        .any(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The folders that `fence login` filled, for a sandbox of this profile.
pub fn login_mounts(name: &str) -> Vec<Mount> {
    let mount = || {
        let agent = find(name).ok()?;
        Some(Mount {
            target: Path::new(HOME).join(agent.login.as_ref()?.folder),
            source: agent.login_folder()?.canonicalize().ok()?,
            // The agent renews its token there.
            writable: true,
        })
    };
    mount().into_iter().collect()
}

/// Whether it is one of `login_mounts`, which lie in fence's state and are shown all the same.
pub fn is_login(mount: &Mount) -> bool {
    let mut agents = data::AGENTS.iter();
    agents.any(|agent| login_mounts(agent.name).contains(mount))
}

/// Warnings for mounts that let the sandbox change an agent's configuration on the host.
pub fn mount_warnings(mounts: &[Mount]) -> Vec<Remark> {
    let home = paths::home();
    let usual = home
        .iter()
        .flat_map(|home| HOST_CONFIGURATION.map(|name| home.join(name)));
    let moved = CONFIGURATION_VARIABLES.iter().filter_map(std::env::var_os);
    let places: Vec<PathBuf> = usual
        .chain(moved.map(PathBuf::from))
        .filter_map(|path| Some(Route::to(&path).ok()?.end))
        .collect();
    let overlap = |a: &Path, b: &Path| a.starts_with(b) || b.starts_with(a);
    mounts
        .iter()
        .filter(|mount| mount.writable)
        .filter(|mount| places.iter().any(|place| overlap(place, &mount.source)))
        .map(|mount| {
            Remark::Warning(format!(
                "the sandbox can write {}, and a hook planted in an agent's configuration there \
                 runs on the host; mount it read-only, or use fence login",
                shown(&mount.source)
            ))
        })
        .collect()
}

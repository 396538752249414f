//! Ready Agentfiles for well-known agents: a template, filled in for this host.

pub mod host_config;

use std::path::{Path, PathBuf};

use fence_core::text::printable;
use fence_presets::profiles::{self as data, Agent, PROVIDERS};
use fence_protocol::handover::HOME;

use crate::failure::Failure;
use crate::paths::{self, is_program, shown};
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

pub fn login_folder(agent: &Agent) -> Option<PathBuf> {
    Some(paths::state_dir()?.join("logins").join(agent.name))
}

/// While this file is there, the folder is from a first sign-in that has not succeeded.
pub fn unfinished_mark(login_folder: &Path) -> PathBuf {
    login_folder.with_extension("unfinished")
}

pub fn how_to_get_a_key(agent: &Agent) -> String {
    match (agent.keys.first(), &agent.login) {
        (Some(key), Some(_)) => format!("set {key}, or run fence login {}", agent.name),
        (None, _) if !agent.takes_any_provider => "pass a key with --env NAME".to_owned(),
        _ => format!("set one of {}", provider_keys()),
    }
}

/// What to do after `fence init`.
pub fn next_steps(agent: &Agent) -> String {
    let signed_in = login_mount(agent.name).is_some();
    // The notes cover an agent that takes any provider.
    match signed_in || agent.takes_any_provider || agent.keys.iter().any(|key| is_set(key)) {
        true => format!("next: {}", agent.usage),
        false => format!("next: {}\nthen: {}", how_to_get_a_key(agent), agent.usage),
    }
}

pub fn find(name: &str) -> Result<&'static Agent, Failure> {
    data::get(name).ok_or_else(|| {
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
        for (key, preset) in keys.iter().zip(&presets) {
            let note = format!("{key} is set, so {name} gets it, and the preset {preset}");
            notes.push(Remark::Note(note));
        }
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

/// As `load`, for `fence init --strict`.
pub fn load_strict(name: &str, native_possible: bool) -> Result<Profile, Failure> {
    let (agent, is_native) = (find(name)?, load(name, native_possible)?.is_native);
    let any = PROVIDERS.map(|(key, _)| key);
    let known = if agent.takes_any_provider {
        &any
    } else {
        agent.keys
    };
    let mut keys = Vec::from_iter(known.iter().copied().filter(|key| is_set(key)));
    let mut notes = Vec::new();
    if let (true, Some(key)) = (keys.is_empty(), agent.keys.first()) {
        notes.push(Remark::Note(format!(
            "set {key} before the first run, or have --secret-command give it"
        )));
        keys.push(key);
    }
    if login_mount(agent.name).is_some() {
        notes.push(Remark::Warning(format!(
            "the agent can still read what `fence login {name}` stored; drop the file's `profile` and `host_config` keys to keep that out"
        )));
    }
    let agentfile = agent.strict_agentfile(is_native, &keys).ok_or_else(|| {
        let failure = Failure::config(format_args!(
            "--strict keeps a key outside the sandbox, and fence knows of none for {name}"
        ));
        failure.hint(match agent.takes_any_provider {
            true => how_to_get_a_key(agent),
            false => "choose another profile".to_owned(),
        })
    })?;
    Ok(Profile {
        agentfile,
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
    let has_it = |dir: &PathBuf| dir.is_absolute() && is_program(&dir.join(program));
    paths::search_path().iter().any(has_it)
}

/// The folder that `fence login` filled, for a sandbox of this profile.
pub fn login_mount(name: &str) -> Option<Mount> {
    let mount = sign_in_mount(data::get(name)?)?;
    let mark = unfinished_mark(&login_folder(data::get(name)?)?);
    (!mark.exists()).then_some(mount)
}

/// The same folder for `fence login` itself, whether or not a sign-in has succeeded.
pub fn sign_in_mount(agent: &Agent) -> Option<Mount> {
    Some(Mount {
        target: Path::new(HOME).join(agent.login.as_ref()?.folder),
        source: login_folder(agent)?.canonicalize().ok()?,
        // The agent renews its token there.
        writable: true,
    })
}

/// Whether it is a `login_mount`, which lies in fence's state and is shown all the same.
pub fn is_login(mount: &Mount) -> bool {
    let mut agents = data::AGENTS.iter();
    agents.any(|agent| sign_in_mount(agent).as_ref() == Some(mount))
}

/// A warning, if the mount lets the sandbox change an agent's configuration on the host.
pub fn mount_warning(mount: &Mount) -> Option<Remark> {
    let usual = paths::home().map(|home| HOST_CONFIGURATION.map(|name| home.join(name)));
    let moved = CONFIGURATION_VARIABLES.iter().filter_map(std::env::var_os);
    let places = usual.into_iter().flatten().chain(moved.map(PathBuf::from));
    let overlaps = |it: PathBuf| it.starts_with(&mount.source) || mount.source.starts_with(&it);
    (mount.writable && places.flat_map(|it| paths::real(&it)).any(overlaps)).then(|| {
        Remark::Warning(format!(
            "the sandbox can write {}, and a hook planted in an agent's configuration there \
             runs on the host; mount it read-only, or use fence login",
            shown(&mount.source)
        ))
    })
}

//! `fence presets`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::learned::{self, Preset, State};
use fence_config::paths::{self, shown};
use fence_config::rules::presets;
use fence_config::{files, values};
use fence_core::text::printable;
use fence_presets::probes::{self, Probe};
use fence_runtime::messages;

use crate::args::{SettingFlags, selection};
use crate::probe;
use crate::resolve::{self, Mode, Request, Resolved};
use crate::ui::{output, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// Read this in place of ./Agentfile
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Agree to what the project's files grant
    #[arg(long, global = true)]
    trust: bool,

    #[command(flatten)]
    settings: SettingFlags<SandboxFlags>,
}

const FLAGS: [&str; 5] = [
    "--backend",
    "--image",
    "--base-image",
    "--install",
    "--profile",
];
const HEADING: &str = "The sandbox that learned presets are for, if not the project's";
selection!(SandboxFlags, |flag| FLAGS.contains(&flag.name), |arg| {
    arg.global(true).help_heading(HEADING)
});

#[derive(clap::Subcommand)]
enum Action {
    /// Print a preset's rules
    Show {
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Probe learned presets again, and show the difference
    Refresh(Chosen),
    /// Write learned presets into the project, so that CI needs no probe
    Pin(Chosen),
}

#[derive(clap::Args)]
struct Chosen {
    /// apt, cargo, conda, npm or pypi [default: those that the policy names, or else those already learned]
    #[arg(value_name = "NAME", value_parser = learned)]
    probes: Vec<&'static Probe>,
}

fn learned(name: &str) -> Result<&'static Probe, &'static str> {
    probes::get(name).ok_or("the learned presets are apt, cargo, conda, npm and pypi")
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let request = Request {
        config: args.config,
        trust: args.trust,
        quiet: true,
        ..args.settings.request()?
    };
    let resolved = resolve::resolve(request, Mode::Look)?;
    let (chosen, to_pin) = match args.action {
        None => return output::print(list(&resolved)?),
        Some(Action::Show { name }) => return show(&resolved, &name),
        Some(Action::Refresh(chosen)) => (chosen, false),
        Some(Action::Pin(chosen)) => (chosen, true),
    };
    // The project chooses the image that a probe runs in.
    resolve::check_trust(&resolved)?;
    for preset in choose(&resolved, chosen)? {
        preset.warnings().for_each(messages::warn);
        output::print(match to_pin {
            true => pin(&resolved, &preset)?,
            false => refresh(&resolved, &preset)?,
        })?;
    }
    Ok(0)
}

fn users_file(name: &str) -> Option<PathBuf> {
    let paths = presets::user_paths(name, &paths::config_dir()?);
    paths.into_iter().find(|path| path.exists())
}

fn projects_file(resolved: &Resolved, name: &str) -> Option<PathBuf> {
    let path = presets::pin_path(&resolved.spec.project, name);
    (probes::get(name).is_some() && path.exists()).then_some(path)
}

fn list(resolved: &Resolved) -> Result<String, Failure> {
    let mut names = BTreeSet::from_iter(presets::built_in().map(str::to_owned));
    names.extend(
        paths::config_dir()
            .iter()
            .flat_map(|dir| presets::user_names(dir)),
    );
    let mut rows = Vec::new();
    for name in names {
        let (kind, state) = match probes::get(&name) {
            _ if users_file(&name).is_some() => ("yours", "a file in your presets folder".into()),
            None => ("fixed", "built in".into()),
            Some(probe) => ("learned", learned_state(resolved, probe)?),
        };
        rows.push([name, kind.to_owned(), state]);
    }
    let headings = [("PRESET", 24), ("KIND", 8), ("RULES", table::WIDTH)];
    Ok(table::columns(headings, &rows))
}

fn learned_state(resolved: &Resolved, probe: &'static Probe) -> Result<String, Failure> {
    if projects_file(resolved, probe.name).is_some() {
        return Ok("pinned in the project".into());
    }
    Ok(match resolved.learner.preset(probe)?.state()? {
        State::Unlearned => "not learned yet".into(),
        State::NoClient => "no client".into(),
        state => format!("pinned: {}", Vec::from_iter(rules(&state)).join(" ")),
    })
}

fn show(resolved: &Resolved, name: &str) -> Result<u8, Failure> {
    let here = &resolved.spec.project;
    let file = match users_file(name) {
        Some(path) => Some((Path::new("/"), path)),
        None => projects_file(resolved, name).map(|path| (here.as_path(), path)),
    };
    let text = if let Some((root, path)) = file {
        let text = files::within(root, &path).and_then(|bytes| files::text(&bytes));
        format!("# {}\n{}", shown(&path), text.map_err(Failure::config)?)
    } else if let Some(probe) = probes::get(name) {
        let preset = resolved.learner.preset(probe)?;
        match preset.state()? {
            State::Pinned(pin) => format!("# {}\n{}", shown(&preset.path), pin.text),
            State::NoClient => format!("# {}", preset.no_client()),
            State::Unlearned => format!("# {}", learned::unlearned(name)),
        }
    } else {
        let missing = || Failure::config(presets::missing(name, paths::config_dir().as_deref()));
        fence_presets::get(name).ok_or_else(missing)?.to_owned()
    };
    output::print(String::from_iter(
        text.lines().map(|line| printable(line) + "\n"),
    ))
}

fn choose(resolved: &Resolved, chosen: Chosen) -> Result<Vec<Preset<'_>>, Failure> {
    let mut names: BTreeSet<_> = chosen.probes.iter().map(|probe| probe.name).collect();
    if let Some(path) = names.iter().find_map(|name| users_file(name)) {
        return Err(Failure::config(format_args!(
            "{} replaces that preset, so it is not learned\nedit the file, or remove it",
            shown(&path)
        )));
    }
    if names.is_empty() {
        names.extend(resolved.learned.iter().map(|wanted| wanted.probe.name));
    }
    let mut presets = Vec::new();
    for probe in probes::ALL
        .iter()
        .filter(|it| users_file(it.name).is_none())
    {
        let preset = resolved.learner.preset(probe)?;
        if names.contains(probe.name) || (names.is_empty() && preset.path.exists()) {
            presets.push(preset);
        }
    }
    if presets.is_empty() {
        return Err(Failure::usage(
            "no learned preset is in use here\nname one: apt, cargo, conda, npm or pypi",
        ));
    }
    Ok(presets)
}

fn rules(state: &State) -> BTreeSet<String> {
    match state {
        State::Pinned(pin) => pin.rules().map(String::from).collect(),
        _ => BTreeSet::new(),
    }
}

fn refresh(resolved: &Resolved, preset: &Preset) -> Result<String, Failure> {
    let name = preset.probe.name;
    // A damaged pin is one reason to refresh.
    let before = preset.state().as_ref().map(rules).unwrap_or_default();
    let state = probe::learn(preset, true)?;
    let after = rules(&state);
    if matches!(state, State::NoClient) {
        messages::say(format_args!("note: {}", preset.no_client()));
    }
    if projects_file(resolved, name).is_some() {
        messages::say(format_args!(
            "note: runs here use the project's copy, which `fence presets pin {name}` updates"
        ));
    }
    if before == after {
        return Ok(format!("{name}: no change\n"));
    }
    let gone = before.difference(&after).map(|rule| format!("- {rule}\n"));
    let new = after.difference(&before).map(|rule| format!("+ {rule}\n"));
    Ok(format!("{name}:\n{}", String::from_iter(gone.chain(new))))
}

fn pin(resolved: &Resolved, preset: &Preset) -> Result<String, Failure> {
    let (name, here) = (preset.probe.name, &resolved.spec.project);
    let State::Pinned(pin) = probe::learn(preset, false)? else {
        return Err(Failure::config(format_args!(
            "{}\npin it where its client is installed",
            preset.no_client()
        )));
    };
    let path = fence_config::edit::pin(here, name, pin)?;
    let path = path.strip_prefix(here).unwrap_or(&path);
    Ok(format!("{name}: pinned in {}\n", shown(path)))
}

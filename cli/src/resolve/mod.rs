//! From flags and files to a plan: the layers are read and merged, the project's
//! part is put to the user, and only then is anything done on its word.

mod command;
mod explain;
mod grants;
mod inspection;
mod learning;
mod sandbox;
mod summary;
#[cfg(test)]
mod tests;
mod variables;
mod warnings;

use std::path::{Path, PathBuf};
use std::time::Duration;

use fence_core::policy::{Net, Options};
use fence_core::rule::Host;

pub use self::learning::grants_of_pin;
use crate::args::{self, BackendChoice, NetMode, RunArgs};
use crate::config::presets::Wanted;
use crate::config::{self, Layers, Loaded, Place, Problem, Settings};
use crate::failure::Failure;
use crate::launch::Plan;
use crate::learned::{self, Learner};
use crate::trust::{self, Grants};
use crate::{output, paths, profiles};

/// Under a minute, after which many clients give up.
const ASK_TIMEOUT: Duration = Duration::from_secs(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Run,
    Shell,
    /// The words are always the command, and the policy may be empty.
    Trace,
    /// Nothing will run, so it takes no command, trust, set variables or rules.
    Look,
}

/// A plan, and where it came from.
pub struct Resolved {
    pub plan: Plan,
    pub settings: Settings,
    /// One for each of the policy's rules.
    pub origins: Vec<Place>,
    /// The files and presets that were read.
    pub sources: Vec<String>,
    pub grants: Grants,
    pub learner: Learner,
    /// The learned presets that the policy names.
    pub learned: Vec<Wanted>,
    /// Those of them whose rules the policy lacks, since a look probes nothing.
    pub unlearned: Vec<&'static str>,
}

/// Prints the warnings and notes that the settings call for.
pub fn plan(args: RunArgs, mode: Mode) -> Result<Plan, Failure> {
    resolve(args, mode).map(|resolved| resolved.plan)
}

/// `words` are what would follow `fence run`.
pub fn plan_from(words: &[&str], mode: Mode) -> Result<Plan, Failure> {
    plan(args::parse_run(words)?, mode)
}

/// What the project's files grant. It is the same whatever flags a run has.
pub fn grants(project: &Path, config: Option<&Path>) -> Result<Grants, Failure> {
    let args = RunArgs {
        config: config.map(Path::to_owned),
        ..RunArgs::default()
    };
    let (mut layers, _) = read(&args, project)?;
    let loaded = load(&mut layers).map_err(failure)?;
    Ok(learning::all_grants(&layers, &loaded, project))
}

pub fn resolve(args: RunArgs, mode: Mode) -> Result<Resolved, Failure> {
    if args.debug {
        output::start_debugging();
    }
    let here = current_dir()?;
    let (mut layers, mut notes) = read(&args, &here)?;
    let settings = layers.merged();
    let backend = sandbox::backend(&layers, &settings, &args, &here, &mut notes)?;
    let workspace = sandbox::workspace(&settings, &here);
    let loaded = load(&mut layers).map_err(|mut problems| {
        // A run reads no env file before trust; a look reports them with the rest.
        if mode == Mode::Look {
            problems.extend(
                variables::resolve(&settings, &workspace, mode)
                    .err()
                    .unwrap_or_default(),
            );
        }
        failure(problems)
    })?;
    inspection::check(&loaded.policy, &loaded.origins, mode).map_err(failure)?;
    let argv = command::argv(&args, &settings, mode)?;
    let ask = ask(&settings, mode)?;
    let unused = warnings::unused_agentfiles(&args, &here, &workspace);
    // A learned preset may turn out to add nothing, and the run goes on all the same.
    let may_allow = loaded.learned.iter().any(|it| !it.deny && !it.replaced);
    if matches!(mode, Mode::Run | Mode::Shell) && ask.is_none() && !may_allow {
        // A profile's note may say why there are none.
        require_rules(&loaded.policy)
            .inspect_err(|_| notes.iter().chain(&unused).for_each(output::say))?;
    }
    if mode != Mode::Look || args.dry_run {
        sandbox::refuse_wide_workspace(&layers, &settings, &workspace)?;
    }
    loaded.remarks.iter().for_each(output::say);
    output::debug(format_args!("read {} rules", loaded.origins.len()));

    let grants = learning::all_grants(&layers, &loaded, &here);
    if mode != Mode::Look && !args.no_config {
        trust::check(&here, &grants, args.trust)?;
    }

    sandbox::refuse_planted_links(&layers, &workspace).map_err(failure)?;
    let (mut env, mut warnings) =
        variables::resolve(&settings, &workspace, mode).map_err(failure)?;
    let project = &layers.project.settings;
    let (secrets, more) =
        inspection::take_secrets(&settings, project, &mut env, &argv, &workspace, mode)
            .map_err(failure)?;
    warnings.extend(
        more.into_iter()
            .chain(inspection::address_warning(&loaded.policy)),
    );
    let mounts: Vec<_> = settings
        .mounts
        .iter()
        .map(|asked| asked.mount.clone())
        .collect();
    warnings.extend(profiles::mount_warnings(&mounts));
    notes.extend(sandbox::changeable_rules(&args, &settings, &workspace));
    if mode != Mode::Look && loaded.policy.options().net == Net::Full {
        warnings.push("warning: --net full lets the command reach every host".to_owned());
        if loaded.policy.rules().iter().any(|rule| {
            rule.is_deny()
                && matches!(
                    rule.host(),
                    Host::Exact(_) | Host::Tree(_) | Host::Below(_) | Host::Glob { .. }
                )
        }) {
            warnings.push(
                "warning: under --net full a denied name only fails to resolve; its addresses stay open"
                    .to_owned(),
            );
        }
    }
    notes
        .iter()
        .filter(|_| !args.quiet)
        .chain(&warnings)
        .for_each(output::say);

    let mut plan = Plan {
        backend,
        sandbox: sandbox::describe(&settings, argv, env, workspace.clone(), here),
        policy_summary: String::new(),
        policy: loaded.policy,
        secrets,
        log: settings.log.clone(),
        quiet: args.quiet,
        fail_on_deny: settings.fail_on_deny.unwrap_or(false),
        ask,
    };
    plan.sandbox.config = (args.config.as_ref()).map(|path| plan.sandbox.project.join(path));
    plan.sandbox.warnings = unused
        .into_iter()
        .chain(warnings::of(&plan.sandbox))
        .collect();
    let learner = learning::learner(&layers, &settings, &plan, workspace);
    let added = learner.apply(&loaded.learned, &mut plan, mode != Mode::Look)?;
    plan.policy_summary = summary::policy(&plan.policy, &loaded.sources);
    let mut origins = loaded.origins;
    origins.extend(added.origins);
    if !loaded.learned.is_empty() {
        inspection::check(&plan.policy, &origins, mode).map_err(failure)?;
    }
    Ok(Resolved {
        plan,
        settings,
        origins,
        learner,
        learned: loaded.learned,
        unlearned: added.unlearned,
        sources: loaded.sources,
        grants,
    })
}

impl Resolved {
    /// A look reads no secret. This takes them from fence's own variables, for a sidecar.
    pub fn read_secrets(&mut self) -> Result<(), Failure> {
        let network = Settings {
            secrets: self.settings.secrets.clone(),
            has_workspace: Some(false),
            ..Settings::default()
        };
        let (env, root) = (&mut Default::default(), Path::new("/"));
        let taken = inspection::take_secrets(&network, &network, env, &[], root, Mode::Run);
        let (secrets, warnings) = taken.map_err(failure)?;
        warnings.iter().for_each(output::warn);
        self.plan.secrets = secrets;
        Ok(())
    }
}

/// How long a question waits, if questions are asked.
fn ask(settings: &Settings, mode: Mode) -> Result<Option<Duration>, Failure> {
    if settings.ask != Some(true) || mode == Mode::Trace {
        return Ok(None);
    }
    let net = match settings.net.unwrap_or(NetMode::Allow) {
        NetMode::Allow => return Ok(Some(settings.ask_timeout.unwrap_or(ASK_TIMEOUT))),
        NetMode::None => "none",
        NetMode::Full => "full",
    };
    Err(Failure::config(format_args!(
        "--ask has nothing to ask about under --net {net}\ndrop one of the two"
    )))
}

pub fn require_rules(policy: &fence_core::policy::Policy) -> Result<(), Failure> {
    let allows = policy.is_inspecting() || policy.rules().iter().any(|rule| !rule.is_deny());
    if policy.options().net == Net::Allow && !allows {
        return Err(Failure::config(
            "the policy allows nothing; name a host with --allow example.com, learn the hosts with fence trace, or pass --net none to run with no network",
        ));
    }
    Ok(())
}

fn current_dir() -> Result<PathBuf, Failure> {
    std::env::current_dir().map_err(|error| {
        Failure::config(format_args!("cannot read the current directory: {error}"))
    })
}

/// The layers, and the profile's notes.
fn read(args: &RunArgs, here: &Path) -> Result<(Layers, Vec<String>), Failure> {
    let mut layers = Layers {
        flags: config::flags(args, here),
        ..Layers::default()
    };
    // The user's defaults may pass secrets and mounts, or name the preset that is being learned.
    if !learned::is_probe() {
        layers.user = config::user(paths::config_dir().as_deref(), here);
    }
    if !args.no_config {
        layers.project = config::project_part(here, args.config.as_deref(), args.network_only);
    }
    let Some(name) = &args.sandbox.profile else {
        return Ok((layers, Vec::new()));
    };
    let native_possible = sandbox::choice(&layers, &layers.merged()) == BackendChoice::Native;
    let mut profile = profiles::load(name, native_possible)?;
    layers.profile = config::profile(name, &profile.agentfile, here);
    let own = &layers.project.settings.command;
    if own.is_some() && *own != layers.profile.settings.command {
        profile.notes.push(format!(
            "note: the Agentfile's command replaces that of --profile {name}; --no-config ignores the file"
        ));
    }
    Ok((layers, profile.notes))
}

fn load(layers: &mut Layers) -> Result<Loaded, Vec<Problem>> {
    let settings = layers.merged();
    let options = Options {
        net: match settings.net.unwrap_or(NetMode::Allow) {
            NetMode::Allow => Net::Allow,
            NetMode::None => Net::None,
            NetMode::Full => Net::Full,
        },
        allow_private: settings.allow_private.unwrap_or(false),
        gate: settings.gate.unwrap_or(true),
    };
    layers.load(options, paths::config_dir().as_deref())
}

pub fn failure(problems: Vec<Problem>) -> Failure {
    let lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
    Failure::config(lines.join("\n"))
}

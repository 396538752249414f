//! From flags and files to a `RunSpec`, in steps, so that the caller can ask and probe between them:
//!
//! 1. [`draft`] reads and merges the layers. [`Draft::question`] is what the user has to trust.
//! 2. [`Draft::finish`] acts on the project's word: it reads env files, and takes variables and secrets.
//! 3. [`Resolved::add_learned`] adds the learned presets.
//!
//! Each step adds what the user should hear to `said`, even if it fails.

mod command;
mod inspection;
mod learning;
mod sandbox;
mod summary;
mod uploads;
mod variables;
mod warnings;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fence_core::policy::{Net, Options, Policy};

pub use self::command::{AgentFlags, SHELL, agent_name, unwrapped};
pub use self::inspection::{Fetch, MIN_DISTINCT, holds_secret};
pub use self::learning::{grants_of, grants_of_rules};
use crate::failure::Failure;
use crate::layers::{self, Layers, Loaded, require_rules};
use crate::learned::{self, Learner, Preset, State};
use crate::problem::{Place, Problem, Remark};
use crate::rules::presets::Wanted;
use crate::settings::{Layer, Settings};
use crate::spec::{BackendSpec, Network, RunSpec, Variables};
use crate::trust::{self, Grants, Question};
use crate::values::BackendChoice;
use crate::{paths, profiles};

pub const OFFLINE: &str = "the Agentfile has no network section, so the command runs offline; --allow or `fence allow` opens a host";

/// What a verb asks for.
#[derive(Default)]
pub struct Request {
    /// The last layer.
    pub flags: Layer,
    /// Read in place of ./Agentfile.
    pub config: Option<PathBuf>,
    /// The project's files are not read.
    pub no_config: bool,
    /// Nor are the user's. They may pass secrets and mounts, or name the preset that is being learned.
    pub no_defaults: bool,
    /// Only the Agentfile's `network` section is read, since no sandbox will be made.
    pub network_only: bool,
    /// The user agrees in advance to what the project's files grant.
    pub trust: bool,
    /// The command, or more arguments for the configured agent.
    pub words: Vec<OsString>,
    pub agent_flags: AgentFlags,
    /// `words` are the command, even if an agent is configured.
    pub exec: bool,
    /// `words` are a shell's arguments.
    pub shell: bool,
    pub dry_run: bool,
    pub quiet: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Run,
    /// The words are always the command, and the policy may be empty.
    Trace,
    /// Nothing will run, so it takes no command, trust, set variables or rules.
    Look,
}

/// A run, and where it came from.
pub struct Resolved {
    pub spec: RunSpec,
    pub request: Request,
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
    /// The policy allows nothing, and the Agentfile is taken to mean that.
    pub is_offline: bool,
    mode: Mode,
}

/// A run that has no variables or secrets yet, since the project's files may not be trusted.
pub struct Draft {
    resolved: Resolved,
    layers: Layers,
    workspace: PathBuf,
    notes: Vec<Remark>,
}

/// What the project's files grant. It is the same whatever flags a run has.
pub fn grants(project: &Path, config: Option<&Path>) -> Result<Grants, Failure> {
    grants_of(layers::project(project, config), project)
}

pub fn draft(request: Request, mode: Mode, said: &mut Vec<Remark>) -> Result<Draft, Failure> {
    let here = paths::current_dir()?;
    let (layers, mut notes) = read(&request, &here)?;
    let settings = layers.merged();
    let workspace = settings.workspace.clone().unwrap_or(here.clone());
    let backend = sandbox::backend(&layers, &settings, &workspace, &mut notes)?;
    let mut loaded = load(&layers).map_err(|mut problems| {
        // A run reads no env file before trust; a look reports them with the rest.
        if mode == Mode::Look {
            let found = variables::resolve(&settings, &workspace, mode, &mut Vec::new());
            problems.extend(found.err().unwrap_or_default());
        }
        problems
    })?;
    inspection::check(&loaded.policy, &loaded.origins, mode)?;
    inspection::check_commands(&layers.flags.settings, &settings)?;
    uploads::check(&loaded.policy, &settings, mode)?;
    loaded
        .remarks
        .extend(uploads::beyond_the_flag(&layers, &loaded, mode));
    let argv = command::argv(&request, &settings, mode, said)?;
    let ask = ask(&settings, mode)?;
    let unused = warnings::unused_agentfiles(&request, &here, &workspace);
    // A learned preset may turn out to add nothing, and the run goes on all the same.
    let may_allow = loaded.learned.iter().any(|it| !it.deny && !it.replaced);
    let needs_rules = ask.is_none() && !may_allow;
    let is_offline = needs_rules
        && layers.omits_network
        && settings.net.is_none()
        && require_rules(&loaded.policy).is_err();
    if mode == Mode::Run && is_offline {
        notes.push(Remark::Note(OFFLINE.to_owned()));
    } else if mode == Mode::Run && needs_rules {
        // A profile's note may say why there are none.
        let why = unused.iter().cloned().map(Remark::Warning);
        require_rules(&loaded.policy).inspect_err(|_| said.extend(notes.drain(..).chain(why)))?;
    }
    if mode == Mode::Run && settings.no_new_privileges() {
        notes.extend(learned::cannot_install(&loaded.learned));
    }
    if mode != Mode::Look || request.dry_run {
        sandbox::refuse_wide_workspace(&layers, &settings, &workspace)?;
    }
    said.append(&mut loaded.remarks);

    let grants = learning::all_grants(&layers, &loaded, &here);
    let mut spec = RunSpec {
        argv,
        env: Variables::new(),
        config: request.config.as_ref().map(|path| here.join(path)),
        project: here,
        backend,
        files: sandbox::files(&settings, &workspace),
        network: Network::new(&settings),
        policy: loaded.policy,
        policy_summary: String::new(),
        secrets: Vec::new(),
        ask,
        quiet: request.quiet,
        warnings: Vec::from_iter(unused),
        settings,
    };
    spec.warnings.extend(warnings::of(&spec));
    let resolved = Resolved {
        learner: learning::learner(&layers, &spec, &workspace),
        spec,
        request,
        origins: loaded.origins,
        sources: loaded.sources,
        grants,
        learned: loaded.learned,
        unlearned: Vec::new(),
        is_offline,
        mode,
    };
    Ok(Draft {
        resolved,
        layers,
        workspace,
        notes,
    })
}

impl Draft {
    /// A look runs nothing, so it asks nothing.
    pub fn question(&self) -> Result<Option<Question>, Failure> {
        match self.resolved.mode {
            Mode::Look => Ok(None),
            _ => self.resolved.question(),
        }
    }

    /// Call it only once `question` has been answered.
    pub fn finish(mut self, fetch: Fetch, said: &mut Vec<Remark>) -> Result<Resolved, Failure> {
        let (layers, workspace) = (&self.layers, &self.workspace);
        let (spec, mode) = (&mut self.resolved.spec, self.resolved.mode);
        sandbox::refuse_planted_links(layers, workspace)?;
        if !spec.quiet {
            said.append(&mut self.notes);
            said.extend(sandbox::changeable_rules(&layers.flags.settings, spec));
        }
        spec.env = variables::resolve(&spec.settings, workspace, mode, said)?;
        inspection::take_secrets(spec, &layers.project.settings, mode, fetch, said)?;
        said.extend(inspection::address_warning(&spec.policy));
        said.extend(inspection::unjudged_providers(spec));
        let mounts = spec.settings.mounts.iter();
        said.extend(mounts.filter_map(|asked| profiles::mount_warning(&asked.mount)));
        if mode != Mode::Look {
            said.extend(warnings::open_network(&spec.policy));
        }
        Ok(self.resolved)
    }
}

impl Resolved {
    /// What the user has to agree to before anything is done on the project's word.
    pub fn question(&self) -> Result<Option<Question>, Failure> {
        match self.request.no_config {
            true => Ok(None),
            false => trust::check(&self.spec.project, &self.grants),
        }
    }

    /// `learn` gives a preset's pin, by a probe if need be. A look does not call it.
    pub fn add_learned(
        &mut self,
        learn: impl Fn(&Preset<'_>, &mut BackendSpec) -> Result<State, Failure>,
        said: &mut Vec<Remark>,
    ) -> Result<(), Failure> {
        if !self.learned.is_empty() && self.spec.policy.options().net != Net::None {
            learning::add(self, learn, said)?;
            inspection::check(&self.spec.policy, &self.origins, self.mode)?;
            uploads::check(&self.spec.policy, &self.spec.settings, self.mode)?;
        }
        self.spec.policy_summary = summary::policy(&self.spec, &self.sources);
        Ok(())
    }

    /// A look reads no secret. This takes them from fence's own variables, for a sidecar.
    pub fn read_secrets(&mut self, fetch: Fetch, said: &mut Vec<Remark>) -> Result<(), Failure> {
        self.spec.env.clear();
        inspection::take_secrets(&mut self.spec, &Settings::default(), Mode::Run, fetch, said)?;
        self.spec.env.clear();
        Ok(())
    }

    /// The project's own policy, with no rule of the user's or the flags'.
    pub fn own_policy(&self) -> Result<Policy, Failure> {
        let loaded = load(&Layers {
            project: layers::project(&self.spec.project, self.request.config.as_deref()),
            ..Layers::default()
        })?;
        let mut rules = loaded.policy.rules().to_vec();
        for wanted in loaded.learned.iter().filter(|it| !it.deny && !it.replaced) {
            if let State::Pinned(pin) = self.learner.preset(wanted.probe)?.state()? {
                rules.extend(pin.rules());
            }
        }
        let options = Options {
            allow_private: self.spec.settings.allow_private(),
            ..Options::default()
        };
        // Whoever passes --inspect wants rules for that host's requests, even if the project takes them all.
        let mut inspected = loaded.policy.inspected().to_vec();
        inspected.retain(|host| !self.request.flags.settings.inspect.contains(host));
        Ok(Policy::new(rules, options).inspecting(inspected))
    }
}

/// How long a question waits, if questions are asked.
fn ask(settings: &Settings, mode: Mode) -> Result<Option<Duration>, Failure> {
    let net = match settings.net() {
        _ if !settings.ask() || mode == Mode::Trace => return Ok(None),
        Net::Allow => return Ok(Some(settings.ask_timeout())),
        Net::None => "none",
        Net::Full => "full",
    };
    Err(Failure::config(format_args!(
        "--ask has nothing to ask about under --net {net}\ndrop one of the two"
    )))
}

/// The layers, and the profile's notes.
fn read(request: &Request, here: &Path) -> Result<(Layers, Vec<Remark>), Failure> {
    let mut layers = Layers {
        flags: request.flags.clone(),
        ..Layers::default()
    };
    if !request.no_defaults {
        layers.user = layers::user(paths::config_dir().as_deref(), here);
    }
    if !request.no_config {
        (layers.project, layers.omits_network) =
            layers::project_part(here, request.config.as_deref(), request.network_only);
    }
    let Some(name) = &request.flags.settings.profile else {
        return Ok((layers, Vec::new()));
    };
    let native_possible = sandbox::choice(&layers, &layers.merged()) == BackendChoice::Native;
    let mut profile = profiles::load(name, native_possible)?;
    layers.profile = layers::profile(name, &profile.agentfile, here);
    let own = &layers.project.settings.command;
    if own.is_some() && *own != layers.profile.settings.command {
        profile.notes.push(Remark::Note(format!(
            "the Agentfile's command replaces that of --profile {name}; --no-config ignores the file"
        )));
    }
    Ok((layers, profile.notes))
}

fn load(layers: &Layers) -> Result<Loaded, Vec<Problem>> {
    let settings = layers.merged();
    let options = Options {
        net: settings.net(),
        allow_private: settings.allow_private(),
        gate: settings.gate(),
    };
    layers.load(options, paths::config_dir().as_deref())
}

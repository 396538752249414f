//! What the sandbox gets of the host's files. It is all bind mounts, so it is
//! alike on every backend.
//!
//! A *share* shows a host path at a target. A *guard* names a host path to
//! protect, and becomes a further mount at each place where a share shows it.

#[cfg_attr(not(target_os = "linux"), path = "../macos/arrivals.rs")]
mod arrivals;
mod audit;
mod auditor;
pub mod autorun;
mod bundle;
pub mod copy;
pub mod environment;
mod git;
mod guards;
mod home;
mod host_config;
pub mod inside;
mod known_hosts;
#[cfg(target_os = "linux")]
pub mod overlay;
mod provided;
mod redact;
mod shares;
mod ssh_agent;
mod untrusted;
mod watch;

use std::cell::Cell;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths;
use fence_config::spec::{Files, Mount, RunSpec};
use fence_core::policy::Policy;
use fence_protocol::handover::HOME;

use self::environment::Variables;
pub use self::guards::user_policies;
use self::guards::{Guard, Guards};
use self::home::HomeDir;
use self::provided::{PLACE, Provided};
use self::redact::Redaction;
pub use self::ssh_agent::{is_it as is_ssh_agent, socket as ssh_agent_socket};
pub use self::watch::Watch;

/// With a run's id, it names the file by which fence checks that an engine sees a directory.
pub const PROBE: &str = "fence-probe-";

#[derive(Default)]
pub struct Layout {
    /// In the order of mounting: a later one may lie inside an earlier one. No two have one target.
    pub mounts: Vec<Mount>,
    pub cwd: PathBuf,
    pub env: Variables,
    pub warnings: Vec<String>,
    /// Those of `--device`, which the sandbox has at the same paths.
    pub devices: Vec<PathBuf>,
    /// Under `--copy`. Only the native backend is given overlays.
    pub copy: Option<copy::InUse>,
    pub overlays: Vec<copy::Overlay>,
    /// Those of `mounts` that show the user's own instructions and skills, in the home.
    pub host_config: Vec<Mount>,
    /// For the watch, which takes the last two.
    repositories: Vec<PathBuf>,
    movable: Vec<PathBuf>,
    redaction: Cell<Option<Redaction>>,
    relay: Cell<Option<ssh_agent::Relay>>,
    _home: Option<HomeDir>,
    provided: Option<Provided>,
    /// The host's path of the bundle of CA certificates, once there is one.
    bundle: Option<PathBuf>,
}

/// What is wrong with the settings themselves, whatever the disk holds.
pub fn mistakes(files: &Files) -> Vec<Failure> {
    let mounts = files
        .mounts
        .iter()
        .map(|mount| (&mount.target, &mount.source));
    let workspace = (files.workspace.iter()).map(|it| (&it.mount_point, &it.path));
    let targets = workspace
        .chain(mounts)
        .filter_map(|(to, from)| shares::target(to, from).err());
    let globs = files
        .redact
        .chunks(1)
        .filter_map(|glob| redact::Patterns::parse(glob).err());
    targets.chain(globs).collect()
}

/// How many files each `redact` glob matches now, and a warning for each likely typo.
pub fn survey_redaction(files: &Files) -> Result<(Vec<usize>, Vec<String>), Failure> {
    match files
        .workspace
        .as_ref()
        .filter(|_| !files.redact.is_empty())
    {
        Some(it) => Ok(Redaction::find(it, &files.redact, false)?.survey(it, &files.redact)),
        None => Ok((vec![0; files.redact.len()], Vec::new())),
    }
}

/// Whether the globs hide a file, given by its path in the workspace.
pub fn is_redacted(globs: &[String], path: &Path) -> bool {
    redact::Patterns::parse(globs).is_ok_and(|patterns| patterns.hide(path))
}

impl Layout {
    /// `host_paths` also shows the workspace where the host has it. Files made
    /// for the run go in `scratch`; without one this is a dry run, and nothing is made.
    pub fn plan(
        spec: &RunSpec,
        policy: &Policy,
        host_paths: bool,
        scratch: Option<&Path>,
    ) -> Result<Self, Failure> {
        let (files, workspace) = (&spec.files, spec.files.workspace.as_ref());
        let state = paths::real_state_dir()?;
        let provided = Provided::new(&state, scratch)?;
        let places = shares::workspace_places(files, host_paths)?;
        let mut shares = shares::named(files, &places, &state)?;
        let mut layout = Self {
            cwd: places.first().map_or(HOME.into(), PathBuf::clone),
            warnings: spec.warnings.clone(),
            devices: crate::sys::devices::find(&spec.settings.devices)?,
            ..Self::default()
        };

        let mut guards = Guards::default();
        guards.protect_fence(&state);
        if let Some(workspace) = workspace.filter(|_| !files.redact.is_empty()) {
            let redaction = Redaction::find(workspace, &files.redact, true)?;
            layout
                .warnings
                .extend(redaction.survey(workspace, &files.redact).1);
            for path in redaction.hidden() {
                guards.add(path.clone(), Guard::Hidden);
            }
            layout.redaction.set(Some(redaction));
        }
        let mut copied = None;
        if spec.works_in_copy() {
            copied = Some(layout.plan_copy(spec, &places, &state, scratch)?);
        }
        if let (Some(_), Some(workspace)) = (&copied, workspace) {
            shares.retain(|it| it.source != workspace.path || !places.contains(&it.target));
        }
        let redaction = layout.redaction.get_mut().as_ref();
        let hidden = redaction.filter(|_| copied.is_none()).into_iter();
        let hidden = Vec::from_iter(hidden.flat_map(Redaction::hidden).cloned());
        let mut git = git::Plan {
            spec,
            policy,
            places: &places,
            shares: &mut shares,
            guards: &mut guards,
            warnings: &mut layout.warnings,
            provided: &provided,
        };
        let mut found = git.add(workspace.filter(|_| copied.is_none()))?;
        if let (Some(mounts), Some(workspace)) = (copied, workspace) {
            git.shares.splice(0..0, mounts);
            found.gitdir = git::locate(&workspace.path).map(|it| it.gitdir);
        }
        let settings = git.settings(found.gitdir.as_deref(), &hidden)?;
        layout.repositories = found.all;

        let mut own = Vec::new();
        if let Some(text) = settings {
            let target = Path::new(PLACE).join("gitconfig");
            layout.set(git::user::VARIABLE, &target);
            own.push(provided.mount("gitconfig", &text, target)?);
        }
        if files.ssh_agent {
            let (socket, relay) = ssh_agent::share(&provided)?;
            layout.set(ssh_agent::VARIABLE, &socket.target);
            layout.relay.set(relay);
            own.push(socket);
        }
        let home = HomeDir::open(spec, &state, &provided)?;
        let home = layout._home.insert(home).mount();
        own.push(home.clone());
        shares.extend(own);
        let host_config = host_config::Plan {
            spec,
            shares: &shares,
            home: &home,
            cwd: &layout.cwd,
            state: &state,
            provided: &provided,
        };
        layout.host_config = host_config.bring(&mut layout.warnings)?;
        shares.extend(layout.host_config.clone());

        if spec.settings.nested() {
            layout.movable = guards.movable(&shares, &state)?;
        }
        layout.mounts = guards.apply(shares, &state, &provided)?;
        if !provided.dry {
            shares::make_mount_points(&layout.mounts)?;
        }
        layout.provided = Some(provided);
        for cert in &spec.network.ca_certs {
            layout.trust(&cert.pem)?;
        }
        if policy.is_inspecting() {
            // netd makes the CA certificate later.
            layout.trust("")?;
        }
        Ok(layout)
    }

    /// Makes the private copy, and returns the mounts that take the workspace's place.
    fn plan_copy(
        &mut self,
        spec: &RunSpec,
        places: &[PathBuf],
        state: &Path,
        scratch: Option<&Path>,
    ) -> Result<Vec<Mount>, Failure> {
        let Some(workspace) = &spec.files.workspace else {
            return Err(Failure::usage(
                "--reuse-copy needs a workspace, and this run has none",
            ));
        };
        let redaction = self.redaction.take();
        let plan = copy::Plan {
            spec,
            workspace,
            places,
            state,
            redaction: redaction.as_ref(),
            warnings: &mut self.warnings,
        };
        let planned = plan.make(scratch.map(copy::run_of))?;
        (self.copy, self.overlays) = (planned.in_use, planned.overlays);
        // Where the checkout itself is in sight, its files are hidden and watched as ever.
        let is_mounted = spec
            .files
            .mounts
            .iter()
            .any(|it| copy::overlaps(it, &workspace.path));
        let redaction = redaction.and_then(|it| {
            let is_shown =
                |path: &PathBuf| planned.shown_live.iter().any(|dir| path.starts_with(dir));
            let exposed = it.hidden().find(|path| is_shown(path)).cloned();
            match exposed {
                Some(path) => Some(Err(path)),
                None if is_mounted => Some(Ok(it)),
                None => it.limit_to(planned.shown_live.clone()).map(Ok),
            }
        });
        self.redaction.set(redaction.transpose().map_err(|path| {
            Failure::config(format_args!(
                "cannot hide {}: it is newer than the copy, which shows its directory as it is\nmove it away, or make a new copy",
                paths::shown(&path)
            ))
        })?);
        Ok(planned.mounts)
    }

    /// The host's paths that the sandbox can write, but for a private copy, in which nobody else works.
    pub fn writable_paths(&self) -> Vec<PathBuf> {
        let writable = self.mounts.iter().filter(|mount| mount.writable);
        let is_copy = |path: &PathBuf| self.copy.as_ref().is_some_and(|it| it.holds(path));
        (writable
            .map(|it| it.source.clone())
            .filter(|it| !is_copy(it)))
        .collect()
    }

    /// Whether a host path lies in a writable mount.
    pub fn can_write(&self, path: &Path) -> bool {
        (self.mounts.iter()).any(|mount| mount.writable && path.starts_with(&mount.source))
    }

    fn set(&mut self, variable: &str, path: &Path) {
        self.env.insert(variable.into(), path.into());
    }
}

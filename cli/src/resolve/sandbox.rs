//! The merged settings, as a backend and a sandbox.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::args::{BackendChoice, RunArgs};
use crate::backend::{Backend, ContainerSpec, EngineKind, ImageSource, Recipe};
use crate::config::{Layers, Problem, Settings, locate};
use crate::environment::Variables;
use crate::failure::Failure;
use crate::network::Network;
use crate::output::shown;
use crate::paths::{self, Route};
use crate::profiles;
use crate::sandbox::{Files, Hardening, Sandbox, Seccomp, WORKSPACE, Workspace};

/// `Auto` is left only where it means whichever engine works.
pub fn choice(layers: &Layers, settings: &Settings) -> BackendChoice {
    // Among the user's defaults, a base image only says what to build on when there is a build.
    let base_asked = [&layers.profile, &layers.project, &layers.flags]
        .iter()
        .any(|layer| layer.settings.base_image.is_some());
    match settings.backend.unwrap_or(BackendChoice::Auto) {
        BackendChoice::Auto if !cfg!(target_os = "linux") => BackendChoice::Auto,
        BackendChoice::Auto if !(settings.builds() || settings.image.is_some() || base_asked) => {
            BackendChoice::Native
        }
        choice => choice,
    }
}

pub fn backend(
    layers: &Layers,
    settings: &Settings,
    args: &RunArgs,
    here: &Path,
    notes: &mut Vec<String>,
) -> Result<Backend, Failure> {
    let flags = &layers.flags.settings;
    if flags.backend == Some(BackendChoice::Native) && flags.names_an_image() {
        return Err(Failure::usage(
            "--backend native runs no image\ndrop --image, --base-image and --install, or use --backend docker or podman",
        ));
    }
    let choice = choice(layers, settings);
    let project = &layers.project.settings;
    if choice == BackendChoice::Native && project.names_an_image() {
        notes.push(
            "note: the native backend runs no image, so the Agentfile's is unused".to_owned(),
        );
    } else if flags.image.is_some() && project.builds() {
        notes.push(
            "note: --image replaces the Agentfile's build; --base-image builds on an image"
                .to_owned(),
        );
    }
    let engine = match choice {
        BackendChoice::Native => return Ok(Backend::Native),
        BackendChoice::Auto => None,
        BackendChoice::Docker => Some(EngineKind::Docker),
        BackendChoice::Podman => Some(EngineKind::Podman),
    };
    let image = match &settings.image {
        Some(image) if !settings.builds() => ImageSource::Named(image.clone()),
        image => ImageSource::Built(Recipe {
            base: image.clone().or(settings.base_image.clone()),
            packages: distinct(&settings.packages),
            script: settings.build_script.clone(),
            network: Network::new(settings),
            // With nothing of its own in it, every workspace's image is the same.
            scope: (settings.builds() && settings.shared_image != Some(true))
                .then(|| workspace(settings, here)),
        }),
    };
    Ok(Backend::Container(ContainerSpec {
        engine,
        image,
        rebuild: args.sandbox.rebuild,
        keep: settings.keep.unwrap_or(false),
    }))
}

fn distinct(items: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    items
        .iter()
        .filter(|item| seen.insert(*item))
        .cloned()
        .collect()
}

/// The directory, whether or not this run mounts it.
pub fn workspace(settings: &Settings, here: &Path) -> PathBuf {
    settings.workspace.as_deref().unwrap_or(here).to_owned()
}

/// The home holds keys, and the files that the next shell runs.
pub fn holds_home(dir: &Path) -> bool {
    dir.parent().is_none() || paths::home().is_some_and(|home| home.starts_with(dir))
}

/// Why nobody would mean to share this directory just by standing in it.
fn too_much_in(dir: &Path) -> Option<&'static str> {
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let mut common = ["/tmp", "/var/tmp", "/run", "/dev/shm"]
        .map(PathBuf::from)
        .into_iter()
        .chain(runtime);
    if holds_home(dir) {
        Some("your whole home")
    } else {
        common
            .any(|common| common.starts_with(dir))
            .then_some("other programs' sockets and temporary files")
    }
}

/// A project's file may name it too, since that needs trust.
pub fn refuse_wide_workspace(
    layers: &Layers,
    settings: &Settings,
    workspace: &Path,
) -> Result<(), Failure> {
    let named =
        layers.flags.settings.workspace.is_some() || layers.project.settings.workspace.is_some();
    if settings.has_workspace == Some(false) || named {
        return Ok(());
    }
    let Some(held) = too_much_in(workspace) else {
        return Ok(());
    };
    Err(Failure::config(format_args!(
        "the workspace would be {}, which holds {held}\nrun fence in a project's directory, name this one with --workspace, or pass --no-cwd",
        shown(workspace)
    )))
}

/// An earlier run may have swapped what the user mounts for a link to their keys.
/// A project's mounts need no such check: trust is given to where they lead.
pub fn refuse_planted_links(layers: &Layers, workspace: &Path) -> Result<(), Vec<Problem>> {
    let mounts = [&layers.user, &layers.profile, &layers.flags]
        .into_iter()
        .flat_map(|layer| &layer.settings.mounts);
    let planted = mounts.filter_map(|asked| {
        let outside = !asked.mount.source.starts_with(workspace);
        let Some(link) = link_in(workspace, &asked.written).filter(|_| outside) else {
            let problem = locate::unplanted(&asked.written).err()?;
            return Some(problem.at(asked.place.clone()));
        };
        let cause = format!(
            "{} is a symbolic link in the workspace, which leads out of it to {}",
            shown(&link),
            shown(&asked.mount.source)
        );
        Some(Problem::new(cause, "if you mean that path, name it itself").at(asked.place.clone()))
    });
    let problems: Vec<_> = planted.collect();
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems)
    }
}

/// A file that a flag names needs no trust, so a change to it would go unasked.
pub fn changeable_rules(args: &RunArgs, settings: &Settings, workspace: &Path) -> Vec<String> {
    let shared = settings.has_workspace != Some(false) && settings.writable != Some(false);
    let is_inside = |file: &&PathBuf| {
        file.canonicalize()
            .is_ok_and(|it| shared && it.starts_with(workspace))
    };
    let note = |file: &PathBuf| {
        format!(
            "note: the command can change {} for the next run; a change to .fence/allow would need your trust",
            shown(file)
        )
    };
    args.network
        .allow_file
        .iter()
        .filter(is_inside)
        .map(note)
        .collect()
}

/// The first link on the way to `path` that the sandbox could have made.
pub fn link_in(workspace: &Path, path: &Path) -> Option<PathBuf> {
    let mut links = Route::to(path).ok()?.links.into_iter().map(|link| link.at);
    // Whoever has the whole home has nothing to gain by a link.
    links.find(|link| link.starts_with(workspace) && !holds_home(workspace))
}

pub fn describe(
    settings: &Settings,
    argv: Vec<OsString>,
    env: Variables,
    workspace: PathBuf,
    project: PathBuf,
) -> Sandbox {
    let mut mounts = settings
        .profile
        .as_deref()
        .map(profiles::login_mounts)
        .unwrap_or_default();
    for asked in &settings.mounts {
        mounts.retain(|earlier| earlier.target != asked.mount.target);
        mounts.push(asked.mount.clone());
    }
    let start_in_project = settings.start_in_project.unwrap_or(false);
    let workspace = settings.has_workspace.unwrap_or(true).then(|| Workspace {
        path: workspace,
        mount_point: settings.mount_point.clone().unwrap_or(WORKSPACE.into()),
        writable: settings.writable.unwrap_or(true),
        at_project: start_in_project || settings.at_project.unwrap_or(false),
        start_in_project,
    });
    Sandbox {
        argv,
        env,
        project,
        config: None,
        name: settings.name.clone(),
        labels: settings.labels.clone(),
        files: Files {
            workspace,
            mounts,
            redact: settings.redact.clone(),
            home: settings.home.clone().unwrap_or_default(),
            ssh_agent: settings.ssh_agent.unwrap_or(false),
        },
        network: Network::new(settings),
        hardening: Hardening {
            no_new_privileges: settings.no_new_privileges.unwrap_or(true),
            seccomp: settings.seccomp.clone().unwrap_or(Seccomp::Default),
            read_only_root: settings.read_only_root.unwrap_or(false),
        },
        caps: settings.caps,
        timeout: settings.timeout,
        tty: settings.tty,
        warnings: Vec::new(),
    }
}

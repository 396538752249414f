//! The merged settings, as a backend and a sandbox.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::failure::Failure;
use crate::layers::Layers;
use crate::paths::{Route, holds_home, shown};
use crate::problem::{Problem, Remark, require_none};
use crate::rules::Source;
use crate::settings::Settings;
use crate::spec::{
    BackendSpec, ContainerSpec, EngineKind, Files, ImageSource, Network, Recipe, RunSpec, Workspace,
};
use crate::values::BackendChoice;
use crate::{locate, profiles};

/// `Auto` is left only where it means whichever engine works.
pub fn choice(layers: &Layers, settings: &Settings) -> BackendChoice {
    // Among the user's defaults, a base image only says what to build on when there is a build.
    let base_asked = [&layers.profile, &layers.project, &layers.flags]
        .iter()
        .any(|layer| layer.settings.base_image.is_some());
    match settings.backend() {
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
    workspace: &Path,
    notes: &mut Vec<Remark>,
) -> Result<BackendSpec, Failure> {
    let flags = &layers.flags.settings;
    if flags.backend == Some(BackendChoice::Native) && flags.names_an_image() {
        return Err(Failure::usage(
            "--backend native runs no image\ndrop --image, --base-image and --install, or use --backend docker or podman",
        ));
    }
    let choice = choice(layers, settings);
    let project = &layers.project.settings;
    if choice == BackendChoice::Native && project.names_an_image() {
        notes.push(Remark::Note(
            "the native backend runs no image, so the Agentfile's is unused".to_owned(),
        ));
    } else if flags.image.is_some() && project.builds() {
        notes.push(Remark::Note(
            "--image replaces the Agentfile's build; --base-image builds on an image".to_owned(),
        ));
    }
    let engine = match choice {
        BackendChoice::Native => return Ok(BackendSpec::Native),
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
            scope: (settings.builds() && !settings.shared_image()).then(|| workspace.to_owned()),
        }),
    };
    Ok(BackendSpec::Container(ContainerSpec {
        engine,
        image,
        rebuild: settings.rebuild(),
        keep: settings.keep(),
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

/// Why nobody would mean to share this directory just by standing in it.
fn too_much_in(dir: &Path) -> Option<&'static str> {
    if holds_home(dir) {
        return Some("your whole home");
    }
    let mut common = Vec::from(["/tmp", "/var/tmp", "/run", "/dev/shm"].map(PathBuf::from));
    common.extend(std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from));
    let holds_one = common.iter().any(|common| common.starts_with(dir));
    holds_one.then_some("other programs' sockets and temporary files")
}

/// A project's file may name it too, since that needs trust.
pub fn refuse_wide_workspace(
    layers: &Layers,
    settings: &Settings,
    workspace: &Path,
) -> Result<(), Failure> {
    let named =
        layers.flags.settings.workspace.is_some() || layers.project.settings.workspace.is_some();
    if !settings.has_workspace() || named {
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
    require_none(planted.collect())
}

/// A file that a flag names needs no trust, so a change to it would go unasked.
pub fn changeable_rules(flags: &Settings, spec: &RunSpec) -> Vec<Remark> {
    let in_place = !spec.settings.copy() && spec.settings.reuse_copy.is_none();
    let writable = spec
        .files
        .workspace
        .as_ref()
        .filter(|it| it.writable && in_place);
    let note = |source: &Source| {
        let (file, workspace) = (source.path.as_ref()?, &writable?.path);
        file.canonicalize().ok()?.starts_with(workspace).then(|| {
            Remark::Note(format!(
                "the command can change {} for the next run; a change to .fence/allow would need your trust",
                shown(file)
            ))
        })
    };
    flags.rules.iter().flatten().filter_map(note).collect()
}

/// The first link on the way to `path` that the sandbox could have made.
pub fn link_in(workspace: &Path, path: &Path) -> Option<PathBuf> {
    let mut links = Route::to(path).ok()?.links.into_iter().map(|link| link.at);
    // Whoever has the whole home has nothing to gain by a link.
    links.find(|link| link.starts_with(workspace) && !holds_home(workspace))
}

pub fn files(settings: &Settings, workspace: &Path) -> Files {
    let mut mounts = Vec::from_iter(settings.profile.as_deref().and_then(profiles::login_mount));
    for asked in &settings.mounts {
        mounts.retain(|earlier| earlier.target != asked.mount.target);
        mounts.push(asked.mount.clone());
    }
    let workspace = settings.has_workspace().then(|| Workspace {
        path: workspace.to_owned(),
        mount_point: settings.mount_point(),
        writable: settings.writable(),
        at_project: settings.start_in_project() || settings.at_project(),
        start_in_project: settings.start_in_project(),
    });
    Files {
        workspace,
        mounts,
        redact: settings.redact.clone(),
        home: settings.home(),
        ssh_agent: settings.ssh_agent(),
    }
}

//! What `doctor` and `--dry-run` say about engines.

use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{ContainerSpec, EngineKind, ImageSource, RunSpec};
use fence_core::text::printable;

use super::engine::{Engine, EngineFacts};
use super::limits::Enforces;
use super::request::{self, Request};
use super::{image, recipe};
use crate::workspace::Layout;

pub struct EngineReport {
    pub kind: EngineKind,
    /// A failure's message is the cause, and then the cure.
    pub found: Result<EngineFacts, Failure>,
}

pub fn engines() -> Vec<EngineReport> {
    let report = |kind| EngineReport {
        kind,
        found: usable(kind).map(|engine| engine.facts),
    };
    [EngineKind::Docker, EngineKind::Podman].map(report).into()
}

pub fn working_engine() -> Option<EngineKind> {
    let mut kinds = [EngineKind::Docker, EngineKind::Podman].into_iter();
    kinds.find(|&kind| usable(kind).is_ok())
}

/// Rootless Podman answers even where it cannot start a container.
fn usable(kind: EngineKind) -> Result<Engine, Failure> {
    let engine = Engine::reach(Some(kind))?;
    #[cfg(target_os = "linux")]
    if engine.kind == EngineKind::Podman && engine.facts.rootless && !engine.facts.is_remote {
        let obstacle = crate::backend::native::restricted::limit_at_zero().or_else(|| {
            engine
                .service
                .as_ref()?
                .try_namespaces()
                .err()
                .map(|it| it.to_string())
        });
        if let Some(cause) = obstacle {
            return Err(Failure::other(format_args!(
                "rootless Podman answers, but cannot make a container's namespaces\n{cause}"
            )));
        }
    }
    Ok(engine)
}

/// For `--dry-run`. It pulls and builds nothing, and needs no engine.
pub fn describe(
    container_spec: &ContainerSpec,
    spec: &RunSpec,
    layout: &Layout,
) -> Result<String, Failure> {
    image::check(&container_spec.image)?;
    let connected = Engine::reach(container_spec.engine);
    let engine = connected.as_ref().ok();
    let kind = engine.map(|it| it.kind).or(container_spec.engine);
    let kind = kind.unwrap_or(EngineKind::Docker);
    let facts = engine.map(|it| &it.facts);
    let rootless = facts.map_or(kind == EngineKind::Podman, |it| it.rootless);
    let enforces = facts.map_or(Enforces::ALL, |it| it.enforces);

    let mut text = match &connected {
        Ok(Engine { facts, .. }) => format!(
            "engine: {kind} {}{}, at {}\n",
            facts.version,
            if rootless { ", rootless" } else { "" },
            shown(&facts.socket)
        ),
        Err(failure) => format!(
            "engine: {kind}, unavailable: {}\n",
            printable(failure.to_string().replace('\n', "; "))
        ),
    };
    if facts.is_some_and(|it| it.is_remote) {
        text += "netd: in a second container, whose volume takes the place of RUN below\n";
    }
    let (image, note) = image_of(container_spec, engine);
    text += &format!("image: {image}{note}\n");

    let request = Request {
        kind,
        rootless,
        enforces,
        spec,
        devices: &layout.devices,
        mounts: &layout.mounts,
        ipv6: request::host_has_ipv6(),
        image: &image,
        run: "RUN",
        dir: Path::new("RUN/container"),
        keep: container_spec.keep,
    };
    let mut json = serde_json::to_value(request.body()?).map_err(Failure::other)?;
    json.sort_all_objects();
    text += "engine request:\n";
    for line in format!("{json:#}").lines() {
        text += &format!("  {}\n", printable(line));
    }
    Ok(text)
}

/// Its name, and what a run would have to do to get it.
fn image_of(container_spec: &ContainerSpec, engine: Option<&Engine>) -> (String, String) {
    let find = |name: &str| image::find(engine?, name).ok()?;
    match &container_spec.image {
        ImageSource::Named(name) => {
            let note = (engine.is_some() && find(name).is_none()).then_some(" (to be pulled)");
            (name.clone(), note.unwrap_or_default().to_owned())
        }
        ImageSource::Built(recipe) => {
            let base = recipe::base(recipe);
            let name = find(base).map(|base| recipe::name(recipe, &base.id));
            let ready = !container_spec.rebuild && name.as_deref().and_then(find).is_some();
            let built = if ready { "built" } else { "to be built" };
            let name = name.unwrap_or(format!("{}HASH", recipe::REPOSITORY));
            (name, format!(" ({built} from {base})"))
        }
    }
}

//! Removes what fence left in an engine. Only what carries this state directory's label is touched.

use bollard::models::ImageSummary;
use bollard::query_parameters::{ListContainersOptions, ListImagesOptions, RemoveImageOptions};
use fence_config::spec::EngineKind;

use super::engine::{Engine, cause, status};
use super::{image, labels, recipe};
use crate::state;

/// Removes the containers of runs that have ended, kept ones too, and the images that newer
/// builds have replaced, or with `all` every unused one. Returns a line for each.
pub fn clean(all: bool) -> Vec<String> {
    let kinds = [EngineKind::Docker, EngineKind::Podman].into_iter();
    kinds
        .filter_map(|kind| Engine::reach(Some(kind)).ok())
        .flat_map(|engine| [containers(&engine, true), images(&engine, all)].concat())
        .collect()
}

pub fn containers(engine: &Engine, kept_too: bool) -> Vec<String> {
    let options = ListContainersOptions {
        all: true,
        filters: labels::ours(),
        ..Default::default()
    };
    let kind = engine.kind;
    let listed = match engine.containers(options) {
        Ok(listed) => listed,
        Err(error) => {
            return vec![format!(
                "cannot list {kind}'s containers: {}",
                cause(&error)
            )];
        }
    };
    let remove = |container: bollard::models::ContainerSummary| {
        let labels = container.labels?;
        let run = labels.get(labels::RUN)?;
        // One that the user made from a commit of ours has the labels, but not the name.
        let name = container.names?.pop()?.replace('/', "");
        let ours = name.starts_with(&super::request::name(run));
        let spared = !kept_too && labels.get(labels::KEEP)? == "true";
        (ours && !spared && !state::is_live(run)).then(|| match engine.remove(&name) {
            Ok(()) => format!("removed {kind} container {name}"),
            Err(cause) => format!("cannot remove {kind} container {name}: {cause}"),
        })
    };
    listed.into_iter().filter_map(remove).collect()
}

fn images(engine: &Engine, all: bool) -> Vec<String> {
    let options = ListImagesOptions {
        filters: labels::anyones(),
        ..Default::default()
    };
    let kind = engine.kind;
    let mut listed = match engine.block_on(engine.api.list_images(Some(options))) {
        Ok(listed) => listed,
        Err(error) => return vec![format!("cannot list {kind}'s images: {}", cause(&error))],
    };
    listed.retain(|image| labels::are_ours(&image.labels));
    let is_replaced = |old: &ImageSummary, name: &str| {
        let is_sibling = |other: &str| image::split(other).0 == image::split(name).0;
        let mut newer = listed.iter().filter(|other| built(other) > built(old));
        newer.any(|other| names(other).any(is_sibling))
    };
    let mut doomed = Vec::new();
    for image in &listed {
        if names(image).next().is_none() {
            doomed.push(&*image.id);
        }
        // An image that the user built on one of ours inherits the label, but not the name.
        let ours = names(image).filter(|name| name.starts_with(recipe::REPOSITORY));
        doomed.extend(ours.filter(|name| all || is_replaced(image, name)));
    }
    let remove = |name: &str| {
        let unforced = None::<RemoveImageOptions>;
        match engine.block_on(engine.api.remove_image(name, unforced, None)) {
            Ok(_) => Some(format!("removed {kind} image {name}")),
            // Gone with another, or in use.
            Err(error) if matches!(status(&error), Some(404 | 409)) => None,
            Err(error) => Some(format!(
                "cannot remove {kind} image {name}: {}",
                cause(&error)
            )),
        }
    };
    doomed.into_iter().filter_map(remove).collect()
}

fn names(image: &ImageSummary) -> impl Iterator<Item = &str> {
    let tags = image.repo_tags.iter().map(String::as_str);
    tags.filter(|tag| !tag.starts_with("<none>"))
}

/// In milliseconds. An imported image has no such label, and its own date is true.
fn built(image: &ImageSummary) -> i64 {
    let labelled = image
        .labels
        .get(labels::BUILT)
        .and_then(|it| it.parse().ok());
    labelled.unwrap_or(image.created.saturating_mul(1000))
}

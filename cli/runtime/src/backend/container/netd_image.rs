//! The image of netd's container. It holds this very fence, so the two sides always agree.

use bollard::query_parameters::CreateImageOptions;
use fence_config::failure::Failure;
use fence_config::spec::ProxyChoice;
use futures_util::TryStreamExt;

use super::engine::{Engine, cause};
use super::image::{self, Image};
use super::{labels, recipe, state};
use crate::messages;

pub const BINARY: &str = crate::own_image::BINARY;

/// Nothing is built here, so no proxy is needed.
pub fn for_run(engine: &Engine, _: &ProxyChoice) -> Result<Image, Failure> {
    provide(engine)
}

/// Imports the running binary and its libraries, unless the engine has them.
pub fn provide(engine: &Engine) -> Result<Image, Failure> {
    let ours = crate::own_image::architecture();
    if engine.facts.architecture != ours {
        return Err(Failure::not_enforced(format_args!(
            "the engine runs {} programs, and this fence, which netd's container would run, is for {ours}\n\
             use an engine of this architecture",
            engine.facts.architecture
        )));
    }
    let root = crate::own_image::root()?;
    let repository = format!("{}netd", recipe::REPOSITORY);
    let tag = image::split(&root.tag()).1.to_owned();
    let name = format!("{repository}:{tag}");
    // So that runs which start together import it once.
    let _lock = state::lock("netd.lock", "another run's import of netd's image")?;
    if let Some(image) = image::find(engine, &name)? {
        return Ok(image);
    }
    messages::debug(format_args!("importing {name}"));
    let options = CreateImageOptions {
        from_src: Some("-".to_owned()),
        repo: Some(name.clone()),
        // Only one: Podman would take a second for part of its value.
        changes: vec![format!("LABEL {}={}", labels::STATE, state::id())],
        ..Default::default()
    };
    let failure = |cause| Failure::other(format_args!("cannot import netd's image: {cause}"));
    let body = Some(bollard::body_full(root.tar.into()));
    let reports = engine.api.create_image(Some(options), body, None);
    let imported = engine.block_on(reports.try_for_each(|_| async { Ok(()) }));
    imported.map_err(|error| failure(cause(&error)))?;
    image::find(engine, &name)?.ok_or_else(|| failure("the engine did not keep it".to_owned()))
}

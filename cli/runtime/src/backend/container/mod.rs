//! The container backend: the engine makes the namespaces, with `--network none`,
//! and init does the rest as it does everywhere. The only user of bollard.

mod build;
mod clean;
pub(super) mod contents;
pub mod engine;
mod home;
pub(super) mod image;
pub mod labels;
mod lifecycle;
mod limits;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/local.rs")]
mod local;
pub(super) mod locate;
pub(super) mod mounts;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/netd_image.rs")]
pub mod netd_image;
#[cfg(target_os = "linux")]
mod noexec;
mod query;
mod recipe;
mod report;
pub(super) mod request;
pub(super) mod run_dir;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/service.rs")]
mod service;
pub(super) mod start;
mod state;

use fence_config::failure::Failure;
use fence_config::spec::{ContainerSpec, RunSpec};

pub use self::clean::clean;
pub use self::engine::EngineFacts;
pub use self::limits::Enforces;
pub(super) use self::local::open;
#[cfg(target_os = "linux")]
pub use self::noexec::is_noexec;
pub use self::recipe::containerfile;
pub use self::report::{EngineReport, describe, engines, working_engine};
pub use self::request::host_has_ipv6;
pub use self::run_dir::RunDir;
use crate::messages;
use crate::state::Run;

/// Reaches the engine, and returns the run's container, which is yet to be made.
pub(super) fn reach<'a>(
    container_spec: &'a ContainerSpec,
    spec: &RunSpec,
    run: &Run,
) -> Result<start::Container<'a>, Failure> {
    image::check(&container_spec.image)?;
    let engine = std::rc::Rc::new(engine::Engine::reach(container_spec.engine)?);
    engine.facts.enforces.check(&spec.settings.limits())?;
    clean::containers(&engine, false)
        .iter()
        .for_each(messages::debug);
    Ok(start::Container::new(engine, container_spec, run))
}

/// For `fence build`. Returns the image's name.
pub fn build(container_spec: &ContainerSpec) -> Result<String, Failure> {
    image::check(&container_spec.image)?;
    let engine = engine::Engine::reach(container_spec.engine)?;
    Ok(image::provide(&engine, container_spec)?.name)
}

//! The container backend: the engine makes the namespaces, with `--network none`,
//! and init does the rest as it does everywhere. The only user of bollard.

mod attach;
mod build;
mod clean;
mod contents;
pub mod engine;
mod home;
mod image;
pub mod labels;
mod lifecycle;
mod limits;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/local.rs")]
mod local;
mod locate;
mod mounts;
#[cfg(target_os = "linux")]
mod noexec;
mod query;
mod recipe;
mod remote;
mod report;
mod request;
mod run_dir;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/service.rs")]
mod service;
mod sidecar;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/sidecar_image.rs")]
pub mod sidecar_image;
mod sight;
mod spelling;
mod start;
mod state;

use sha2::{Digest, Sha256};

pub use self::clean::clean;
pub use self::engine::EngineFacts;
pub use self::limits::Enforces;
#[cfg(target_os = "linux")]
pub use self::noexec::is_noexec;
pub use self::recipe::containerfile;
pub use self::report::{EngineReport, describe, engines, working_engine};
pub use self::request::host_has_ipv6;
pub use self::run_dir::RunDir;
use super::{ContainerSpec, Driver};
use crate::failure::Failure;
use crate::files::Layout;
use crate::output;
use crate::runs::Run;
use crate::spec::RunSpec;

/// Reaches the engine. Where that runs decides which of the two backends this is.
pub fn open<'a>(
    spec: &'a ContainerSpec,
    plan: &'a RunSpec,
    layout: &Layout,
    run: &Run,
) -> Result<Box<dyn Driver + 'a>, Failure> {
    image::check(&spec.image)?;
    let engine = std::rc::Rc::new(engine::Engine::reach(spec.engine)?);
    engine.facts.enforces.check(&plan.settings.limits())?;
    clean::containers(&engine, false)
        .iter()
        .for_each(output::debug);
    let container = start::Container::new(engine.clone(), spec, run);
    match engine.facts.far {
        true => remote::open(
            sidecar::Sidecar::start(&engine, plan, layout, run)?,
            container,
        ),
        false => local::open(plan, container),
    }
}

/// For `fence build`. Returns the image's name.
pub fn build(spec: &ContainerSpec) -> Result<String, Failure> {
    image::check(&spec.image)?;
    let engine = engine::Engine::reach(spec.engine)?;
    Ok(image::provide(&engine, spec)?.name)
}

fn digest(bytes: &[u8]) -> String {
    let hash = Sha256::digest(bytes);
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

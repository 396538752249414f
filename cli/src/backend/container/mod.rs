//! The container backend: the engine makes the namespaces, with `--network none`,
//! and init does the rest as it does everywhere. The only user of bollard.

mod attach;
mod build;
mod clean;
mod contents;
pub mod engine;
mod far;
mod home;
mod image;
pub mod labels;
mod lifecycle;
mod limits;
mod locate;
mod mounts;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/near.rs")]
mod near;
#[cfg(target_os = "linux")]
mod noexec;
mod query;
mod recipe;
mod report;
mod request;
mod run_dir;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/service.rs")]
mod service;
mod sidecar;
#[cfg_attr(not(target_os = "linux"), path = "../../macos/sidecar_image.rs")]
pub mod sidecar_image;
mod sight;
mod site;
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
pub use self::sidecar::Sidecar;
pub use self::site::Site;
pub use self::start::{Container, start};
use super::ContainerSpec;
use crate::failure::Failure;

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

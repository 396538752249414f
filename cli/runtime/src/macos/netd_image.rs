//! The image of netd's container. This binary is not for Linux, so the engine builds one from
//! the same source, which this one carries.

use fence_config::failure::Failure;
use fence_config::spec::ProxyChoice;

use super::engine::Engine;
use super::image::Image;
use super::{build, recipe};
use crate::sys::files::sha256;

pub const BINARY: &str = "/usr/bin/fence";

const CONTAINERFILE: &str = include_str!("Containerfile");
/// Each file, by its path in the repository. The build script lists them.
const SOURCE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/source.rs"));

pub fn for_run(engine: &Engine, proxy: &ProxyChoice) -> Result<Image, Failure> {
    let context = |label: &str| {
        let steps = format!("{CONTAINERFILE}{label}");
        let own = [(recipe::FILE_NAME, steps.as_bytes())];
        recipe::archive(own.into_iter().chain(SOURCE.iter().copied()))
    };
    let content = sha256(&context("").map_err(Failure::other)?);
    let name = format!("{}netd:{}", recipe::REPOSITORY, &content[..24]);
    let job = build::Job {
        name,
        from: "fence's source, which takes some minutes",
        rebuild: false,
        proxy,
    };
    job.run(engine, context)
}

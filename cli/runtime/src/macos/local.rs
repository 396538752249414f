//! No container runs on fence's own kernel.

use fence_config::failure::Failure;
use fence_config::spec::RunSpec;

use super::start::Container;
use crate::backend::{Backend, needs_linux};

pub fn open(_: &RunSpec, _: Container) -> Result<Box<dyn Backend>, Failure> {
    Err(needs_linux("netd outside a container"))
}

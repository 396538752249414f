//! No container runs on fence's own kernel.

use super::start::Container;
use crate::backend::{Driver, needs_linux};
use crate::failure::Failure;
use crate::spec::RunSpec;

pub fn open(_: &RunSpec, _: Container) -> Result<Box<dyn Driver>, Failure> {
    Err(needs_linux("netd outside a container"))
}

//! No container runs on fence's own kernel.

use super::start::Container;
use crate::backend::{Driver, needs_linux};
use crate::failure::Failure;
use crate::launch::Plan;

pub fn open(_: &Plan, _: Container) -> Result<Box<dyn Driver>, Failure> {
    Err(needs_linux("netd outside a container"))
}

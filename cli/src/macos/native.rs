//! There is no native backend.

use super::Driver;
use crate::failure::Failure;
use crate::spec::RunSpec;

pub fn open(_: &RunSpec) -> Result<Box<dyn Driver>, Failure> {
    Err(super::needs_linux("the native backend"))
}

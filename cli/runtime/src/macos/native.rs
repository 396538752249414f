//! There is no native backend.

use fence_config::failure::Failure;
use fence_config::spec::RunSpec;

use super::Backend;

pub fn open(_: &RunSpec) -> Result<Box<dyn Backend>, Failure> {
    Err(super::needs_linux("the native backend"))
}

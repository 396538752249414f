//! There is no native backend.

use super::Driver;
use crate::failure::Failure;
use crate::launch::Plan;

pub fn open(_: &Plan) -> Result<Box<dyn Driver>, Failure> {
    Err(super::needs_linux("the native backend"))
}

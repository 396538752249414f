//! `fence allow`.

use fence_config::failure::Failure;

use crate::live::change;

pub type Args = change::Args;

pub fn run(args: Args) -> Result<u8, Failure> {
    change::run(args, false)
}

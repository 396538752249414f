//! `fence diff`.

use fence_config::failure::Failure;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<u8, Failure> {
    Err(Failure::usage("this verb is not built yet"))
}

//! `fence inspect`.

use fence_config::failure::Failure;
use fence_runtime::state;

use crate::ui::{output, table};

#[derive(clap::Args)]
pub struct Args {
    /// An id prefix or a name [default: this directory's latest]
    run: Option<String>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    output::print(table::json(&state::find(args.run.as_deref())?.json()))
}

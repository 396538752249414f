//! `fence discard`.

use fence_config::failure::Failure;
use fence_runtime::workspace::copy::kept;
use fence_runtime::{messages, state};

#[derive(clap::Args)]
pub struct Args {
    /// A run's name, or the start of its id
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<String>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let runs = args.runs.iter().map(|it| state::find(Some(it)));
    for run in runs.collect::<Result<Vec<_>, _>>()? {
        kept::discard(&run)?;
        messages::say(format_args!("removed the private copy of {}", run.label()));
    }
    Ok(0)
}

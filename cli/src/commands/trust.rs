//! `fence trust`.

use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_config::{paths, trust};
use fence_runtime::messages;

#[derive(clap::Args)]
pub struct Args {
    /// Read this file in place of ./Agentfile
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let here = paths::current_dir()?;
    let grants = fence_config::resolve::grants(&here, args.config.as_deref())?;
    messages::say(trust::agree(&here, &grants)?);
    Ok(0)
}

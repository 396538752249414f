//! `fence trust`.

use std::path::PathBuf;

use crate::failure::Failure;
use crate::{config, output, paths, trust};

#[derive(clap::Args)]
pub struct Args {
    /// Read this file in place of ./Agentfile
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let here = paths::current_dir()?;
    let grants = config::resolve::grants(&here, args.config.as_deref())?;
    output::say(trust::agree(&here, &grants)?);
    Ok(0)
}

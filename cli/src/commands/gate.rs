//! `fence gate`, which users of ai-sandbox will try.

use std::ffi::OsString;

use fence_config::failure::Failure;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    _words: Vec<OsString>,
}

pub fn run(_args: Args) -> Result<u8, Failure> {
    Err(Failure::usage(
        "each run has its own gate, which starts and ends with it\n\
         fence ps lists the runs, and fence log shows what one allowed and refused",
    ))
}

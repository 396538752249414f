//! `fence watch`.

use std::io::{IsTerminal, stdin, stdout};

use fence_config::failure::Failure;
use fence_runtime::{messages, state};

use crate::watch;

#[derive(clap::Args)]
pub struct Args {
    /// An id prefix or a name [default: this directory's live run]
    run: Option<String>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    if !stdin().is_terminal() || !stdout().is_terminal() {
        return Err(Failure::usage(
            "watch needs a terminal\nwithout one, use `fence log -f` and `fence allow RULE`",
        ));
    }
    let run = state::find(args.run.as_deref())?;
    let ended = format!(
        "run {} has ended\n`fence log {}` shows what it did",
        run.label(),
        run.id
    );
    if run.scratch.is_none() {
        return Err(Failure::usage(ended));
    }
    watch::show(&run)?;
    if !state::is_live(&run.id) {
        messages::say(ended);
    }
    Ok(0)
}

//! `fence stop`.

use std::time::Duration;

use fence_config::failure::Failure;
use fence_runtime::sys::process::Identity;
use fence_runtime::{messages, state, supervisor};

use crate::ui::output;

#[derive(clap::Args)]
pub struct Args {
    /// An id prefix or a name
    run: String,

    /// How long the command has between TERM and KILL
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    grace: Duration,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let run = state::find(Some(&args.run))?;
    let label = run.label();
    let fence = run.record.process.as_ref().and_then(Identity::hold);
    // Asked after the hold: a start time tells processes apart only within one boot.
    if run.scratch.is_none() || !state::is_live(&run.id) {
        messages::say(format_args!("{label} has ended already"));
        return Ok(0);
    }
    let fence = fence.ok_or_else(|| {
        Failure::other(format_args!(
            "{label} is live, but its process is not in sight\nstop it from the host or container that started it"
        ))
    })?;
    let how = supervisor::stop(&fence, args.grace)
        .map_err(|cause| Failure::other(format_args!("cannot stop {label}: {cause}")))?;
    output::print(format_args!("{how} {label}\n"))
}

//! `fence stop`.

use std::time::Duration;

use fence_config::failure::Failure;
use fence_runtime::state::Found;
use fence_runtime::sys::process::Identity;
use fence_runtime::{messages, state, supervisor};

use crate::ui::output;

#[derive(clap::Args)]
pub struct Args {
    /// An id prefix or a name
    #[arg(required_unless_present = "label", conflicts_with = "label")]
    run: Option<String>,

    /// End every live run that has this label. Several must all match
    #[arg(long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,

    /// How long the command has between TERM and KILL
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    grace: Duration,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    if args.run.is_some() {
        return stop(&state::find(args.run.as_deref())?, args.grace);
    }
    let mut runs = state::list()?.runs;
    runs.retain(|run| run.scratch.is_some() && run.record.has_labels(&args.label));
    if runs.is_empty() {
        messages::say(format_args!(
            "no live run has the label {}",
            args.label.join(" and ")
        ));
    }
    // Side by side, so that they share one grace period.
    std::thread::scope(|scope| {
        let all = Vec::from_iter(runs.iter().map(|run| scope.spawn(|| stop(run, args.grace))));
        let outcomes = all
            .into_iter()
            .map(|it| it.join().expect("a stop does not panic"));
        let failures = outcomes
            .filter_map(Result::err)
            .inspect(|it| messages::say(it));
        Ok(failures.map(|it| it.code).max().unwrap_or(0))
    })
}

fn stop(run: &Found, grace: Duration) -> Result<u8, Failure> {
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
    run.mark_stopping();
    let how = supervisor::stop(&fence, grace)
        .map_err(|cause| Failure::other(format_args!("cannot stop {label}: {cause}")))?;
    output::print(format_args!("{how} {label}\n"))
}

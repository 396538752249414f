//! `fence stop`.

use std::time::Duration;

use fence_config::failure::Failure;
use fence_protocol::StepError;
use fence_runtime::sys::process::{Identity, Process};
use fence_runtime::{messages, state};
use nix::sys::signal::Signal;

use crate::ui::output;

/// For fence to record the end once the sandbox is gone. netd delivers what was written for 10 s.
const TIME_TO_FINISH: Duration = Duration::from_secs(12);
/// For netd to write out the log once fence is gone.
const TIME_TO_FLUSH: Duration = Duration::from_secs(3);
/// For a process that has been killed.
const TIME_TO_GO: Duration = Duration::from_secs(30);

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
    let how = end(&fence, args.grace)
        .map_err(|cause| Failure::other(format_args!("cannot stop {label}: {cause}")))?;
    output::print(format_args!("{how} {label}\n"))
}

fn end(fence: &Process, grace: Duration) -> Result<&'static str, StepError> {
    let send = |process: &Process, signal| process.signal(signal).map_err(|it| it.desc());
    let mut children = fence.children();
    // fence passes both on. A job that is suspended could not act on the first.
    send(fence, Signal::SIGTERM)?;
    send(fence, Signal::SIGCONT)?;
    let asked = fence.ends_within(grace);
    if !asked {
        children.extend(fence.children());
        // A fence that outlives its sandbox restores the terminal and completes the record.
        let init = children.iter().find(|child| child.is_init());
        let ended = init.is_some_and(|init| {
            send(init, Signal::SIGKILL).is_ok() && fence.ends_within(TIME_TO_FINISH)
        });
        if !ended {
            send(fence, Signal::SIGKILL)?;
        }
    }
    for child in children.iter().filter(|it| !it.ends_within(TIME_TO_FLUSH)) {
        send(child, Signal::SIGKILL)?;
    }
    let mut all = [fence].into_iter().chain(&children);
    if !all.all(|process| process.ends_within(TIME_TO_GO)) {
        return Err(
            "a process of the run is still there after SIGKILL\nlook for a hung disk or mount"
                .into(),
        );
    }
    Ok(if asked { "stopped" } else { "killed" })
}

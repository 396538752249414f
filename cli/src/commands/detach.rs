//! `fence detach`.

use std::time::Duration;

use fence_config::failure::Failure;
use fence_runtime::state;
use fence_runtime::sys::process::Identity;

use super::attached;
use crate::ui::output;

const TIME_TO_GO: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: attached::Named,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let target = args.target.find()?;
    let identity = Some(target.identity());
    let runs = state::list()?.runs;
    for run in runs.iter().filter(|run| run.record.attached == identity) {
        let fence = run.record.process.as_ref().and_then(Identity::hold);
        // If it does not end, the namespace helper will say that a fence is live.
        if let Some(fence) = fence.filter(|_| state::is_live(&run.id)) {
            let _ = fence.ask_to_end();
            fence.ends_within(TIME_TO_GO);
        }
    }
    let name = target.name();
    output::print(
        match target.netns_helper()?.lift().map_err(Failure::other)? {
            true => format!("detached from {name}, whose network is open again\n"),
            false => format!("{name} had no fence\n"),
        },
    )
}

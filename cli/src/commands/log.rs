//! `fence log`.

use std::os::fd::AsFd;

use fence_config::failure::Failure;
use fence_protocol::event::Reader;
use fence_runtime::{messages, state};
use nix::poll::{PollFd, PollFlags, poll};

use crate::live::lines;
use crate::ui::output;

const FOLLOW_EVERY_MS: u8 = 100;
/// How many events are printed in one write.
const BATCH: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// An id prefix or a name [default: this directory's latest run]
    run: Option<String>,

    /// Go on until the run ends
    #[arg(short, long)]
    follow: bool,

    /// Print the events as they are stored, as JSON Lines
    #[arg(long)]
    json: bool,

    /// Show only refusals
    #[arg(long)]
    denied: bool,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let run = state::find(args.run.as_deref())?;
    let mut log = Reader::of_run(&run.dir);
    loop {
        // Before the read, so that the last events are not missed.
        let more_to_come = args.follow && state::is_live(&run.id);
        loop {
            let entries: Vec<_> = log.by_ref().take(BATCH).collect::<Result<_, _>>()?;
            if entries.is_empty() {
                break;
            }
            let wanted = entries.iter().filter(|it| !args.denied || it.is_refusal());
            let text = wanted.map(|entry| match args.json {
                true => format!("{}\n", entry.line),
                false => lines::describe(entry),
            });
            output::print(text.collect::<String>())?;
            if reader_leaves_within(0) {
                return Ok(0);
            }
        }
        if !more_to_come || reader_leaves_within(FOLLOW_EVERY_MS) {
            break;
        }
    }
    if log.damaged > 0 {
        messages::warn(format_args!(
            "{} of the log's lines are not events, and were left out",
            log.damaged
        ));
    }
    Ok(0)
}

/// So that `fence log -f | head` ends, even if no further event comes.
fn reader_leaves_within(milliseconds: u8) -> bool {
    let stdout = std::io::stdout();
    poll(
        &mut [PollFd::new(stdout.as_fd(), PollFlags::empty())],
        milliseconds,
    ) == Ok(1)
}

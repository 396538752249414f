//! `fence log`.

use fence_config::failure::Failure;
use fence_protocol::event::Reader;
use fence_runtime::{messages, state};

use crate::live::lines;
use crate::ui::output;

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
            if output::reader_has_left(false) {
                return Ok(0);
            }
        }
        if !more_to_come || output::reader_has_left(true) {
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

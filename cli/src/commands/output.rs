//! `fence output`.

use std::io::{IsTerminal, Read, stdout};

use fence_config::failure::Failure;
use fence_runtime::console::PlainText;
use fence_runtime::messages;
use fence_runtime::state::{self, Found, output::Reader};

use crate::ui::output;

const CHUNK: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// An id prefix or a name [default: this directory's live run, or else its latest]
    run: Option<String>,

    /// Go on until the run ends
    #[arg(short, long)]
    follow: bool,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let run = state::find(args.run.as_deref())?;
    require_detached(&run)?;
    copy(&run, args.follow).map(|()| 0)
}

pub fn require_detached(run: &Found) -> Result<(), Failure> {
    let cause = match &*run.record.backend {
        _ if run.record.detached => return Ok(()),
        "attach" | "sidecar" => {
            "guards a container that fence did not start\nthe container engine has its output and its terminal"
        }
        _ => {
            "was not started with --detach, so its output and its terminal are its caller's\n`fence exec` opens a shell in any live run"
        }
    };
    Err(Failure::usage(format_args!("run {} {cause}", run.label())))
}

/// A terminal gets the text and its colours, and anything else gets the very bytes.
pub fn copy(run: &Found, follow: bool) -> Result<(), Failure> {
    let mut plain = stdout().is_terminal().then(PlainText::default);
    let (mut stored, mut buffer) = (Reader::of_run(&run.dir), vec![0; CHUNK]);
    loop {
        // Before the read, so that the last output is not missed.
        let more_to_come = follow && state::is_live(&run.id);
        let length = stored.read(&mut buffer).map_err(|error| {
            Failure::other(format_args!(
                "cannot read the output of run {}: {error}",
                run.label()
            ))
        })?;
        if let missed @ 1.. = std::mem::take(&mut stored.missed) {
            let missed = messages::bytes(missed);
            messages::say(format_args!(
                "{missed} of output are no longer kept; this is what came after"
            ));
        }
        match &mut plain {
            Some(plain) => output::print(plain.feed(&buffer[..length]))?,
            None => output::print_bytes(&buffer[..length])?,
        };
        let has_caught_up = length == 0;
        if has_caught_up && !more_to_come || output::reader_has_left(has_caught_up) {
            return plain.map_or(Ok(()), |_| output::print(PlainText::END).map(drop));
        }
    }
}

//! `fence resume`.

use std::io::{IsTerminal, stdin, stdout};

use fence_config::failure::Failure;
use fence_protocol::exit;
use fence_runtime::client::{self, LEAVE_KEY, Left};
use fence_runtime::{messages, state};

#[derive(clap::Args)]
#[command(after_help = format!("{LEAVE_KEY} leaves the run running, and so does closing the terminal."))]
pub struct Args {
    /// An id prefix or a name [default: this directory's live run]
    run: Option<String>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let run = state::find(args.run.as_deref())?;
    let (label, id) = (run.label(), &run.id);
    super::output::require_detached(&run)?;
    if run.scratch.is_none() {
        messages::say(format_args!(
            "run {label} has ended: see `fence output {id}` and `fence report {id}`"
        ));
        return super::wait::until_end(&run);
    }
    if !stdin().is_terminal() || !stdout().is_terminal() {
        return Err(Failure::usage(
            "resume needs a terminal\nwithout one, use `fence output -f` and `fence wait`",
        ));
    }
    messages::say(format_args!(
        "resuming run {label}; {LEAVE_KEY} leaves it running"
    ));
    let (how, code) = match client::resume(&run)? {
        Left::ByKey => ("goes on", 0),
        Left::BySignal(signal) => ("goes on", exit::by_signal(signal)),
        Left::TakenOver => ("was resumed in another terminal", 0),
        Left::RunEnded => return super::wait::until_end(&run),
        Left::CutOff => {
            messages::say(format_args!(
                "the run ended before this terminal had all of its output: see `fence output {id}`"
            ));
            return super::wait::until_end(&run);
        }
        Left::NoTerminal => {
            messages::say(
                "it has no terminal, so it takes no keys, and Ctrl-C leaves it running too\n\
                 `fence run --detach --tty` gives a run one",
            );
            super::output::copy(&run, true)?;
            return super::wait::until_end(&run);
        }
    };
    // The user is back at a shell, perhaps in the workspace, and the run may last for days.
    super::wait::show_warnings(&run);
    messages::say(format_args!(
        "run {label} {how}: `fence resume {id}` returns to it"
    ));
    Ok(code)
}

//! `fence bench`.

mod text;

use std::io;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use clap::builder::{PossibleValue, PossibleValuesParser};
use fence_bench::load;
use fence_bench::measure::{self, MEASURES, Options, Progress};
use fence_config::failure::Failure;
use fence_runtime::messages;
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::ui::{output, table};

#[derive(clap::Args)]
pub struct Args {
    /// Run the same work through the other DNS servers, proxies and sandboxes that are installed
    #[arg(long)]
    peers: bool,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,

    /// Take only this measure (repeatable). The real jobs and those of a copy run only when named
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = names())]
    only: Vec<String>,

    /// Check that the measures work, with too few samples for figures
    #[arg(long)]
    quick: bool,

    /// Be the load generator
    #[arg(long, hide = true)]
    load: bool,
}

fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(
        MEASURES
            .iter()
            .map(|it| PossibleValue::new(it.name).help(it.about)),
    )
}

/// The signal that has asked for an end, or 0.
static ENDED_BY: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: libc::c_int) {
    ENDED_BY.store(signal, Relaxed);
}

pub fn run(args: Args) -> Result<u8, Failure> {
    if args.load {
        return load::serve().map(|()| 0).map_err(Failure::other);
    }
    // The bench ends between two turns, so that it can stop its peers and remove its image.
    for ending in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { signal(ending, SigHandler::Handler(note)) }.map_err(Failure::other)?;
    }
    let options = Options {
        peers: args.peers,
        quick: args.quick,
        only: args.only,
    };
    let report = measure::run(&options, &progress);
    if let signal @ 1.. = ENDED_BY.load(Relaxed) {
        return Ok(128 + signal as u8);
    }
    let report = report.map_err(Failure::other)?;
    output::print(match args.json {
        true => table::json(&serde_json::to_value(&report).map_err(Failure::other)?),
        false => text::report(&report, args.peers),
    })?;
    match report.races.map_or(0, |races| races.lost) {
        0 => Ok(0),
        lost => Err(Failure::other(format_args!(
            "{lost} connects lost the race with the set"
        ))),
    }
}

fn progress(progress: Progress) -> io::Result<()> {
    if ENDED_BY.load(Relaxed) != 0 {
        return Err(io::ErrorKind::Interrupted.into());
    }
    if let Progress::Measure(measure, number, total) = progress {
        messages::say(format_args!(
            "measuring {} ({number} of {total})",
            measure.name
        ));
    }
    Ok(())
}

//! `fence exec`.

use std::ffi::OsString;

use fence_config::failure::Failure;
use fence_config::resolve::SHELL;
use fence_protocol::exit;
use fence_runtime::{client, state};

#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments [default: a shell]
    #[arg(value_name = "WORDS", trailing_var_arg = true)]
    words: Vec<OsString>,

    /// An id prefix or a name [default: this directory's live run]
    #[arg(long)]
    run: Option<String>,

    /// Give the command a terminal, even if fence has none
    #[arg(long, overrides_with = "no_tty")]
    tty: bool,

    /// Give the command no terminal
    #[arg(long)]
    no_tty: bool,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let run = state::find(args.run.as_deref())?;
    let first = args
        .words
        .first()
        .and_then(|it| it.to_str())
        .map(str::to_owned);
    let words = match args.words.is_empty() {
        true => SHELL.map(OsString::from).into(),
        false => args.words,
    };
    let outcome = client::exec(&run, words, (args.tty || args.no_tty).then_some(args.tty));
    // The other verbs take a run's name in that place.
    outcome.map_err(|failure| match first.map(|word| state::find(Some(&word))) {
        Some(Ok(named)) if failure.code == exit::NOT_FOUND => {
            failure.hint(format_args!("to choose that run, write --run {}", named.id))
        }
        _ => failure,
    })
}

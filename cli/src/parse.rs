//! From the words of the command line to a verb.

mod help;
mod passed;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser};
use fence_config::failure::Failure;

use crate::commands::Verb;
use crate::ui::output;

/// Runs a command so that it reaches only the hosts that a policy names
#[derive(Parser)]
#[command(name = "fence", version)]
struct Args {
    #[command(subcommand)]
    verb: Verb,
}

/// Nothing, if help or the version was asked for and has been printed.
pub fn parse() -> Result<Option<Verb>, Failure> {
    match parse_words(std::env::args_os().collect()) {
        Ok(verb) => Ok(Some(verb)),
        // Help is no message, so it takes no prefix.
        Err(help) if help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            let _ = help.print();
            Err(Failure::usage(""))
        }
        Err(error) if error.use_stderr() => Err(Failure::usage(error.render())),
        Err(help) => output::print(help.render()).map(|_| None),
    }
}

fn parse_words(mut words: Vec<OsString>) -> Result<Verb, clap::Error> {
    let passed = passed::split(&mut words);
    let mut command = help::with_groups(Args::command());
    let mut matches = command.try_get_matches_from_mut(words)?;
    let args = Args::from_arg_matches_mut(&mut matches);
    let mut verb = args.map_err(|error| error.format(&mut command))?.verb;
    if let Verb::Run(args) = &mut verb {
        args.passed = passed;
    }
    Ok(verb)
}

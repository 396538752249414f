//! The flags of the settings, made from fence-config's table.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use fence_config::failure::Failure;
use fence_config::paths;
use fence_config::resolve::Request;
use fence_config::settings::{self, Flag, Section, Takes};

/// Which of the flags a verb takes, and what it changes in each. `selection!` declares one.
pub trait Selection {
    const HAS: fn(&Flag) -> bool;
    const ADAPT: fn(Arg) -> Arg;
}

macro_rules! selection {
    ($name:ident, $has:expr, $adapt:expr) => {
        struct $name;
        impl $crate::args::Selection for $name {
            const HAS: fn(&fence_config::settings::Flag) -> bool = $has;
            const ADAPT: fn(clap::Arg) -> clap::Arg = $adapt;
        }
    };
}
pub(crate) use selection;

/// The values of those that were given, by name. A switch has none.
pub struct SettingFlags<S>(HashMap<&'static str, Vec<OsString>>, PhantomData<S>);

impl<S> SettingFlags<S> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A request that has these flags as its last layer. The files that they name are read now.
    pub fn request(&self) -> Result<Request, Failure> {
        let flags = settings::flags(&paths::current_dir()?, |flag| {
            self.0.get(flag.name).cloned()
        });
        Ok(Request {
            flags,
            ..Request::default()
        })
    }
}

fn arg(flag: &'static Flag) -> Arg {
    let heading = match flag.section {
        Section::Network => "Network",
        Section::Files => "Files and environment",
        Section::Sandbox => "Sandbox",
    };
    let arg = Arg::new(flag.name)
        .long(flag.name.trim_start_matches('-'))
        .short(flag.short)
        .help(flag.help)
        .help_heading(heading)
        .conflicts_with_all(flag.conflicts_with)
        .overrides_with_all(flag.overrides);
    let parser = match &flag.takes {
        Takes::Nothing => return arg.action(ArgAction::SetTrue),
        Takes::OneOf(words) => PossibleValuesParser::new(
            words
                .iter()
                .map(|(word, help)| PossibleValue::new(word).help(help)),
        )
        .into(),
        Takes::Checked(check) => clap::builder::ValueParser::new(move |text: &str| check(text)),
        Takes::Text => value_parser!(String),
        Takes::Path => value_parser!(PathBuf),
        Takes::Bytes => value_parser!(OsString),
    };
    let action = if flag.repeats {
        ArgAction::Append
    } else {
        ArgAction::Set
    };
    arg.action(action)
        .value_name(flag.value_name)
        .value_delimiter(flag.delimiter)
        .value_parser(parser)
}

impl<S: Selection> clap::Args for SettingFlags<S> {
    fn augment_args(command: Command) -> Command {
        let mut flags: Vec<_> = settings::all_flags().filter(|flag| S::HAS(flag)).collect();
        flags.sort_by_key(|flag| (flag.section, flag.name));
        command.args(flags.into_iter().map(arg).map(S::ADAPT))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Selection> clap::FromArgMatches for SettingFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = settings::all_flags()
            .filter(|flag| S::HAS(flag))
            .filter_map(|flag| {
                let values = match flag.takes {
                    Takes::Nothing => matches.get_flag(flag.name).then(Vec::new)?,
                    _ => matches.get_raw(flag.name)?.map(OsStr::to_owned).collect(),
                };
                Some((flag.name, values))
            });
        Ok(Self(given.collect(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

//! Every verb and flag of the released command line is still there, and takes what it took.

use std::collections::BTreeSet;

use clap::{ArgAction, Command, CommandFactory};

const RELEASED: &str = include_str!("../../../tests/released/flags.txt");

/// A line for each thing that a script may rely on, so that an addition changes no line.
fn facts(command: &Command, path: &str, all: &mut BTreeSet<String>) {
    all.insert(path.to_owned());
    for arg in command.get_arguments() {
        let name = match (arg.get_long(), arg.get_index()) {
            (Some(long), _) => format!("{path} --{long}"),
            (None, Some(index)) => format!("{path} <{index}>"),
            (None, None) => format!("{path} -{}", arg.get_short().unwrap()),
        };
        let takes_value = arg.get_action().takes_values();
        let mut has = vec![
            if takes_value {
                "takes a value"
            } else {
                "is a switch"
            }
            .to_owned(),
        ];
        let repeats = matches!(arg.get_action(), ArgAction::Append);
        has.extend(repeats.then(|| "repeats".to_owned()));
        has.extend(
            arg.get_value_delimiter()
                .map(|it| format!("splits at {it}")),
        );
        let shorts = arg
            .get_short()
            .into_iter()
            .chain(arg.get_all_short_aliases().unwrap_or_default());
        has.extend(shorts.map(|short| format!("is also -{short}")));
        let aliases = arg.get_all_aliases().unwrap_or_default();
        has.extend(aliases.iter().map(|alias| format!("is also --{alias}")));
        for value in arg.get_possible_values().iter().filter(|_| takes_value) {
            has.extend(
                value
                    .get_name_and_aliases()
                    .map(|word| format!("takes {word}")),
            );
        }
        all.extend(has.iter().map(|fact| format!("{name} {fact}")));
    }
    for verb in command
        .get_subcommands()
        .filter(|it| it.get_name() != "help")
    {
        all.extend(
            verb.get_all_aliases()
                .map(|alias| format!("{path} {alias}")),
        );
        facts(verb, &format!("{path} {}", verb.get_name()), all);
    }
}

fn today() -> BTreeSet<String> {
    let (mut command, mut all) = (super::Args::command(), BTreeSet::new());
    command.build();
    facts(&command, "fence", &mut all);
    all
}

#[test]
fn every_released_verb_and_flag_is_still_there() {
    let today = today();
    let lost: Vec<_> = RELEASED.lines().filter(|it| !today.contains(*it)).collect();
    assert!(lost.is_empty(), "{lost:#?}");
}

/// Unknown flags of `run` go to the agent, so a new short one would take one of the agent's.
#[test]
fn run_has_no_new_short_flag() {
    let is_short = |fact: &&str| {
        let other = fact.split_once(" is also -").map(|(_, other)| other);
        fact.starts_with("fence run ") && other.is_some_and(|it| !it.starts_with('-'))
    };
    let today = today();
    let today: Vec<_> = today.iter().map(String::as_str).filter(is_short).collect();
    assert_eq!(today, Vec::from_iter(RELEASED.lines().filter(is_short)));
}

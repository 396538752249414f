//! `fence --help`, with the verbs in groups, which clap has only for flags.

use clap::Command;

const GROUPS: [(&str, &[&str]); 8] = [
    ("Run a sandbox", &["run", "shell", "trace"]),
    (
        "Come back to a run",
        &["resume", "output", "exec", "publish", "wait", "report"],
    ),
    (
        "Take the work from a private copy",
        &["diff", "apply", "discard"],
    ),
    (
        "Set up a project",
        &[
            "init", "validate", "trust", "presets", "import", "login", "build",
        ],
    ),
    (
        "Change the policy of a live run",
        &["allow", "deny", "why", "watch"],
    ),
    (
        "Look at runs, and end them",
        &["ps", "inspect", "log", "stop", "clean"],
    ),
    (
        "Containers that something else starts",
        &["attach", "detach", "sidecar", "k8s", "image"],
    ),
    ("This machine", &["doctor", "bench", "completions"]),
];

const EXAMPLE: &str = "For example:
  fence run --allow example.com -- curl https://example.com

`fence help VERB` describes a verb and its flags.";

pub fn with_groups(fence: Command) -> Command {
    let heading = *fence.get_styles().get_header();
    let mut list = String::new();
    for (title, names) in GROUPS {
        list += &format!("{heading}{title}:{heading:#}\n");
        for verb in names.iter().filter_map(|name| fence.find_subcommand(name)) {
            let about = verb.get_about().unwrap_or_default();
            list += &format!("  {:<12} {about}\n", verb.get_name());
        }
        list.push('\n');
    }
    fence.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}\n\n{EXAMPLE}"
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn a_verb_keeps_its_description_once_its_flags_are_added() {
        let mut fence = super::super::Args::command();
        let described = |fence: &Command| {
            let verbs = fence.get_subcommands().filter(|it| it.get_name() != "help");
            Vec::from_iter(verbs.map(|it| [it.get_about().cloned(), it.get_long_about().cloned()]))
        };
        let before = described(&fence);
        fence.build();
        assert_eq!(described(&fence), before);
    }

    #[test]
    fn every_verb_is_in_one_group() {
        let fence = super::super::Args::command();
        for verb in fence.get_subcommands().filter(|it| !it.is_hide_set()) {
            let groups = GROUPS
                .iter()
                .filter(|(_, names)| names.contains(&verb.get_name()));
            assert_eq!(groups.count(), 1, "{}", verb.get_name());
        }
    }
}

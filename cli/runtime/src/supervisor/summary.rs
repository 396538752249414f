//! What the start line says of the agent, and the summary at exit, when anything was refused.

use fence_config::resolve::agent_name;
use fence_config::spec::RunSpec;
use fence_protocol::Summary;
use fence_protocol::event::Verdict;

const MAX_SHOWN: usize = 10;

/// Nothing, unless the run's command is the configured agent.
pub fn agent(spec: &RunSpec) -> String {
    let command = spec.settings.command.as_deref().unwrap_or_default();
    let is_run = spec
        .argv
        .iter()
        .take(command.len())
        .eq(command.iter().map(String::as_str));
    match is_run && !command.is_empty() {
        true => format!("; starting the agent {}", agent_name(command)),
        false => String::new(),
    }
}

pub fn describe(summary: &Summary, run: &str) -> String {
    if summary.total == 0 {
        return String::new();
    }
    let mut text = format!(
        "{} refusal{} in run {run}:\n",
        summary.total,
        if summary.total == 1 { "" } else { "s" }
    );
    let shown = &summary.distinct[..summary.distinct.len().min(MAX_SHOWN)];
    for refused in shown {
        let by = refused
            .program
            .as_ref()
            .map(|program| format!(" ({program})"))
            .unwrap_or_default();
        let cure = match (refused.since, refused.flags()) {
            (Some(Verdict::Allow), _) => "allowed later in the run".to_owned(),
            (Some(_), _) => "denied later in the run".to_owned(),
            (None, Some(flags)) => format!("needs {flags}"),
            (None, None) => refused.why.clone(),
        };
        text += &format!("{:>5}  {}{by}: {cure}\n", refused.count, refused.target);
    }
    if let rest @ 1.. = summary.total - shown.iter().map(|refused| refused.count).sum::<u64>() {
        text += &format!("{rest:>5}  others: see `fence log {run} --denied`\n");
    }
    text
}

//! The words that the text and the page share. They are not yet safe to show.

use fence_core::text::shell_word;
use fence_protocol::event::Code;
use fence_protocol::totals::{Programs, Usage};
use fence_runtime::messages::bytes;
use fence_runtime::state::Status;

use super::{Attempted, Change, Report};
use crate::ui::table;

pub const BUDGETS: &str = "Upload budgets";
pub const REFUSED: &str = "Refused";
pub const FAILED: &str = "Allowed, but not reached";
pub const CHANGES: &str = "Policy changes";
pub const WARNINGS: &str = "Warnings";

impl Report {
    pub(super) fn headline(&self) -> String {
        let run = &self.run;
        let name = run.name.as_ref().map(|name| format!(" ({name})"));
        let outcome = run.outcome.trim_end_matches('.');
        format!("Run {}{} {outcome}.", run.id, name.unwrap_or_default())
    }

    /// Each with its label.
    pub(super) fn facts(&self, command_width: usize) -> Vec<(&'static str, String)> {
        let (run, total) = (&self.run, &self.total);
        let (length, started) = (duration(run.seconds), run.started);
        let time = match (run.status, run.ended) {
            (Status::Running, _) => format!("{length} so far, since {started} UTC"),
            (_, Some(ended)) => format!("{length}, from {started} to {ended} UTC"),
            (_, None) => format!("at least {length}, from {started} UTC"),
        };
        let traffic = format!(
            "{} sent and {} received, in {}{}",
            bytes(total.sent),
            bytes(total.received),
            counted(total.connections, "connection"),
            open(total.open)
        );
        let mut facts = vec![
            ("Time", time),
            (
                "Command",
                table::cut(
                    &table::command_line(fence_config::resolve::unwrapped(&run.command)),
                    command_width,
                ),
            ),
            ("Project", run.project.clone()),
            ("Sandbox", format!("{}, {}", run.backend, run.policy)),
            ("Traffic", traffic),
            ("Refusals", total.refusals.to_string()),
        ];
        if run.end.as_ref().is_some_and(|end| end.oom_killed) {
            facts.push((
                "Memory",
                "The kernel killed a process for want of memory.".into(),
            ));
        }
        facts.extend(self.notes.iter().map(|note| ("Note", note.clone())));
        facts
    }

    /// What to do about a refusal: a few words, and what to type.
    pub(super) fn cure(&self, refused: &Attempted) -> Option<(&'static str, String)> {
        let rule = shell_word(refused.suggestion.as_ref()?);
        // The sandbox chose the name, which must not be taken for a flag.
        let guard = if rule.starts_with('-') { "-- " } else { "" };
        Some(match self.run.status {
            _ if refused.allowed_since => ("allowed later by", rule),
            Status::Running => (
                "to allow it:",
                format!("fence allow --run {} {guard}{rule}", self.run.id),
            ),
            _ if refused.reason == Some(Code::Upload) => {
                ("to allow it next time, make the rule", rule)
            }
            _ => ("to allow it next time:", format!("--allow {rule}")),
        })
    }
}

impl Change {
    pub(super) fn words(&self) -> String {
        match (self.rule.strip_prefix('!'), self.once) {
            (Some(rule), _) => format!("denied {rule}"),
            (None, true) => format!("allowed {}, for one connection", self.rule),
            (None, false) => format!("allowed {}", self.rule),
        }
    }
}

pub fn connections(usage: &Usage) -> String {
    format!("{}{}", usage.connections, open(usage.open))
}

fn open(count: u64) -> String {
    match count {
        0 => String::new(),
        _ => format!(" ({count} open)"),
    }
}

pub fn programs(programs: &Programs) -> String {
    let more = programs.has_more.then_some("…");
    Vec::from_iter(programs.names.iter().map(String::as_str).chain(more)).join(", ")
}

pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// In its two largest units.
pub fn duration(seconds: u64) -> String {
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m {}s", seconds % 60),
        3600..86_400 => format!("{hours}h {}m", minutes % 60),
        _ => format!("{}d {}h", hours / 24, hours % 24),
    }
}

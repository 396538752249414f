//! What the user asked to have done with a trace: show it, save it, merge it or check it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fence_config::edit::{self, Addition, Slot};
use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_core::inspected::Inspected;
use fence_core::policy::Policy;
use fence_core::rule::{Entry, Term};
use fence_protocol::exit;
use fence_runtime::messages::{say, warn};

use super::suggest::{Suggestion, suggest};
use super::{Presets, Seen, report};

/// All of it is settled before the command can change anything.
pub struct TraceOptions {
    pub output: Option<(PathBuf, Slot)>,
    /// For `--write`: the project's own rules, since others who run it have no others.
    pub write: Option<Policy>,
    pub check: Option<Policy>,
    pub project: PathBuf,
    pub config: Option<PathBuf>,
    pub presets: Presets,
    pub quiet: bool,
}

impl TraceOptions {
    pub fn carry_out(&self, seen: &Seen, succeeded: bool) -> Result<u8, Failure> {
        let all = suggest(seen, None, &self.presets);
        // Before anything is printed: the terminal may have gone, or be stopped.
        let saved = self.output.as_ref().map(|(path, slot)| {
            let written = slot.replace(report::allow_file(seen, &all).as_bytes());
            written.map(|()| path).map_err(|cause| {
                Failure::other(format_args!(
                    "cannot write {}: {cause}\nnothing is lost: fence trace --from -o FILE",
                    shown(path)
                ))
            })
        });
        let kept = self.output.is_some() || self.write.is_some() || self.check.is_some();
        if !(self.quiet && kept) {
            show(seen, &all);
        }
        if let Some(gaps) = report::gaps(seen) {
            warn(gaps);
        }
        if let Some(path) = saved.transpose()?.filter(|_| !self.quiet) {
            say(format_args!("wrote {}", shown(path)));
        }
        if let Some(own) = &self.write {
            self.write(suggest(seen, Some(own), &self.presets))?;
        }
        if !kept && !self.quiet && !all.needed.is_empty() {
            let run = seen.run.as_deref().unwrap_or("RUN");
            say(format_args!(
                "to add these to the project: fence trace --from {run} --write"
            ));
        }
        match &self.check {
            Some(given) if succeeded => Ok(self.check(seen, given)),
            _ => Ok(0),
        }
    }

    fn write(&self, missing: Suggestion) -> Result<(), Failure> {
        if missing.needed.is_empty() {
            say("the project's policy needs no new rule");
            return Ok(());
        }
        let added = report::lines(&missing.needed, "+ ", false);
        let (mut additions, mut hosts) = (Vec::new(), BTreeSet::new());
        for line in &missing.needed {
            let entry = Term::parse(&line.entry).map_err(Failure::config)?;
            if let Entry::Rule(rule) = &entry.entry {
                hosts.extend(rule.request().and_then(|_| Inspected::of(rule)));
            }
            additions.push(Addition::new(entry, Some(&line.comment)));
        }
        let file = edit::add(&self.project, self.config.as_deref(), &additions)?;
        let file = file.strip_prefix(&self.project).unwrap_or(&file);
        say(format_args!("added to {}:\n{added}", shown(file)));
        for host in hosts {
            say(format_args!(
                "note: with these, a run needs {host} inspected: by --inspect, --secret or network.inspect"
            ));
        }
        Ok(())
    }

    fn check(&self, seen: &Seen, given: &Policy) -> u8 {
        let missing = suggest(seen, Some(given), &self.presets).needed;
        if !missing.is_empty() {
            let lines = report::lines(&missing, "+ ", false);
            say(format_args!(
                "the command needed more than the policy gives:\n{lines}"
            ));
        } else if !seen.gaps.is_empty() {
            say("the check fails, since the command may have needed more than the log shows");
        } else {
            if !self.quiet {
                say("the policy gives all that the command needed");
            }
            return 0;
        }
        exit::FOUND_SOMETHING
    }
}

fn show(seen: &Seen, all: &Suggestion) {
    if seen.is_trace && !(seen.contacts.is_empty() && seen.by_rule.is_empty()) {
        say(report::traffic(seen));
    }
    say(match (all.needed.is_empty(), seen.is_trace) {
        (true, true) => "no rule was needed",
        (true, false) => "the run was refused nothing that it needed a rule for",
        (false, true) => "the smallest policy that would have sufficed:",
        (false, false) => "rules for what the run was refused:",
    });
    let policy = report::policy(all, false);
    let lines = policy.lines().filter(|line| !line.is_empty());
    say(lines.map(|line| format!("  {line}\n")).collect::<String>());
}

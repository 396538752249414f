//! Project files can be written by an agent, or arrive with a clone, so what
//! they grant needs the user's agreement.
//!
//! Each project directory has a *baseline*: what its files granted and held back
//! at the last run there. Files that go past the baseline are put to the user.

pub(crate) mod budgets;
mod store;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use self::store::{Baseline, Known, Store};
pub use self::wording::command_in_full;
use crate::failure::Failure;
use crate::paths::{self, Route, shown};

/// What a project's files do. No text that is stored holds a secret's value.
#[derive(Default)]
pub struct Grants {
    pub granted: BTreeSet<Grant>,
    /// What they hold back, such as deny rules and redacted files. Losing one grants more.
    pub restrictions: BTreeSet<String>,
    /// What the user is shown in place of a grant's text, where that has only a hash. It is not stored.
    pub in_full: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    /// One printable line, such as `allow example.com`.
    pub text: String,
    pub reach: Reach,
}

/// How far a grant goes. Past `Within`, it needs trust even on first sight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The public network and the workspace.
    Within,
    Beyond,
    /// It puts a file, a variable or a login of the user's where the command can use it.
    HandsOver,
}

impl Grant {
    pub fn reaches_beyond(&self) -> bool {
        self.reach != Reach::Within
    }
}

impl Grants {
    fn baseline(&self, counts: impl Fn(&Grant) -> bool) -> Baseline {
        let granted = self.granted.iter().filter(|grant| counts(grant));
        Baseline {
            granted: granted.map(|grant| grant.text.clone()).collect(),
            restrictions: self.restrictions.clone(),
        }
    }

    fn shown(&self, text: &str) -> String {
        let in_full = self.in_full.get(text);
        in_full.map_or(text.to_owned(), |it| wording::in_a_question(it))
    }

    fn all(&self) -> Baseline {
        self.baseline(|_| true)
    }

    /// A line for each thing that goes past `baseline`. The weightiest come last,
    /// where a long list cannot scroll them off the screen.
    fn past(&self, baseline: &Baseline) -> Vec<String> {
        let new = |beyond: bool, mark: char| {
            self.granted
                .iter()
                .filter(move |grant| grant.reaches_beyond() == beyond)
                .filter(|grant| !baseline.granted.contains(&grant.text))
                .map(move |grant| format!("  {mark} {}", self.shown(&grant.text)))
        };
        let lost = baseline.restrictions.difference(&self.restrictions);
        new(false, '+')
            .chain(lost.map(|text| format!("  - no longer: {text}")))
            .chain(new(true, '!'))
            .collect()
    }
}

impl Known {
    /// What may be granted here with no question.
    fn baseline(&self, grants: &Grants) -> Baseline {
        match self {
            Self::Seen(baseline) => baseline.clone(),
            Self::Unseen => grants.baseline(|grant| !grant.reaches_beyond()),
            Self::Exposed | Self::Damaged => Baseline::default(),
        }
    }

    /// What the user has to agree to, if anything.
    fn question(&self, project: &Path, grants: &Grants) -> Option<String> {
        let mut lines = grants.past(&self.baseline(grants));
        let why = match self {
            // Nothing tells which restrictions it held.
            Self::Damaged => "grant this, and the record of the last run here is damaged",
            _ if lines.is_empty() => return None,
            Self::Seen(_) => "grant more than at the last run here",
            Self::Exposed => "are new to fence, and an earlier sandbox could have written them",
            Self::Unseen => {
                lines = grants.past(&Baseline::default());
                "are new to fence, and those marked ! reach beyond the public network and the workspace"
            }
        };
        let heading = format!("the settings in {} {why}:", shown(project));
        Some([vec![heading], lines].concat().join("\n"))
    }
}

/// What the user has to agree to before the project's files are used.
#[must_use]
pub struct Question {
    pub text: String,
    project: PathBuf,
    agreed: Baseline,
}

impl Question {
    pub fn record_yes(self) -> Result<(), Failure> {
        Store::lock()?.write(&self.project, &self.agreed)
    }
}

/// With nothing to ask, `grants` become the baseline. No lock is held while a question is open.
pub fn check(project: &Path, grants: &Grants) -> Result<Option<Question>, Failure> {
    let store = Store::lock()?;
    let (known, now) = (store.read(project)?, grants.all());
    match (known.question(project, grants), known) {
        (Some(text), _) => Ok(Some(Question {
            text,
            project: project.to_owned(),
            agreed: now,
        })),
        (None, Known::Seen(baseline)) if baseline == now => Ok(None),
        (None, _) => store.write(project, &now).map(|()| None),
    }
}

/// `fence trust`: agrees to all of `grants`, and returns what to tell the user.
pub fn agree(project: &Path, grants: &Grants) -> Result<String, Failure> {
    let store = Store::lock()?;
    let earlier = match store.read(project)? {
        Known::Seen(baseline) => baseline,
        _ => Baseline::default(),
    };
    let now = grants.all();
    store.write(project, &now)?;

    let kept = now.granted.intersection(&earlier.granted);
    let lines: Vec<_> = (kept.chain(&now.restrictions))
        .map(|text| format!("    {}", grants.shown(text)))
        .chain(grants.past(&earlier))
        .collect();
    Ok(match lines.is_empty() {
        true => format!("no file in {} grants anything", shown(project)),
        false => format!("trusted in {}:\n{}", shown(project), lines.join("\n")),
    })
}

/// Trusts what fence itself has added to files that granted `before`, and nothing else that they hold.
pub fn amend(project: &Path, before: &Grants, added: &Grants) -> Result<(), Failure> {
    let store = Store::lock()?;
    match store.read(project)? {
        // It stays so until the user has seen everything.
        Known::Damaged => Ok(()),
        known => store.write(project, &amended(known.baseline(before), added)),
    }
}

fn amended(mut baseline: Baseline, added: &Grants) -> Baseline {
    let added = added.all();
    budgets::supersede(&mut baseline, &added);
    baseline.granted.extend(added.granted);
    baseline.restrictions.extend(added.restrictions);
    baseline
}

/// Call it before a sandbox starts, with the host paths that it can write. Project
/// files that turn up there later get no benefit of first sight.
pub fn note_writable(paths: &[PathBuf]) -> Result<(), Failure> {
    let store = Store::lock()?;
    paths.iter().try_for_each(|path| store.mark_writable(path))
}

/// The outermost directory around `path` that some sandbox could write. The home
/// does not count: whoever had all of it has nothing to gain by planting more.
pub fn once_writable_around(path: &Path) -> Option<&Path> {
    let home = paths::home();
    let below_home = |dir: &&Path| {
        dir.parent().is_some() && !home.as_ref().is_some_and(|home| home.starts_with(dir))
    };
    path.ancestors()
        .skip(1)
        .filter(below_home)
        .filter(|dir| store::is_marked_writable(dir))
        .last()
}

/// A link on the route that a sandbox could have made, if the route ends outside what that sandbox had.
pub fn planted_link(route: &Route) -> Option<&Path> {
    let leads_out = |at| once_writable_around(at).is_some_and(|dir| !route.end.starts_with(dir));
    route.link_places().find(|at| leads_out(at))
}

/// Whether some sandbox could have written the file, or a link on the way to it.
pub fn was_writable(route: &Route) -> bool {
    route.steps().any(|it| once_writable_around(it).is_some())
}

/// The caller's PATH without the places where a sandbox could have left a program.
pub fn host_path() -> std::ffi::OsString {
    let is_safe = |dir: &PathBuf| {
        dir.is_absolute() && Route::to(&dir.join("program")).is_ok_and(|it| !was_writable(&it))
    };
    let safe = std::env::join_paths(paths::search_path().into_iter().filter(is_safe));
    // An empty one would mean the current directory.
    safe.ok()
        .filter(|path| !path.is_empty())
        .unwrap_or("/usr/bin:/bin".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants(granted: &[&str], restrictions: &[&str]) -> Grants {
        let grant = |text: &&str| Grant {
            text: (*text).to_owned(),
            reach: if text.starts_with("mount") {
                Reach::HandsOver
            } else {
                Reach::Within
            },
        };
        Grants {
            granted: granted.iter().map(grant).collect(),
            restrictions: restrictions.iter().map(|&text| text.to_owned()).collect(),
            ..Grants::default()
        }
    }

    #[test]
    fn saving_a_rule_does_not_trust_earlier_untrusted_edits() {
        let trusted = grants(&["allow a"], &["deny x", "deny y"]).all();
        let after = grants(&["allow a", "allow slipped", "allow b"], &["deny y"]);
        assert_eq!(
            after.past(&amended(trusted, &grants(&["allow b"], &[]))),
            ["  + allow slipped", "  - no longer: deny x"]
        );
    }

    #[test]
    fn saving_a_rule_in_a_new_project_trusts_only_what_needs_no_prompt() {
        let before = grants(&["allow a", "mount /"], &[]);
        let after = grants(&["allow a", "mount /", "mount /data"], &[]);
        let left = |known: Known| {
            after.past(&amended(
                known.baseline(&before),
                &grants(&["mount /data"], &[]),
            ))
        };
        assert_eq!(left(Known::Unseen), ["  ! mount /"]);
        assert_eq!(left(Known::Exposed), ["  + allow a", "  ! mount /"]);
    }
}

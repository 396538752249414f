//! Parses entries into one list of rules, expanding presets and dropping duplicates.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use fence_core::allowfile::{FileError, MAX_RULES};
use fence_core::rule::{Entry, Remark, Rule, Term, Upload};
use fence_presets::probes;

use super::presets::{self, Wanted};
use super::sources::{Placed, Source};
use crate::problem::{Excerpt, Place, Problem};

type PlacedRules = Vec<(Rule, Place)>;

/// Of problems, of warnings and of notes. The rest are only counted.
const MAX_SHOWN: usize = 20;
const MAX_PRESET_DEPTH: usize = 16;

#[derive(Default)]
pub(crate) struct Collector<'a> {
    pub rules: Vec<Rule>,
    pub origins: Vec<Place>,
    pub labels: Vec<String>,
    /// Those of `rules` that a project's file gave, whoever else did too.
    pub of_project: HashSet<Rule>,
    /// Whether the sources now being added are a project's.
    pub in_project: bool,
    pub learned: Vec<Wanted>,
    user_dir: Option<&'a Path>,
    /// The project's copies of learned presets, each with its label.
    pins: HashMap<&'static str, (String, PlacedRules)>,
    seen: HashSet<Rule>,
    /// Each preset is expanded once for the project and once for the user, or presets that name each other twice
    /// over would take exponential time.
    expanded: HashSet<(String, bool, bool, Option<Upload>)>,
    /// The presets being expanded, outermost first.
    stack: Vec<String>,
    /// The smallest budget that follows the name of any of them.
    upload: Option<Upload>,
    overflowed: bool,
    problems: Capped<Problem>,
    warnings: Capped<Remark>,
    notes: Capped<Remark>,
}

impl<'a> Collector<'a> {
    pub fn new(user_dir: Option<&'a Path>) -> Self {
        Self {
            user_dir,
            ..Self::default()
        }
    }

    /// With `deny`, every entry is read as if it had a `!`.
    pub fn add(&mut self, source: Result<Source, Problem>, deny: bool) {
        let source = match source {
            Ok(source) => source,
            Err(problem) => return self.problems.push(problem),
        };
        if let Some(label) = &source.label {
            self.label(label);
        }
        for entry in source.entries.iter().cloned() {
            let (text, place, excerpt) = (entry.text, entry.place, entry.excerpt);
            match Term::parse(&text).map(|it| (it.entry, it.upload)) {
                Ok((Entry::Rule(rule), _)) if deny => self.rule(rule.into_deny(), place),
                Ok((Entry::Rule(rule), _)) => self.rule(rule, place),
                Ok((Entry::Preset { deny: bang, name }, upload)) => {
                    let outer = self.upload;
                    self.upload = outer.into_iter().chain(upload).min();
                    self.preset(name, deny || bang, place, excerpt);
                    self.upload = outer;
                }
                Err(error) => {
                    let problem = Problem::whole(error).quoting(&text);
                    self.problems.push(problem.at(place).showing(excerpt));
                }
            }
        }
    }

    /// Takes the project's pinned presets out of its sources. They count as the project's
    /// rules even if nothing names them, since a flag may, and trust does not depend on flags.
    pub fn take_pins(&mut self, sources: &mut Vec<Result<Source, Problem>>) {
        let pins = sources.extract_if(.., |it| {
            it.as_ref().is_ok_and(|it| presets::pinned_by(it).is_some())
        });
        for source in pins.flatten() {
            let (name, mut rules) = (presets::pinned_by(&source), Vec::new());
            for Placed { text, place, .. } in source.entries.iter().cloned() {
                let problem = match Entry::parse(&text) {
                    Ok(Entry::Rule(rule)) => {
                        self.of_project.insert(rule.clone());
                        rules.push((rule, place));
                        continue;
                    }
                    Ok(Entry::Preset { .. }) => Problem::new(
                        "a pinned preset holds only rules",
                        "name this preset in the project's policy",
                    ),
                    Err(error) => Problem::whole(error),
                };
                self.problems.push(problem.quoting(&text).at(place));
            }
            let label = source.label.unwrap_or_default().to_string();
            self.pins.extend(name.map(|name| (name, (label, rules))));
        }
    }

    pub fn take_problems(&mut self) -> Vec<Problem> {
        let fix = "mend those above to see them";
        self.problems
            .take(|n| Problem::new(format!("{n} more problems"), fix))
    }

    pub fn take_remarks(&mut self) -> Vec<Remark> {
        let rest = |count| format!("{count} more are not shown");
        let warnings = self.warnings.take(|count| Remark::Warning(rest(count)));
        [warnings, self.notes.take(|count| Remark::Note(rest(count)))].concat()
    }

    fn label(&mut self, label: &str) {
        if !self.labels.iter().any(|known| known == label) {
            self.labels.push(label.to_owned());
        }
    }

    fn rule(&mut self, rule: Rule, place: Place) {
        let rule = presets::limited(rule, self.upload);
        if self.in_project && !self.overflowed {
            self.of_project.insert(rule.clone());
        }
        if self.overflowed || !self.seen.insert(rule.clone()) {
            return;
        }
        if self.rules.len() == MAX_RULES {
            self.overflowed = true;
            let problem = Problem::from(FileError::TooManyRules);
            return self.problems.push(problem.at(place));
        }
        let about = |text| format!("{place}: {rule}: {text}");
        match rule.remark() {
            Some(Remark::Warning(text)) => self.warnings.push(Remark::Warning(about(text))),
            Some(Remark::Note(text)) => self.notes.push(Remark::Note(about(text))),
            None => {}
        }
        if let Some(text) = presets::mistaken_for_one(&rule) {
            self.warnings.push(Remark::Warning(about(text)));
        }
        self.rules.push(rule);
        self.origins.push(place);
    }

    fn preset(&mut self, name: String, deny: bool, place: Place, excerpt: Option<Excerpt>) {
        if self.stack.contains(&name) {
            let cause = format!(
                "a preset includes itself: {} -> {name}",
                self.stack.join(" -> ")
            );
            let fix = "drop this entry; to extend a built-in preset, give your file another name";
            self.problems.push(Problem::new(cause, fix).at(place));
        } else if self.stack.len() == MAX_PRESET_DEPTH {
            let cause = format!("presets are nested more than {MAX_PRESET_DEPTH} deep");
            self.problems
                .push(Problem::new(cause, "name the inner ones directly").at(place));
        } else if !self.overflowed
            && self
                .expanded
                .insert((name.clone(), deny, self.in_project, self.upload))
        {
            let source = presets::find(&name, self.user_dir, &place);
            let source = source.map_err(|problem| problem.showing(excerpt));
            let source = source.transpose();
            if let Some(probe) = probes::get(&name) {
                let replaced = source.is_some() || self.pinned(&name, deny);
                if !replaced {
                    self.label(&format!("preset:{name}"));
                }
                self.learned.push(Wanted {
                    probe,
                    deny,
                    in_project: self.in_project,
                    replaced,
                    upload: self.upload,
                });
            }
            if let Some(source) = source {
                self.stack.push(name);
                self.add(source, deny);
                self.stack.pop();
            }
        }
    }

    /// Adds the project's copy of a learned preset. Returns whether that is all there is to add.
    fn pinned(&mut self, name: &str, deny: bool) -> bool {
        let Some((label, rules)) = self.pins.get(name).cloned() else {
            return false;
        };
        self.label(&label);
        for (rule, place) in rules {
            self.rule(if deny { rule.into_deny() } else { rule }, place);
        }
        // Or a project could undo the user's deny with an empty file.
        !deny || self.in_project
    }
}

/// Keeps the first `MAX_SHOWN` items, and counts the others.
struct Capped<T>(Vec<T>, usize);

impl<T> Default for Capped<T> {
    fn default() -> Self {
        Self(Vec::new(), 0)
    }
}

impl<T> Capped<T> {
    fn push(&mut self, item: T) {
        match self.0.len() < MAX_SHOWN {
            true => self.0.push(item),
            false => self.1 += 1,
        }
    }

    fn take(&mut self, summary: impl FnOnce(usize) -> T) -> Vec<T> {
        let Self(mut kept, dropped) = std::mem::take(self);
        kept.extend((dropped > 0).then(|| summary(dropped)));
        kept
    }
}

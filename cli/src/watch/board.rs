//! What there is to show: the questions, and the traffic summed up by destination.

use std::collections::HashMap;

use fence_core::rule::Rule;
use fence_core::uploads::Budget;
use fence_protocol::control::{Question, QuestionState};
use fence_protocol::event::{Code, Entry, Event, Kind};

use crate::live::lines;

/// Beyond these, the one that was used longest ago makes room.
const MAX_DESTINATIONS: usize = 2000;

/// A row, whatever its place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    Question(u64),
    Destination(Key),
}

/// A destination's refusals and its connections have a row each, so that no row changes its meaning.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub target: String,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// With the rules that a key would add.
    Refused(Vec<Rule>),
    /// Allowed, but not reached.
    Failed,
    Allowed,
}

#[derive(Default)]
pub struct Tally {
    pub program: String,
    pub count: u64,
    pub bytes: u64,
    pub note: String,
    /// Allowed from here since its last refusal.
    pub opened: bool,
    last: u64,
}

#[derive(Default)]
pub struct Board {
    pub asking: bool,
    pub questions: Vec<Question>,
    /// The fullest first.
    pub budgets: Vec<Budget>,
    pub order: Vec<Key>,
    pub tallies: HashMap<Key, Tally>,
    /// Why the run does not answer.
    pub trouble: Option<String>,
    events: u64,
}

pub fn is_waiting(question: &Question) -> bool {
    matches!(question.state, QuestionState::Waiting { .. })
}

impl Board {
    /// Those that wait come first, and among them the oldest, so a new one moves none of them.
    pub fn ask(&mut self, asking: bool, mut questions: Vec<Question>) {
        questions.sort_by_key(|question| !is_waiting(question));
        (self.asking, self.questions) = (asking, questions);
    }

    pub fn count(&mut self, event: &Entry) {
        let closes = event.kind == Kind::Close;
        let outcome = match (event.kind, &event.reason) {
            _ if event.is_noise() => return,
            _ if event.is_refusal() => Outcome::Refused(rules_that_open(event)),
            (Kind::Dns | Kind::Connect, Some(_)) => Outcome::Failed,
            (Kind::Connect | Kind::Close, _) => Outcome::Allowed,
            _ => return,
        };
        let note = match outcome {
            Outcome::Allowed => format!("by the rule {}", event.rule.as_deref().unwrap_or("?")),
            _ => lines::cause(event),
        };
        let target = lines::destination(event).unwrap_or_else(|| "(no destination)".to_owned());
        let key = Key { target, outcome };
        if !self.tallies.contains_key(&key) {
            self.make_room();
            self.order.push(key.clone());
        }
        self.events += 1;
        let tally = self.tallies.entry(key).or_default();
        tally.count += if closes { 0 } else { event.count };
        tally.bytes += event.sent.unwrap_or(0) + event.received.unwrap_or(0);
        (tally.note, tally.opened, tally.last) = (note, false, self.events);
        if let Some(program) = &event.program {
            tally.program = program.clone();
        }
    }

    /// Half at once, so that a flood of names costs little for each.
    fn make_room(&mut self) {
        if self.order.len() == MAX_DESTINATIONS {
            self.sort();
            for key in self.order.drain(MAX_DESTINATIONS / 2..) {
                self.tallies.remove(&key);
            }
        }
    }

    /// The latest first.
    pub fn sort(&mut self) {
        self.order
            .sort_by_cached_key(|key| std::cmp::Reverse(self.tallies[key].last));
    }

    pub fn opened(&mut self, key: &Key) {
        if let Some(tally) = self.tallies.get_mut(key) {
            tally.opened = true;
        }
    }

    pub fn ids(&self) -> Vec<Id> {
        let questions = self
            .questions
            .iter()
            .map(|question| Id::Question(question.id));
        questions
            .chain(self.order.iter().cloned().map(Id::Destination))
            .collect()
    }

    fn question(&self, id: u64) -> Option<&Question> {
        self.questions.iter().find(|question| question.id == id)
    }

    pub fn target<'a>(&'a self, id: &'a Id) -> &'a str {
        match id {
            Id::Question(id) => self.question(*id).map_or("", |question| &question.target),
            Id::Destination(key) => &key.target,
        }
    }

    /// What a yes adds.
    pub fn rules_for<'a>(&'a self, id: &'a Id) -> &'a [Rule] {
        match id {
            Id::Question(id) => self.question(*id).map_or(&[], |question| &question.rules),
            Id::Destination(Key {
                outcome: Outcome::Refused(rules),
                ..
            }) => rules,
            Id::Destination(_) => &[],
        }
    }
}

/// As narrow as a question's. Lifting the guard or a name check takes more than one key.
fn rules_that_open(event: &Event) -> Vec<Rule> {
    let texts = match (event.reason, &event.name, event.port, &event.suggestion) {
        // The suggestion would open every name below it too, and the sandbox chose the name.
        (Some(Code::Unlisted), Some(name), None, Some(rule)) if rule == name.as_str() => {
            vec![format!("https://{name}"), format!("http://{name}")]
        }
        (Some(Code::Unlisted | Code::Port), _, Some(_), Some(rule))
        | (Some(Code::Upload), .., Some(rule))
        | (Some(Code::Unlisted), Some(_), None, Some(rule)) => vec![rule.clone()],
        _ => Vec::new(),
    };
    texts.iter().flat_map(|text| Rule::parse(text)).collect()
}

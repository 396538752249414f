//! For `--ask`: the destinations that are held while the user decides.

use std::sync::Mutex;
use std::time::Duration;

use fence_core::rule::Rule;
use fence_core::runtime_rules::rules_to_ask;
use fence_core::uploads::Budget;
use fence_core::verdict::Refusal;
use fence_protocol::control::{Question, QuestionState};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::runtime::lock;

/// Beyond these, a destination is refused as it would be without `--ask`.
const MAX_QUESTIONS: usize = 256;
const MAX_WAITERS: usize = 512;
/// `fence watch` polls more often than this.
const WATCHED_FOR: Duration = Duration::from_secs(3);

pub struct Questions {
    ask_timeout: Option<Duration>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    open: Vec<Open>,
    watched: Option<Instant>,
    is_closed: bool,
}

struct Open {
    question: Question,
    /// The refusal that a yes would avert.
    refusal: Refusal,
    /// Its cause, if that is a budget.
    spent: Option<Budget>,
    deadline: Instant,
    /// Its drop, or a change, ends the wait.
    settled: watch::Sender<()>,
}

/// A place in the wait for one question.
pub struct Wait {
    pub is_new: bool,
    pub target: String,
    deadline: Instant,
    settled: watch::Receiver<()>,
}

impl Table {
    fn find(&mut self, id: u64) -> Option<&mut Open> {
        self.open.iter_mut().find(|open| open.question.id == id)
    }
}

impl Wait {
    pub async fn over(mut self) {
        let _ = timeout_at(self.deadline, self.settled.changed()).await;
    }
}

impl Questions {
    pub fn new(ask_timeout: Option<Duration>) -> Self {
        Self {
            ask_timeout,
            table: Mutex::default(),
        }
    }

    pub fn is_asking(&self) -> bool {
        self.ask_timeout.is_some()
    }

    /// Nothing, if the refusal stands without asking.
    pub fn ask(
        &self,
        refusal: &Refusal,
        spent: Option<&Budget>,
        program: Option<String>,
    ) -> Option<Wait> {
        let ask_timeout = self.ask_timeout?;
        let (target, rules) = match spent {
            Some(spent) => (
                format!("more uploads to {}", refusal.target()),
                vec![spent.raised()],
            ),
            None => (refusal.target(), rules_to_ask(refusal)?),
        };
        let now = Instant::now();
        let table = &mut *lock(&self.table);
        let waiters = table.open.iter().map(|open| open.settled.receiver_count());
        if table.is_closed || waiters.sum::<usize>() >= MAX_WAITERS {
            return None;
        }
        let known = table
            .open
            .iter()
            .position(|open| open.question.rules == rules);
        if known.is_none() {
            if table.open.len() == MAX_QUESTIONS {
                table
                    .open
                    .remove(table.open.iter().position(|open| open.deadline <= now)?);
            }
            table.last_id += 1;
            let question = Question {
                id: table.last_id,
                target: target.clone(),
                program,
                rules,
                state: QuestionState::Missed,
            };
            table.open.push(Open {
                question,
                refusal: refusal.clone(),
                spent: spent.cloned(),
                deadline: now + ask_timeout,
                settled: watch::Sender::new(()),
            });
        }
        let index = known.unwrap_or(table.open.len() - 1);
        let open = &mut table.open[index];
        if open.deadline <= now {
            // With nobody there, holding each retry would only slow the agent down.
            let watched = table.watched.is_some_and(|seen| now < seen + WATCHED_FOR);
            if open.question.state == QuestionState::Declined || !watched {
                return None;
            }
            open.deadline = now + ask_timeout;
        }
        Some(Wait {
            is_new: known.is_none(),
            target,
            deadline: open.deadline,
            settled: open.settled.subscribe(),
        })
    }

    pub fn list(&self) -> Vec<Question> {
        let now = Instant::now();
        let mut table = lock(&self.table);
        table.watched = Some(now);
        let current = |open: &Open| match open.deadline.checked_duration_since(now) {
            Some(left) => Question {
                state: QuestionState::Waiting {
                    seconds_left: left.as_secs(),
                },
                ..open.question.clone()
            },
            None => open.question.clone(),
        };
        table.open.iter().map(current).collect()
    }

    pub fn rules_of(&self, id: u64) -> Option<Vec<Rule>> {
        Some(lock(&self.table).find(id)?.question.rules.clone())
    }

    pub fn decline(&self, id: u64) {
        if let Some(open) = lock(&self.table).find(id) {
            (open.question.state, open.deadline) = (QuestionState::Declined, Instant::now());
            open.settled.send_replace(());
        }
    }

    /// Ends the questions that the policy has come to decide, either way.
    pub fn drop_decided(&self, is_open: impl Fn(&Refusal, Option<&Budget>) -> bool) {
        (lock(&self.table).open).retain(|open| is_open(&open.refusal, open.spent.as_ref()));
    }

    /// The sandbox has ended, so nobody need wait.
    pub fn close(&self) {
        lock(&self.table).is_closed = true;
        self.drop_decided(|_, _| false);
    }
}

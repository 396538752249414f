//! How many look-ups one rule may have under way, so that it cannot crowd out other rules.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fence_core::policy::Listed;
use fence_core::verdict::RuleText;
use tokio::sync::Semaphore;

use crate::runtime::lock;

const MAX_ASKING: usize = 128;
/// For all rules together: half of what the DNS server takes at once.
const MAX_WAITING: usize = 1024;
/// Beyond that, a rule still has this many, so a flood under others does not shut it out.
const ALWAYS: usize = 16;

#[derive(Default)]
pub struct Quotas {
    rules: Mutex<HashMap<RuleText, Arc<Semaphore>>>,
    /// Counts the tickets.
    all: Arc<()>,
}

/// A place in one rule's queue.
pub struct Ticket {
    pub turns: Arc<Semaphore>,
    _counted: Arc<()>,
}

impl Quotas {
    /// None if too many are waiting.
    pub fn queue(&self, listed: &Listed) -> Option<Ticket> {
        let mut rules = lock(&self.rules);
        let turns = (rules.entry(listed.rule().clone()))
            .or_insert_with(|| Arc::new(Semaphore::new(MAX_ASKING)));
        let has_room =
            Arc::strong_count(&self.all) <= MAX_WAITING || Arc::strong_count(turns) <= ALWAYS;
        has_room.then(|| Ticket {
            turns: turns.clone(),
            _counted: self.all.clone(),
        })
    }
}

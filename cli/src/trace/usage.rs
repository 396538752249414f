//! Who used a destination, and how much.

use std::collections::BTreeSet;

use fence_config::edit::comment;

/// For one destination.
const MAX_PROGRAMS: usize = 3;
const MAX_PROGRAM_LENGTH: usize = 24;

#[derive(Default)]
pub struct Usage {
    pub programs: Programs,
    pub connections: u64,
    /// Of those, how many never reached the server, and how many carried no byte.
    pub failed: u64,
    pub idle: u64,
    pub sent: u64,
    pub received: u64,
    /// How many names had led to the address by the first connection.
    pub names_before: usize,
}

/// A process chooses its own name, so these are cut down to what is safe in a comment.
#[derive(Clone, Default)]
pub struct Programs(BTreeSet<String>);

impl Programs {
    pub fn add(&mut self, name: Option<&String>) {
        if let Some(name) = name.filter(|_| self.0.len() < MAX_PROGRAMS) {
            let mut name = comment(name);
            name.truncate(MAX_PROGRAM_LENGTH);
            self.0.insert(name);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|name| self.add(Some(name)));
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let unsure = |names: &Self| names.0.is_empty() || names.0.len() == MAX_PROGRAMS;
        unsure(self) || unsure(other) || !self.0.is_disjoint(&other.0)
    }

    pub fn is_only(&self, name: &str) -> bool {
        self.0.iter().eq([name])
    }
}

impl std::fmt::Display for Programs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0.is_empty() {
            true => f.write_str("unknown"),
            false => f.write_str(&Vec::from_iter(self.0.iter().cloned()).join(", ")),
        }
    }
}

impl Usage {
    pub fn merge(&mut self, other: &Self) {
        self.programs.merge(&other.programs);
        grow(&mut self.connections, other.connections);
        grow(&mut self.failed, other.failed);
        grow(&mut self.idle, other.idle);
        grow(&mut self.sent, other.sent);
        grow(&mut self.received, other.received);
    }

    pub fn reached(&self) -> bool {
        self.connections > self.failed
    }

    pub fn carried_data(&self) -> bool {
        self.connections > self.failed.saturating_add(self.idle)
    }
}

pub fn grow(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

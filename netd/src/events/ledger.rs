//! Counts what was refused for want of a rule: for the summary at exit, and for
//! the status file that the sandbox can read.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

use fence_core::policy::{Net, Policy};
use fence_core::verdict::Refusal;
use fence_protocol::event::Verdict;
use fence_protocol::process_lookup::STATUS_FILE;
use fence_protocol::{Refused, Summary};
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;

use super::rate::RateLimit;

pub const MAX_DISTINCT: usize = 10_000;
const MAX_RECENT: usize = 50;
const MAX_RULES_SHOWN: usize = 1000;
/// Written before the refusal takes effect. Beyond this, at the next tick.
const WRITES_A_SECOND: u32 = 10;

pub struct Ledger {
    pub summary: Summary,
    by_line: HashMap<String, usize>,
    /// One for each of the summary's rows.
    tallies: Vec<Tally>,
    recent: VecDeque<String>,
    policy: String,
    dir: OwnedFd,
    writes: RateLimit,
    stale: bool,
}

struct Tally {
    refusal: Refusal,
    /// For A, AAAA and all else. One look-up asks for several, so the largest is the count.
    by_type: [u64; 3],
}

pub enum Seen {
    First,
    Again,
    /// There is no room to tell which.
    TooMany,
}

impl Ledger {
    pub fn new(dir: OwnedFd) -> Self {
        let writes = RateLimit::new(WRITES_A_SECOND);
        Self {
            summary: Summary::default(),
            by_line: HashMap::new(),
            tallies: Vec::new(),
            recent: VecDeque::new(),
            policy: String::new(),
            dir,
            writes,
            stale: false,
        }
    }

    /// `query` is the type of record, if a look-up was refused.
    pub fn count(
        &mut self,
        refusal: &Refusal,
        line: String,
        row: &Refused,
        query: Option<&str>,
    ) -> Seen {
        if !self.recent.contains(&line) {
            self.recent.push_front(line.clone());
            self.recent.truncate(MAX_RECENT);
            self.stale = true;
            self.publish();
        }
        let distinct = &mut self.summary.distinct;
        let kind = match query {
            Some("A") => 0,
            Some("AAAA") => 1,
            _ => 2,
        };
        if let Some(&index) = self.by_line.get(&line) {
            let (row, tally) = (&mut distinct[index], &mut self.tallies[index].by_type[kind]);
            *tally += 1;
            if *tally > row.count {
                row.count += 1;
                self.summary.total += 1;
            }
            row.since = None;
            return Seen::Again;
        }
        self.summary.total += 1;
        if distinct.len() == MAX_DISTINCT {
            return Seen::TooMany;
        }
        self.by_line.insert(line, distinct.len());
        distinct.push(row.clone());
        self.tallies.push(Tally {
            refusal: refusal.clone(),
            by_type: std::array::from_fn(|it| u64::from(it == kind)),
        });
        Seen::First
    }

    /// Marks the refusals that new rules have decided, so that the summary asks for none again.
    pub fn revise(&mut self, decide: impl Fn(&Refusal, &Refused) -> Option<Verdict>) {
        for (row, tally) in self.summary.distinct.iter_mut().zip(&self.tallies) {
            row.since = decide(&tally.refusal, row).or(row.since);
        }
    }

    pub fn show_policy(&mut self, policy: &Policy) {
        self.policy = match policy.options().net {
            _ if policy.is_tracing() => "This sandbox is being traced: every public host is open, unless a rule with ! denies it.\n",
            Net::None => "This sandbox has no network.\n",
            Net::Full => "This sandbox reaches every host, unless a rule with ! denies it.\n",
            Net::Allow => "This sandbox reaches only what these rules allow. Retrying a refusal will not help:\nask the user to run `fence allow RULE`. `fence why HOST` checks one destination.\n",
        }
        .to_owned();
        self.policy += "\nRules:\n";
        let more = policy.rules().len().saturating_sub(MAX_RULES_SHOWN);
        for rule in &policy.rules()[more..] {
            self.policy += &format!("  {rule}\n");
        }
        if more > 0 {
            self.policy += &format!("  and {more} more\n");
        }
        for host in policy.inspected() {
            let which = if policy.is_limited(host) {
                "only the requests above"
            } else {
                "every request"
            };
            self.policy += &format!("  {host} is inspected, and takes {which}\n");
        }
        self.write();
    }

    /// Returns whether that has to wait.
    pub fn publish(&mut self) -> bool {
        if self.stale && self.writes.spend() {
            self.write();
        }
        self.stale
    }

    /// A full disk leaves the last status in place. The event log reports the disk.
    fn write(&mut self) {
        const NEW: &str = ".new";
        let mut text = format!("{}\nRecent refusals, newest first:\n", self.policy);
        text.extend(self.recent.iter().map(|line| format!("  {line}\n")));
        if self.recent.is_empty() {
            text += "  none\n";
        }
        let flags = OFlag::O_WRONLY
            | OFlag::O_CREAT
            | OFlag::O_TRUNC
            | OFlag::O_NOFOLLOW
            | OFlag::O_CLOEXEC;
        let readable = Mode::from_bits_truncate(0o644);
        if let Ok(file) = openat(&self.dir, NEW, flags, readable)
            && File::from(file).write_all(text.as_bytes()).is_ok()
        {
            let _ = renameat(&self.dir, NEW, &self.dir, STATUS_FILE);
        }
        self.stale = false;
    }
}

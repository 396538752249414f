//! Counts what was refused for want of a rule: for the summary at exit, and for
//! the status file that the sandbox can read.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

use fence_core::policy::{Net, Policy};
use fence_core::verdict::Refusal;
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
    recent: VecDeque<String>,
    policy: String,
    dir: OwnedFd,
    writes: RateLimit,
    stale: bool,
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
            recent: VecDeque::new(),
            policy: String::new(),
            dir,
            writes,
            stale: false,
        }
    }

    pub fn count(&mut self, refusal: &Refusal, program: Option<String>) -> Seen {
        let line = refusal.to_string();
        self.summary.total += 1;
        if !self.recent.contains(&line) {
            self.recent.push_front(line.clone());
            self.recent.truncate(MAX_RECENT);
            self.stale = true;
            self.publish();
        }
        let distinct = &mut self.summary.distinct;
        if let Some(&index) = self.by_line.get(&line) {
            distinct[index].count += 1;
            return Seen::Again;
        } else if distinct.len() == MAX_DISTINCT {
            return Seen::TooMany;
        }
        self.by_line.insert(line, distinct.len());
        distinct.push(Refused::once(refusal, program));
        Seen::First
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

    pub fn publish(&mut self) {
        if self.stale && self.writes.spend() {
            self.write();
        }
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

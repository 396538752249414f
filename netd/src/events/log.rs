//! Appends events to the log file, within its limit.

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use fence_protocol::event::{Code, Event, Kind};

pub struct Log {
    file: File,
    pub name: &'static str,
    limit: u64,
    written: u64,
    /// The file has been full, and says so.
    has_gap: bool,
    pub lost_refusals: u64,
}

/// Why an event is not in the log of this name.
#[derive(Debug, thiserror::Error)]
pub enum LeftOut {
    #[error("{0} is nearly full; it now takes only refusals")]
    NearlyFull(&'static str),
    #[error("{0} is full; refusals are now only counted")]
    Full(&'static str),
    #[error("cannot write {0}: {1}; the policy is still enforced")]
    Failed(&'static str, std::io::Error),
}

impl Log {
    pub fn new(file: File, name: &'static str, limit: u64) -> Self {
        Self {
            file,
            name,
            limit,
            written: 0,
            has_gap: false,
            lost_refusals: 0,
        }
    }

    pub fn switch_to(&mut self, file: File) {
        (self.file, self.written, self.has_gap) = (file, 0, false);
    }

    pub fn append(&mut self, event: &Event, time: SystemTime, count: u64) -> Result<(), LeftOut> {
        let refusal = event.is_refusal();
        // The last eighth is kept for refusals.
        let (limit, full) = match refusal {
            true => (self.limit, LeftOut::Full(self.name)),
            false => (self.limit / 8 * 7, LeftOut::NearlyFull(self.name)),
        };
        let line = event.line(time, count);
        let result = if self.written + line.len() as u64 <= limit || event.is_always_kept() {
            (self.write(&line)).map_err(|error| LeftOut::Failed(self.name, error))
        } else {
            if !std::mem::replace(&mut self.has_gap, true) {
                let _ = self.write(&Event::new(Kind::Run).reason(Code::Dropped).line(time, 1));
            }
            Err(full)
        };
        if result.is_err() && refusal {
            self.lost_refusals += count;
        }
        result
    }

    fn write(&mut self, line: &[u8]) -> std::io::Result<()> {
        let taken = self.file.write(line)?;
        self.written += line.len() as u64;
        self.file.write_all(&line[taken..]).inspect_err(|_| {
            // A disk that filled part-way must not leave half a line.
            if let Ok(file) = self.file.metadata() {
                let _ = self.file.set_len(file.len().saturating_sub(taken as u64));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fence_protocol::event::Verdict;

    #[test]
    fn a_full_log_keeps_room_for_refusals_and_counts_the_rest() {
        let mut log = Log::new(tempfile::tempfile().unwrap(), "the log", 8000);
        let with = |verdict| Event {
            verdict: Some(verdict),
            ..Event::new(Kind::Dns)
        };
        let mut fill = |event: Event| {
            (0..200)
                .filter(|_| log.append(&event, SystemTime::now(), 1).is_ok())
                .count()
        };
        assert!(fill(with(Verdict::Allow)) < 200);
        let kept = fill(with(Verdict::Deny));
        assert!(kept > 0);
        assert_eq!(log.lost_refusals, 200 - kept as u64);
        assert!(log.file.metadata().unwrap().len() <= 8000);
        let added = Event::new(Kind::Policy).reason(Code::Added);
        for event in [added, Event::warning("text".into())] {
            assert!(log.append(&event, SystemTime::now(), 1).is_ok());
        }
        assert!(
            log.append(&Event::new(Kind::Run), SystemTime::now(), 1)
                .is_ok()
        );
    }
}

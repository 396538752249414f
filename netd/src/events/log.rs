//! Appends events to the log file, within its limit.

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use fence_protocol::event::{Code, Event, Kind};

/// Lines are written together up to this size, which even a pipe takes in one piece.
const MAX_WRITE: usize = libc::PIPE_BUF;

pub struct Log {
    file: File,
    pub name: &'static str,
    limit: u64,
    written: u64,
    /// The lines of the next write, and the refusals that each stands for.
    pending: Vec<(Vec<u8>, u64)>,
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
            pending: Vec::new(),
            has_gap: false,
            lost_refusals: 0,
        }
    }

    pub fn switch_to(&mut self, file: File) -> Result<(), LeftOut> {
        let flushed = self.flush();
        (self.file, self.written, self.has_gap) = (file, 0, false);
        flushed
    }

    /// The line may wait for the next `flush`.
    pub fn append(&mut self, event: &Event, time: SystemTime, count: u64) -> Result<(), LeftOut> {
        let refusals = if event.is_refusal() { count } else { 0 };
        // The last eighth is kept for refusals.
        let (limit, full) = match event.is_refusal() {
            true => (self.limit, LeftOut::Full(self.name)),
            false => (self.limit / 8 * 7, LeftOut::NearlyFull(self.name)),
        };
        let line = event.line(time, count);
        if self.written + line.len() as u64 <= limit || event.is_always_kept() {
            return self.push(line, refusals);
        }
        self.lost_refusals += refusals;
        if !std::mem::replace(&mut self.has_gap, true) {
            self.push(Event::new(Kind::Run).reason(Code::Dropped).line(time, 1), 0)?;
        }
        Err(full)
    }

    fn push(&mut self, line: Vec<u8>, refusals: u64) -> Result<(), LeftOut> {
        let held: usize = self.pending.iter().map(|it| it.0.len()).sum();
        let flushed = match held + line.len() > MAX_WRITE {
            true => self.flush(),
            false => Ok(()),
        };
        self.written += line.len() as u64;
        self.pending.push((line, refusals));
        flushed
    }

    pub fn flush(&mut self) -> Result<(), LeftOut> {
        let (lines, refusals): (Vec<_>, Vec<_>) = self.pending.drain(..).unzip();
        if lines.is_empty() || self.write(&lines.concat()).is_ok() {
            return Ok(());
        }
        // A disk that is nearly full may still have room for some.
        let mut outcome = Ok(());
        for (line, refusals) in lines.iter().zip(refusals) {
            if let Err(error) = self.write(line) {
                self.written -= line.len() as u64;
                self.lost_refusals += refusals;
                outcome = Err(LeftOut::Failed(self.name, error));
            }
        }
        outcome
    }

    fn write(&mut self, lines: &[u8]) -> std::io::Result<()> {
        let taken = self.file.write(lines)?;
        self.file.write_all(&lines[taken..]).inspect_err(|_| {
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
    fn each_refusal_of_a_write_that_fails_is_counted() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let mut log = Log::new(full, "the log", 8000);
        let refusal = Event {
            verdict: Some(Verdict::Deny),
            ..Event::new(Kind::Dns)
        };
        for (event, count) in [(&refusal, 2), (&Event::new(Kind::Dns), 7), (&refusal, 3)] {
            log.append(event, SystemTime::now(), count).unwrap();
        }
        assert!(matches!(log.flush(), Err(LeftOut::Failed(..))));
        assert_eq!((log.lost_refusals, log.written), (5, 0));
    }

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
        log.flush().unwrap();
        assert!((7000..=8000).contains(&log.file.metadata().unwrap().len()));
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

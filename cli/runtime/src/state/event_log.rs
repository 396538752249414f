//! A run's own event log, which netd writes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use fence_config::paths::shown;
use fence_protocol::MAX_LOG;
use fence_protocol::event::{Code, Event, Kind, Reader, Segments};

use crate::messages;
use crate::sys::worker::Worker;

/// Below the half of `MAX_LOG` at which netd stops writing to a file, so that it never has to.
const ROTATE_AT: u64 = MAX_LOG / 8 * 3;

/// The run's own log. The last two of its files are whole, and older ones are cut down to the
/// events that are always kept. netd cannot rotate it, since netd may not open files there.
pub struct RunLog {
    segments: Segments,
    number: u64,
    worker: Worker,
}

impl RunLog {
    /// With its first file.
    pub fn create(run_dir: &Path) -> io::Result<(Self, File)> {
        let log = Self {
            segments: Segments(run_dir.to_owned()),
            number: 0,
            worker: Worker::default(),
        };
        append_to(&log.segments.path(0)).map(|file| (log, file))
    }

    /// Returns the next file, if it is time for one. If that cannot be made, netd warns when the
    /// present one is full.
    pub fn rotate(&mut self) -> Option<File> {
        if self.segments.path(self.number).metadata().ok()?.len() < ROTATE_AT {
            return None;
        }
        let file = append_to(&self.segments.path(self.number + 1)).ok()?;
        self.number += 1;
        if let Some(number) = self.number.checked_sub(2) {
            let path = self.segments.path(number);
            self.worker.run(move || {
                if let Err(error) = cut_down(&path) {
                    let path = shown(&path);
                    messages::warn(format_args!(
                        "cannot shorten the old event log {path}: {error}"
                    ));
                }
            });
        }
        Some(file)
    }
}

impl Drop for RunLog {
    fn drop(&mut self) {
        self.worker.wait();
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o600).open(path)
}

/// The first file has the run's start, so it always stays to say that events were dropped.
fn cut_down(path: &Path) -> io::Result<()> {
    let entries = Reader::of_file(path).map_err(io::Error::other)?;
    let mut kept = Vec::new();
    for entry in entries {
        let entry = entry.map_err(io::Error::other)?;
        if entry.is_always_kept() && entry.reason != Some(Code::Dropped) {
            kept.push(entry.line);
        }
    }
    if kept.is_empty() {
        return fs::remove_file(path);
    }
    let draft = path.with_extension("new");
    let mut file = BufWriter::new(append_to(&draft)?);
    kept.iter().try_for_each(|line| writeln!(file, "{line}"))?;
    let dropped = Event::new(Kind::Run).reason(Code::Dropped);
    file.write_all(&dropped.line(path.metadata()?.modified()?, 1))?;
    file.flush().and_then(|()| fs::rename(draft, path))
}

/// For when netd has ended. If this fails too, the warnings are still printed.
pub fn add_missing_warnings(run_dir: &Path, mut warnings: BTreeSet<String>) {
    for entry in Reader::of_run(run_dir).map_while(Result::ok) {
        if let (Kind::Warning, Some(text)) = (entry.kind, &entry.detail) {
            warnings.remove(text);
        }
    }
    let Ok(mut file) = append_to(&Segments(run_dir.to_owned()).last()) else {
        return;
    };
    for text in warnings {
        let length = file.metadata().map(|it| it.len());
        if (file.write_all(&Event::warning(text).line(SystemTime::now(), 1))).is_err() {
            // A disk that filled part-way must not leave half a line.
            return drop(length.and_then(|length| file.set_len(length)));
        }
    }
}

//! The one reader of event logs. It follows a log that is still growing.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fence_core::text::printable;
use serde::Deserialize;

use super::{Event, VERSION};

/// Far above the longest line that netd writes: an answer with every address that DNS can carry.
const MAX_LINE: usize = 1 << 20;

/// One line of a log.
#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    v: u64,
    #[serde(default)]
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
    #[serde(default = "once")]
    pub count: u64,
    /// As it is stored, without its newline.
    #[serde(skip)]
    pub line: String,
}

fn once() -> u64 {
    1
}

impl std::ops::Deref for Entry {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.event
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot open the event log {}: {}", shown(.0), .1)]
    Open(PathBuf, io::Error),
    #[error("cannot read the event log {}: {}", shown(.0), .1)]
    Read(PathBuf, io::Error),
    #[error("{} has version {}, and this fence reads up to version {VERSION}\nupgrade fence", shown(.0), .1)]
    Version(PathBuf, u64),
}

fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

/// The files of a run's own log, in the run's directory: `events.jsonl`, `events.1.jsonl` and so on.
#[derive(Clone)]
pub struct Segments(pub PathBuf);

impl Segments {
    pub fn path(&self, number: u64) -> PathBuf {
        self.0.join(match number {
            0 => "events.jsonl".to_owned(),
            _ => format!("events.{number}.jsonl"),
        })
    }

    pub fn last(&self) -> PathBuf {
        self.path(self.numbers().max().unwrap_or(0))
    }

    fn numbers(&self) -> impl Iterator<Item = u64> + use<> {
        let number = |name: &str| match name.strip_prefix("events.")?.strip_suffix("jsonl")? {
            "" => Some(0),
            number => number.strip_suffix('.')?.parse().ok(),
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(move |entry| number(entry.file_name().to_str()?))
    }
}

/// Gives `None` at the end of what has been written so far, and may give more later.
#[derive(Default)]
pub struct Reader {
    /// The last two, since netd writes to one for a moment after the next is made.
    files: VecDeque<Lines>,
    /// For a run's log: where its files are, and the first number that is not yet open.
    later: Option<(Segments, u64)>,
    /// How many whole lines were not events, and were skipped.
    pub damaged: u64,
    skips_traffic: bool,
}

struct Lines {
    input: BufReader<File>,
    path: PathBuf,
    pending: Vec<u8>,
    /// The line being read has passed `MAX_LINE`.
    overlong: bool,
}

impl Reader {
    pub fn of_file(path: &Path) -> Result<Self, ReadError> {
        let mut reader = Self::default();
        reader.files.push_back(Lines::open(path.to_owned())?);
        Ok(reader)
    }

    /// `dir` is the run's directory, which need not have a log yet.
    pub fn of_run(dir: &Path) -> Self {
        Self {
            later: Some((Segments(dir.to_owned()), 0)),
            ..Self::default()
        }
    }

    /// Passes over the events that have a verdict, which are nearly all, without parsing them.
    pub fn without_traffic(mut self) -> Self {
        self.skips_traffic = true;
        self
    }

    /// Whether the log ends, for now, in the middle of a line.
    pub fn is_torn(&self) -> bool {
        (self.files.iter()).any(|it| it.overlong || !it.pending.trim_ascii().is_empty())
    }

    fn read(&mut self) -> Result<Option<Entry>, ReadError> {
        loop {
            for file in &mut self.files {
                if let Some(entry) = file.next_entry(&mut self.damaged, self.skips_traffic)? {
                    return Ok(Some(entry));
                }
            }
            let Some((segments, next)) = &mut self.later else {
                return Ok(None);
            };
            let Some(number) = segments.numbers().filter(|it| it >= next).min() else {
                return Ok(None);
            };
            *next = number.saturating_add(1);
            match Lines::open(segments.path(number)) {
                // It was rotated away just now.
                Err(ReadError::Open(_, error)) if error.kind() == io::ErrorKind::NotFound => {}
                file => self.files.push_back(file?),
            }
            if self.files.len() > 2 {
                self.files.pop_front();
            }
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Entry, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

impl Lines {
    /// Takes only a regular file, since a FIFO would hang the reader.
    fn open(path: PathBuf) -> Result<Self, ReadError> {
        let mut options = File::options();
        options.read(true).custom_flags(nix::libc::O_NONBLOCK);
        let regular = |file: File| match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        };
        match options.open(&path).and_then(regular) {
            Err(error) => Err(ReadError::Open(path, error)),
            Ok(file) => Ok(Self {
                input: BufReader::new(file),
                path,
                pending: Vec::new(),
                overlong: false,
            }),
        }
    }

    fn next_entry(
        &mut self,
        damaged: &mut u64,
        skips_traffic: bool,
    ) -> Result<Option<Entry>, ReadError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        loop {
            let line = self.whole_line(damaged);
            let Some(line) = line.map_err(|it| ReadError::Read(self.path.clone(), it))? else {
                return Ok(None);
            };
            let Ok(line) = fence_core::encoding::decode(&line) else {
                *damaged += 1;
                continue;
            };
            let line = line.trim();
            // Within a string, these quotes would be escaped.
            if skips_traffic && line.contains(r#""verdict":"#) {
                continue;
            }
            let version = match serde_json::from_str::<Entry>(line) {
                Ok(entry) if entry.v == VERSION => {
                    let line = line.to_owned();
                    return Ok(Some(Entry { line, ..entry }));
                }
                // A later format need not fit this one's fields.
                _ => serde_json::from_str(line).map_or(0, |Versioned { v }| v),
            };
            if version > VERSION {
                return Err(ReadError::Version(self.path.clone(), version));
            }
            *damaged += u64::from(!line.is_empty());
        }
    }

    fn whole_line(&mut self, damaged: &mut u64) -> io::Result<Option<Vec<u8>>> {
        // An unfinished line is read afresh: netd takes one back when the disk fills part-way.
        if !self.overlong {
            self.input.seek_relative(-(self.pending.len() as i64))?;
            self.pending.clear();
        }
        loop {
            let room = (MAX_LINE - self.pending.len()) as u64;
            (self.input.by_ref().take(room)).read_until(b'\n', &mut self.pending)?;
            if self.pending.ends_with(b"\n") {
                let line = std::mem::take(&mut self.pending);
                if !std::mem::take(&mut self.overlong) {
                    return Ok(Some(line));
                }
                *damaged += 1;
            } else if self.pending.len() == MAX_LINE {
                self.pending.clear();
                self.overlong = true;
            } else {
                return Ok(None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::Kind;
    use super::*;

    fn append(path: &Path, text: &str) {
        let mut file = File::options().append(true).create(true).open(path);
        file.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn counts(reader: &mut Reader) -> Vec<u64> {
        reader.map(|entry| entry.unwrap().count).collect()
    }

    fn event(count: u64) -> String {
        format!("{{\"v\":1,\"kind\":\"dns\",\"count\":{count}}}\n")
    }

    #[test]
    fn what_is_unknown_is_passed_over_and_what_is_damaged_is_counted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!(
            "{{\"v\":1,\"kind\":\"novel\",\"reason\":\"new\",\"x\":[1]}}\r\n\nnot json\n{}\n\
             {{\"v\":1,\"kind\":\"dns\",\"name\":\"a b\"}}\n{}",
            "x".repeat(2 * MAX_LINE),
            event(3)
        );
        append(file.path(), &text);
        let mut reader = Reader::of_file(file.path()).unwrap();
        let entries = reader.by_ref().map(Result::unwrap);
        let entries: Vec<_> = entries.map(|entry| (entry.kind, entry.count)).collect();
        assert_eq!(entries, [(Kind::Unknown, 1), (Kind::Dns, 3)]);
        assert_eq!((reader.damaged, reader.is_torn()), (3, false));
    }

    #[test]
    fn a_torn_line_is_read_once_it_is_finished_or_replaced() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut reader = Reader::of_file(file.path()).unwrap();
        append(file.path(), "{\"v\":1,\"ti");
        assert!(reader.next().is_none() && reader.is_torn());
        file.as_file().set_len(0).unwrap();
        append(file.path(), "{\"v\":1,\"ki");
        assert!(reader.next().is_none());
        append(file.path(), "nd\":\"run\"}\n");
        assert_eq!(reader.next().unwrap().unwrap().kind, Kind::Run);
    }

    #[test]
    fn a_higher_version_is_an_error_whatever_its_fields() {
        let file = tempfile::NamedTempFile::new().unwrap();
        append(file.path(), "{\"v\":2,\"kind\":7}\n");
        let first = Reader::of_file(file.path()).unwrap().next().unwrap();
        assert!(matches!(first, Err(ReadError::Version(_, 2))));
    }

    #[test]
    fn a_runs_files_are_followed_in_the_order_of_their_numbers() {
        let dir = tempfile::tempdir().unwrap();
        let segments = Segments(dir.path().to_owned());
        let mut reader = Reader::of_run(dir.path());
        assert!(reader.next().is_none());
        for number in [0, 9, 10] {
            append(&segments.path(number), &event(number));
        }
        assert_eq!(counts(&mut reader), [0, 9, 10]);
        append(&segments.path(11), &event(12));
        append(&segments.path(10), &event(11));
        assert_eq!(counts(&mut reader), [11, 12]);
    }
}

//! A detached run's output, as `output.0.log`, `output.1.log` and so on. Only the last two stay.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub const FILE_BYTES: u64 = 16 << 20;

fn path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("output.{number}.log"))
}

pub struct Writer {
    dir: PathBuf,
    number: u64,
    file: File,
    written: u64,
}

impl Writer {
    pub fn create(run_dir: &Path) -> io::Result<Self> {
        Self::numbered(run_dir.to_owned(), 0)
    }

    fn numbered(dir: PathBuf, number: u64) -> io::Result<Self> {
        let mut options = File::options();
        let file = (options.append(true).create(true).mode(0o600)).open(path(&dir, number))?;
        Ok(Self {
            dir,
            number,
            file,
            written: 0,
        })
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written == FILE_BYTES {
            // First, so that there are never three.
            let _ = (self.number.checked_sub(1)).map(|old| fs::remove_file(path(&self.dir, old)));
            *self = Self::numbered(self.dir.clone(), self.number + 1)?;
        }
        let room = bytes.len().min((FILE_BYTES - self.written) as usize);
        let length = self.file.write(&bytes[..room])?;
        self.written += length as u64;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads nothing at the end of what has been written so far, and may read more later.
pub struct Reader {
    dir: PathBuf,
    file: Option<File>,
    next: u64,
    /// How many bytes were removed before they could be read.
    pub missed: u64,
}

impl Reader {
    pub fn of_run(run_dir: &Path) -> Self {
        Self {
            dir: run_dir.to_owned(),
            file: None,
            next: 0,
            missed: 0,
        }
    }

    fn later_file(&self) -> io::Result<Option<u64>> {
        let number = |name: &str| {
            name.strip_prefix("output.")?
                .strip_suffix(".log")?
                .parse()
                .ok()
        };
        let entries = fs::read_dir(&self.dir)?.flatten();
        let numbers = entries.filter_map(|entry| number(entry.file_name().to_str()?));
        Ok(numbers.filter(|&number| number >= self.next).min())
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // Before the read: a file is complete once there is a later one.
            let later = self.later_file()?;
            let length = self.file.as_mut().map_or(Ok(0), |file| file.read(buffer))?;
            let Some(number) = later.filter(|_| length == 0) else {
                return Ok(length);
            };
            match File::open(path(&self.dir, number)) {
                // It was removed just now.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    self.missed += (number + 1 - self.next) * FILE_BYTES;
                }
                file => {
                    self.file = Some(file?);
                    self.missed += (number - self.next) * FILE_BYTES;
                }
            }
            self.next = number + 1;
        }
    }
}

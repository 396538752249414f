//! The contents of many files, kept end to end in one. That costs no inode and no hash for each.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use ring::digest::{Algorithm, Context};
use serde::{Deserialize, Serialize};

use crate::path::RelPath;
use crate::tree::{Kind, Stat, Tree};

/// A larger file is copied by the kernel, and starts at a block so that it can be a reflink.
pub const SMALL_FILE: u64 = 64 << 10;
const BLOCK: u64 = 4096;

/// A file, a link or a directory. Its bytes, or its target, are in some `Contents`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub mode: u32,
    pub len: u64,
    offset: u64,
}

impl Entry {
    pub(crate) fn empty(kind: Kind, mode: u32) -> Self {
        Self {
            kind,
            mode,
            len: 0,
            offset: 0,
        }
    }

    pub(crate) fn with_mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    pub fn is_executable(&self) -> bool {
        self.kind == Kind::File && self.mode & 0o100 != 0
    }

    /// All that git keeps of its kind and permissions.
    pub fn git_mode(&self) -> &'static str {
        match self.kind {
            Kind::File if self.is_executable() => "100755",
            Kind::File => "100644",
            Kind::Link => "120000",
            Kind::Dir => "040000",
            Kind::Special => "000000",
        }
    }
}

/// Whoever may read the file may then run it, or nobody may.
pub fn with_executable(mode: u32, executable: bool) -> u32 {
    match executable {
        _ if executable == (mode & 0o100 != 0) => mode,
        true => mode | 0o100 | (mode & 0o044) >> 2,
        false => mode & !0o111,
    }
}

pub struct Contents {
    file: File,
    end: u64,
}

impl Contents {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = (options.read(true).write(true).create(true).mode(0o600)).open(path)?;
        let end = file.metadata()?.len();
        Ok(Self { file, end })
    }

    pub fn len(&self) -> u64 {
        self.end
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    pub fn add_bytes(&mut self, kind: Kind, mode: u32, bytes: &[u8]) -> io::Result<Entry> {
        self.file.write_all_at(bytes, self.end)?;
        Ok(self.added(kind, mode, bytes.len() as u64))
    }

    /// Takes `source` to its end.
    pub fn add(
        &mut self,
        kind: Kind,
        mode: u32,
        mut source: io::Take<impl Read>,
    ) -> io::Result<Entry> {
        if source.limit() > SMALL_FILE {
            self.end = self.end.next_multiple_of(BLOCK);
        }
        self.file.seek(SeekFrom::Start(self.end))?;
        let len = io::copy(&mut source, &mut self.file)?;
        Ok(self.added(kind, mode, len))
    }

    /// Takes no more of a file than `stat` says, however it has grown.
    pub fn add_from(&mut self, tree: &Tree, path: &RelPath, stat: &Stat) -> io::Result<Entry> {
        match stat.kind {
            Kind::File => self.add(stat.kind, stat.mode, tree.open(path)?.0.take(stat.len)),
            Kind::Link => self.add_bytes(stat.kind, stat.mode, &tree.read_link(path)?),
            kind => Ok(Entry::empty(kind, stat.mode)),
        }
    }

    fn added(&mut self, kind: Kind, mode: u32, len: u64) -> Entry {
        let offset = self.end;
        self.end += len;
        Entry {
            kind,
            mode,
            len,
            offset,
        }
    }

    pub fn get(&self, entry: Entry) -> Held<'_> {
        let file = &self.file;
        Held { file, entry }
    }
}

/// An entry with its bytes.
#[derive(Clone, Copy)]
pub struct Held<'a> {
    file: &'a File,
    pub entry: Entry,
}

/// Each read shortens the entry, so read a copy.
impl Read for Held<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.entry.len.min(buffer.len() as u64) as usize;
        (self.file).read_exact_at(&mut buffer[..wanted], self.entry.offset)?;
        self.entry.offset += wanted as u64;
        self.entry.len -= wanted as u64;
        Ok(wanted)
    }
}

impl Held<'_> {
    pub fn bytes(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes)
    }

    pub fn copy_to(self, other: &mut Contents) -> io::Result<Entry> {
        other.add(self.entry.kind, self.entry.mode, self.take(self.entry.len))
    }

    pub fn has_bytes_of(self, other: Self) -> io::Result<bool> {
        Ok(self.entry.len == other.entry.len && self.is_start_of(other)?)
    }

    /// Whether git would see no difference.
    pub fn is_like(self, other: Self) -> io::Result<bool> {
        Ok(self.entry.git_mode() == other.entry.git_mode() && self.has_bytes_of(other)?)
    }

    /// The same, for what `stat` found in a tree.
    pub fn is_at(self, tree: &Tree, path: &RelPath, stat: &Stat) -> io::Result<bool> {
        Ok(match stat.kind {
            kind if Entry::empty(kind, stat.mode).git_mode() != self.entry.git_mode() => false,
            Kind::File => stat.len == self.entry.len && self.is_start_of(tree.open(path)?.0)?,
            Kind::Link => tree.read_link(path)? == self.bytes()?,
            Kind::Dir | Kind::Special => true,
        })
    }

    fn is_start_of(mut self, mut other: impl Read) -> io::Result<bool> {
        let size = self.entry.len.min(SMALL_FILE) as usize;
        let (mut ours, mut theirs) = (vec![0; size], vec![0; size]);
        while let count @ 1.. = self.read(&mut ours)? {
            match other.read_exact(&mut theirs[..count]) {
                Ok(()) if ours[..count] == theirs[..count] => {}
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// The name that git gives these bytes.
    pub fn object_id(mut self, algorithm: &'static Algorithm) -> io::Result<String> {
        let mut hash = Context::new(algorithm);
        hash.update(format!("blob {}\0", self.entry.len).as_bytes());
        let mut buffer = vec![0; self.entry.len.min(SMALL_FILE) as usize];
        while let count @ 1.. = self.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        Ok(data_encoding::HEXLOWER.encode(hash.finish().as_ref()))
    }
}

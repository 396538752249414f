//! A snapshot as git's patch. The two sides become two commits in a repository that fence makes.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use fence_config::failure::Failure;

use super::{Change, Commits, Snapshot};
use crate::contents::{Contents, Entry};
use crate::git::{Git, quoted};
use crate::tree::{Kind, cannot};

#[derive(Clone, Copy)]
pub enum Format {
    /// With all that `git apply` needs.
    Exact,
    /// Only says that a binary file differs.
    Readable,
    Stat,
}

impl Format {
    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Exact => &["--binary"],
            Self::Readable => &["--patch"],
            Self::Stat => &["--stat=80", "--summary"],
        }
    }
}

impl Snapshot<'_> {
    /// The output may hold any bytes. There is none if no file has changed.
    pub fn patch(&self, format: Format) -> Result<Option<File>, Failure> {
        if self.files().next().is_none() {
            return Ok(None);
        }
        // A binary patch applies only in a repository with its kind of id.
        let first = self.copy.about.repositories.first();
        let is_sha256 = first
            .and_then(|it| it.start.head.as_ref())
            .is_some_and(|it| it.len() == 64);
        let git = Git::create(self.scratch.path().join("patch"), is_sha256)?;
        let stream = git.input(b"")?;
        let write = || {
            let mut stream = BufWriter::new(&stream);
            self.write_side(&mut stream, "old", &self.old, |it| it.old)?;
            self.write_side(&mut stream, "new", &self.new, |it| it.new)?;
            stream.flush()
        };
        write().map_err(cannot("write to", &git.dir))?;
        git.run(&["fast-import", "--quiet"], Some(&stream))?;
        // `git apply` stumbles on a rename beside a path that changes its kind.
        let changes_kind = |it: &Change| {
            it.old
                .zip(it.new)
                .is_some_and(|(old, new)| old.kind != new.kind)
        };
        let renames = match format {
            Format::Exact if self.changes.iter().any(changes_kind) => "--no-renames",
            _ => "-M",
        };
        let words = [
            &["diff-tree", "-r", renames],
            format.flags(),
            &["old", "new", "--"],
        ];
        git.run(&words.concat(), None).map(Some)
    }

    fn write_side(
        &self,
        stream: &mut impl Write,
        branch: &str,
        contents: &Contents,
        side: fn(&Change) -> Option<Entry>,
    ) -> io::Result<()> {
        write!(
            stream,
            "commit refs/heads/{branch}\ncommitter fence <> 0 +0000\ndata 0\n"
        )?;
        for change in &self.changes {
            if let Some(entry) = side(change).filter(|it| it.kind != Kind::Dir) {
                let (mode, path) = (entry.git_mode(), quoted(change.path.bytes()));
                write!(stream, "M {mode} inline {path}\ndata {}\n", entry.len)?;
                io::copy(&mut contents.get(entry), stream)?;
            }
        }
        stream.write_all(b"\n")
    }
}

impl Commits {
    /// Each commit with its own changes, the oldest first. The output may hold any bytes.
    pub fn log(&self, format: Format) -> Result<File, Failure> {
        let range = Vec::from_iter(self.range.iter().map(String::as_str));
        let words = [
            &["log", "--reverse", "--root", "-m", "-M"],
            format.flags(),
            &range,
            &["--"],
        ];
        self.checked.run(&words.concat(), None)
    }
}

//! Lists what could make a program on the host run a command. No mount can protect these
//! files: git and editors replace them in order to change them, and most do not exist yet.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{autorun, untrusted};
use crate::sys::files::sha256;
use crate::sys::stamp::Stamp;

/// Stands for every entry of a directory, among the paths that an audit has read.
pub const ANY_ENTRY: &str = "*";
/// Entries looked at in one directory tree.
pub const MAX_LISTED: usize = 32_768;
/// husky writes every file here again at each `npm install`.
pub const HUSKYS_HOOKS: &str = ".husky/_";
/// Read by one audit. Further files are compared by their times.
const MAX_HASHED: u64 = 256 << 10;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A git directory, or a `.git` that leads to one.
    Repository(PathBuf),
    /// All the settings that git uses in this directory, the user's included.
    GitSettings(PathBuf),
    /// The first name of a path in `autorun.txt`, such as `.vscode`.
    Autorun(PathBuf),
}

impl Subject {
    pub fn path(&self) -> &Path {
        let (Self::Repository(path) | Self::GitSettings(path) | Self::Autorun(path)) = self;
        path
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub file: PathBuf,
    /// Follows the file's name in a sentence.
    pub what: String,
    /// Tells one from the next. It is never shown, since a value may be a secret.
    pub detail: Detail,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    None,
    Value(Vec<u8>),
    /// A value that says where git fetches or pushes, so that its removal matters too.
    Destination(Vec<u8>),
    File(Stamp),
}

impl Finding {
    pub fn git(file: &Path, what: &str) -> Self {
        let advice =
            "git may run commands by it, so check it before you run git outside the sandbox";
        Self {
            file: file.to_owned(),
            what: format!("{what}; {advice}"),
            detail: Detail::None,
        }
    }

    /// The `what` of a file in `autorun.txt`.
    pub fn autorun(reason: &str) -> String {
        format!(
            "is new or has changed; {reason}, so check it before you use this project outside the sandbox"
        )
    }

    pub fn is_destination(&self) -> bool {
        matches!(self.detail, Detail::Destination(_))
    }
}

#[derive(Default)]
pub struct Audit {
    pub findings: BTreeSet<Finding>,
    /// The findings hold for as long as these paths are unchanged.
    pub read: BTreeSet<PathBuf>,
    hashed: u64,
}

impl Audit {
    pub fn of(subject: &Subject) -> Self {
        let mut audit = Self::default();
        match subject {
            Subject::Repository(entry) => audit.repository(entry),
            Subject::GitSettings(dir) => audit.git_settings(dir),
            Subject::Autorun(first) => audit.autorun(first),
        }
        audit
    }

    /// Whether a destination is now not set at all.
    pub fn has_lost(&self, old: &Finding) -> bool {
        let first = Finding {
            detail: Detail::None,
            ..old.clone()
        };
        let next = self.findings.range(first..).next();
        old.is_destination() && next.is_none_or(|it| (&it.file, &it.what) != (&old.file, &old.what))
    }

    fn autorun(&mut self, first: &Path) {
        let names = first.file_name().filter(|_| first.exists());
        for path in names.into_iter().flat_map(autorun::starting_with) {
            let what = Finding::autorun(autorun::reason(path.as_ref()).unwrap_or_default());
            for file in self.files(&first.with_file_name(path)) {
                self.contents(file, what.clone());
            }
        }
    }

    /// A finding that stays the same if the file is only written again.
    pub fn contents(&mut self, file: PathBuf, what: String) {
        let found = file.symlink_metadata().ok();
        let small = found.filter(|it| it.len() <= MAX_HASHED.saturating_sub(self.hashed));
        let is_huskys = file.parent().is_some_and(|it| it.ends_with(HUSKYS_HOOKS));
        let detail = match small.and_then(|it| Some((it.mode(), untrusted::read(&file).ok()?))) {
            // It is being written, and so far runs nothing.
            Some((_, bytes)) if bytes.is_empty() && is_huskys => return,
            Some((mode, bytes)) => {
                self.hashed += bytes.len() as u64;
                Detail::Value(format!("{mode} {}", sha256(&bytes)).into_bytes())
            }
            None => Detail::File(Stamp::of(&file)),
        };
        self.findings.insert(Finding { file, what, detail });
    }

    /// The file at `top`, or those below it.
    pub fn files(&mut self, top: &Path) -> Vec<PathBuf> {
        let (mut files, mut ahead, mut budget) = (Vec::new(), vec![top.to_owned()], MAX_LISTED);
        while let Some(path) = ahead.pop() {
            // Below the top, a link to a directory stands for itself.
            if path.is_dir() && (path == top || !path.is_symlink()) {
                ahead.extend(self.list(&path, &mut budget));
            } else if self.note(&path).exists() {
                files.push(path);
            }
        }
        files
    }

    pub fn list(&mut self, dir: &Path, budget: &mut usize) -> Vec<PathBuf> {
        self.read.insert(dir.join(ANY_ENTRY));
        let mut entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let paths: Vec<_> = entries.by_ref().take(*budget).map(|it| it.path()).collect();
        *budget -= paths.len();
        if entries.next().is_some() {
            let (what, detail) = (
                "has too many entries to check".into(),
                Detail::File(Stamp::of(dir)),
            );
            self.findings.insert(Finding {
                file: dir.into(),
                what,
                detail,
            });
        }
        paths
    }

    pub fn note(&mut self, path: &Path) -> Stamp {
        self.read.insert(path.to_owned());
        Stamp::of(path)
    }
}

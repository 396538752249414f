//! git's ignore rules, followed down a walk. They only ever keep a file from coming back, so it is
//! safe to take them from the copy.

use std::rc::Rc;

use gix_glob::Pattern;
use gix_glob::pattern::Case;
use gix_glob::wildmatch::Mode;
use serde::{Deserialize, Serialize};

use crate::path::RelPath;
use crate::tree::{Kind, Stat, Tree};

/// No more of a file is read.
pub const MAX_FILE: u64 = 256 << 10;
pub const FILE: &str = ".gitignore";

/// Rules from outside the tree, such as info/exclude, as they were at the start.
#[derive(Clone, Serialize, Deserialize)]
pub struct Excludes {
    /// The path from the directory that they are relative to, down to the one where the walk meets them.
    pub prefix: RelPath,
    pub text: Vec<u8>,
}

/// The rules that hold in one directory, the weakest first.
#[derive(Clone, Default)]
pub struct Ignore {
    lists: Vec<Rc<List>>,
    /// The directory is itself ignored, and is entered only for its tracked files.
    everything: bool,
}

struct List {
    dir: RelPath,
    prefix: RelPath,
    patterns: Vec<Pattern>,
}

impl Ignore {
    /// For the top of a repository, where no rule of an outer one holds.
    pub fn new(dir: &RelPath, excludes: &[Excludes]) -> Self {
        let mut ignore = Self::default();
        (excludes.iter()).for_each(|it| ignore.add(dir, it.prefix.clone(), &it.text));
        ignore
    }

    /// Adds the directory's own file, if it is among its entries.
    pub fn read(&mut self, tree: &Tree, dir: &RelPath, entries: &[(RelPath, Stat)]) {
        let file = dir.join(FILE);
        if entries.iter().any(|(path, _)| *path == file) {
            let text = tree.read(&file, MAX_FILE).unwrap_or_default();
            self.add(dir, RelPath::default(), &text);
        }
    }

    fn add(&mut self, dir: &RelPath, prefix: RelPath, text: &[u8]) {
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
        let lines = text.split(|byte| *byte == b'\n').map(trim);
        let patterns = lines.filter(|line| !line.starts_with(b"#"));
        let patterns = patterns.filter_map(Pattern::from_bytes).collect();
        let dir = dir.clone();
        self.lists.push(Rc::new(List {
            dir,
            prefix,
            patterns,
        }));
    }

    pub fn covers(&self, path: &RelPath, kind: Kind) -> bool {
        let verdict = |list: &Rc<List>| {
            let rest = &path.bytes()[list.dir.bytes().len() + usize::from(!list.dir.is_top())..];
            let path = list.prefix.join(rest);
            let name_at = Some(path.bytes().len() - path.name().len()).filter(|at| *at > 0);
            let (path, is_dir) = (path.bytes().into(), Some(kind == Kind::Dir));
            let mode = Mode::NO_MATCH_SLASH_LITERAL;
            (list.patterns.iter())
                .rfind(|it| {
                    it.matches_repo_relative_path(path, name_at, is_dir, Case::Sensitive, mode)
                })
                .map(|it| !it.is_negative())
        };
        self.everything || self.lists.iter().rev().find_map(verdict) == Some(true)
    }

    pub fn inside(&self, dir: &RelPath) -> Self {
        Self {
            everything: self.covers(dir, Kind::Dir),
            lists: self.lists.clone(),
        }
    }
}

fn trim(line: &[u8]) -> &[u8] {
    let mut line = line.strip_suffix(b"\r").unwrap_or(line);
    while line.ends_with(b" ") && !line.ends_with(b"\\ ") {
        line = &line[..line.len() - 1];
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_mean_what_they_do_to_git() {
        let (prefix, text) = (
            RelPath::new("app"),
            b"/app/sub/x\n*.log \r\n#c\nout/".to_vec(),
        );
        let mut ignore = Ignore::new(&RelPath::default(), &[Excludes { prefix, text }]);
        ignore.add(&RelPath::new("sub"), RelPath::default(), b"!keep.log\n/top");
        let covers = |path: &str, kind| ignore.covers(&RelPath::new(path), kind);
        for path in ["sub/x", "sub/a.log", "sub/top"] {
            assert!(covers(path, Kind::File), "{path}");
        }
        for path in ["sub/keep.log", "sub/deep/top", "sub/#c", "sub/out"] {
            assert!(!covers(path, Kind::File), "{path}");
        }
        let out = RelPath::new("sub/out");
        assert!(
            ignore
                .inside(&out)
                .covers(&out.join("keep.log"), Kind::File)
        );
    }
}

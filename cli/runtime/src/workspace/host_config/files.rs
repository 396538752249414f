//! Finds and reads the user's files for an agent, by no link that could lead to a secret.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fence_config::paths::{self, Route};
use fence_config::trust::once_writable_around;

use crate::workspace::untrusted;

/// For one skill, or one folder. They are copied at each start.
const MAX_ENTRIES: usize = 2_000;
const MAX_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 16;

/// Each error is a clause about the path.
pub type Why = &'static str;

pub struct Finder<'a> {
    /// The agent's folder, with its credentials and history.
    pub folder: PathBuf,
    /// The parts of it that are brought.
    pub brought: Vec<PathBuf>,
    pub is_secret: &'a dyn Fn(&Path) -> bool,
}

/// A file, or a folder's files.
#[derive(Default)]
pub struct Tree {
    /// Each one's path below the top, and its real path.
    pub files: Vec<(PathBuf, PathBuf)>,
    pub left: Vec<(PathBuf, Why)>,
    pub has_hidden_files: bool,
    pub bytes: u64,
    entries: usize,
}

/// Where a path leads. Dotfile managers leave links, so those that only the user could have made are followed.
pub fn real(path: &Path) -> Result<PathBuf, Why> {
    let route = Route::to(path).map_err(|_| "its links form a loop")?;
    let is_planted = |at| once_writable_around(at).is_some();
    if route.link_places().any(is_planted) {
        return Err("a sandbox could have made that link");
    }
    Ok(route.end)
}

pub fn read(real: &Path) -> Result<Vec<u8>, Why> {
    untrusted::read(real).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => "it is too large",
        _ => "it cannot be read as a plain file",
    })
}

pub fn is_executable(real: &Path) -> bool {
    (real.symlink_metadata()).is_ok_and(|it| it.permissions().mode() & 0o100 != 0)
}

/// In order, and one more than the limit if there are too many.
pub fn names(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let names = entries
        .take(MAX_ENTRIES + 1)
        .map(|it| it.file_name().into());
    let mut names: Vec<PathBuf> = names.collect();
    names.sort();
    names
}

pub fn is_hidden(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(b".")
}

impl Finder<'_> {
    pub fn tree(&self, path: &Path) -> Result<Tree, Why> {
        let top = self.follow(path, None)?;
        // The whole folder of skills may be a stranger's repository too.
        let is_link_to_skill =
            path.parent().is_some_and(|it| it.ends_with("skills")) && path.is_symlink();
        if is_link_to_skill && !top.join("SKILL.md").is_file() {
            return Err("that link leads to no skill");
        }
        let mut tree = Tree::default();
        self.walk(&top, top.clone(), PathBuf::new(), &mut tree)?;
        Ok(tree)
    }

    /// A skill is often a stranger's repository, so a link below `top` may bring no more than instructions.
    fn follow(&self, path: &Path, top: Option<&Path>) -> Result<PathBuf, Why> {
        let end = real(path)?;
        let is_text = end.extension().is_some_and(|it| it == "md") && end.is_file();
        let is_beside_folder = end.parent() == Some(&self.folder) && is_text;
        let is_brought = is_beside_folder || self.brought.iter().any(|it| end.starts_with(it));
        if (self.is_secret)(&end)
            || paths::holds_home(&end)
            || self.folder.starts_with(&end)
            || end.starts_with(&self.folder) && !is_brought
        {
            return Err("it is private, or leads to private files");
        }
        match top {
            Some(top) if !(end.starts_with(top) || is_brought || is_text) => {
                Err("that link leads out of its folder")
            }
            _ => Ok(end),
        }
    }

    fn walk(&self, top: &Path, real: PathBuf, below: PathBuf, tree: &mut Tree) -> Result<(), Why> {
        let found = real.symlink_metadata();
        tree.bytes += found.as_ref().map_or(0, fs::Metadata::len);
        if tree.bytes > MAX_BYTES || below.iter().count() > MAX_DEPTH {
            return Err("it is too large");
        }
        if !found.is_ok_and(|it| it.is_dir()) {
            tree.files.push((below, real));
            return Ok(());
        }
        for name in names(&real) {
            tree.entries += 1;
            if tree.entries > MAX_ENTRIES {
                return Err("it is too large");
            }
            // Such as `.env`, and `.git` with a token in a remote's address.
            if is_hidden(&name) {
                tree.has_hidden_files = true;
                continue;
            }
            match self.follow(&real.join(&name), Some(top)) {
                Ok(next) => self.walk(top, next, below.join(name), tree)?,
                Err(why) => tree.left.push((below.join(name), why)),
            }
        }
        Ok(())
    }
}

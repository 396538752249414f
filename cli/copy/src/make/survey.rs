//! The list of all that goes into a copy.

use super::Located;
use crate::path::RelPath;
use crate::store::About;
use crate::tree::{Stat, Tree};

pub struct Item {
    pub path: RelPath,
    pub stat: Stat,
    pub comes_back: bool,
    /// An index into `origins`.
    pub origin: usize,
}

#[derive(Default)]
pub struct Survey {
    /// A directory comes before its contents.
    pub items: Vec<Item>,
    pub about: About,
    /// For each in `about`: where it is, and which of its tracked files are absent.
    pub repositories: Vec<(Located, Vec<RelPath>)>,
    pub unreadable: Vec<RelPath>,
    /// Directories of the host, each with its place in the copy. The first is the workspace.
    pub origins: Vec<(Tree, RelPath)>,
    /// Each `.git` that leads to no repository that may be copied.
    pub strays: Vec<RelPath>,
}

impl Survey {
    /// Where an item is read from.
    pub fn origin(&self, item: &Item) -> (&Tree, RelPath) {
        let (tree, place) = &self.origins[item.origin];
        (tree, rest_of(&item.path, place))
    }

    pub fn warnings(&self) -> Vec<String> {
        let about = |paths: &[RelPath], what: &str| match paths {
            [] => None,
            [only] => Some(format!("{only} is not in the copy: it {what}")),
            [first, rest @ ..] => Some(format!(
                "{first} and {} more are not in the copy: each {what}",
                rest.len()
            )),
        };
        let stray = "does not lead to a repository that names its directory";
        let lines = [
            about(&self.unreadable, "cannot be read"),
            about(&self.strays, stray),
        ];
        lines.into_iter().flatten().collect()
    }
}

pub fn rest_of(path: &RelPath, dir: &RelPath) -> RelPath {
    let rest = &path.bytes()[dir.bytes().len()..];
    RelPath::new(rest.strip_prefix(b"/").unwrap_or(rest))
}

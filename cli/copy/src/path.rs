//! A path below the top of a workspace, as git spells it.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Any bytes, with `/` between the names. The top is empty, and a directory sorts before its contents.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RelPath(Vec<u8>);

impl RelPath {
    /// None if `path` is not `top` or below it. Neither may have `..` in it.
    pub fn below(top: &Path, path: &Path) -> Option<Self> {
        let names = path.strip_prefix(top).ok()?.iter();
        Some(names.fold(Self::default(), |path, name| path.join(name.as_bytes())))
    }

    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn join(&self, name: impl AsRef<[u8]>) -> Self {
        match self.is_top() {
            true => Self::new(name.as_ref()),
            false => Self([&self.0[..], b"/", name.as_ref()].concat()),
        }
    }

    pub fn is_top(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        OsStr::from_bytes(&self.0).as_ref()
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|byte| *byte == b'/')
    }

    pub fn name(&self) -> &[u8] {
        self.names().next_back().unwrap_or_default()
    }

    pub fn parent(&self) -> Self {
        Self::new(&self.0[..self.0.len().saturating_sub(self.name().len() + 1)])
    }

    /// The directories between this and the top, the nearest first.
    pub fn parents(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.parent()), |it| Some(it.parent()))
            .take_while(|it| !it.is_top())
    }

    /// Whether this is `dir`, or lies below it.
    pub fn is_within(&self, dir: &Self) -> bool {
        dir.is_top() || matches!(self.0.strip_prefix(dir.bytes()), Some([] | [b'/', ..]))
    }

    /// The range of all paths below this one, which is not the top.
    pub fn inside(&self) -> std::ops::Range<Self> {
        let with = |byte| Self([&self.0[..], &[byte]].concat());
        with(b'/')..with(b'/' + 1)
    }
}

/// One line that no terminal acts on.
impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_top() {
            true => f.write_str("."),
            false => f.write_str(&fence_core::text::printable(&self.0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_starts_alike_is_not_inside() {
        let dir = RelPath::new("a/b");
        for (path, inside) in [("a/b/c", true), ("a/b.c", false), ("a/b0", false)] {
            assert_eq!(RelPath::new(path).is_within(&dir), inside, "{path}");
            assert_eq!(dir.inside().contains(&RelPath::new(path)), inside, "{path}");
        }
        let parents = dir.join("c").parents().map(|it| it.to_string());
        assert_eq!(Vec::from_iter(parents), ["a/b", "a"]);
    }
}

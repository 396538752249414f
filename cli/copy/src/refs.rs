//! Reads HEAD and the other refs of a repository in the copy, without git.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::path::RelPath;
use crate::tree::{Kind, Tree, is_absent};

const MAX_PACKED: u64 = 256 << 20;
const MAX_LOOSE: usize = 100_000;
const MAX_FILE: u64 = 4096;
/// Where work can be held.
const PLACES: [&str; 4] = ["refs/stash", "refs/heads", "refs/tags", "worktrees"];

/// Each value is an object id in hexadecimal, and so is safe to pass to git.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Refs {
    pub head: Option<String>,
    pub named: BTreeMap<RelPath, String>,
}

impl Refs {
    /// A repository that has gone has none.
    pub fn read(tree: &Tree, gitdir: &RelPath) -> io::Result<Self> {
        let repository = Tree(tree.at(gitdir));
        let read = |path: &RelPath, limit| match repository.read(path, limit) {
            Err(error) if is_absent(&error) => Ok(Vec::new()),
            read => read,
        };
        let places = PLACES.map(RelPath::new);
        let mut named = BTreeMap::new();
        for line in read(&RelPath::new("packed-refs"), MAX_PACKED)?.split(|byte| *byte == b'\n') {
            let mut words = line.splitn(2, |byte| *byte == b' ');
            let (id, name) = (
                words.next().and_then(object_id),
                words.next().map(RelPath::new),
            );
            let name = name.filter(|it| places.iter().any(|place| it.is_within(place)));
            named.extend(name.zip(id));
        }
        let mut add_loose = |path: &RelPath| {
            named.extend(object_id(&read(path, MAX_FILE)?).map(|id| (path.clone(), id)));
            Ok(())
        };
        let [stash, dirs @ .., worktrees] = &places;
        add_loose(stash)?;
        for dir in dirs.iter().chain([worktrees]) {
            repository.walk(dir, MAX_LOOSE, |path, stat| match stat.kind {
                Kind::File if dir != worktrees || path.name() == b"HEAD" => add_loose(path),
                _ => Ok(()),
            })?;
        }
        let head = read(&RelPath::new("HEAD"), MAX_FILE)?;
        let head = match head.strip_prefix(b"ref:") {
            Some(name) => named.get(&RelPath::new(name.trim_ascii())).cloned(),
            None => object_id(&head),
        };
        Ok(Self { head, named })
    }
}

fn object_id(text: &[u8]) -> Option<String> {
    let text = text.trim_ascii();
    let is_id = [40, 64].contains(&text.len()) && text.iter().all(u8::is_ascii_hexdigit);
    is_id.then(|| String::from_utf8_lossy(text).to_lowercase())
}

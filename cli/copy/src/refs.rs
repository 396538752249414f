//! Reads HEAD, the branches and the stash of a repository in the copy, without git.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::path::RelPath;
use crate::tree::{Kind, Tree, is_absent};

const MAX_PACKED: u64 = 256 << 20;
const MAX_LOOSE: usize = 100_000;
const MAX_FILE: u64 = 4096;
const BRANCHES: &str = "refs/heads";
const STASH: &str = "refs/stash";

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
        let (branches, stash) = (RelPath::new(BRANCHES), RelPath::new(STASH));
        let mut named = BTreeMap::new();
        for line in read(&RelPath::new("packed-refs"), MAX_PACKED)?.split(|byte| *byte == b'\n') {
            let mut words = line.splitn(2, |byte| *byte == b' ');
            let (id, name) = (
                words.next().and_then(object_id),
                words.next().map(RelPath::new),
            );
            named.extend((name.filter(|it| it.is_within(&branches) || *it == stash)).zip(id));
        }
        let mut add_loose = |path: &RelPath| {
            named.extend(object_id(&read(path, MAX_FILE)?).map(|id| (path.clone(), id)));
            Ok(())
        };
        add_loose(&stash)?;
        repository.walk(&branches, MAX_LOOSE, |path, stat| match stat.kind {
            Kind::File => add_loose(path),
            _ => Ok(()),
        })?;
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

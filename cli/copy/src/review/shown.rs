//! Remembers what `fence diff` found, so that `fence apply` brings back nothing that came later.

use std::collections::BTreeMap;

use fence_config::failure::Failure;
use ring::digest::SHA256;

use super::{Selection, Snapshot};
use crate::path::RelPath;
use crate::store::SHOWN;
use crate::stored;
use crate::tree::cannot;

/// A digest of each change. A repository's tip is under the path of its `.git`.
type Digests = BTreeMap<RelPath, String>;

impl Selection {
    fn has(&self, key: &RelPath) -> bool {
        match key.name() {
            b".git" => self.has_commits(),
            _ => self.has_file(key),
        }
    }
}

impl Snapshot<'_> {
    /// The first diff of any files counts for the whole copy, and a later one for what it selects.
    pub fn select_to_show(&mut self, selection: &Selection) -> Result<(), Failure> {
        let file = self.copy.dir.join(SHOWN);
        let mut shown = match stored::load::<Digests>(&file)? {
            Some(before) => before,
            None if matches!(selection, Selection::Paths(_)) => self.digests()?,
            None => Digests::new(),
        };
        self.select(selection)?;
        shown.retain(|path, _| !selection.has(path));
        shown.extend(self.digests()?);
        stored::save(&file, &shown)
    }

    /// What has changed since a diff showed it. That is nothing if there never was one.
    pub(crate) fn changed_since_shown(&self) -> Result<Vec<RelPath>, Failure> {
        let Some(shown) = stored::load::<Digests>(&self.copy.dir.join(SHOWN))? else {
            return Ok(Vec::new());
        };
        let (now, applied) = (self.digests()?, self.copy.applied()?);
        let changed = now.keys().filter(|path| shown.get(*path) != now.get(*path));
        // Without one half of a rename, the other would lose the file.
        let gone = shown.keys().filter(|path| {
            let is_file = path.name() != b".git" && self.selection.has(path);
            is_file && !now.contains_key(*path) && !applied.files.contains_key(*path)
        });
        Ok(changed.chain(gone).cloned().collect())
    }

    fn digests(&self) -> Result<Digests, Failure> {
        let tips = self
            .commits
            .iter()
            .map(|it| (it.path.join(".git"), it.tip.clone()));
        let mut digests = Digests::from_iter(tips);
        for change in &self.changes {
            let digest = change.new.map(|new| {
                let id = self.new.get(new).object_id(&SHA256);
                id.map(|id| format!("{} {id}", new.git_mode()))
            });
            let digest = digest.transpose().map_err(cannot("read", &self.copy.dir))?;
            digests.insert(change.path.clone(), digest.unwrap_or_default());
        }
        Ok(digests)
    }
}

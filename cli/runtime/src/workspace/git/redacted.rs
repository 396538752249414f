//! Keeps git in the sandbox from committing a redacted file as empty, or as deleted.
//!
//! The index is the host's too, so nothing is marked in it. Instead the file gets a filter, which
//! answers with what is already staged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{Route, shown};

use super::config::line;
use super::{Plan, common_dir, gitdir_of, index};
use crate::workspace::shares::below;
use crate::workspace::untrusted;

const FILTER: &str = "fence-redacted";
/// In a further worktree the file is not hidden.
const CLEAN: &str = "if test -s %f; then cat; else git cat-file blob :0:%f 2>/dev/null || true; fi";
/// In one repository. Those in a redacted directory take a mount each.
const MAX_FILES: usize = 1000;

impl Plan<'_> {
    /// Returns the settings that this needs.
    pub(super) fn keep_redacted(&mut self, hidden: &[PathBuf]) -> Result<Vec<u8>, Failure> {
        let mut by_checkout = BTreeMap::<_, BTreeSet<_>>::new();
        for path in hidden {
            let mut dirs = path.ancestors().skip(1);
            if let Some(tree) = dirs.find(|dir| dir.join(".git").exists())
                && let Ok(inside) = path.strip_prefix(tree)
            {
                by_checkout.entry(tree).or_default().insert(inside);
            }
        }
        let mut is_needed = false;
        for (number, (tree, names)) in by_checkout.into_iter().enumerate() {
            let Some(gitdir) = gitdir_of(tree).filter(|it| self.place_of(it).is_some()) else {
                continue;
            };
            let mut files = BTreeSet::new();
            index::tracked(&gitdir, |path| {
                if files.len() <= MAX_FILES && path.ancestors().any(|it| names.contains(it)) {
                    files.insert(path.to_owned());
                }
            });
            let Some(first) = files.first() else {
                continue;
            };
            let attributes = common_dir(&gitdir).join("info/attributes");
            let can_filter = files.len() <= MAX_FILES
                && Route::to(&attributes).is_ok_and(|it| it.links.is_empty())
                && !attributes.is_dir()
                && !hidden.iter().any(|it| attributes.starts_with(it));
            let can_commit = self.can_write(&gitdir);
            let others = match files.len() {
                1 => "",
                _ => " and others",
            };
            let effect = match (can_commit, can_filter) {
                (false, _) => "",
                (_, true) => {
                    "\nit is not committed as empty, but git may list it as changed and cannot stash or replace it; --copy avoids that"
                }
                (_, false) => {
                    "\n`git commit -a` in the sandbox would commit it as empty or deleted; --copy avoids that"
                }
            };
            self.warnings.push(format!(
                "git tracks the redacted file {}{others}, so the command can read it from the repository{effect}",
                shown(&tree.join(first))
            ));
            if !(can_commit && can_filter) {
                continue;
            }
            // This file overrides every .gitattributes, where git-crypt or LFS may claim the path.
            let mut text = untrusted::read(&attributes).unwrap_or_default();
            for file in &files {
                let rest = "-text -ident !eol !working-tree-encoding";
                text.extend(format!("\n{} filter={FILTER} {rest}", pattern(file)).bytes());
                let path = tree.join(file);
                if !names.contains(file.as_path())
                    && path.symlink_metadata().is_ok_and(|it| it.is_file())
                {
                    self.cover(&path, "empty", b"")?;
                }
            }
            self.cover(&attributes, &format!("git-attributes-{number}"), &text)?;
            is_needed = true;
        }
        let setting = is_needed.then(|| line("filter", Some(FILTER), "clean", CLEAN.as_bytes()));
        Ok(setting.unwrap_or_default())
    }

    /// Shows these contents wherever a writable share would show the host's `path`.
    fn cover(&mut self, path: &Path, name: &str, contents: &[u8]) -> Result<(), Failure> {
        let writable = self.shares.iter().filter(|it| it.writable);
        let places =
            writable.filter_map(|it| Some(below(&it.target, path.strip_prefix(&it.source).ok()?)));
        for place in BTreeSet::from_iter(places) {
            if self.shares.iter().all(|it| it.target != place) {
                let mount = self.provided.mount(name, contents, place)?;
                self.shares.push(mount);
            }
        }
        Ok(())
    }
}

/// Matches this one path, whatever its bytes are: a glob's escapes, inside C's quotes.
fn pattern(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    let escaped = bytes.map(|&byte| match byte {
        b'*' | b'?' | b'[' | b'\\' => format!("\\\\\\{byte:03o}"),
        b'"' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
        _ => char::from(byte).to_string(),
    });
    format!("\"/{}\"", String::from_iter(escaped))
}

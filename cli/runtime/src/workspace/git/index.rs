//! Lists the files that a repository tracks. gix-index would map a file that a sandbox can
//! truncate, and fence needs only the names.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use fence_config::paths::open_without_links;
use nix::fcntl::OFlag;

use super::config;
use crate::workspace::audit::MAX_LISTED;

/// About two million files.
const MAX_BYTES: u64 = 256 << 20;
const MAX_PATH: usize = 4096;
/// git removes the older parts of a split index after two weeks.
const MAX_SHARED: usize = 8;
/// An entry starts with ten numbers from `stat`.
const STAT_BYTES: usize = 40;
const HAS_MORE_FLAGS: u8 = 0x40;

/// Calls `visit` with each path, relative to the checkout. A split index may add some that are no longer tracked.
pub fn tracked(gitdir: &Path, mut visit: impl FnMut(&Path)) {
    let settings = config::load(&config::files_of(gitdir), None);
    let hash_bytes = match config::last(&settings, "extensions", "objectformat") {
        Some(format) if format.value == b"sha256" => 32,
        _ => 20,
    };
    let mut files = fence_config::files::list(gitdir, MAX_LISTED);
    files.retain(|it| it.with_extension("").ends_with("sharedindex"));
    files.sort_by_cached_key(|it| it.metadata().and_then(|it| it.modified()).ok());
    files.push(gitdir.join("index"));
    for file in files.iter().rev().take(1 + MAX_SHARED) {
        read(file, hash_bytes, &mut visit);
    }
}

/// Stops at the first thing that git would not take either.
fn read(file: &Path, hash_bytes: usize, visit: &mut impl FnMut(&Path)) -> Option<()> {
    let file = open_without_links(file, OFlag::O_RDONLY | OFlag::O_NONBLOCK).ok()?;
    let mut input = BufReader::new(File::from(file).take(MAX_BYTES));
    let mut header = [0; 12];
    input.read_exact(&mut header).ok()?;
    let [b'D', b'I', b'R', b'C', 0, 0, 0, version @ 2..=4, count @ ..] = header else {
        return None;
    };
    let (mut fixed, mut name) = (vec![0; STAT_BYTES + hash_bytes + 2], Vec::new());
    for _ in 0..u32::from_be_bytes(count) {
        input.read_exact(&mut fixed).ok()?;
        let more = 2 * usize::from(fixed[fixed.len() - 2] & HAS_MORE_FLAGS != 0);
        input.read_exact(&mut [0; 2][..more]).ok()?;
        // Version 4 says how much to drop from the end of the name before.
        let dropped = match version {
            4 => number(&mut input)?,
            _ => name.len(),
        };
        name.truncate(name.len().checked_sub(dropped)?);
        let room = MAX_PATH.checked_sub(name.len())? as u64;
        input.by_ref().take(room).read_until(0, &mut name).ok()?;
        name.pop().filter(|last| *last == 0)?;
        if version < 4 {
            let padding = 7 - (fixed.len() + more + name.len()) % 8;
            input.read_exact(&mut [0; 7][..padding]).ok()?;
        }
        let path = Path::new(OsStr::from_bytes(&name));
        let is_name = |part| matches!(part, Component::Normal(name) if name != ".git");
        if !name.is_empty() && path.components().all(is_name) {
            visit(path);
        }
    }
    Some(())
}

/// Two bytes are enough for any length up to `MAX_PATH`.
fn number(input: &mut impl BufRead) -> Option<usize> {
    let mut next = || input.by_ref().bytes().next()?.ok().map(usize::from);
    match next()? {
        first @ ..0x80 => Some(first),
        first => Some((first - 0x7f) * 0x80 + next().filter(|it| *it < 0x80)?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_index_lists_what_git_lists() {
        for (init, change) in [
            ("", "--index-version 2"),
            ("", "--skip-worktree a"),
            ("", "--index-version 4"),
            ("", "--split-index"),
            ("--object-format=sha256", "--index-version 2"),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q {init}; mkdir d; touch a ab abc abcdefgh d/{} d/y z; git add .
                 git update-index {change}; git ls-files",
                "x".repeat(200)
            );
            let mut sh = std::process::Command::new("sh");
            let listed = sh.args(["-ec", &script]).current_dir(&dir).output();
            let mut ours = String::new();
            let gitdir = dir.path().canonicalize().unwrap().join(".git");
            tracked(&gitdir, |path| ours += &format!("{}\n", path.display()));
            assert_eq!(ours.lines().count(), 7, "{change}");
            assert_eq!(ours.as_bytes(), listed.unwrap().stdout, "{change}");
        }
    }
}

//! Gives the copy a repository of its own, which borrows the user's objects. No sandbox has had the
//! copy yet, so git may still be run on it.

use std::fs;
use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::shown;

use super::{Located, Source};
use crate::git::Git;
use crate::path::RelPath;
use crate::refs::Refs;
use crate::store::Repository;
use crate::tree::{Tree, cannot};

/// Borrowed, or the business of another checkout.
const NOT_COPIED: [&str; 6] = [
    "objects",
    "modules",
    "worktrees",
    "commondir",
    "gitdir",
    "reftable",
];
/// What a linked worktree takes from the main repository.
const COMMON: [&str; 7] = [
    "config",
    "hooks",
    "info",
    "lfs",
    "packed-refs",
    "refs",
    "shallow",
];

type Takes = fn(&[u8]) -> bool;

/// The directories that the copy's `.git` is filled from, and which of their entries it takes.
pub fn parts(found: &Located) -> Vec<(&Path, Takes)> {
    fn is_in(names: &[&str], name: &[u8]) -> bool {
        names.iter().any(|it| it.as_bytes() == name)
    }
    // A lock that the user's git holds just now would never be released in the copy.
    fn is_own(name: &[u8]) -> bool {
        !is_in(&NOT_COPIED, name) && !name.ends_with(b".lock")
    }
    match found.gitdir == found.common {
        true => vec![(&found.gitdir, is_own)],
        false => vec![
            (&found.common, |name| is_in(&COMMON, name)),
            (&found.gitdir, |name| is_own(name) && !is_in(&COMMON, name)),
        ],
    }
}

pub fn finish(
    repository: &mut Repository,
    (found, absent): &(Located, Vec<RelPath>),
    source: &Source,
    copy: &Tree,
    scratch: &Path,
) -> Result<(), Failure> {
    let (tree, gitdir) = (
        copy.at(&repository.path),
        copy.at(&repository.path.join(".git")),
    );
    let alternates = repository.objects().join("info/alternates");
    if fs::read(&alternates).is_ok_and(|it| !it.trim_ascii().is_empty()) {
        return Err(Failure::config(format_args!(
            "cannot copy a repository that borrows objects from another, as after `git clone --shared`\n\
             give it its own with `git repack -a -d`, and then remove {}",
            shown(&alternates)
        )));
    }
    // With no link on the way, since the user's `.git` may hold links to its own files.
    let write = |name: &str, text: &[u8]| {
        let path = gitdir.join(name);
        let _ = fs::remove_file(&path);
        fs::write(&path, text).map_err(cannot("write", &path))
    };
    for dir in ["objects/info", "objects/pack", "refs"] {
        fs::create_dir_all(gitdir.join(dir)).map_err(cannot("write to", &gitdir))?;
    }
    let own =
        Git::of_user(&gitdir, &tree, scratch).with("GIT_OBJECT_DIRECTORY", repository.objects());
    let unset = |file: &str, key: &str| {
        let file = gitdir.join(file);
        if let Ok(text) = fs::read(&file) {
            write(
                &file.file_name().unwrap_or_default().to_string_lossy(),
                &text,
            )?;
            // It fails if the key is not set.
            let editor = Git::of_user(&gitdir, &gitdir, scratch).with("GIT_CONFIG", file);
            let _ = editor
                .with("GIT_DIR", "/dev/null")
                .output(&["config", "--unset-all", key]);
        }
        Ok::<_, Failure>(())
    };
    let checkout = source.workspace.join(repository.path.as_path());
    if found.gitdir != checkout.join(".git") {
        for file in ["config", "config.worktree"] {
            unset(file, "core.worktree")?;
            unset(file, "core.bare")?;
        }
    }
    // fence reads refs only from files.
    if found.is_reftable {
        let user = Git::of_user(&found.gitdir, &checkout, scratch);
        let head = user
            .text(&["symbolic-ref", "HEAD"])
            .map(|it| format!("ref: {it}"));
        write(
            "HEAD",
            head.or_else(|_| user.text(&["rev-parse", "HEAD"]))?
                .as_bytes(),
        )?;
        write(
            "packed-refs",
            &user.output(&["for-each-ref", "--format=%(objectname) %(refname)"])?,
        )?;
        let _ = fs::remove_file(gitdir.join("refs/heads"));
        unset("config", "extensions.refstorage")?;
    }
    if !absent.is_empty() {
        let index = gitdir.join("index");
        write("index", &fs::read(&index).map_err(cannot("read", &index))?)?;
        let paths = Vec::from_iter(absent.iter().flat_map(|it| [it.bytes(), b"\0"]));
        let words = ["update-index", "--skip-worktree", "-z", "--stdin"];
        own.run(&words, Some(&own.input(&paths.concat())?))?;
    }
    write(
        "objects/info/alternates",
        format!("{}\n", repository.objects_at).as_bytes(),
    )?;
    let start = Refs::read(copy, &repository.path.join(".git"));
    repository.start = start.map_err(cannot("read", &gitdir))?;
    Ok(())
}

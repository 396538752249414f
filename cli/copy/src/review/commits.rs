//! Takes the commits out of a repository in the copy, as a fetch from a stranger would.
//!
//! Only object files are copied from it, into a repository that fence has made. git packs what
//! HEAD needs from there, and a second repository takes the pack with every check on. All that is
//! shown or applied comes from the second.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_core::text::printable;

use super::{LeftBehind, Snapshot};
use crate::git::{Git, quoted};
use crate::path::RelPath;
use crate::refs::Refs;
use crate::store::{Applied, Repository};
use crate::tree::{Kind, MAX_ENTRIES, Tree, cannot, is_absent};

const MAX_OBJECTS_GIB: u64 = 8;
const MAX_LISTED: usize = 1000;

/// What one repository has gained.
pub struct Commits {
    /// An index into the copy's repositories.
    pub(crate) repository: usize,
    pub path: RelPath,
    pub tip: String,
    pub count: usize,
    /// The newest first, and not all if there are very many.
    pub listed: Vec<Commit>,
    /// The files that the tip changes, and that the snapshot's files do not show that way.
    pub unlike_files: Vec<RelPath>,
    pub(super) touched: Vec<Touched>,
    pub(super) range: Vec<String>,
    pub(super) checked: Git,
    pub(crate) pack: File,
}

/// Its text is safe to print.
pub struct Commit {
    pub id: String,
    pub author: String,
    pub subject: String,
}

/// A file that differs between the start and the tip.
pub(super) struct Touched {
    pub path: RelPath,
    pub old_mode: String,
    pub new_mode: String,
    pub id: String,
}

/// A repository that cannot be read is reported, and keeps no file from coming back.
pub fn find(snapshot: &mut Snapshot, applied: &Applied) {
    let tree = Tree(snapshot.copy.tree());
    for (index, repository) in snapshot.copy.about.repositories.iter().enumerate() {
        let (gitdir, start) = (repository.path.join(".git"), &repository.start);
        let mut leave = |why| {
            let path = gitdir.clone();
            snapshot.left_behind.push(LeftBehind { path, why });
        };
        let refs = match Refs::read(&tree, &gitdir) {
            Ok(refs) => refs,
            Err(error) => {
                leave(format!("its branches cannot be read: {error}"));
                continue;
            }
        };
        let known = BTreeSet::from_iter(start.named.values().chain(&start.head).chain(&refs.head));
        let mut others = Vec::from_iter(refs.named.iter().filter(|(_, id)| !known.contains(id)));
        let is_applied =
            applied.branches.get(&repository.path).map(|it| &it.1) == refs.head.as_ref();
        let is_needed = refs.head != start.head && !(is_applied && others.is_empty());
        if let Some(tip) = refs.head.as_ref().filter(|_| is_needed) {
            let scratch = snapshot.scratch.path().join(index.to_string());
            match take(&Tree(tree.at(&gitdir)), index, repository, tip, scratch) {
                Ok((commits, ids)) => {
                    others.retain(|(_, id)| !ids.contains(*id));
                    snapshot
                        .commits
                        .extend((commits.count > 0 && !is_applied).then_some(commits));
                }
                Err(failure) => leave(format!(
                    "its commits do not pass git's checks: {}",
                    failure.cause
                )),
            }
        }
        if let Some((first, _)) = others.first() {
            let more = match others.len() - 1 {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            leave(format!(
                "only the commits of HEAD come back, and there are others on {first}{more}"
            ));
        }
    }
}

/// Also returns the ids of all the commits.
fn take(
    gitdir: &Tree,
    index: usize,
    repository: &Repository,
    tip: &str,
    scratch: PathBuf,
) -> Result<(Commits, BTreeSet<String>), Failure> {
    let create = |name: &str| {
        let git = Git::create(scratch.join(name), tip.len() == 64)?;
        // A shallow clone lacks the parents of these commits.
        let _ = fs::copy(
            Path::new(&repository.common).join("shallow"),
            git.dir.join("shallow"),
        );
        let objects = quoted(repository.objects().as_os_str().as_encoded_bytes());
        Ok::<_, Failure>(git.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects))
    };
    let (unchecked, checked) = (create("unchecked")?, create("checked")?);
    copy_objects(gitdir, &unchecked.dir).map_err(cannot("copy", "objects".as_ref()))?;
    let start = repository.start.head.as_ref();
    let range = Vec::from_iter(
        [tip.to_owned()]
            .into_iter()
            .chain(start.map(|it| format!("^{it}"))),
    );
    let wanted = unchecked.input((range.join("\n") + "\n").as_bytes())?;
    let pack = unchecked.run(&["pack-objects", "--revs", "--stdout", "-q"], Some(&wanted))?;
    checked.run(&["index-pack", "--strict", "--stdin"], Some(&pack))?;

    let about = |words: &[&'static str]| {
        let words = words
            .iter()
            .copied()
            .chain(range.iter().map(String::as_str));
        checked.output(&Vec::from_iter(words.chain(["--"])))
    };
    // This also shows that nothing which the tip needs is missing, or was under a false name.
    about(&["rev-list", "--objects", "--quiet"])?;
    let (mut ids, mut listed) = (BTreeSet::new(), Vec::new());
    for line in about(&["log", "-z", "--format=%H%n%an%n%s"])?.split(|byte| *byte == 0) {
        let fields = Vec::from_iter(line.splitn(3, |byte| *byte == b'\n').map(printable));
        if let Ok([id, author, subject]) = <[_; 3]>::try_from(fields) {
            ids.insert(id.clone());
            listed.extend((listed.len() < MAX_LISTED).then_some(Commit {
                id,
                author,
                subject,
            }));
        }
    }
    let commits = Commits {
        repository: index,
        path: repository.path.clone(),
        tip: tip.to_owned(),
        count: ids.len(),
        listed,
        unlike_files: Vec::new(),
        touched: touched(&checked, &repository.path, start, tip)?,
        range,
        checked,
        pack,
    };
    Ok((commits, ids))
}

/// Loose objects and packs, and nothing that says where else to look.
fn copy_objects(gitdir: &Tree, to: &Path) -> io::Result<()> {
    let mut room = MAX_OBJECTS_GIB << 30;
    gitdir.walk(&RelPath::new("objects"), MAX_ENTRIES, |path, stat| {
        let is_hex = |name: &[u8]| name.iter().all(u8::is_ascii_hexdigit);
        let is_object = match Vec::from_iter(path.names())[1..] {
            [b"pack", name] => name.ends_with(b".pack") || name.ends_with(b".idx"),
            [dir, name] => dir.len() == 2 && is_hex(dir) && is_hex(name),
            _ => false,
        };
        if !is_object || stat.kind != Kind::File {
            return Ok(());
        }
        let too_large = || io::Error::other(format!("they take more than {MAX_OBJECTS_GIB} GiB"));
        room = room.checked_sub(stat.len).ok_or_else(too_large)?;
        let source = match gitdir.open(path) {
            Err(error) if is_absent(&error) => return Ok(()),
            opened => opened?.0,
        };
        fs::create_dir_all(to.join(path.parent().as_path()))?;
        io::copy(
            &mut source.take(stat.len),
            &mut File::create(to.join(path.as_path()))?,
        )
        .map(drop)
    })
}

fn touched(
    git: &Git,
    top: &RelPath,
    start: Option<&String>,
    tip: &str,
) -> Result<Vec<Touched>, Failure> {
    let start = match start {
        Some(start) => start.clone(),
        None => git.text(&["hash-object", "-t", "tree", "--stdin"])?,
    };
    let raw = git.output(&[
        "diff-tree",
        "-r",
        "-z",
        "--no-renames",
        start.trim(),
        tip,
        "--",
    ])?;
    let fields = Vec::from_iter(raw.split(|byte| *byte == 0));
    let parse = |pair: &[&[u8]]| {
        let line = String::from_utf8_lossy(pair[0]);
        let words = Vec::from_iter(line.trim_start_matches(':').split(' ').map(str::to_owned));
        let [old_mode, new_mode, _, id, _] = words.try_into().ok()?;
        Some(Touched {
            path: top.join(pair[1]),
            old_mode,
            new_mode,
            id,
        })
    };
    Ok(fields.chunks_exact(2).filter_map(parse).collect())
}

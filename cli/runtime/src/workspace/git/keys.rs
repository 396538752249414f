//! Which of git's settings are harmless. Those that run a command are too many
//! to list, and each release and each tool adds some, so any other is reported.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::{Setting, expand};

/// Looked at in one value.
const MAX_WORDS: usize = 64;

/// Those that say where git fetches from or pushes to.
const DESTINATIONS: [(&str, &str); 5] = [
    ("branch", "remote pushremote"),
    ("lfs", "url pushurl"),
    (
        "remote",
        "url pushurl pushdefault push mirror lfsurl lfspushurl",
    ),
    ("submodule", "url"),
    ("url", "insteadof pushinsteadof"),
];

/// A section, then its harmless names, or `*` for all.
const HARMLESS: [(&str, &str); 27] = [
    ("advice", "*"),
    ("author", "*"),
    ("branch", "*"),
    ("color", "*"),
    ("commit", "gpgsign verbose cleanup"),
    ("committer", "*"),
    (
        "core",
        "repositoryformatversion filemode bare logallrefupdates ignorecase symlinks autocrlf eol \
         safecrlf precomposeunicode quotepath sparsecheckout sparsecheckoutcone untrackedcache \
         longpaths abbrev whitespace compression",
    ),
    ("diff", "algorithm renames renamelimit colormoved"),
    (
        "extensions",
        "objectformat worktreeconfig relativeworktrees",
    ),
    ("feature", "*"),
    ("fetch", "prune prunetags parallel"),
    ("gc", "auto autodetach"),
    ("http", "postbuffer version"),
    ("index", "*"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion access locksverify"),
    ("log", "date decorate follow"),
    ("merge", "ff conflictstyle renames renamelimit"),
    ("pull", "rebase ff"),
    ("push", "default autosetupremote followtags"),
    ("rebase", "autostash autosquash updaterefs"),
    (
        "remote",
        "fetch tagopt prune promisor partialclonefilter gh-resolved",
    ),
    ("rerere", "*"),
    ("status", "*"),
    ("submodule", "active branch"),
    ("tag", "gpgsign sort"),
    ("user", "name email"),
];

pub fn is_harmless(setting: &Setting) -> bool {
    is_in(&HARMLESS, setting) && !is_destination(setting)
}

pub fn is_destination(setting: &Setting) -> bool {
    is_in(&DESTINATIONS, setting)
}

pub fn is_in(table: &[(&str, &str)], setting: &Setting) -> bool {
    table.iter().any(|(section, names)| {
        *section == setting.section && names.split(' ').any(|it| it == "*" || it == setting.name)
    })
}

/// The git directories that a destination leads to, if it is a path.
pub fn local_repositories(setting: &Setting, tree: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let url = match &setting.subsection {
        Some(base) if setting.section == "url" => base.as_bytes(),
        _ => &setting.value,
    };
    let path = expand(
        OsStr::from_bytes(url.strip_prefix(b"file://").unwrap_or(url)).as_ref(),
        tree,
    );
    let dirs = [path.join(".git"), path.with_added_extension("git"), path];
    // A checkout is audited in its own right, unless it lies inside a `.git`, where no walk goes.
    let is_checkout =
        |dir: &Path| dir.ends_with(".git") && !dir.iter().rev().skip(1).any(|it| it == ".git");
    (dirs.into_iter()).filter(move |dir| !is_checkout(dir) && dir.join("HEAD").exists())
}

/// What the value, or any word of it, would name as a path. It may be a command for a shell.
pub fn named_paths(setting: &Setting, tree: &Path) -> Vec<PathBuf> {
    // Hooks have a check of their own, and an alias without `!` is one of git's commands.
    let value = &setting.value[..];
    if setting.is("core", "hookspath") || setting.section == "alias" && !value.starts_with(b"!") {
        return Vec::new();
    }
    let words = value.split(|byte| b" \t\n!\"'`;&|()<>=".contains(byte));
    let quoted = value.split(|byte| b"\"'".contains(byte));
    let mut paths = Vec::new();
    for word in words
        .chain(quoted)
        .filter(|it| !it.is_empty())
        .take(MAX_WORDS)
    {
        let path = Path::new(OsStr::from_bytes(word));
        paths.push(expand(path, tree));
        // As in `$HOME/x`, `$PWD/x` and `$(git rev-parse --show-toplevel)/x`.
        if let (b'$' | b'/', Some(rest @ [_, ..])) =
            (word[0], word.splitn(2, |it| *it == b'/').nth(1))
        {
            let rest = OsStr::from_bytes(rest);
            paths.extend([tree.join(rest), expand(&Path::new("~").join(rest), tree)]);
        }
    }
    paths
}

/// For a message. A subsection that is a URL may hold a token.
pub fn label(setting: &Setting) -> String {
    let Setting { section, name, .. } = setting;
    match &setting.subsection {
        None => format!("{section}.{name}"),
        Some(middle) if section == "url" || middle.contains([':', '@', '?']) => {
            format!("{section}.*.{name}")
        }
        Some(middle) => format!("{section}.{middle}.{name}"),
    }
}

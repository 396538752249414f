//! The files that agents, editors and shells run in a project. `autorun.txt` lists them.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

/// Packages often ship their authors' settings, and nobody opens one as a project.
const PACKAGE_DIRS: [&str; 2] = ["node_modules", "site-packages"];

static LIST: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let lines = include_str!("autorun.txt").lines();
    (lines.filter(|line| !line.starts_with('#')))
        .filter_map(|line| line.split_once(' '))
        .map(|(path, reason)| (path, reason.trim_start()))
        .collect()
});

/// Why the host may run a file, given its path in the workspace.
pub fn reason(path: &Path) -> Option<&'static str> {
    let mut names = path.iter();
    loop {
        let listed = LIST.iter().find(|it| names.as_path().starts_with(it.0));
        let name = names.next()?;
        if listed.is_some() || PACKAGE_DIRS.iter().any(|it| name == *it) {
            return listed.map(|(_, reason)| *reason);
        }
    }
}

/// Why the host may run something that a link at `path` would lead to.
pub fn reason_behind(path: &Path) -> Option<&'static str> {
    let leads_to = |listed: &str| {
        let dirs = Path::new(listed).ancestors().skip(1);
        dirs.take_while(|dir| *dir != Path::new(""))
            .any(|dir| path.ends_with(dir))
    };
    LIST.iter().find(|it| leads_to(it.0)).map(|it| it.1)
}

/// The first name of each listed path.
pub fn first_names() -> impl Iterator<Item = &'static str> {
    LIST.iter().filter_map(|(path, _)| path.split('/').next())
}

/// The listed paths whose first name this is.
pub fn starting_with(name: &OsStr) -> impl Iterator<Item = &'static str> {
    let paths = LIST.iter().map(|(path, _)| *path);
    paths.filter(move |path| {
        let rest = path.as_bytes().strip_prefix(name.as_encoded_bytes());
        matches!(rest, Some([] | [b'/', ..]))
    })
}

//! The command's environment: what was named, and next to nothing else.

use std::ffi::{OsStr, OsString};
use std::path::Path;

pub use fence_config::spec::Variables;
use fence_protocol::handover::{HOME, USER};

const INHERITED: [&str; 7] = [
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
];
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Below the home: where pip, uv, npm, cargo and go put the programs that they install.
const INSTALL_DIRS: [&str; 3] = [".local/bin", ".cargo/bin", "go/bin"];

/// Later wins: the backend's variables, fence's, the caller's few, and the named ones.
pub fn compose(backend: Variables, named: &Variables, cwd: &Path) -> Variables {
    let mut all = Variables::from([("PATH".into(), DEFAULT_PATH.into())]);
    all.extend(backend);
    (all.entry("PATH".into())).and_modify(|path| *path = with_install_dirs(path));
    all.extend(
        [("HOME", HOME), ("USER", USER), ("LOGNAME", USER)]
            .map(|(name, value)| (name.into(), value.into())),
    );
    all.insert("PWD".into(), cwd.into());
    all.extend(
        INHERITED
            .iter()
            .filter_map(|name| Some((name.into(), std::env::var_os(name)?))),
    );
    all.extend(named.clone());
    all
}

/// Each goes just before the user's own directory of that name, so that a program which is
/// installed inside shadows what it would outside, and nothing more.
fn with_install_dirs(path: &OsStr) -> OsString {
    let home = fence_config::paths::home();
    let mut dirs = Vec::from_iter(std::env::split_paths(path));
    for name in INSTALL_DIRS {
        let (own, users) = (Path::new(HOME).join(name), home.as_ref());
        if !dirs.contains(&own) {
            let index = users.and_then(|home| dirs.iter().position(|it| *it == home.join(name)));
            dirs.insert(index.unwrap_or(dirs.len()), own);
        }
    }
    std::env::join_paths(dirs).unwrap_or_else(|_| path.to_owned())
}

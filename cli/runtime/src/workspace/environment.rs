//! The command's environment: what was named, and next to nothing else.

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

/// Later wins: the backend's variables, fence's, the caller's few, and the named ones.
pub fn compose(backend: Variables, named: &Variables, cwd: &Path) -> Variables {
    let mut all = Variables::from([("PATH".into(), DEFAULT_PATH.into())]);
    all.extend(backend);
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

//! The caller's name and e-mail address, and nothing else of their git configuration.
//!
//! They go in at git's system level, the weakest, so what the kept home or the repository says still wins.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fence_config::spec::Workspace;
use nix::unistd::geteuid;

use super::config::{self, quote};

pub const VARIABLE: &str = "GIT_CONFIG_SYSTEM";

/// None if there is nothing to say.
pub fn config(
    workspace: Option<&Workspace>,
    places: &[PathBuf],
    gitdir: Option<&Path>,
) -> Option<Vec<u8>> {
    let settings = config::load(&config::user_files(), gitdir);
    let line = |section: &str, name: &str, value: &[u8]| {
        [
            format!("[{section}]\n\t{name} = ").into_bytes(),
            quote(value),
            vec![b'\n'],
        ]
        .concat()
    };
    let mut lines = Vec::new();
    for name in ["name", "email"] {
        lines.extend(config::last(&settings, "user", name).map(|it| line("user", name, &it.value)));
    }
    // git refuses a repository that is someone else's, in case it runs their commands. In here it may.
    let is_foreign = |path: &Path| {
        path.metadata()
            .is_ok_and(|it| it.uid() != geteuid().as_raw())
    };
    let mut owned = workspace
        .map(|it| it.path.as_path())
        .into_iter()
        .chain(gitdir);
    if owned.any(is_foreign) {
        let safe =
            |place: &PathBuf| line("safe", "directory", place.as_os_str().as_encoded_bytes());
        lines.extend(places.iter().map(safe));
    }
    (!lines.is_empty())
        .then(|| [line("include", "path", b"/etc/gitconfig"), lines.concat()].concat())
}

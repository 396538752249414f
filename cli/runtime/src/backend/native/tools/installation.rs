//! What is shown of the directory above a `bin`: all of an installation, and little of any other.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_config::paths::is_program;
use fence_config::{files, trust};

use super::{Finder, MAX_ENTRIES, is_public, is_secret};

/// What any prefix shows. Those in `etc` and `ssl` are certificates, or set up a shell.
const PARTS: [&str; 11] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "pyvenv.cfg",
    "ssl/cacert.pem",
    "ssl/cert.pem",
    "etc/ca-certificates",
    "etc/openssl@3/cert.pem",
    "etc/profile.d",
];
/// Only an installer makes these: Homebrew, conda, a JDK, and Go.
const SIGNS: [&str; 5] = ["Cellar", "conda-meta", "lib/modules", "jre/lib", "pkg/tool"];
/// Where an installation keeps settings, tokens and data, rather than code.
const LEFT_OUT: [&str; 11] = [
    "etc",
    "var",
    "ssl",
    "pkgs",
    "condarc",
    "condarc.d",
    "pip.conf",
    "gradle.properties",
    "init.d",
    "conda-meta/state",
    "conf/settings.xml",
];
/// Each directory in this one is an installation of its own.
const NESTED: &str = "envs";

impl Finder<'_> {
    pub(super) fn prefix_of(&mut self, dir: &Path) {
        let prefix = dir.parent().filter(|_| dir.ends_with("bin"));
        let Some(prefix) = prefix.filter(|it| Some(*it) != self.home && !self.is_system(dir))
        else {
            return;
        };
        let local = (self.home).and_then(|home| home.join(".local").canonicalize().ok());
        // ~/.local is no ordinary prefix: its `share` holds every application's data, keyrings included.
        if prefix.ends_with(".local") || Some(prefix) == local.as_deref() {
            self.reach_and_show(&prefix.join("lib"));
        } else {
            self.prefix(prefix);
        }
    }

    /// Whether an installer made all of it, so that it holds nothing of the user's own.
    pub(super) fn is_installation(&self, root: &Path) -> bool {
        let is_unpacked = has_version(root) && root.join("lib").is_dir();
        let is_sign = |it: &Path| it.exists() && trust::once_writable_around(it).is_none();
        (is_release(root) || is_unpacked || SIGNS.iter().any(|it| is_sign(&root.join(it))))
            && !root.join(".git").exists()
            && !self.home.is_some_and(|home| home.starts_with(root))
            && trust::once_writable_around(&root.join("bin")).is_none()
    }

    fn prefix(&mut self, root: &Path) {
        if self.is_shown(root) {
            return;
        }
        for part in PARTS {
            // A part that is a link must not lead out of its prefix.
            let end = self.reach(&root.join(part));
            if let Some(end) = end.filter(|end| end.starts_with(root) && end != root) {
                self.show(&end);
            }
        }
        if self.is_installation(root) {
            self.entries(root, root);
        }
    }

    /// Shows each entry by itself, so that the others are absent: a tool that meets a covered
    /// settings file stops.
    fn entries(&mut self, root: &Path, dir: &Path) {
        let left_out = LEFT_OUT.map(|part| root.join(part));
        for path in files::list(dir, MAX_ENTRIES) {
            let Ok(found) = path.symlink_metadata() else {
                continue;
            };
            let is_private = is_secret(&path, &found) && !is_program(&path);
            if is_dotted(path.file_name()) || is_private || left_out.contains(&path) {
                continue;
            }
            if found.is_symlink() {
                self.reach(&path);
            } else if path == root.join(NESTED) {
                let inner = files::list(&path, MAX_ENTRIES).into_iter();
                (inner.filter(|it| !it.is_symlink())).for_each(|it| self.prefix(&it));
            } else if (left_out.iter()).any(|it| it.starts_with(&path) && it.exists()) {
                self.entries(root, &path);
            } else if !self.is_shown(&path) && self.reach_and_show(&path) {
                self.hide_private(&path);
            }
        }
    }

    /// The private entries of a public directory, such as `config/master.key`.
    pub(super) fn hide_private(&mut self, dir: &Path) {
        if !(dir.symlink_metadata()).is_ok_and(|it| it.is_dir() && is_public(&it)) {
            return;
        }
        let is_private = |path: &PathBuf| {
            (path.symlink_metadata()).is_ok_and(|it| !is_public(&it)) && !is_program(path)
        };
        let entries = files::list(dir, MAX_ENTRIES).into_iter();
        self.tools.hidden.extend(entries.filter(is_private));
    }
}

/// Whether a directory is one release of a program: named like `1.0` or `tool-2.3`, and below a dot
/// directory, where installers write and people do not.
pub fn is_release(dir: &Path) -> bool {
    has_version(dir) && dir.iter().any(|part| is_dotted(Some(part)))
}

fn has_version(dir: &Path) -> bool {
    let name = dir.file_name().unwrap_or_default().as_bytes();
    (name.windows(3)).any(|three| matches!(three, [b'0'..=b'9', b'.', b'0'..=b'9']))
}

fn is_dotted(name: Option<&std::ffi::OsStr>) -> bool {
    name.is_some_and(|it| it.as_bytes().starts_with(b"."))
}

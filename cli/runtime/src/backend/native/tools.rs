//! Finds what the tools on the caller's PATH need in order to run, outside the
//! system's directories: an agent is often installed under the home.
//!
//! Keys live beside such tools, so it names parts of an installation and never
//! the directory around them. Nothing that this sandbox or an earlier one could
//! write is followed out: a planted link would choose what the next run sees.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_config::paths::{Route, is_program};
use fence_config::spec::WORKSPACE;
use fence_config::{files, trust};
use fence_protocol::handover::HOME;

use super::private::is_public;
use crate::workspace::environment::Variables;

const MAX_ENTRIES: usize = 4096;
/// Beside a `bin` directory. `etc` is left out: npm keeps its token there.
const PREFIX_PARTS: [&str; 8] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "ssl/cacert.pem",
    "ssl/cert.pem",
    "pyvenv.cfg",
];
/// Further parts of the prefixes that hold the first of these: Go's, and a JDK's.
const KITS: [(&str, &[&str]); 2] = [
    ("bin/gofmt", &["src", "pkg", "VERSION", "go.env"]),
    ("bin/java", &["conf", "jmods", "release"]),
];
/// Not `pyenv.d` or `rbenv.d`: their hooks rewrite the read-only shims after an install, and fail it.
const SHIM_PARTS: &[&str] = &["bin", "libexec", "shims", "versions", "version", "plugins"];
/// Version managers: what on the PATH gives one away, the variable for its root, its usual root, and its parts.
const MANAGERS: [(&str, &str, &str, &[&str]); 3] = [
    ("rustup", "RUSTUP_HOME", ".rustup", &["."]),
    ("shims", "PYENV_ROOT", ".pyenv", SHIM_PARTS),
    ("shims", "RBENV_ROOT", ".rbenv", SHIM_PARTS),
];
/// The sandbox has its own of each, which a host directory must not cover.
const OWN: [&str; 4] = ["/tmp", "/var/tmp", "/run", HOME];
/// Whatever leads into one of these is not shown.
const KEY_STORES: [&str; 7] = [
    ".ssh",
    ".aws",
    ".azure",
    ".gnupg",
    ".kube",
    ".password-store",
    "keyrings",
];
const NEVER: [&str; 4] = ["/proc", "/sys", "/dev", WORKSPACE];

#[derive(Default)]
pub struct Tools {
    pub shown: BTreeSet<PathBuf>,
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub env: Variables,
}

struct Finder<'a> {
    system: &'a [PathBuf],
    home: Option<&'a Path>,
    writable: BTreeSet<&'a Path>,
    visited: BTreeSet<PathBuf>,
    tools: Tools,
}

impl Tools {
    pub fn find(system: &[PathBuf], home: Option<&Path>, writable: &[&Path]) -> Self {
        let Some(path) = std::env::var_os("PATH") else {
            return Self::default();
        };
        let dirs: Vec<PathBuf> = std::env::split_paths(&path)
            .filter(|dir| dir.is_absolute())
            .collect();
        let mut finder = Finder {
            system,
            home,
            writable: writable.iter().copied().collect(),
            visited: BTreeSet::new(),
            tools: Self::default(),
        };
        finder.tools.env.insert("PATH".into(), path);
        dirs.iter().for_each(|dir| finder.path_dir(dir));
        finder.managers(&dirs);

        let mut tools = finder.tools;

        let all = tools.shown.clone();
        let inside_shown = |path: &Path| path.ancestors().skip(1).any(|above| all.contains(above));
        tools.shown.retain(|path| !inside_shown(path));
        tools.links.retain(|at, _| !inside_shown(at));
        tools
    }
}

impl Finder<'_> {
    fn path_dir(&mut self, dir: &Path) {
        // WSL puts Windows' directories on the PATH. They are slow to list, and nothing in them runs here.
        let foreign =
            nix::sys::statfs::statfs(dir).is_ok_and(|fs| fs.filesystem_type().0 == 0x0102_1997);
        let Some(dir) = self
            .reach(dir)
            .filter(|dir| !foreign && self.visited.insert(dir.clone()))
        else {
            return;
        };
        let of_system = self.is_system(&dir);
        // Packages link only within the system, but people link from /usr/local/bin into their homes.
        if of_system && !dir.starts_with("/usr/local") || !of_system && !self.show(&dir) {
            return;
        }
        self.prefix_of(&dir);
        for entry in fs::read_dir(&dir)
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_ENTRIES)
        {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            if kind.is_symlink() {
                self.program(&entry.path());
            } else if !of_system && is_program(&entry.path()) {
                // `dir` has no links in it, so there are none to look for in each of hundreds.
                let (links, end) = (Vec::new(), entry.path());
                self.program_at(Route { links, end });
            }
        }
        if !of_system {
            self.hide_secrets(&dir, &mut { MAX_ENTRIES });
        }
    }

    /// Dot files and private files, in a directory of programs and below it.
    fn hide_secrets(&mut self, dir: &Path, budget: &mut usize) {
        let entries: Vec<_> = fs::read_dir(dir)
            .into_iter()
            .flatten()
            .flatten()
            .take(*budget)
            .collect();
        *budget -= entries.len();
        for entry in entries {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else {
                continue;
            };
            if metadata.is_symlink() || entry.file_name() == "node_modules" {
                continue;
            } else if entry.file_name().as_bytes().starts_with(b".")
                || is_secret(&path, &metadata) && !is_program(&path)
            {
                self.tools.hidden.push(path);
            } else if metadata.is_dir() {
                self.hide_secrets(&path, budget);
            }
        }
    }

    /// Shows a program, the installation that it belongs to, and its interpreter's.
    fn program(&mut self, path: &Path) {
        if is_program(path)
            && let Ok(route) = Route::to(path)
        {
            self.program_at(route);
        }
    }

    fn program_at(&mut self, route: Route) {
        let Some(file) = self
            .follow(route)
            .filter(|file| !self.is_system(file) && self.visited.insert(file.clone()))
        else {
            return;
        };
        self.show(&file);
        let dir = file.parent().unwrap_or(&file);
        if let Some(modules) = file
            .ancestors()
            .filter(|above| above.ends_with("node_modules"))
            .last()
        {
            self.show(modules);
        } else if dir.ends_with("bin") && dir.with_file_name("lib").is_dir() || is_release(dir) {
            self.path_dir(dir);
        }
        if let Some(interpreter) = files::interpreter(&file)
            .filter(|it| it.is_absolute())
            .filter(|path| !self.is_system(path) && trust::once_writable_around(&file).is_none())
        {
            self.program(&interpreter);
        }
    }

    fn prefix_of(&mut self, dir: &Path) {
        let Some(prefix) = dir
            .parent()
            .filter(|prefix| dir.ends_with("bin") && Some(*prefix) != self.home)
        else {
            return;
        };
        let local = self
            .home
            .and_then(|home| home.join(".local").canonicalize().ok());
        if self.is_system(dir) || prefix.ends_with(".local") || Some(prefix) == local.as_deref() {
            return self.user_site(prefix);
        }
        let kits = KITS
            .iter()
            .filter(|(sign, _)| prefix.join(sign).is_file())
            .flat_map(|(_, parts)| *parts);
        for part in PREFIX_PARTS.iter().chain(kits) {
            // A part that is a link must not lead out of its prefix.
            if let Some(end) = self
                .reach(&prefix.join(part))
                .filter(|end| end.starts_with(prefix))
            {
                self.show(&end);
            }
        }
    }

    /// ~/.local is no ordinary prefix: its `share` holds every application's data, keyrings included.
    fn user_site(&mut self, local: &Path) {
        let lib = local.join("lib");
        if self.is_system(local) || !self.reach_and_show(&lib) {
            return;
        }
        let mut entries = fs::read_dir(lib).into_iter().flatten().flatten();
        if entries.any(|entry| entry.file_name().as_bytes().starts_with(b"python")) {
            self.tools.env.insert("PYTHONUSERBASE".into(), local.into());
        }
    }

    fn managers(&mut self, dirs: &[PathBuf]) {
        for (sign, variable, usual, parts) in MANAGERS {
            let root = std::env::var_os(variable)
                .map(PathBuf::from)
                .or_else(|| Some(self.home?.join(usual)));
            let Some(root) = root.filter(|root| root.is_absolute() && root.is_dir()) else {
                continue;
            };
            if dirs
                .iter()
                .any(|dir| *dir == root.join(sign) || is_program(&dir.join(sign)))
            {
                parts
                    .iter()
                    .for_each(|part| _ = self.reach_and_show(&root.join(part)));
                self.tools.env.insert(variable.into(), root.into());
            }
        }
        // The workspace's virtualenv is not followed, and uv keeps its interpreters here.
        if let Some(home) = self.home {
            self.reach_and_show(&home.join(".local/share/uv/python"));
        }
    }

    fn reach_and_show(&mut self, path: &Path) -> bool {
        self.reach(path).is_some_and(|end| self.show(&end))
    }

    /// Where `path` leads, with the links on the way made in the sandbox too.
    fn reach(&mut self, path: &Path) -> Option<PathBuf> {
        self.follow(path.exists().then(|| Route::to(path).ok())??)
    }

    fn follow(&mut self, route: Route) -> Option<PathBuf> {
        let barred = |place: &Path| {
            place.ancestors().any(|dir| self.writable.contains(dir))
                || NEVER.iter().any(|own| place.starts_with(own))
        };
        let holds_keys = KEY_STORES
            .iter()
            .any(|name| route.end.iter().any(|part| part == *name));
        if holds_keys
            || barred(&route.end)
            || route.links.iter().any(|link| barred(&link.at))
            || !self.is_system(&route.end) && trust::planted_link(&route).is_some()
        {
            return None;
        }
        let links: Vec<_> = route
            .links
            .into_iter()
            .filter(|link| !self.is_system(&link.at))
            .collect();
        self.tools
            .links
            .extend(links.into_iter().map(|link| (link.at, link.target)));
        Some(route.end)
    }

    fn show(&mut self, path: &Path) -> bool {
        let mut too_much = OWN.iter().map(Path::new).chain(self.home);
        let fit = !self.is_system(path) && !too_much.any(|dir| dir.starts_with(path));
        if fit {
            self.tools.shown.insert(path.to_owned());
        }
        fit
    }

    /// Whether the sandbox shows it anyway.
    fn is_system(&self, path: &Path) -> bool {
        let covers = |dir: &PathBuf| {
            self.home
                .is_some_and(|home| home != dir && home.starts_with(dir) && path.starts_with(home))
        };
        self.system
            .iter()
            .any(|dir| path.starts_with(dir) && !covers(dir))
    }
}

/// Whether a directory is one release of a program, with its data beside it: named like `1.0` or
/// `tool-2.3`, and below a dot directory, where installers write and people do not.
fn is_release(dir: &Path) -> bool {
    let name = dir.file_name().unwrap_or_default().as_bytes();
    let installed = dir.iter().any(|part| part.as_bytes().starts_with(b"."));
    installed
        && name
            .windows(3)
            .any(|three| matches!(three, [b'0'..=b'9', b'.', b'0'..=b'9']))
}

/// Private, in a directory that is not: under a umask of 077 everything is private.
fn is_secret(path: &Path, metadata: &fs::Metadata) -> bool {
    !is_public(metadata)
        && (metadata.is_file()
            || path
                .parent()
                .and_then(|dir| dir.metadata().ok())
                .is_some_and(|dir| is_public(&dir)))
}

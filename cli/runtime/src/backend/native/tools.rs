//! Finds what the tools on the caller's PATH need in order to run, outside the
//! system's directories: an agent is often installed under the home.
//!
//! Keys live beside such tools, so it shows an installation and never the directory
//! around it. Nothing that this sandbox or an earlier one could write is followed
//! out: a planted link would choose what the next run sees.

mod installation;
mod managers;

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
const MAX_WRAPPER: u64 = 16 << 10;
/// Where a system keeps its JDKs.
const JDKS: [&str; 2] = ["/usr/lib/jvm", "/usr/lib64/jvm"];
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
    /// Settings that fence writes for a tool, by their paths in the sandbox.
    pub files: Vec<(PathBuf, String)>,
    /// Each `site-packages` of `pip install --user` that is shown.
    pub user_sites: Vec<PathBuf>,
    pub java_stores: Vec<PathBuf>,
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
        finder.python();
        finder.java(&dirs);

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
            if metadata.is_symlink() || is_package_tree(&path) {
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
        let prefix = dir.parent().filter(|_| dir.ends_with("bin"));
        if !self.show_packages(&file)
            && (installation::is_release(dir)
                || prefix.is_some_and(|it| it.join("lib").is_dir() || self.is_installation(it)))
        {
            self.path_dir(dir);
        }
        let Some(interpreter) = files::interpreter(&file) else {
            return;
        };
        let (is_own, is_shell) = (!self.is_system(&interpreter), interpreter.ends_with("sh"));
        if !(is_own || is_shell) || trust::once_writable_around(&file).is_some() {
            return;
        }
        if is_own && interpreter.is_absolute() {
            self.program(&interpreter);
        }
        for named in packages_named_in(&file) {
            if let Some(end) = self.reach(&named) {
                self.show_packages(&end);
            }
        }
    }

    /// Shows the tree of Node packages that `path` lies in, if there is one.
    fn show_packages(&mut self, path: &Path) -> bool {
        let tree = path.ancestors().filter(|it| is_package_tree(it)).last();
        tree.is_some_and(|tree| self.show(tree))
    }

    /// What Python uses though it is not on the PATH.
    fn python(&mut self) {
        let Some(home) = self.home else { return };
        // The workspace's virtualenv is not followed, and uv keeps its interpreters here.
        self.reach_and_show(&home.join(".local/share/uv/python"));
        for dir in files::list(&home.join(".local/lib"), MAX_ENTRIES) {
            let site = dir.join("site-packages");
            if self.reach_and_show(&site) {
                self.tools.user_sites.push(site);
            }
        }
    }

    /// Finds each JDK's trust store, and keeps the user's choice of JDK.
    fn java(&mut self, dirs: &[PathBuf]) {
        let chosen = std::env::var_os("JAVA_HOME").map(PathBuf::from);
        let chosen = chosen.filter(|it| it.is_absolute() && is_program(&it.join("bin/java")));
        if let Some(home) = &chosen {
            self.path_dir(&home.join("bin"));
            if self.reach(&home.join("bin")).is_some() {
                self.tools.env.insert("JAVA_HOME".into(), home.into());
            }
        }
        let programs = dirs.iter().map(|dir| dir.join("java"));
        let on_path = programs.filter(|it| it.exists()).filter_map(|it| {
            let program = it.canonicalize().ok()?;
            Some(program.parent()?.parent()?.to_owned())
        });
        let installed = JDKS.iter().map(Path::new);
        let installed = installed.flat_map(|dir| files::list(dir, MAX_ENTRIES));
        for home in chosen.into_iter().chain(on_path).chain(installed) {
            let stores = ["lib", "jre/lib"].map(|lib| home.join(lib).join("security/cacerts"));
            for store in stores.iter().filter(|it| it.exists()) {
                let store = store.canonicalize().ok();
                let store = store.filter(|it| self.is_system(it) || self.is_shown(it));
                self.tools.java_stores.extend(store);
            }
        }
    }

    fn is_shown(&self, path: &Path) -> bool {
        path.ancestors().any(|it| self.tools.shown.contains(it))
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

/// npm keeps packages in `node_modules`, and pnpm links from there to `.pnpm` or `store/vN/links`.
fn is_package_tree(path: &Path) -> bool {
    let in_store = || {
        path.ancestors()
            .nth(2)
            .is_some_and(|it| it.ends_with("store"))
    };
    path.ends_with("node_modules")
        || path.ends_with(".pnpm")
        || path.ends_with("links") && in_store()
}

/// The paths in `node_modules` that a wrapper script starts. `$NAME/` is taken for its own directory.
fn packages_named_in(script: &Path) -> BTreeSet<PathBuf> {
    let start = fs::File::open(script).and_then(|file| files::read_up_to(file, MAX_WRAPPER));
    let text = String::from_utf8_lossy(&start.unwrap_or_default()).into_owned();
    let words = text.split(['"', '\'', '\n', ':']);
    let path = |word: &str| match word.strip_prefix('$') {
        Some(rest) => Some(script.parent()?.join(rest.split_once('/')?.1)),
        None => word.starts_with('/').then(|| word.into()),
    };
    let named = words.filter(|word| word.contains("/node_modules"));
    named.filter_map(path).collect()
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

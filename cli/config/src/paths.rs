//! Where fence keeps things, and how a path gets to its file.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use nix::fcntl::OFlag;

use crate::failure::Failure;

pub const AGENTFILE: &str = "Agentfile";
pub const FENCE_ALLOW: &str = ".fence/allow";
pub const AI_SANDBOX_ALLOW: &str = ".ai-sandbox/allow";
/// The files of a project's policy. The first of them that exists takes new rules.
pub const POLICY_FILES: [&str; 3] = [AGENTFILE, FENCE_ALLOW, AI_SANDBOX_ALLOW];

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// Where the host's own programs are. The caller's PATH may lead to what a sandbox wrote.
pub const SYSTEM_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin";

/// Opens a file only to hold it. Where that cannot be done, at least no FIFO is waited for.
#[cfg(target_os = "linux")]
pub const PIN: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
pub const PIN: OFlag = OFlag::O_NONBLOCK.union(OFlag::O_NOCTTY);

/// A path for a message: one line, whatever it holds.
pub fn shown(path: &Path) -> String {
    fence_core::text::printable(path.as_os_str().as_encoded_bytes())
}

pub fn current_dir() -> Result<PathBuf, Failure> {
    std::env::current_dir().map_err(|error| {
        Failure::config(format_args!("cannot read the current directory: {error}"))
    })
}

/// fence's own folder in an XDG base directory.
fn xdg_dir(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from);
    let named = named.filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(home()?.join(in_home)))?.join("fence"))
}

pub fn home() -> Option<PathBuf> {
    let home = std::env::home_dir().filter(|home| home.is_absolute())?;
    Some(home.canonicalize().unwrap_or(home))
}

/// The home holds keys, and the files that the next shell runs.
pub fn holds_home(dir: &Path) -> bool {
    dir.parent().is_none() || home().is_some_and(|home| home.starts_with(dir))
}

pub fn config_dir() -> Option<PathBuf> {
    xdg_dir("XDG_CONFIG_HOME", ".config")
}

pub fn state_dir() -> Option<PathBuf> {
    xdg_dir("XDG_STATE_HOME", ".local/state")
}

/// The state directory, with no links in its path.
pub fn real_state_dir() -> Result<PathBuf, Failure> {
    state_dir().and_then(|dir| real(&dir).ok()).ok_or_else(|| {
        Failure::other("there is no home\nset XDG_STATE_HOME to a directory that you can write")
    })
}

/// The path with no links in it. It need not exist.
pub fn real(path: &Path) -> io::Result<PathBuf> {
    Ok(Route::to(path)?.end)
}

/// Makes the directory, and any that it lies in, for their owner alone.
pub fn make_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// The directories of the caller's PATH.
pub fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

pub fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
}

/// Fails with `ELOOP` if any part of the path is a link.
#[cfg(target_os = "linux")]
pub fn open_without_links(path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    use nix::fcntl::{AT_FDCWD, OpenHow, ResolveFlag, openat2};
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(AT_FDCWD, path, how)?)
}

#[cfg(not(target_os = "linux"))]
pub fn open_without_links(path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let flags = flags | OFlag::O_CLOEXEC | OFlag::from_bits_retain(libc::O_NOFOLLOW_ANY);
    Ok(nix::fcntl::open(
        path,
        flags,
        nix::sys::stat::Mode::empty(),
    )?)
}

/// A path resolved, with the links on the way. Whoever can change one of
/// those decides where the path leads.
pub struct Route {
    pub links: Vec<Link>,
    /// Has no links in it, and need not exist.
    pub end: PathBuf,
}

pub struct Link {
    pub at: PathBuf,
    pub target: PathBuf,
}

impl Link {
    pub fn has_changed(&self) -> bool {
        !self.at.read_link().is_ok_and(|now| now == self.target)
    }
}

impl Route {
    /// Where each link lies.
    pub fn link_places(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().map(|link| link.at.as_path())
    }

    /// The links, and then the end.
    pub fn steps(&self) -> impl Iterator<Item = &Path> {
        self.link_places().chain([self.end.as_path()])
    }

    pub fn to(path: &Path) -> io::Result<Self> {
        let mut route = Self {
            links: Vec::new(),
            end: "/".into(),
        };
        let path = std::path::absolute(path)?;
        if has_no_links(&path) {
            route.end = path.components().collect();
            return Ok(route);
        }
        let mut ahead = parts(&path);
        while let Some(part) = ahead.pop() {
            if part == ".." {
                route.end.pop();
                continue;
            }
            route.end.push(part);
            let Ok(target) = route.end.read_link() else {
                continue;
            };
            if route.links.len() == MAX_LINKS {
                return Err(nix::errno::Errno::ELOOP.into());
            }
            ahead.extend(parts(&target));
            route.links.push(Link {
                at: route.end.clone(),
                target,
            });
            route.end.pop();
        }
        Ok(route)
    }
}

/// One system call in place of one for each part. A start resolves about a hundred paths.
fn has_no_links(path: &Path) -> bool {
    let is_missing = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
    // Only Linux can pin a file without opening it.
    cfg!(target_os = "linux")
        // The kernel stops at a missing part, and `..` would lead on from there.
        && path.components().all(|part| part != Component::ParentDir)
        && open_without_links(path, PIN).err().is_none_or(is_missing)
}

/// Last first, to be popped. Pushing the root onto a path starts it afresh.
fn parts(path: &Path) -> Vec<OsString> {
    path.components()
        .rev()
        .filter(|part| *part != Component::CurDir)
        .map(|part| part.as_os_str().to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_route_lists_each_link_and_ends_where_the_kernel_would() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("relative")).unwrap();
        symlink(root.join("relative/.."), root.join("absolute")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        let route = Route::to(&root.join("absolute/./missing")).unwrap();
        assert_eq!(route.end, root.join("a/missing"));
        let links: Vec<_> = route.links.into_iter().map(|link| link.at).collect();
        assert_eq!(links, [root.join("absolute"), root.join("relative")]);
        assert!(Route::to(&root.join("loop")).is_err());

        symlink("nowhere", root.join("dangling")).unwrap();
        for (path, end, links) in [
            ("a/./b/", "a/b", 0),
            ("missing/below", "missing/below", 0),
            ("missing/../relative", "a/b", 1),
            ("dangling", "nowhere", 1),
            ("dangling/below", "nowhere/below", 1),
        ] {
            let route = Route::to(&root.join(path)).unwrap();
            let found = (route.end.into_os_string(), route.links.len());
            assert_eq!(found, (root.join(end).into(), links), "{path}");
        }
    }
}

//! Paths as people write them, on the host and in the sandbox.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use fence_protocol::handover::HOME;

use crate::paths;
use crate::problem::{Place, Problem};
use crate::values::Mount;

/// How the sandbox's home may be spelled in a target.
const HOMES: [&str; 4] = ["~", "$HOME", "${HOME}", "/home/sandbox"];

/// A mount, with what is needed to tell whether a link chose its source.
#[derive(Clone)]
pub struct Requested {
    pub mount: Mount,
    /// Absolute, with its links still in it.
    pub written: PathBuf,
    pub place: Place,
}

/// Expands a leading `~`, and starts a relative path at `base`.
pub fn on_host(path: &Path, base: &Path) -> PathBuf {
    match (path.strip_prefix("~"), paths::home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
    .components()
    .collect()
}

/// Expands `$NAME` and `${NAME}`. `$$` is a dollar sign.
pub fn with_variables(text: &str) -> Result<PathBuf, Problem> {
    let mut path = std::ffi::OsString::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        path.push(before);
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let name;
        let braced = after.strip_prefix('{').and_then(|it| it.split_once('}'));
        let bare = after.split_at(after.find(|c| !in_name(c)).unwrap_or(after.len()));
        (name, rest) = braced.unwrap_or(bare);
        if name.is_empty() {
            path.push("$");
            rest = rest.strip_prefix('$').unwrap_or(rest);
            continue;
        }
        // An empty value would turn $DIR/ into the root.
        let value = name.chars().all(in_name).then(|| std::env::var_os(name));
        let Some(value) = value.flatten().filter(|value| !value.is_empty()) else {
            let cause = format!("the variable {name} is not set");
            return Err(Problem::new(
                cause,
                "export it, or write $$ for a dollar sign",
            ));
        };
        path.push(value);
    }
    path.push(rest);
    Ok(path.into())
}

/// The path with no links in it. The error does not repeat it, since it may hold a variable's value.
pub fn existing(path: &Path) -> Result<PathBuf, Problem> {
    path.canonicalize()
        .map_err(|error| Problem::new(error, "name a path that exists"))
}

/// Refuses a path that a link leads out of a directory that some sandbox could write.
pub fn unplanted(path: &Path) -> Result<(), Problem> {
    let Ok(route) = paths::Route::to(path) else {
        return Ok(());
    };
    crate::trust::planted_link(&route).map_or(Ok(()), |link| {
        let cause = format!(
            "{} is a symbolic link that a sandbox could have made, and leads to {}",
            paths::shown(link),
            paths::shown(&route.end)
        );
        Err(Problem::new(cause, "if you mean that path, name it itself"))
    })
}

pub fn directory(path: &Path) -> Result<PathBuf, Problem> {
    const FIX: &str = "name a directory that exists";
    match path.canonicalize() {
        Ok(path) if path.is_dir() => Ok(path),
        Ok(_) => Err(Problem::new("not a directory", FIX)),
        Err(error) => Err(Problem::new(error, FIX)),
    }
}

/// A place in the sandbox.
pub fn target(path: &Path) -> Result<PathBuf, Problem> {
    let in_home = HOMES.iter().find_map(|home| path.strip_prefix(home).ok());
    let path = in_home.map_or(path.to_owned(), |rest| Path::new(HOME).join(rest));
    let path: PathBuf = path.components().collect();
    let cause = match path.parent() {
        _ if !path.is_absolute() => "the target is not an absolute path",
        _ if has_dots(&path) => "the target has .. in it",
        _ if path.as_os_str().as_bytes().contains(&0) => "the target has a NUL in it",
        None => "the target is the sandbox's root",
        Some(_) => return Ok(path),
    };
    Err(Problem::new(cause, "name a place such as /data or ~/data"))
}

fn has_dots(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}

/// Without a target: the same path, or the same place under the sandbox's home.
pub fn mount(
    written: PathBuf,
    to: Option<PathBuf>,
    writable: bool,
    place: Place,
) -> Result<Requested, Problem> {
    let source = existing(&written)?;
    let same = if has_dots(&written) {
        &source
    } else {
        &written
    };
    let homes = [std::env::home_dir(), paths::home()].into_iter().flatten();
    let mut homes = homes.filter(|home| home.parent().is_some());
    let target = match (to, homes.find_map(|home| same.strip_prefix(home).ok())) {
        (Some(to), _) => to,
        (None, Some(rest)) => target(&Path::new(HOME).join(rest))?,
        (None, None) => target(same)?,
    };
    Ok(Requested {
        mount: Mount {
            source,
            target,
            writable,
        },
        written,
        place,
    })
}

/// `SRC[:DST][:ro]`. A source may have colons in it: the longest that exists is the one.
pub fn mount_spec(
    spec: &OsStr,
    place: Place,
    host: impl Fn(&Path) -> Result<PathBuf, Problem>,
) -> Result<Requested, Problem> {
    const FIX: &str = "write SRC, SRC:DST, SRC:ro or SRC:DST:ro";
    let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
    let spec = spec.as_bytes();
    let colons = || (0..spec.len()).filter(|&at| spec[at] == b':');
    let shortest = colons().next().unwrap_or(spec.len());
    if shortest == 0 {
        return Err(Problem::new("there is no source", FIX));
    }
    let exists = |&end: &usize| host(&path(&spec[..end])).is_ok_and(|source| source.exists());
    let end = colons()
        .chain([spec.len()])
        .rev()
        .find(exists)
        .unwrap_or(shortest);
    let (source, rest) = spec.split_at(end);
    let (rest, writable) = match rest.strip_suffix(b":ro") {
        Some(rest) => (rest, false),
        None => (rest.strip_suffix(b":rw").unwrap_or(rest), true),
    };
    let source = host(&path(source))?;
    existing(&source)?;
    let to = rest.strip_prefix(b":");
    // Taken as part of the target, `:readonly` or `:ro,z` would leave the mount writable.
    let last = to.and_then(|to| to.split(|&byte| byte == b':').skip(1).last());
    if last.is_some_and(|last| !last.contains(&b'/')) {
        return Err(Problem::new("only ro or rw may follow the target", FIX));
    }
    let to = to.map(|to| target(&path(to))).transpose()?;
    mount(source, to, writable, place)
}

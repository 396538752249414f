//! Where the workspace and the user's mounts go, and the mount points that they need.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_config::spec::{Files, Mount};
use fence_protocol::handover::{DIR, HOME};
use nix::fcntl::OFlag;

use super::{Layout, provided, untrusted};

const PROJECT: &str = "/project";
/// Nothing is mounted at, above or below these.
const OWN_TREES: [&str; 9] = [
    DIR,
    provided::PLACE,
    "/.etc",
    "/proc",
    "/dev",
    // In a container init writes these, and would write through to the host.
    "/etc/passwd",
    "/etc/group",
    "/etc/hosts",
    "/etc/resolv.conf",
];
/// Links that every sandbox has. A target is spelled without them, so that nesting shows.
const ALIASES: [(&str, &str); 2] = [("/home/sandbox", HOME), ("/var/run", "/run")];

/// Each place of the workspace, starting with the one where the command starts.
pub fn workspace_places(files: &Files, host_paths: bool) -> Result<Vec<PathBuf>, Failure> {
    let Some(workspace) = &files.workspace else {
        return Ok(Vec::new());
    };
    let mut places = vec![target(&workspace.mount_point, &workspace.path)?];
    // One place inside another would need a mount point in the workspace.
    let apart = |places: &[PathBuf], new: &Path| {
        (places.iter()).all(|place| !place.starts_with(new) && !new.starts_with(place))
    };
    if (workspace.at_project || workspace.start_in_project) && apart(&places, PROJECT.as_ref()) {
        places.push(PROJECT.into());
    }
    if let Ok(place) = target(&workspace.path, &workspace.path)
        && host_paths
        && apart(&places, &place)
    {
        places.insert(0, place);
    }
    if workspace.start_in_project {
        places.sort_by_key(|place| place != Path::new(PROJECT));
    }
    Ok(places)
}

/// The workspace and the user's mounts. Of two with one target, the later wins.
pub fn named(files: &Files, places: &[PathBuf], state: &Path) -> Result<Vec<Mount>, Failure> {
    let mut shares = Vec::new();
    if let Some(workspace) = &files.workspace {
        shares.extend(places.iter().map(|place| Mount {
            source: workspace.path.clone(),
            target: place.clone(),
            writable: workspace.writable,
        }));
    }
    for mount in &files.mounts {
        let target = target(&mount.target, &mount.source)?;
        let another = (files.workspace.iter()).any(|workspace| workspace.path != mount.source);
        if another && places.contains(&target) {
            return Err(Failure::config(format_args!(
                "cannot mount {} at {}: the workspace is there\nchoose another target, or use --no-cwd",
                shown(&mount.source),
                shown(&target)
            )));
        }
        // The workspace is one directory, however many places it has.
        let in_workspace = places
            .iter()
            .find_map(|place| target.strip_prefix(place).ok());
        let targets = match in_workspace {
            Some(rest) => places.iter().map(|place| below(place, rest)).collect(),
            None => vec![target.clone()],
        };
        for target in targets {
            shares.retain(|share: &Mount| share.target != target);
            shares.push(Mount {
                target,
                ..mount.clone()
            });
        }
    }
    if (files.workspace.iter()).any(|it| places.contains(&it.path) && it.path != it.mount_point) {
        add_host_paths(&mut shares, places);
    }
    let is_state = |share: &&Mount| {
        share.source.starts_with(state) && !fence_config::profiles::is_login(share)
    };
    match shares.iter().find(is_state) {
        Some(share) => Err(Failure::config(format_args!(
            "cannot share {}: it is part of fence's state, which no sandbox may see\ncopy what you need to another directory",
            shown(&share.source)
        ))),
        None => Ok(shares),
    }
}

/// What is mounted from the user's home goes in the sandbox's. Where the workspace is at its host
/// path, `../lib` must lead there too, so it is repeated at its own, with all that is mounted in it.
fn add_host_paths(shares: &mut Vec<Mount>, places: &[PathBuf]) {
    let Some(home) = paths::home() else { return };
    let is_moved = |it: &&Mount| {
        (it.source.strip_prefix(&home)).is_ok_and(|rest| it.target == below(HOME.as_ref(), rest))
    };
    for outer in Vec::from_iter(shares.iter().filter(is_moved).cloned()) {
        let repeat = |inner: &Mount| {
            let place = below(
                &outer.source,
                inner.target.strip_prefix(&outer.target).ok()?,
            );
            let is_taken = places.iter().any(|it| place.starts_with(it))
                || shares.iter().any(|it| it.target == place);
            let target = target(&place, &inner.source).ok().filter(|_| !is_taken)?;
            Some(Mount {
                target,
                ..inner.clone()
            })
        };
        let repeated = Vec::from_iter(shares.iter().filter_map(repeat));
        shares.extend(repeated);
    }
}

impl Layout {
    /// The host's path of what a mount shows at `place`.
    pub fn on_host(&self, place: &Path) -> Option<PathBuf> {
        (self.mounts.iter().rev())
            .find_map(|it| Some(below(&it.source, place.strip_prefix(&it.target).ok()?)))
    }

    /// The text that a mount shows at `place`, unless a link is on the way.
    pub fn read(&self, place: &Path) -> Option<String> {
        String::from_utf8(untrusted::read(&self.on_host(place)?).ok()?).ok()
    }

    /// Makes a directory in the sandbox's own home. With `text` it is a file, which gains that text once.
    pub fn add_to_home(&self, path: &Path, text: Option<&str>) -> io::Result<()> {
        let home = self.on_host(HOME.as_ref()).ok_or(io::ErrorKind::NotFound)?;
        let path = home.join(path);
        untrusted::make(&path, text.is_none())?;
        let Some(text) = text else { return Ok(()) };
        if String::from_utf8_lossy(&untrusted::read(&path)?).contains(text.trim()) {
            return Ok(());
        }
        let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NONBLOCK;
        File::from(paths::open_without_links(&path, flags)?).write_all(text.as_bytes())
    }
}

/// The one spelling of a target, unless it is a place of fence's own.
pub fn target(written: &Path, source: &Path) -> Result<PathBuf, Failure> {
    let refuse = |cause: String| {
        Failure::config(format_args!(
            "cannot mount {} at {}: {cause}\nchoose another target, such as /mnt/data",
            shown(source),
            shown(written)
        ))
    };
    if !written.is_absolute() {
        return Err(refuse("the target is not an absolute path".to_owned()));
    }
    let mut target = tidy(written);
    for (alias, real) in ALIASES {
        if let Ok(rest) = target.strip_prefix(alias) {
            target = below(real.as_ref(), rest);
        }
    }
    let covered = OWN_TREES.into_iter().find(|own| {
        Path::new(own).starts_with(&target)
            || target.starts_with(own) && !target.starts_with("/dev/shm")
    });
    match covered.or(Path::new(HOME).starts_with(&target).then_some(HOME)) {
        Some(own) => Err(refuse(format!("the sandbox needs its own {own}"))),
        None => Ok(target),
    }
}

/// Without `.` and `..`, by its spelling alone.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = tidy.pop(),
            Component::CurDir => {}
            part => tidy.push(part),
        }
    }
    tidy
}

/// As `join`, but an empty `rest` adds no slash, which a file could not bear.
pub fn below(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}

/// The index of the mount that decides what is at `place`.
pub fn showing(targets: &HashMap<PathBuf, usize>, place: &Path) -> Option<usize> {
    place.ancestors().find_map(|it| targets.get(it).copied())
}

/// A mount inside another needs a mount point on the host. Left to an engine,
/// that would belong to root, and be made wherever a planted link led.
pub fn make_mount_points(mounts: &[Mount]) -> Result<(), Failure> {
    let mut targets = HashMap::new();
    for (index, mount) in mounts.iter().enumerate() {
        let outer = showing(&targets, &mount.target);
        targets.insert(mount.target.clone(), index);
        let Some(outer) = outer.map(|index| &mounts[index]) else {
            continue;
        };
        let rest = mount.target.strip_prefix(&outer.target);
        let point = below(&outer.source, rest.expect("it lies inside"));
        let directory = mount.source.is_dir();
        let cause = match untrusted::make(&point, directory) {
            Ok(found) if found.is_dir() == directory => continue,
            Ok(_) if directory => "is not a directory".to_owned(),
            Ok(_) => "is a directory".to_owned(),
            Err(error) if error.raw_os_error() == Some(nix::errno::Errno::ELOOP as i32) => {
                "is a link or lies behind one, which a sandbox could have planted".to_owned()
            }
            Err(error) => format!("cannot be made: {error}"),
        };
        return Err(Failure::config(format_args!(
            "cannot mount {} at {}: {} {cause}\nmove what is in the way, or choose another target",
            shown(&mount.source),
            shown(&mount.target),
            shown(&point)
        )));
    }
    Ok(())
}

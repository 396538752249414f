//! The layout's mounts in an engine's terms, and a check that it added none.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use bollard::models::{self, ContainerInspectResponse, HostConfig, MountType};
use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_config::spec::{EngineKind, Mount};

use super::run_dir::{EMPTY, ETC_FILES};

const SCRATCH_DIRS: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
const SCRATCH: &str = "rw,exec,nosuid,nodev,mode=1777";
const COVER: &str = "ro,nosuid,nodev,mode=755,notmpcopyup";

/// Fills in the mounts of `config`. `dir` is the run's directory, which goes at `places`.
pub fn add(
    config: &mut HostConfig,
    kind: EngineKind,
    layout: &[Mount],
    dir: &Path,
    places: [PathBuf; 2],
) -> Result<(), Failure> {
    let own = |source: PathBuf, target: PathBuf| Mount {
        source,
        target,
        writable: false,
    };
    let mut binds = Vec::from(places.map(|place| own(dir.to_owned(), place)));
    let mut tmpfs = HashMap::new();
    if config.readonly_rootfs == Some(true) {
        binds.extend(ETC_FILES.map(|name| own(dir.join(name), Path::new("/etc").join(name))));
        tmpfs.extend(SCRATCH_DIRS.map(|dir| (dir.to_owned(), SCRATCH.to_owned())));
    }
    if kind == EngineKind::Podman {
        // A mount of the request's own takes the place of Podman's.
        for (source, target) in podmans_additions() {
            if source.is_dir() {
                tmpfs.insert(target, COVER.to_owned());
            } else if source.exists() {
                binds.push(own(dir.join(EMPTY), target.into()));
            }
        }
    }
    binds.extend(layout.iter().cloned());
    tmpfs.retain(|dir, _| binds.iter().all(|bind| bind.target != Path::new(dir)));
    config.tmpfs = Some(tmpfs);

    let last: HashMap<&Path, usize> = binds.iter().map(|it| &*it.target).zip(0..).collect();
    for (index, bind) in binds.iter().enumerate() {
        // Engines refuse two mounts at one place, and order the rest by depth, which would
        // bring back one that a later mount covers.
        if bind
            .target
            .ancestors()
            .all(|dir| last.get(dir) <= Some(&index))
        {
            add_bind(config, kind, bind)?;
        }
    }
    Ok(())
}

fn add_bind(config: &mut HostConfig, kind: EngineKind, bind: &Mount) -> Result<(), Failure> {
    let refuse = |path: &Path, cause: &str| {
        Failure::config(format_args!(
            "{}: {cause}\nrename it, or use the native backend",
            shown(path)
        ))
    };
    let text = |path: &Path| {
        let text = path.to_str().map(str::to_owned);
        text.ok_or_else(|| refuse(path, "the engine takes only paths in UTF-8"))
    };
    let (source, target) = (text(&bind.source)?, text(&bind.target)?);
    let has = |marks: &[char]| source.contains(marks) || target.contains(marks);
    // Podman joins a mount's fields into a line of CSV without quoting them, so there a comma
    // in a name would start an option. Its other syntax splits at colons.
    if kind == EngineKind::Docker || !has(&[',', '"', '\n', '\r']) {
        config.mounts.get_or_insert_default().push(models::Mount {
            typ: Some(MountType::BIND),
            source: Some(source),
            target: Some(target),
            read_only: Some(!bind.writable),
            ..Default::default()
        });
    } else if has(&[':']) {
        let cause = "Podman cannot mount a path with both a colon and a comma, quote or newline";
        return Err(refuse(&bind.source, cause));
    } else {
        let access = if bind.writable { "rw" } else { "ro" };
        let binds = config.binds.get_or_insert_default();
        binds.push(format!("{source}:{target}:{access}"));
    }
    Ok(())
}

/// What to add to an engine's refusal to start, if the number of mounts may be its cause.
pub fn advice(asked: &HostConfig) -> String {
    let sources = (asked.mounts.iter().flatten()).filter_map(|it| it.source.as_ref());
    let (count, bytes) = sources.fold((0, 0), |(count, bytes), it| {
        (count + 1, bytes + it.len() + 1)
    });
    if bytes < usize::from(u16::MAX) {
        return String::new();
    }
    format!(
        "\nredacted files and git's hooks take this run to {count} mounts, and in a user namespace runc 1.1 \
         takes only 64 KiB of their paths; redact whole directories, or use the native backend"
    )
}

/// What mounts.conf has Podman copy from the host into every container, such as /run/secrets.
fn podmans_additions() -> Vec<(PathBuf, String)> {
    let home = paths::home().map(|home| home.join(".config"));
    let dirs = [Some("/usr/share".into()), Some("/etc".into()), home];
    let read = |dir: PathBuf| std::fs::read_to_string(dir.join("containers/mounts.conf")).ok();
    let files: Vec<_> = dirs.into_iter().flatten().filter_map(read).collect();
    let lines = files.iter().flat_map(|text| text.lines());
    lines
        .filter(|line| line.starts_with('/'))
        .map(|line| line.split_once(':').unwrap_or((line, line)))
        .map(|(source, target)| (source.into(), target.to_owned()))
        .collect()
}

/// An engine's own configuration can add host directories to every container.
pub fn verify(asked: &HostConfig, made: &ContainerInspectResponse) -> Result<(), Failure> {
    let mounts = asked.mounts.iter().flatten();
    let binds = asked.binds.iter().flatten();
    let targets: HashSet<_> = (mounts.filter_map(|mount| mount.target.as_deref()))
        .chain(binds.filter_map(|bind| bind.split(':').nth(1)))
        .map(Path::new)
        .collect();
    for mount in made.mounts.iter().flatten() {
        let target = Path::new(mount.destination.as_deref().unwrap_or_default());
        if mount.typ.as_deref() == Some("bind") && !targets.contains(&target) {
            return Err(Failure::not_enforced(format_args!(
                "the engine adds a mount at {} that was not asked for\n\
                 remove it from the engine's configuration, or use the native backend",
                shown(target)
            )));
        }
    }
    Ok(())
}

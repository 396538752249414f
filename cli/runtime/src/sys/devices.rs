//! `--device`. Only known kinds are shown, since too many others are a network link, a disk or the
//! host's memory. A device's kind comes from its numbers, and never from its name.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;

use super::files;

/// By the names in /proc/devices and /proc/misc: GPUs and other accelerators, then KVM and FUSE.
const KINDS: [&str; 13] = [
    "drm",
    "accel",
    "kfd",
    "dxg",
    "nvidia",
    "nvidiactl",
    "nvidia-frontend",
    "nvidia-modeset",
    "nvidia-uvm",
    "nvidia-caps",
    "udmabuf",
    "kvm",
    "fuse",
];

/// The devices that the patterns name, with no links in their paths. A directory stands for those in it.
pub fn find(patterns: &[String]) -> Result<Vec<PathBuf>, Failure> {
    let mut devices = BTreeSet::new();
    for pattern in patterns {
        let refuse = |cause: String| Failure::config(format_args!("--device {pattern}: {cause}"));
        let found = matches(pattern.as_ref()).map_err(|error| refuse(error.to_string()))?;
        if found.is_empty() {
            return Err(refuse("there is no such device".to_owned()));
        }
        for path in found {
            let kind = kind(&path);
            if !KINDS.contains(&&*kind) {
                return Err(refuse(format!(
                    "{} is of the kind \"{kind}\", which could give the sandbox a network link or the host's disks\n\
                     fence shows only GPUs, KVM and FUSE",
                    shown(&path)
                )));
            }
            devices.insert(path);
        }
    }
    Ok(devices.into_iter().collect())
}

fn matches(pattern: &Path) -> Result<Vec<PathBuf>, globset::Error> {
    let list = |dir: &Path| {
        dir.read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path())
    };
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    let glob = globset::Glob::new(&name)?.compile_matcher();
    let named = list(pattern.parent().unwrap_or(pattern));
    let named = named.filter(|path| path.file_name().is_some_and(|name| glob.is_match(name)));
    let all = named.flat_map(|path| list(&path).chain([path]));
    Ok(all
        .flat_map(|it| it.canonicalize())
        .filter(|it| !it.is_dir())
        .collect())
}

fn kind(path: &Path) -> String {
    let device = match path.metadata() {
        Ok(it) if it.file_type().is_char_device() => it.rdev() as _,
        Ok(it) if it.file_type().is_block_device() => return "disk".to_owned(),
        _ => return "not a device".to_owned(),
    };
    // Character devices come first there.
    let drivers = files::text("/proc/devices");
    let drivers = drivers.split("Block devices:").next().unwrap_or_default();
    let name = match name_in(drivers, rustix::fs::major(device)) {
        Some(name) if name == "misc" => {
            name_in(&files::text("/proc/misc"), rustix::fs::minor(device))
        }
        name => name,
    };
    name.unwrap_or("unknown".to_owned())
}

fn name_in(list: &str, number: u32) -> Option<String> {
    let mut entries = list.lines().filter_map(|line| line.trim().split_once(' '));
    Some(
        entries
            .find(|entry| entry.0.parse() == Ok(number))?
            .1
            .to_owned(),
    )
}

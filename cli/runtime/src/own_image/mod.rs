//! fence's own container image, made from the running binary with no engine or registry.

mod libraries;
mod name;
mod notices;
mod oci;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_protocol::{Context, StepError};
use tar::EntryType;

pub use self::name::Name;
pub use self::oci::{architecture, write_archive};
use crate::messages;
use crate::sys::files::sha256;
use crate::sys::network::{ROOT_FILES, host_roots};

/// Where the image has fence.
pub const BINARY: &str = "/usr/bin/fence";
/// What `fence image` calls the image, and `fence k8s` expects.
pub const DEFAULT_NAME: &str = concat!("fence:", env!("CARGO_PKG_VERSION"));
/// Where the image has the licences of fence's own binary.
pub const COPYRIGHT: &str = "/usr/share/doc/fence/copyright";

/// The running binary, even if its file has since been replaced.
const SELF: &str = "/proc/self/exe";
const TAG_DIGITS: usize = 16;

const ETC: [(&str, &str); 3] = [
    (
        "/etc/passwd",
        "root:x:0:0:root:/:/sbin/nologin\nnobody:x:65534:65534:nobody:/:/sbin/nologin\n",
    ),
    ("/etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    (
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files dns\n",
    ),
];

/// Contents and modes, by absolute path.
type Files = BTreeMap<PathBuf, (Vec<u8>, u32)>;

/// The image's one layer. The same binary on the same system gives the same bytes.
pub struct Root {
    pub tar: Vec<u8>,
    sha256: String,
}

impl Root {
    /// `fence:VERSION-HASH`. An engine that has an image of this name has this content.
    pub fn tag(&self) -> String {
        format!("{DEFAULT_NAME}-{}", &self.sha256[..TAG_DIGITS])
    }
}

/// fence's root file system: the binary, its loader and libraries, the host's
/// CA certificates, their licences, /tmp and a minimal /etc.
pub fn root() -> Result<Root, Failure> {
    root_with(&[])
}

/// With more files, each by its absolute path.
pub fn root_with(more: &[(&str, &[u8])]) -> Result<Root, Failure> {
    let made = files().and_then(|mut files| {
        files.extend((more.iter()).map(|(path, bytes)| (path.into(), (bytes.to_vec(), 0o644))));
        pack(&files).context("packing it")
    });
    let tar =
        made.map_err(|cause| Failure::other(format_args!("cannot make fence's image: {cause}")))?;
    let sha256 = sha256(&tar);
    Ok(Root { tar, sha256 })
}

fn files() -> Result<Files, StepError> {
    let mut programs = libraries::needed()?;
    programs.push((BINARY.into(), SELF.into()));
    let mut files = Files::new();
    for (path, source) in programs {
        let bytes = std::fs::read(&source).context(format_args!("reading {}", shown(&source)))?;
        files.insert(path, (bytes, 0o755));
    }
    let roots = host_roots();
    if roots.is_empty() {
        messages::say("this system has no CA certificates, so fence's image trusts none");
    }
    let etc = ETC.map(|(path, text)| (path.into(), text.into()));
    let data = [(ROOT_FILES[0].into(), roots)].into_iter().chain(etc);
    files.extend((data.chain(notices::all())).map(|(path, bytes)| (path, (bytes, 0o644))));
    Ok(files)
}

fn pack(files: &Files) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    let relative = |path: &Path| path.strip_prefix("/").unwrap_or(path).to_owned();
    let parents = files.keys().flat_map(|path| path.ancestors().skip(1));
    let directories: BTreeSet<_> = parents.filter(|it| it.parent().is_some()).collect();
    append(&mut tar, "tmp", 0o1777, None)?;
    for directory in directories {
        if directory != Path::new("/tmp") {
            append(&mut tar, relative(directory), 0o755, None)?;
        }
    }
    for (path, (bytes, mode)) in files {
        append(&mut tar, relative(path), *mode, Some(bytes))?;
    }
    tar.into_inner()
}

/// A file, or without bytes a directory. It is root's and has no date, so that the archive repeats.
fn append(
    tar: &mut tar::Builder<impl Write>,
    path: impl AsRef<Path>,
    mode: u32,
    bytes: Option<&[u8]>,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(bytes.map_or(EntryType::Directory, |_| EntryType::Regular));
    let bytes = bytes.unwrap_or_default();
    header.set_size(bytes.len() as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    tar.append_data(&mut header, path, bytes)
}

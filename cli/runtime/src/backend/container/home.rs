//! The kept home covers the image's, so what an image has there is copied in, once an image.
//!
//! A record in the home says which files are copies. One that is still as it was copied is
//! replaced or removed when the image changes; any other file is the agent's, and stays.
//! The sandbox can write the home, even while this runs, so every step goes through a
//! directory's descriptor and follows no link. A forged record can harm only the home.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_protocol::handover::HOME;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};
use serde::{Deserialize, Serialize};
use tar::{Entry, EntryType};

use super::contents::Contents;
use super::image::{self, Image};
use super::state;
use crate::sys::files::sha256;
use crate::workspace::Layout;

const RECORD: &str = ".fence-image.json";
const UNFINISHED: &str = ".fence-image.tmp";
const VERSION: u32 = 1;
const MAX_RECORD: u64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Record {
    v: u32,
    #[serde(default)]
    image: String,
    #[serde(default)]
    copies: BTreeMap<String, Copied>,
}

#[derive(Serialize, Deserialize)]
struct Copied {
    repository: String,
    stamp: Stamp,
}

/// Inode, size and modification time.
type Stamp = (u64, i64, i64, i64);

pub fn populate(layout: &Layout, image: &Image, contents: &mut Contents) -> Result<(), Failure> {
    let mount = layout
        .mounts
        .iter()
        .rfind(|it| it.target == Path::new(HOME));
    // A directory of the user's own, mounted there, is left as it is.
    let is_ours = |path: &&PathBuf| {
        let resolved = path.canonicalize().unwrap_or_default();
        fence_config::paths::real_state_dir().is_ok_and(|dir| resolved.starts_with(dir))
    };
    let Some(path) = mount.map(|it| &it.source).filter(is_ours) else {
        return Ok(());
    };
    // Not a lock on the home itself, which a sandbox could hold.
    let key = sha256(path.as_os_str().as_encoded_bytes());
    let _lock = state::lock(&format!("home-{}.lock", &key[..1]), "another run's copy")?;
    let home = File::open(path).map(|dir| Home(dir.into()));
    let done = home.and_then(|home| home.update(image, contents));
    done.map_err(|error| {
        Failure::other(format_args!(
            "cannot copy the image's {HOME} to {}: {error}\n--ephemeral-home starts with a new home",
            shown(path)
        ))
    })
}

struct Home(OwnedFd);

impl Home {
    fn update(&self, image: &Image, contents: &mut Contents) -> io::Result<()> {
        let mut record = self.record().unwrap_or_default();
        if record.v > VERSION {
            return Err(io::Error::other(format!("{RECORD} is from a newer fence")));
        } else if record.image == image.id {
            return Ok(());
        }
        let repository = image::split(&image.name).0;
        let mut fresh = BTreeMap::new();
        let copied = contents.archive(HOME).and_then(|archive| {
            let Some(mut archive) = archive else {
                return Ok(());
            };
            for entry in archive.entries()? {
                let mut entry = entry?;
                let path = below_top(&entry.path()?);
                let key = path.to_string_lossy().into_owned();
                let known = record.copies.get(&key).map(|old| old.stamp);
                if let Some(stamp) = self.copy(&path, known, &mut entry)? {
                    let repository = repository.to_owned();
                    record.copies.remove(&key);
                    fresh.insert(key, Copied { repository, stamp });
                }
            }
            Ok(())
        });
        if copied.is_ok() {
            record.image = image.id.clone();
            // Another image's files stay: a sandbox that shares this home may be using them.
            record.copies.retain(|path, old| {
                old.repository != repository || self.discard(Path::new(path), old.stamp).is_err()
            });
        }
        // After a failure too, or the copies so far would pass for the agent's.
        record.v = VERSION;
        record.copies.append(&mut fresh);
        let json = serde_json::to_vec(&record)?;
        write_unfinished(&self.0, &mut &json[..])?;
        renameat(&self.0, UNFINISHED, &self.0, RECORD)?;
        copied
    }

    fn record(&self) -> Option<Record> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(openat(&self.0, RECORD, flags, Mode::empty()).ok()?);
        serde_json::from_reader(io::BufReader::new(file.take(MAX_RECORD))).ok()
    }

    /// Returns the copy's stamp, unless something of the agent's is in its place.
    fn copy(
        &self,
        path: &Path,
        known: Option<Stamp>,
        entry: &mut Entry<'_, impl Read>,
    ) -> io::Result<Option<Stamp>> {
        let (dir, name) = match self.parent(path, true) {
            Ok(found) => found,
            Err(Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES | Errno::EINVAL) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        if stamp(&dir, name).is_some_and(|found| Some(found) != known) {
            return Ok(None);
        }
        let mode = entry.header().mode()? & 0o777;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let _ = unlinkat(&dir, UNFINISHED, UnlinkatFlags::NoRemoveDir);
        let made = match entry.header().entry_type() {
            EntryType::Directory => {
                let _ = unlinkat(&dir, name, UnlinkatFlags::NoRemoveDir);
                let _ = mkdirat(
                    &dir,
                    name,
                    Mode::from_bits_truncate((mode | 0o700) as libc::mode_t),
                );
                return Ok(None);
            }
            EntryType::Regular => write_unfinished(&dir, entry).and_then(|file| {
                file.set_permissions(Permissions::from_mode(mode | 0o400))?;
                let age = Duration::from_secs(entry.header().mtime()?.min(u32::MAX.into()));
                file.set_modified(SystemTime::UNIX_EPOCH + age)
            }),
            EntryType::Symlink => symlinkat(&target, &dir, UNFINISHED).map_err(Into::into),
            EntryType::Link => {
                let target = below_top(&target);
                let linked = self.parent(&target, false).and_then(|(from, original)| {
                    linkat(&from, original, &dir, UNFINISHED, AtFlags::empty())
                });
                if linked.is_err() {
                    return Ok(None);
                }
                Ok(())
            }
            _ => return Ok(None),
        };
        match made {
            // The agent has closed this directory.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(None),
            made => made?,
        }
        renameat(&dir, UNFINISHED, &dir, name)?;
        Ok(stamp(&dir, name))
    }

    fn discard(&self, path: &Path, known: Stamp) -> nix::Result<()> {
        match self.parent(path, false) {
            Ok((dir, name)) if stamp(&dir, name) == Some(known) => {
                unlinkat(&dir, name, UnlinkatFlags::NoRemoveDir)
            }
            _ => Ok(()),
        }
    }

    /// Opens the directory that holds `path`, one plain component at a time.
    fn parent<'a>(&self, path: &'a Path, make: bool) -> nix::Result<(OwnedFd, &'a OsStr)> {
        let names = path.components().map(|part| match part {
            Component::Normal(name) => Ok(name),
            _ => Err(Errno::EINVAL),
        });
        let mut names = names.collect::<Result<Vec<_>, _>>()?;
        let last = names.pop().ok_or(Errno::EINVAL)?;
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut dir = openat(&self.0, ".", flags, Mode::empty())?;
        for name in names {
            if make {
                let _ = mkdirat(&dir, name, Mode::from_bits_truncate(0o755));
            }
            dir = openat(&dir, name, flags, Mode::empty()).map_err(|errno| match errno {
                // It could not be made.
                Errno::ENOENT => Errno::EACCES,
                other => other,
            })?;
        }
        Ok((dir, last))
    }
}

fn below_top(path: &Path) -> PathBuf {
    path.components().skip(1).collect()
}

fn stamp(dir: &OwnedFd, name: &OsStr) -> Option<Stamp> {
    let found = fstatat(dir, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
    Some((
        found.st_ino,
        found.st_size,
        found.st_mtime,
        found.st_mtime_nsec,
    ))
}

fn write_unfinished(dir: &OwnedFd, content: &mut impl Read) -> io::Result<File> {
    let _ = unlinkat(dir, UNFINISHED, UnlinkatFlags::NoRemoveDir);
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let private = Mode::S_IRUSR | Mode::S_IWUSR;
    let mut file = File::from(openat(dir, UNFINISHED, flags, private)?);
    io::copy(content, &mut file)?;
    Ok(file)
}

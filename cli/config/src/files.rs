//! Reads policy files. How far a path is trusted depends on who could have made it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fence_core::allowfile::{FileError, MAX_BYTES};

use crate::problem::Problem;

/// One byte more than a file may have, which is enough for the parser to refuse it.
pub(crate) const PAST_THE_LIMIT: u64 = MAX_BYTES as u64 + 1;
/// The kernel's limit on a `#!` line.
const MAX_INTERPRETER_LINE: u64 = 256;

/// A file that the user named. It may be a pipe, unless a sandbox could have put it there.
pub fn named(path: &Path) -> Result<Vec<u8>, Problem> {
    crate::locate::unplanted(path).map_err(|problem| problem.in_file(path))?;
    let end = path.canonicalize().unwrap_or_default();
    match crate::trust::once_writable_around(&end) {
        Some(dir) => within(dir, path),
        None => read(path).map_err(|error| unreadable(path, &error)),
    }
}

/// A file in the user's own folder, if it is there.
pub(crate) fn optional(path: &Path) -> Result<Option<Vec<u8>>, Problem> {
    match read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) => absent(path, &error),
    }
}

pub(crate) fn start_of(path: &Path, limit: u64) -> Option<Vec<u8>> {
    path.is_file().then_some(())?;
    let mut options = File::options();
    let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(path);
    read_up_to(file.ok()?, limit).ok()
}

/// The program that a script's `#!` line names.
pub fn interpreter(script: &Path) -> Option<PathBuf> {
    let start = start_of(script, MAX_INTERPRETER_LINE)?;
    let mut words = start.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace);
    Some(OsStr::from_bytes(words.find(|word| !word.is_empty())?).into())
}

/// A file in the project, if it is there. The agent may have put anything at
/// this path: a FIFO would hang us, and a link to a key would have us quote the
/// key in an error.
pub fn in_project(project: &Path, path: &Path) -> Result<Option<Vec<u8>>, Problem> {
    // O_PATH pins the file without opening it, so the file that we check is the
    // file that we read, even while another sandbox is changing the project.
    let pinned = match File::options()
        .read(true)
        .custom_flags(crate::paths::PIN.bits())
        .open(path)
    {
        Ok(file) => file,
        Err(error) => return absent(path, &error),
    };
    let handle = fence_protocol::held::path(&pinned);
    let failed = |error| unreadable(path, &error);
    let real = match cfg!(target_os = "linux") {
        true => fs::read_link(&handle).map_err(failed)?,
        false => handle.clone(),
    };
    if !real.starts_with(project.canonicalize().map_err(failed)?) {
        let fix = "replace it with a file, or name its target itself, by a flag";
        return Err(about(path, "a symbolic link leads out of the project", fix));
    }
    let kind = match pinned.metadata().map_err(failed)?.file_type() {
        // There it is open already, and the handle is only its name.
        kind if kind.is_file() && !cfg!(target_os = "linux") => {
            return read_up_to(pinned, PAST_THE_LIMIT).map(Some).map_err(failed);
        }
        kind if kind.is_file() => return read(&handle).map(Some).map_err(failed),
        kind if kind.is_dir() => "a directory",
        kind if kind.is_fifo() => "a FIFO",
        kind if kind.is_socket() => "a socket",
        _ => "a device",
    };
    let cause = format!("it is {kind}, not a regular file");
    Err(about(path, &cause, "remove it, or pass --no-config"))
}

/// As `in_project`, for a file that has to be there.
pub fn within(project: &Path, path: &Path) -> Result<Vec<u8>, Problem> {
    let missing = || unreadable(path, &io::Error::from_raw_os_error(libc::ENOENT));
    in_project(project, path)?.ok_or_else(missing)
}

/// A file's text, with plain line ends.
pub fn text(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(FileError::TooLarge.into());
    }
    Ok(fence_core::encoding::decode(bytes)?
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// The paths of up to `most` entries. A directory that cannot be read has none.
pub fn list(dir: &Path, most: usize) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.take(most).map(|entry| entry.path()).collect()
}

/// The file's first `limit` bytes.
pub fn read_up_to(file: File, limit: u64) -> io::Result<Vec<u8>> {
    // With no room, the first reads would be of 32 bytes.
    let mut bytes = Vec::with_capacity(limit.min(4096) as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_up_to(File::open(path)?, PAST_THE_LIMIT)
}

/// A missing file is fine. A broken link is not: its deny rules would be lost unseen.
fn absent(path: &Path, error: &io::Error) -> Result<Option<Vec<u8>>, Problem> {
    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
        return Err(unreadable(path, error));
    }
    let is_broken = |path: &&Path| path.is_symlink() && !path.exists();
    let cause = "the symbolic link leads nowhere";
    match path.ancestors().find(is_broken) {
        Some(link) => Err(about(link, cause, "mend or remove it")),
        None => Ok(None),
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let fix = match error.kind() {
        ErrorKind::PermissionDenied => "check its owner and mode, and its folder's",
        ErrorKind::IsADirectory => "a file belongs here",
        _ => "check the path",
    };
    about(path, &format!("cannot read it: {error}"), fix)
}

fn about(path: &Path, cause: &str, fix: &str) -> Problem {
    Problem::new(cause, fix).in_file(path)
}

//! Small steps on files that many modules take.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

pub use fence_config::paths::make_private_dir;

/// The text of a file of the kernel's or the system's. A missing one is empty.
pub fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Whatever the umask.
pub fn set_mode(path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// By a rename, so that no reader sees a part, and no link at that name is followed. It is not
/// synced: no run should wait for a disk.
pub fn replace(dir: &Path, name: &str, bytes: &[u8], mode: u32) -> io::Result<()> {
    // The error would name the draft, which means nothing to the user.
    let mut draft = tempfile::NamedTempFile::new_in(dir).map_err(|it| it.kind())?;
    draft.as_file_mut().write_all(bytes)?;
    (draft.as_file()).set_permissions(Permissions::from_mode(mode))?;
    Ok(draft.into_temp_path().persist(dir.join(name))?)
}

/// A socket that any user who can reach it may open, however long the path of `dir` is.
pub fn listen(dir: &Path, name: &str) -> io::Result<UnixListener> {
    let held = File::open(dir)?;
    let listener = UnixListener::bind(fence_protocol::held::path(&held).join(name))?;
    set_mode(dir.join(name), 0o666).map(|()| listener)
}

pub fn connect(dir: &Path, name: &str) -> io::Result<UnixStream> {
    UnixStream::connect(fence_protocol::held::path(&File::open(dir)?).join(name))
}

/// In lower-case hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

//! The directory that a container gets at /.fence: init, the hand-over socket, and the
//! files that are mounted over the image's.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use fence_protocol::handover::{INIT_NAME, SOCKET_NAME};

use crate::state::Run;
use crate::sys::files;

/// What init cannot write to /etc when the root is read-only.
pub const ETC_FILES: [&str; 4] = ["resolv.conf", "hosts", "passwd", "group"];
pub const EMPTY: &str = "empty";

pub struct RunDir {
    pub path: PathBuf,
}

impl RunDir {
    /// `scratch` is the run's scratch directory, or the netd container's volume.
    pub fn below(scratch: &Path) -> Self {
        let path = scratch.join("container");
        Self { path }
    }

    pub fn create(run: &Run) -> io::Result<Self> {
        let dir = Self::below(&run.scratch);
        fs::create_dir(&dir.path)?;
        // Whatever the umask: under keep-id, init is not the caller.
        files::set_mode(&dir.path, 0o755)?;
        for name in ETC_FILES.into_iter().chain([EMPTY]) {
            dir.write(name, b"", 0o644)?;
        }
        Ok(dir)
    }

    /// In place, so that a mount of the file follows.
    pub fn write(&self, name: &str, content: &[u8], mode: u32) -> io::Result<()> {
        let path = self.path.join(name);
        fs::write(&path, content)?;
        files::set_mode(path, mode)
    }

    /// Puts init here, and the socket that it connects to.
    #[cfg(target_os = "linux")]
    pub fn listen(&self) -> io::Result<UnixListener> {
        self.write(INIT_NAME, crate::backend::INIT_BINARY, 0o555)?;
        let dir = File::open(&self.path)?;
        UnixListener::bind(fence_protocol::held::path(&dir).join(SOCKET_NAME))
    }

    pub fn stop_listening(&self) {
        let _ = fs::remove_file(self.path.join(SOCKET_NAME));
    }
}

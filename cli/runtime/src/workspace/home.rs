//! The sandbox's home: `STATE/homes/KEY/home`, or a directory that ends with the run.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{Home, Mount, RunSpec};
use fence_protocol::handover::HOME;
use nix::fcntl::{Flock, FlockArg};
use serde_json::{Value, json};

use super::provided::Provided;
use crate::state::cannot_write;
use crate::sys::files::{self, set_mode};
use crate::{messages, state};

const VERSION: u64 = 1;
const MAX_NAME: usize = 40;
const HASH_DIGITS: usize = 16;
/// How often `fence clean` may remove the home under our hands.
const MAX_TRIES: usize = 3;

pub struct HomeDir {
    path: PathBuf,
    remove: bool,
    /// Tells `fence clean` that the home is in use.
    _lock: Option<Flock<File>>,
}

impl HomeDir {
    pub fn open(spec: &RunSpec, state: &Path, provided: &Provided) -> Result<Self, Failure> {
        let owner = match &spec.files.workspace {
            Some(workspace) => &workspace.path,
            None => &spec.project,
        };
        let kept = match &spec.files.home {
            Home::Ephemeral => None,
            Home::Kept => Some(("workspace", owner.as_path())),
            Home::Shared(name) => Some(("shared", Path::new(name))),
        };
        let (path, lock) = match kept {
            None => (provided.dir("home")?, None),
            Some((kind, whose)) => {
                let dir = state.join("homes").join(key(kind, whose));
                let about = json!({"version": VERSION, kind: whose.to_string_lossy()});
                let lock = (!provided.dry).then(|| keep(&dir, &about)).transpose()?;
                (dir.join("home"), lock)
            }
        };
        if !provided.dry {
            // The last command may have locked itself out.
            set_mode(&path, 0o700).map_err(cannot_write(&path))?;
        }
        Ok(Self {
            path,
            remove: kept.is_none() && !provided.dry,
            _lock: lock,
        })
    }

    pub fn mount(&self) -> Mount {
        Mount {
            source: self.path.clone(),
            target: HOME.into(),
            writable: true,
        }
    }
}

impl Drop for HomeDir {
    fn drop(&mut self) {
        if self.remove
            && let Err(error) = state::remove_tree(&self.path)
        {
            messages::warn(format_args!(
                "cannot remove the ephemeral home, {}: {error}",
                shown(&self.path)
            ));
        }
    }
}

/// `NAME-HASH`. The name is for people, and the hash tells homes apart.
fn key(kind: &str, whose: &Path) -> String {
    let name = whose.file_name().unwrap_or("root".as_ref());
    let plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let name: String = (name
        .to_string_lossy()
        .trim_start_matches(['.', '-'])
        .chars())
    .map(|letter| if plain(letter) { letter } else { '_' })
    .take(MAX_NAME)
    .collect();
    let hash = files::sha256(&[kind.as_bytes(), whose.as_os_str().as_encoded_bytes()].join(&0));
    format!("{name}-{}", &hash[..HASH_DIGITS])
}

fn keep(dir: &Path, about: &Value) -> Result<Flock<File>, Failure> {
    let lock = lock(dir).map_err(cannot_write(dir))?;
    let path = dir.join("about.json");
    let found = fs::read(&path).ok();
    let found = found.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    match found.and_then(|about| about["version"].as_u64()) {
        Some(version) if version > VERSION => {
            return Err(Failure::config(format_args!(
                "{}: version {version} is from a newer fence\nupgrade fence, or use --ephemeral-home",
                shown(&path)
            )));
        }
        Some(_) => {}
        None => files::replace(dir, "about.json", format!("{about}\n").as_bytes(), 0o600)
            .map_err(cannot_write(&path))?,
    }
    files::make_private_dir(&dir.join("home")).map_err(cannot_write(dir))?;
    Ok(lock)
}

fn lock(dir: &Path) -> io::Result<Flock<File>> {
    for _ in 0..MAX_TRIES {
        files::make_private_dir(dir)?;
        let Ok(file) = File::open(dir) else { continue };
        let lock = Flock::lock(file, FlockArg::LockShared).map_err(|(_, errno)| errno)?;
        let held = lock.metadata()?.ino();
        if dir.metadata().is_ok_and(|now| now.ino() == held) {
            return Ok(lock);
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

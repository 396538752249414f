//! Trust's files, in the state directory: a record for each project directory,
//! and an empty mark for each path that a sandbox could write.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::failure::Failure;
use crate::paths::{self, shown};

const VERSION: u64 = 1;
/// Room for the largest policy.
const MAX_RECORD: u64 = 256 << 20;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    pub granted: BTreeSet<String>,
    pub restrictions: BTreeSet<String>,
}

pub enum Known {
    Seen(Baseline),
    Unseen,
    /// Unseen, but some sandbox could write there.
    Exposed,
    Damaged,
}

/// Held by one fence at a time, and never across a question.
pub struct Store {
    dir: PathBuf,
    _lock: Flock<File>,
}

impl Store {
    pub fn lock() -> Result<Self, Failure> {
        let state = paths::state_dir().ok_or_else(|| {
            Failure::config("there is nowhere to record trust\nset HOME or XDG_STATE_HOME")
        })?;
        let dir = state.join("trust");
        let lock = || {
            paths::make_private_dir(&dir)?;
            Flock::lock(File::open(&dir)?, FlockArg::LockExclusive)
                .map_err(|(_, errno)| io::Error::from(errno))
        };
        let _lock = lock().map_err(|error| failed(&dir, &error))?;
        Ok(Self { dir, _lock })
    }

    pub fn read(&self, project: &Path) -> Result<Known, Failure> {
        let project = real(project)?;
        let path = self.file(&project, "json");
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(MAX_RECORD).read_to_end(&mut bytes)) {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(self.unseen(&project)),
            Err(error) => return Err(failed(&path, &error)),
        }
        let record: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match record["version"].as_u64() {
            Some(VERSION) => Ok(serde_json::from_value(record).map_or(Known::Damaged, Known::Seen)),
            Some(version) if version > VERSION => Err(Failure::config(format_args!(
                "{}: this trust record is in format {version}, and this fence reads format {VERSION}\nupgrade fence",
                shown(&path)
            ))),
            _ => Ok(Known::Damaged),
        }
    }

    fn unseen(&self, project: &Path) -> Known {
        let marked = |path: &Path| self.file(path, "writable").exists();
        let exposed = |file: &&str| project.join(file).ancestors().any(marked);
        match paths::POLICY_FILES.iter().any(exposed) {
            true => Known::Exposed,
            false => Known::Unseen,
        }
    }

    pub fn write(&self, project: &Path, baseline: &Baseline) -> Result<(), Failure> {
        let project = real(project)?;
        let record = serde_json::json!({
            "version": VERSION,
            // For whoever reads the folder; the file's name is what counts.
            "project": shown(&project),
            "granted": baseline.granted,
            "restrictions": baseline.restrictions,
        });
        let path = self.file(&project, "json");
        // Not synced: a record that a crash tore reads as damaged, and that asks.
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
            file.write_all(format!("{record:#}\n").as_bytes())?;
            file.persist(&path)?;
            Ok(())
        };
        write().map_err(|error| failed(&path, &error))
    }

    pub fn mark_writable(&self, path: &Path) -> Result<(), Failure> {
        let path = real(path)?;
        // Each run has fresh folders of fence's own, whose marks would pile up.
        let state = real(self.dir.parent().unwrap_or(&self.dir))?;
        let mark = self.file(&path, "writable");
        if path.starts_with(state) || mark.exists() {
            return Ok(());
        }
        File::create(&mark)
            .map(drop)
            .map_err(|error| failed(&mark, &error))
    }

    fn file(&self, about: &Path, extension: &str) -> PathBuf {
        file_in(&self.dir, about, extension)
    }
}

/// Whether a sandbox has had exactly this path writable. Marks are only ever added, so it takes no lock.
pub fn is_marked_writable(path: &Path) -> bool {
    paths::state_dir().is_some_and(|state| file_in(&state.join("trust"), path, "writable").exists())
}

fn file_in(dir: &Path, about: &Path, extension: &str) -> PathBuf {
    let hash = Sha256::digest(about.as_os_str().as_encoded_bytes());
    dir.join(data_encoding::HEXLOWER.encode(&hash))
        .with_extension(extension)
}

fn real(path: &Path) -> Result<PathBuf, Failure> {
    paths::real(path).map_err(|error| Failure::config(format_args!("{}: {error}", shown(path))))
}

fn failed(path: &Path, error: &io::Error) -> Failure {
    Failure::other(format_args!(
        "cannot keep the record of trust at {}: {error}\ncheck its owner and the free space, or set XDG_STATE_HOME",
        shown(path)
    ))
}

//! `totals.json`: the last totals that netd sent. netd may not open files there, so it is saved here.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_protocol::totals::{MAX_BYTES, Totals, VERSION};
use serde::Deserialize;

use crate::messages;
use crate::sys::files;
use crate::sys::worker::{Worker, lock};

const FILE: &str = "totals.json";

/// Never waits for the disk, until it is dropped.
pub struct Saver {
    dir: PathBuf,
    arriving: Vec<u8>,
    /// Newer totals take the place of those that a slow disk has not begun.
    waiting: Arc<Mutex<Option<Vec<u8>>>>,
    worker: Worker,
}

impl Saver {
    pub fn new(run_dir: &Path) -> Self {
        Self {
            dir: run_dir.to_owned(),
            arriving: Vec::new(),
            waiting: Arc::default(),
            worker: Worker::default(),
        }
    }

    /// Takes a `Report::Totals`.
    pub fn take(&mut self, part: &[u8]) {
        if self.arriving.len() < MAX_BYTES {
            self.arriving.extend(part);
        }
        if !part.ends_with(b"\n") {
            return;
        }
        let whole = std::mem::take(&mut self.arriving);
        if lock(&self.waiting).replace(whole).is_some() {
            return;
        }
        let (dir, waiting) = (self.dir.clone(), self.waiting.clone());
        self.worker.run(move || {
            let json = lock(&waiting).take().unwrap_or_default();
            if let Err(error) = files::replace(&dir, FILE, &json, 0o600) {
                let dir = shown(&dir);
                messages::warn(format_args!(
                    "cannot save the totals for `fence report` in {dir}: {error}"
                ));
            }
        });
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        self.worker.wait();
    }
}

pub enum Saved {
    Totals(Box<Totals>),
    /// The run was killed early, or is of a fence that saved none.
    Missing,
    /// With the cause. The file is not synced, so a crash of the host can leave it empty.
    Unreadable(String),
}

pub fn load(run_dir: &Path) -> Result<Saved, Failure> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let (path, mut json) = (run_dir.join(FILE), Vec::new());
    let unreadable = |error| Saved::Unreadable(format!("{}: {error}", shown(&path)));
    match File::open(&path).and_then(|it| it.take(MAX_BYTES as u64).read_to_end(&mut json)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Saved::Missing),
        Err(error) => return Ok(unreadable(error)),
        Ok(_) => {}
    }
    match serde_json::from_slice(&json) {
        Ok(Versioned { version }) if version > VERSION => Err(Failure::config(format_args!(
            "{} has version {version}, and this fence reads up to {VERSION}\nupgrade fence",
            shown(&path)
        ))),
        _ => Ok(
            serde_json::from_slice(&json).map_or_else(|it| unreadable(it.into()), Saved::Totals)
        ),
    }
}

//! Warnings that a run has not shown yet, in `STATE/unshown/ID`. The file is there only until they
//! have reached stderr, so one that outlives its run is for the next run in that place to repeat.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Run, ids_in, is_live, state_dir};
use crate::sys::files;

const VERSION: u32 = 1;
const DIR: &str = "unshown";

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    places: Vec<String>,
    warnings: Vec<String>,
}

pub struct Unshown {
    dir: PathBuf,
    run: String,
    /// Where the run was started, and what it can write.
    places: Vec<String>,
}

pub struct Earlier {
    pub run: String,
    pub warnings: Vec<String>,
    places: Vec<String>,
    path: PathBuf,
}

impl Unshown {
    pub fn of(run: &Run) -> Self {
        let record = run.record.get();
        let writable = record.mounts.iter().filter(|mount| mount.writable);
        let places = writable.map(|mount| &mount.source);
        Self {
            dir: run.state.join(DIR),
            run: run.id.clone(),
            places: places.chain([&record.project]).cloned().collect(),
        }
    }

    /// If this fails the disk is full, which the event log reports.
    pub fn save(&self, warnings: Vec<String>) {
        if warnings.is_empty() {
            return drop(fs::remove_file(self.dir.join(&self.run)));
        }
        let stored = Stored {
            version: VERSION,
            places: self.places.clone(),
            warnings,
        };
        let _ = files::make_private_dir(&self.dir).and_then(|()| {
            files::replace(&self.dir, &self.run, &serde_json::to_vec(&stored)?, 0o600)
        });
    }

    pub fn of_earlier_runs(&self) -> Vec<Earlier> {
        let ended = ids_in(&self.dir).filter(|id| !is_live(id));
        let all = ended.filter_map(|run| Earlier::load(&self.dir, run));
        all.filter(|earlier| earlier.places.iter().any(|it| self.places.contains(it)))
            .collect()
    }
}

impl Earlier {
    pub fn of(run: &str) -> Option<Self> {
        Self::load(&state_dir().ok()?.join(DIR), run.to_owned())
    }

    fn load(dir: &Path, run: String) -> Option<Self> {
        let path = dir.join(&run);
        let stored: Stored = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        (stored.version == VERSION).then_some(Self {
            run,
            warnings: stored.warnings,
            places: stored.places,
            path,
        })
    }

    pub fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

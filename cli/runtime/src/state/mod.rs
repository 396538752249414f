//! The record of every run, and the directory that a run has while it lives.
//!
//! ```text
//! STATE/runs/ID/record.json   kept, within the limits in `prune`
//! STATE/runs/ID/output.N.log  a detached run's output
//! STATE/live/ID/              scratch
//! STATE/unshown/ID            warnings that have not reached the user
//! ```
//!
//! A live run holds a lock on its scratch directory. One without a lock was left
//! by a fence that was killed, and the next run clears it.

pub mod event_log;
mod list;
pub mod output;
pub mod prune;
mod record;
mod remove;
pub mod totals;
pub mod unshown;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_config::spec::RunSpec;
use fence_core::text::{printable, shell_word};
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::{AccessFlags, access};

pub use self::list::{Found, Status, find, list};
pub use self::record::{Attachment, End, EndReason, Published, Record, masked_command};
pub use self::remove::remove_tree;
use crate::messages;
use crate::sys::files::make_private_dir;
use crate::sys::worker;

const RUNS: &str = "runs";
const LIVE: &str = "live";
/// In the scratch directory, once `fence stop` has been called.
const STOP_MARK: &str = "stopping";
const SPARE_STATE: &str = "/tmp/fence-sidecar";
const ID_BYTES: usize = 6;
const CURE: &str = "set XDG_STATE_HOME to a directory that you can write";

pub struct Run {
    pub id: String,
    /// Kept after the run.
    pub dir: PathBuf,
    /// Removed when the run ends.
    pub scratch: PathBuf,
    state: PathBuf,
    pub record: LiveRecord,
    _lock: Flock<File>,
}

/// A live run's record, which any thread may change.
#[derive(Clone)]
pub struct LiveRecord {
    dir: PathBuf,
    record: Arc<Mutex<Record>>,
}

impl LiveRecord {
    pub fn get(&self) -> MutexGuard<'_, Record> {
        worker::lock(&self.record)
    }

    /// It may wait for the disk. If that is full, the change is saved with the run's end.
    pub fn update(&self, change: impl FnOnce(&mut Record)) {
        let mut record = self.get();
        change(&mut record);
        if let Err(error) = record.save(&self.dir) {
            let dir = shown(&self.dir);
            messages::warn(format_args!(
                "cannot update the run's record in {dir}: {error}"
            ));
        }
    }
}

pub fn state_dir() -> Result<PathBuf, Failure> {
    let usual = paths::state_dir();
    let state = match usual.as_deref().is_some_and(can_be_made) {
        true => usual,
        false => spare_state_dir().or(usual),
    };
    state.ok_or_else(|| Failure::other(format_args!("there is no home\n{CURE}")))
}

fn can_be_made(dir: &Path) -> bool {
    let nearest = dir.ancestors().find(|it| it.symlink_metadata().is_ok());
    let takes_entries = |it: &Path| access(it, AccessFlags::W_OK | AccessFlags::X_OK).is_ok();
    nearest.is_some_and(|it| it.is_dir() && (it == dir || takes_entries(it)))
}

/// Anyone can make a directory there, so it counts only if it is the caller's alone.
fn spare_state_dir() -> Option<PathBuf> {
    let found = fs::symlink_metadata(SPARE_STATE).ok()?;
    let is_ours = found.uid() == nix::unistd::geteuid().as_raw() && found.mode() & 0o077 == 0;
    (found.is_dir() && is_ours).then(|| SPARE_STATE.into())
}

/// For a sidecar, whose root may be read-only. Commands that are run beside it find the same place.
pub fn make_some_state_dir() -> Result<(), Failure> {
    if paths::state_dir().is_some_and(|usual| make_private_dir(&usual).is_ok()) {
        return Ok(());
    }
    make_private_dir(SPARE_STATE.as_ref()).map_err(|error| {
        Failure::other(format_args!(
            "cannot write to {SPARE_STATE}: {error}\ngive the sidecar a writable /tmp"
        ))
    })
}

/// For a path in the state directory.
pub fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::other(format!("cannot write to {}: {error}", shown(path))).hint(CURE)
}

pub fn is_live(id: &str) -> bool {
    state_dir().is_ok_and(|state| is_held(&state.join(LIVE).join(id)))
}

impl Run {
    pub fn begin(
        spec: &RunSpec,
        attachment: Option<Attachment>,
        detached: bool,
    ) -> Result<Self, Failure> {
        let state = state_dir()?;
        let unwritable = &cannot_write(&state);
        let live = state.join(LIVE);
        make_private_dir(&live).map_err(unwritable)?;
        // Or a sweep could take a new directory before its lock is on, and two runs one name.
        let _all = lock(&live, FlockArg::LockExclusive).map_err(unwritable)?;
        if sweep(&live) > 0 {
            prune::to_limits(&state);
        }
        if let Some(name) = &spec.settings.name {
            check_name_is_free(&state, name)?;
        }
        let id = random_id().map_err(unwritable)?;
        let record = Record {
            detached,
            ..Record::new(&id, spec, attachment)
        };
        Self::create(&state, record).map_err(unwritable)
    }

    fn create(state: &Path, record: Record) -> io::Result<Self> {
        let id = record.id.clone();
        let (dir, scratch) = (state.join(RUNS).join(&id), state.join(LIVE).join(&id));
        // The lock comes before the record, so that no reader takes a new run for a killed one.
        make_private_dir(&scratch)?;
        let held = lock(&scratch, FlockArg::LockExclusive)?;
        make_private_dir(&dir).and_then(|()| record.save(&dir))?;
        Ok(Self {
            id,
            record: LiveRecord {
                dir: dir.clone(),
                record: Arc::new(Mutex::new(record)),
            },
            dir,
            scratch,
            state: state.to_owned(),
            _lock: held,
        })
    }

    pub fn was_asked_to_stop(&self) -> bool {
        self.scratch.join(STOP_MARK).exists()
    }

    pub fn finish(self, code: u8, end: End) {
        self.record.get().end = Some(end);
        let close = || self.record.get().close(code, &self.dir);
        let saved = close();
        let _ = remove_tree(&self.scratch);
        // That may have made room.
        if let Err(error) = saved.or_else(|_| close()) {
            messages::warn(format_args!(
                "cannot record the run's end in {}, so it will be listed as killed: {error}",
                shown(&self.dir)
            ));
        }
        prune::if_due(&self.state, &self.dir);
    }
}

/// Removes the scratch directories of runs that were killed, and counts them.
pub fn clear_leftovers(state: &Path) -> usize {
    let live = state.join(LIVE);
    lock(&live, FlockArg::LockExclusive).map_or(0, |_all| sweep(&live))
}

fn sweep(live: &Path) -> usize {
    let dead = ids_in(live).map(|id| live.join(id));
    dead.filter(|dir| lock(dir, FlockArg::LockSharedNonblock).is_ok())
        .filter(|dir| remove_tree(dir).is_ok())
        .count()
}

fn check_name_is_free(state: &Path, name: &str) -> Result<(), Failure> {
    let has_it = |id: &String| {
        let record = Record::load(&state.join(RUNS).join(id)).ok().flatten();
        record.is_some_and(|record| record.name.as_deref() == Some(name) && record.ended.is_none())
            && is_live(id)
    };
    match ids_in(&state.join(LIVE)).find(has_it) {
        None => Ok(()),
        Some(id) => Err(Failure::usage(format_args!(
            "--name {}: the live run {id} has that name\nchoose another, or end it: fence stop {id}",
            printable(shell_word(name))
        ))),
    }
}

/// Anything else in the directory is not fence's, and is left alone.
fn ids_in(dir: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| is_id(name))
}

pub fn is_id(text: &str) -> bool {
    text.len() == 2 * ID_BYTES && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_held(dir: &Path) -> bool {
    lock(dir, FlockArg::LockSharedNonblock)
        .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

pub fn lock(dir: &Path, how: FlockArg) -> io::Result<Flock<File>> {
    Flock::lock(File::open(dir)?, how).map_err(|(_, errno)| errno.into())
}

pub fn random_id() -> io::Result<String> {
    let mut bytes = [0; ID_BYTES];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(data_encoding::HEXLOWER.encode(&bytes))
}

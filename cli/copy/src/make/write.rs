//! Writes what a survey has listed. The copy is new, and nothing else has it yet.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fence_config::failure::Failure;
use rustix::fs::{Timespec, Timestamps, futimens, symlinkat};

use super::survey::{Item, Survey};
use crate::contents::{Contents, SMALL_FILE};
use crate::path::RelPath;
use crate::store::Start;
use crate::tree::{Kind, Stat, Tree, cannot, is_absent};

const MAX_THREADS: usize = 8;
/// Neighbours go to one thread, since the kernel locks their directory for each.
const BATCH: usize = 64;

#[derive(Default)]
pub struct Written {
    /// In no order.
    pub start: Start,
    pub unreadable: Vec<RelPath>,
}

struct Writer<'a> {
    survey: &'a Survey,
    tree: &'a Tree,
    contents: Mutex<Contents>,
    /// The first item that no thread has taken.
    next: AtomicUsize,
}

/// No thread is left when it returns.
pub fn all(
    survey: &Survey,
    tree: &Tree,
    contents: Contents,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Written, Failure> {
    let writer = &Writer {
        survey,
        tree,
        contents: Mutex::new(contents),
        next: AtomicUsize::new(0),
    };
    let mut written = Written::default();
    for dir in survey.items.iter().filter(|it| it.stat.kind == Kind::Dir) {
        writer.item(dir, &mut written)?;
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MAX_THREADS).min(survey.items.len() / BATCH);
    let parts = std::thread::scope(|scope| {
        let spawn = |_| {
            std::thread::Builder::new()
                .spawn_scoped(scope, || writer.files(&mut |_, _| {}))
                .ok()
        };
        let others = Vec::from_iter((1..threads).filter_map(spawn));
        let own = writer.files(progress);
        let others = others
            .into_iter()
            .map(|it| it.join().expect("copying does not panic"));
        Vec::from_iter(others.chain([own]))
    });
    for part in parts {
        let part = part?;
        written.start.extend(part.start);
        written.unreadable.extend(part.unreadable);
    }
    Ok(written)
}

impl Writer<'_> {
    fn files(&self, progress: &mut dyn FnMut(usize, usize)) -> Result<Written, Failure> {
        let (items, mut written) = (&self.survey.items, Written::default());
        loop {
            let first = self.next.fetch_add(BATCH, Relaxed);
            let Some(rest @ [_, ..]) = items.get(first..) else {
                return Ok(written);
            };
            progress(first, items.len());
            for item in rest
                .iter()
                .take(BATCH)
                .filter(|it| it.stat.kind != Kind::Dir)
            {
                let stop_others = |_: &Failure| self.next.store(items.len(), Relaxed);
                self.item(item, &mut written).inspect_err(stop_others)?;
            }
        }
    }

    fn item(&self, item: &Item, written: &mut Written) -> Result<(), Failure> {
        let (from, path) = self.survey.origin(item);
        match self.copy(from, &path, item, &mut written.start) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                written.unreadable.push(item.path.clone());
                Ok(())
            }
            // It has gone since the survey.
            Err(error) if is_absent(&error) => Ok(()),
            copied => copied.map_err(|error| cannot("copy", &from.at(&path))(error)),
        }
    }

    fn copy(
        &self,
        from: &Tree,
        source: &RelPath,
        item: &Item,
        start: &mut Start,
    ) -> io::Result<()> {
        let (Stat { kind, mode, .. }, at) = (item.stat, self.tree.at(&item.path));
        let (mut bytes, mut large, mut stamp) = (Vec::new(), None, None);
        match kind {
            Kind::Dir => {
                fs::create_dir(&at)?;
                fs::set_permissions(&at, Permissions::from_mode(mode | 0o700))?;
            }
            Kind::Link => {
                bytes = from.read_link(source)?;
                symlinkat(&bytes[..], rustix::fs::CWD, &at)?;
            }
            Kind::File => {
                let (mut original, stat) = from.open(source)?;
                let mut options = File::options();
                let mut file = options.write(true).create_new(true).mode(mode).open(&at)?;
                if stat.len <= SMALL_FILE {
                    bytes.reserve(stat.len as usize);
                    original.take(stat.len).read_to_end(&mut bytes)?;
                    file.write_all(&bytes)?;
                } else {
                    // A reflink, where the file system has them.
                    large = Some(io::copy(&mut original, &mut file)?);
                }
                file.set_permissions(Permissions::from_mode(mode | 0o400))?;
                // Build tools go by these.
                let (tv_sec, tv_nsec) = (stat.modified.0, stat.modified.1 as _);
                let time = Timespec { tv_sec, tv_nsec };
                let (last_access, last_modification) = (time, time);
                futimens(
                    &file,
                    &Timestamps {
                        last_access,
                        last_modification,
                    },
                )?;
                stamp = Some(Stat::of(&file)?.stamp);
            }
            Kind::Special => return Ok(()),
        }
        if item.comes_back {
            let mut contents = self.contents.lock().expect("copying does not panic");
            let entry = match large {
                Some(len) => contents.add(kind, mode, File::open(&at)?.take(len))?,
                None => contents.add_bytes(kind, mode, &bytes)?,
            };
            start.push((item.path.clone(), entry, stamp));
        }
        Ok(())
    }
}

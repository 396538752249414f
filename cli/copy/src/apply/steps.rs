//! The only code that writes files in the checkout. Each write is in a directory that was opened
//! without following a link.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;

use fence_config::failure::Failure;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::contents::{Contents, Entry};
use crate::path::RelPath;
use crate::tree::{Kind, Tree, cannot, is_absent};

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub path: RelPath,
    pub from: Option<Entry>,
    pub to: Option<Entry>,
}

pub struct Writer<'a> {
    pub checkout: &'a Tree,
    pub contents: &'a Contents,
    /// The name that a file has until it is whole.
    pub draft: &'a str,
    /// If so, a step that finds something else there is passed over: it was never taken, or the user
    /// has changed the file since. Otherwise that is an error.
    pub is_taking_back: bool,
}

impl Writer<'_> {
    /// `steps` are in the order of their paths.
    pub fn take(&self, steps: &[Step]) -> Result<(), Failure> {
        let failed = |step: &Step, error| {
            cannot::<io::Error>("change", &self.checkout.at(&step.path))(error)
        };
        (steps.iter().rev())
            .try_for_each(|it| self.clear(it).map_err(|error| failed(it, error)))?;
        (steps.iter()).try_for_each(|it| self.write(it).map_err(|error| failed(it, error)))
    }

    /// Removes what a rename could not replace.
    fn clear(&self, step: &Step) -> io::Result<()> {
        let parent = || self.checkout.dir(&step.path.parent());
        if self.is_taking_back {
            let _ = parent().map(|dir| fs::unlinkat(dir, self.draft, AtFlags::empty()));
        }
        if step.from.is_none()
            || is_replaced_in_place(step)
            || !self.finds(&step.path, step.from)?
        {
            return Ok(());
        }
        let flags = match is_dir(step.from) {
            true => AtFlags::REMOVEDIR,
            false => AtFlags::empty(),
        };
        match fs::unlinkat(parent()?, step.path.name(), flags) {
            Err(Errno::NOTEMPTY) if self.is_taking_back => Ok(()),
            removed => Ok(removed?),
        }
    }

    fn write(&self, step: &Step) -> io::Result<()> {
        let expected = step.from.filter(|_| is_replaced_in_place(step));
        let Some(to) = step.to else { return Ok(()) };
        if !self.finds(&step.path, expected)? {
            return Ok(());
        }
        let (dir, name) = match self.checkout.dir(&step.path.parent()) {
            Err(error) if self.is_taking_back && is_absent(&error) => return Ok(()),
            dir => (dir?, step.path.name()),
        };
        let mut held = self.contents.get(to);
        let open = |name: &[u8], flags| {
            let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            fs::openat(&dir, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
        };
        match to.kind {
            Kind::Dir => {
                fs::mkdirat(&dir, name, Mode::RWXU)?;
                let made = open(name, OFlags::DIRECTORY)?;
                let inherited = made.metadata()?.permissions().mode() & 0o2000;
                made.set_permissions(Permissions::from_mode(to.mode | 0o700 | inherited))?;
                return give_to_owner(&dir, name);
            }
            Kind::Link => fs::symlinkat(held.bytes()?, &dir, self.draft)?,
            _ => {
                let mut file = open(
                    self.draft.as_bytes(),
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
                )?;
                io::copy(&mut held, &mut file)?;
                file.set_permissions(Permissions::from_mode(to.mode))?;
            }
        }
        give_to_owner(&dir, self.draft.as_bytes())?;
        Ok(fs::renameat(&dir, self.draft, &dir, name)?)
    }

    fn finds(&self, path: &RelPath, expected: Option<Entry>) -> io::Result<bool> {
        let is_there = match (self.checkout.stat(path)?, expected) {
            (Some(stat), Some(entry)) => {
                self.contents.get(entry).is_at(self.checkout, path, &stat)?
            }
            (found, _) => found.is_none() && expected.is_none(),
        };
        match is_there || self.is_taking_back {
            true => Ok(is_there),
            false => Err(io::Error::other("something else has just changed it")),
        }
    }
}

fn is_dir(side: Option<Entry>) -> bool {
    side.is_some_and(|it| it.kind == Kind::Dir)
}

fn is_replaced_in_place(step: &Step) -> bool {
    [step.from, step.to]
        .into_iter()
        .all(|it| it.is_some() && !is_dir(it))
}

/// What root makes goes to the owner of its directory.
fn give_to_owner(dir: &OwnedFd, name: &[u8]) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        let owner = fs::fstat(dir)?;
        let (uid, gid) = (Uid::from_raw(owner.st_uid), Gid::from_raw(owner.st_gid));
        fs::chownat(dir, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

//! There is no inotify. Callers already bear one that cannot be had: a run that redacts is
//! refused, and new repositories are looked for at the exit.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::errno::Errno;

pub struct Arrivals<T>(std::convert::Infallible, T);

pub struct Arrival<T> {
    pub dir: T,
    pub name: OsString,
    pub is_dir: bool,
    pub is_gone: bool,
}

impl<T> Arrivals<T> {
    pub fn new() -> Result<Self, Errno> {
        Err(Errno::ENOSYS)
    }

    pub fn count(&self) -> usize {
        match self.0 {}
    }

    pub fn watch(&mut self, _: &Path, _: T, _: bool) -> Result<(&mut T, Option<T>), Errno> {
        match self.0 {}
    }

    pub fn take(&mut self) -> (Vec<Arrival<T>>, bool) {
        match self.0 {}
    }
}

/// It is readable when there is something to take.
impl<T> AsFd for Arrivals<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.0 {}
    }
}

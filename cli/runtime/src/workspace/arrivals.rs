//! Learns from inotify which names appear, change or go in a set of directories.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use fence_protocol::channel::Channel;
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

/// Taken in one call, so that a busy sandbox cannot keep fence here. It is the kernel's usual queue.
const MAX_EVENTS: usize = 16_384;

const GONE: Flags = Flags::IN_DELETE.union(Flags::IN_MOVED_FROM);

/// `T` is what the caller wants to remember of each directory.
pub struct Arrivals<T> {
    inotify: Inotify,
    dirs: HashMap<WatchDescriptor, T>,
    /// Dropped after `inotify`, in this order: see `drop`.
    carrier: Option<(OwnedFd, Channel<(), ()>)>,
}

pub struct Arrival<T> {
    pub dir: T,
    pub name: OsString,
    pub is_dir: bool,
    pub is_gone: bool,
}

impl<T: Clone> Arrivals<T> {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            inotify: Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?,
            dirs: HashMap::new(),
            carrier: None,
        })
    }

    pub fn count(&self) -> usize {
        self.dirs.len()
    }

    /// Call it before listing the directory, or a name could slip between the two.
    /// With `writes`, a name that changes or goes counts too. Returns what is now remembered of
    /// the directory, and what was before.
    pub fn watch(
        &mut self,
        path: &Path,
        dir: T,
        writes: bool,
    ) -> Result<(&mut T, Option<T>), Errno> {
        let mut flags =
            Flags::IN_CREATE | Flags::IN_MOVED_TO | Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW;
        flags.set(Flags::IN_MODIFY | Flags::IN_ATTRIB | GONE, writes);
        // nix has no name for the flag that keeps what an earlier call asked for.
        let watch = self
            .inotify
            .add_watch(path, flags | Flags::from_bits_retain(libc::IN_MASK_ADD))?;
        let before = self.dirs.remove(&watch);
        Ok((self.dirs.entry(watch).or_insert(dir), before))
    }

    /// What has arrived, and whether the kernel dropped some of it.
    pub fn take(&mut self) -> (Vec<Arrival<T>>, bool) {
        let (mut arrivals, mut lost, mut count) = (Vec::new(), false, 0);
        while count <= MAX_EVENTS
            && let Ok(events) = self.inotify.read_events()
        {
            count += events.len();
            for event in events {
                lost |= event.mask.contains(Flags::IN_Q_OVERFLOW);
                if event.mask.contains(Flags::IN_IGNORED) {
                    self.dirs.remove(&event.wd);
                } else if let (Some(dir), Some(name)) = (self.dirs.get(&event.wd), event.name) {
                    arrivals.push(Arrival {
                        dir: dir.clone(),
                        name,
                        is_dir: event.mask.contains(Flags::IN_ISDIR),
                        is_gone: event.mask.intersects(GONE),
                    });
                }
            }
        }
        (arrivals, lost)
    }
}

/// It is readable when there is something to take.
impl<T> AsFd for Arrivals<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

/// The last close of inotify waits 10 to 20 ms for the kernel, and fence's exit would too. So the
/// last reference is left in flight, on a socket that holds itself. The kernel collects such cycles,
/// and from Linux 6.9 on a thread of its own.
impl<T> Drop for Arrivals<T> {
    fn drop(&mut self) {
        if let Ok((sender, receiver)) = Channel::pair() {
            let _ = sender.send_with(&(), &[self.inotify.as_fd(), receiver.as_fd()]);
            self.carrier = Some((receiver, sender));
        }
    }
}

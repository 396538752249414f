//! Tells cheaply whether a file has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

/// Of a path and of what it leads to. The change time is one that no program can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp([Option<(u64, u64, SystemTime)>; 2]);

impl Stamp {
    pub fn of(path: &Path) -> Self {
        let own = path.symlink_metadata().ok();
        let is_link = own.as_ref().is_some_and(Metadata::is_symlink);
        let target = is_link.then(|| path.metadata().ok()).flatten();
        Self([own, target].map(|it| it.map(|it| (it.ino(), it.len(), changed(&it)))))
    }

    pub fn exists(self) -> bool {
        self.0[0].is_some()
    }

    pub fn changed_since(self, time: SystemTime) -> bool {
        self.0
            .iter()
            .flatten()
            .any(|(.., changed)| *changed >= time)
    }
}

fn changed(metadata: &Metadata) -> SystemTime {
    let seconds = metadata.ctime().try_into().unwrap_or(0);
    SystemTime::UNIX_EPOCH + Duration::new(seconds, metadata.ctime_nsec() as u32)
}

/// By the clock that stamps files, which runs a little behind the usual one.
pub fn now() -> SystemTime {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_REALTIME_COARSE;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_REALTIME;
    clock_gettime(clock).map_or(SystemTime::UNIX_EPOCH, |now| {
        SystemTime::UNIX_EPOCH + Duration::from(now)
    })
}

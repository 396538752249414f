//! A run's process. Nothing holds a pid here, so its start time is checked before each signal.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    /// In microseconds since 1970.
    start_time: u64,
}

impl Identity {
    pub fn own() -> Option<Self> {
        Self::of(std::process::id())
    }

    fn of(pid: u32) -> Option<Self> {
        let info = living(pid)?;
        let start_time = info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec;
        Some(Self { pid, start_time })
    }

    /// Nothing, if the pid is now another's or nobody's.
    pub fn hold(&self) -> Option<Process> {
        (Self::of(self.pid) == Some(*self)).then_some(Process(*self))
    }
}

pub fn parent_of(pid: u32) -> Option<u32> {
    living(pid).map(|info| info.pbi_ppid)
}

fn living(pid: u32) -> Option<libc::proc_bsdinfo> {
    let (pid, size) = (pid.try_into().ok()?, size_of::<libc::proc_bsdinfo>() as i32);
    // SAFETY: all zeroes is a valid value, and the call writes no more than its size.
    let (filled, info) = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let into = (&raw mut info).cast();
        let filled = libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, into, size);
        (filled, info)
    };
    (filled == size && info.pbi_status != libc::SZOMB).then_some(info)
}

pub struct Process(Identity);

impl Process {
    /// It is no error if the process has ended.
    pub fn signal(&self, signal: Signal) -> std::io::Result<()> {
        let pid = self.0.hold().and(Pid::from_raw(self.0.pid as i32));
        match pid.map_or(Ok(()), |pid| kill_process(pid, signal)) {
            Err(rustix::io::Errno::SRCH) => Ok(()),
            sent => Ok(sent?),
        }
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        let started = Instant::now();
        while self.0.hold().is_some() {
            if started.elapsed() >= time {
                return false;
            }
            std::thread::sleep(POLL);
        }
        true
    }

    /// netd and init are in the engine, and end with fence's stream.
    pub fn children(&self) -> Vec<Self> {
        Vec::new()
    }

    pub fn is_init(&self) -> bool {
        false
    }
}

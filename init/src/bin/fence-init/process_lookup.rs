//! Finds the process behind a socket for netd, and writes refusals to the stderr of the process
//! that was refused. It has a thread of its own, so that nothing the command
//! does to its descriptors can keep init from seeing fence end.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use fence_protocol::channel::Channel;
use fence_protocol::process_lookup::{Finding, ProcessLookup, Subject};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, UnixAddr, getsockname, send};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::time::ClockId;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::owner::{self, Owners};

/// A process that keeps trying is told again after this long.
const FOLD_FOR: Duration = Duration::from_secs(60);
const MAX_TOLD: usize = 10_000;

/// Device and inode.
pub type Identity = Option<(u64, u64)>;

pub fn identity(stream: BorrowedFd<'_>) -> Identity {
    nix::sys::stat::fstat(stream)
        .ok()
        .map(|stat| (stat.st_dev, stat.st_ino))
}

struct Notifier {
    /// The command's own stderr, which is also the user's.
    shared: Identity,
    /// By process, or by none for the shared stream, where a line stands once a run.
    told: HashMap<(Option<i32>, String), Instant>,
}

/// Refusals hold without it, so a failure to start is not the run's.
pub fn start(connection: OwnedFd, shared: Identity) {
    let netd = Channel::<Finding, ProcessLookup>::new(connection);
    let mut notifier = Notifier {
        shared,
        told: HashMap::new(),
    };
    let _ = std::thread::Builder::new().spawn(move || {
        let mut owners = Owners::new().ok();
        while let Ok(ProcessLookup { about, line }) = netd.recv() {
            let before = processor_time();
            let late = matches!(about, Subject::Known(_));
            let process = match about {
                Subject::Socket(flow) => owners.as_mut().and_then(|owners| owners.find(flow)),
                Subject::Known(known) => owner::process(known.pid).filter(|now| *now == known),
            };
            let shown = process
                .as_ref()
                .zip(line)
                .is_some_and(|(process, line)| notifier.tell(process.pid, line, late));
            let _ = netd.send(&Finding {
                process,
                shown,
                cost: processor_time().saturating_sub(before),
            });
        }
    });
}

fn processor_time() -> Duration {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.map(Duration::from).unwrap_or_default()
}

impl Notifier {
    /// Returns whether the line is on the shared stream.
    /// If it is `late`, fence has put it there already.
    fn tell(&mut self, pid: i32, line: String, late: bool) -> bool {
        let Some(stderr) = stderr_of(pid) else {
            return false;
        };
        let shared = identity(stderr.as_fd()) == self.shared;
        if shared && late {
            return true;
        }
        let key = ((!shared).then_some(pid), line);
        if self
            .told
            .get(&key)
            .is_some_and(|when| shared || when.elapsed() < FOLD_FOR)
        {
            return shared;
        }
        if !write_line(&stderr, format!("fence: {}\n", key.1).as_bytes()) {
            return false;
        }
        if self.told.len() == MAX_TOLD {
            self.told.clear();
        }
        self.told.insert(key, Instant::now());
        shared
    }
}

pub fn stderr_of(pid: i32) -> Option<File> {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/2")).ok()?;
    let flags = i32::from_str_radix(
        info.lines()
            .find_map(|line| line.strip_prefix("flags:"))?
            .trim(),
        8,
    )
    .ok()?;
    // Not an inherited stream: stderr was closed, and the program's own file has its number.
    if flags & libc::O_CLOEXEC != 0 || flags & libc::O_ACCMODE == libc::O_RDONLY {
        return None;
    }
    // Opening it anew does not work for sockets, and would not share a file's offset.
    take_descriptor(pid, libc::STDERR_FILENO).or_else(|| {
        let mut options = File::options();
        let file = options
            .append(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(format!("/proc/{pid}/fd/2"))
            .ok()?;
        (flags & libc::O_APPEND != 0 || !file.metadata().ok()?.is_file()).then_some(file)
    })
}

fn take_descriptor(pid: i32, number: i32) -> Option<File> {
    let process = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    let taken = pidfd_getfd(process, number, PidfdGetfdFlags::empty());
    taken.ok().map(File::from)
}

/// Writes only where a line of text does no harm, and only if it can at once.
pub fn write_line(mut stream: &File, line: &[u8]) -> bool {
    let Ok(kind) = stream.metadata().map(|metadata| metadata.file_type()) else {
        return false;
    };
    if kind.is_socket() {
        let is_unix = getsockname::<UnixAddr>(stream.as_raw_fd()).is_ok();
        return is_unix
            && send(
                stream.as_raw_fd(),
                line,
                MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
            )
            .is_ok();
    }
    // A terminal in raw mode is some program's screen.
    let takes_text = match stream.is_terminal() {
        true => tcgetattr(stream).is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON)),
        false => kind.is_fifo() || kind.is_file(),
    };
    let has_room = || {
        poll(
            &mut [PollFd::new(stream.as_fd(), PollFlags::POLLOUT)],
            PollTimeout::ZERO,
        ) == Ok(1)
    };
    takes_text && has_room() && stream.write_all(line).is_ok()
}

//! The real `fence watch`, on a terminal.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{Termios, tcgetattr};

use crate::harness::process::{Collector, Owned, Process};
use crate::harness::*;

pub struct Watcher {
    master: File,
    pub screen: Collector,
    child: Owned,
    modes: Termios,
}

impl Watcher {
    pub fn start(world: &World) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let slave = || options.open(ptsname_r(&master).unwrap()).unwrap();

        let mut command = world.command(world.binary());
        command.arg("watch").env("NO_COLOR", "1");
        command.stdin(slave()).stdout(slave()).stderr(slave());
        // SAFETY: the closure makes one system call, which takes no pointer.
        unsafe {
            command.pre_exec(|| Ok(Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?))
        };
        let master = File::from(OwnedFd::from(master));
        let watcher = Self {
            modes: tcgetattr(&master).unwrap(),
            child: Owned(command.spawn().unwrap()),
            screen: Collector::start(master.try_clone().unwrap()),
            master,
        };
        watcher.screen.take_until("fence watch: run ");
        watcher
    }

    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until a key would add `rules`, presses it, and waits for `reply`.
    #[track_caller]
    pub fn answer(&self, rules: &str, key: &str, reply: &str) {
        self.screen.take_until(&format!("A yes adds {rules}\x1b"));
        self.screen.take_until("a always");
        self.press(key);
        self.screen.take_until(reply);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        let size = libc::winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        // SAFETY: the request reads one `winsize`.
        Errno::result(unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &size) })
            .unwrap();
    }

    pub fn process(&self) -> Process {
        Process(self.child.0.id())
    }

    /// It leaves the terminal as it found it.
    #[track_caller]
    pub fn exits(mut self, code: i32) {
        let status = wait_for("watch to exit", || self.child.0.try_wait().unwrap());
        assert_eq!(status.code(), Some(code));
        self.screen.take_until("\x1b[?25h\x1b[?1049l");
        assert_eq!(tcgetattr(&self.master).unwrap(), self.modes);
    }
}

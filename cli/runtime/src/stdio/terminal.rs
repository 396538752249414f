//! Relays between the caller's terminal and the command's own.
//!
//! The sandbox never holds the real terminal: a process left in it could read
//! what is typed at the shell after Ctrl-Z. To pass keys on, fence puts the real
//! terminal in raw mode. In a pipeline that would take it from a pager or a
//! password prompt, so there the command starts in the background of its own
//! terminal, and gets ours when it first stops for want of it. Even then the real
//! one is only as raw as the command's, and is left to whoever else sets its modes.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{
    LocalFlags, OutputFlags, SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcgetattr,
    tcsetattr,
};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::Master;

const CHUNK: usize = 16 << 10;
/// More than a pty holds, so that a process that is still writing cannot keep us.
const LAST_CHUNKS: usize = 64;
/// A terminal that takes no output for this long gets the rest after its modes are restored.
const RELEASE_WITHIN: Duration = Duration::from_millis(500);
/// Ctrl-Z under kitty's keyboard protocol, and under xterm's modifyOtherKeys.
const ENCODED_SUSPEND: [&[u8]; 2] = [b"\x1b[122;5u", b"\x1b[27;5;122~"];

pub struct Terminal {
    real: File,
    master: Master,
    /// Both stdin and stdout are the terminal: nothing else is likely to use it.
    ours_alone: bool,
    wanted: bool,
    /// While we hold the real terminal: its modes before, and as we set them.
    modes: Option<(Termios, Termios)>,
    /// The modes are still ours.
    undisputed: bool,
    typed: Vec<u8>,
    /// What the real terminal has echoed, and the command's is about to.
    echoed: Vec<u8>,
    unshown: Vec<u8>,
    /// The last key relayed was the one that interrupts.
    pub interrupted: bool,
    /// The key that suspends has been typed.
    pub suspended: bool,
    /// `real` is the shell's description too, and so is a blocking one.
    shared: bool,
    input_open: bool,
    output_open: bool,
    input_was_waiting: bool,
}

impl Terminal {
    pub fn new(master: Master) -> io::Result<Self> {
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let real = [stdout.as_fd(), stderr.as_fd(), stdin.as_fd()]
            .into_iter()
            .find(IsTerminal::is_terminal);
        let real = real.ok_or(ErrorKind::NotConnected)?;
        fcntl(&master.file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let ours_alone = stdin.is_terminal() && stdout.is_terminal();
        let own = reopen(real).ok();
        let terminal = Self {
            shared: own.is_none(),
            real: own.map_or_else(|| real.try_clone_to_owned().map(File::from), Ok)?,
            master,
            ours_alone,
            wanted: ours_alone,
            modes: None,
            undisputed: true,
            typed: Vec::new(),
            echoed: Vec::new(),
            unshown: Vec::new(),
            interrupted: false,
            suspended: false,
            input_open: true,
            output_open: true,
            input_was_waiting: false,
        };
        // Unless the modes of the moment are a shell prompt's or a pager's.
        let modes = tcgetattr(&terminal.real)?;
        if ours_alone && terminal.in_foreground() || modes.local_flags.contains(LocalFlags::ICANON)
        {
            terminal.master.adopt(&modes)?;
        }
        terminal.copy_size();
        Ok(terminal)
    }

    /// Notes that the command wants the terminal, and says whether it can have it now.
    pub fn want(&mut self) -> bool {
        self.wanted = true;
        self.in_foreground()
    }

    /// A program that polls its stdin never stops for it. A line that nobody else has read is its line.
    pub fn notice_waiting_input(&mut self) {
        let waiting = !self.wanted
            && io::stdin().is_terminal()
            && self.in_foreground()
            && is_canonical(&self.real)
            && ready(self.real.as_fd(), PollFlags::POLLIN, PollTimeout::ZERO);
        self.wanted |= std::mem::replace(&mut self.input_was_waiting, waiting) && waiting;
    }

    /// Returns whether the terminal was taken just now.
    pub fn take_if_wanted(&mut self) -> bool {
        if !self.in_foreground() {
            // We were stopped without warning, and the shell has set its own modes.
            self.modes = None;
            return false;
        }
        if !self.wanted || self.modes.is_some() {
            return false;
        }
        let Ok(before) = tcgetattr(&self.real) else {
            return false;
        };
        // A pager or a password prompt has it.
        if !self.ours_alone
            && !before
                .local_flags
                .contains(LocalFlags::ICANON | LocalFlags::ECHO)
        {
            return false;
        }
        self.copy_size();
        self.modes = Some((before.clone(), before));
        self.follow_modes();
        true
    }

    /// Sets the modes that the command needs now. Returns false while another program has set its own.
    fn follow_modes(&mut self) -> bool {
        let Some((before, ours)) = &mut self.modes else {
            return false;
        };
        if !self.ours_alone && tcgetattr(&self.real).as_ref() != Ok(ours) {
            return false;
        }
        let mut needed = before.clone();
        match self.master.modes() {
            Some(inner) if !self.ours_alone && inner.canonical => {
                needed.local_flags.set(LocalFlags::ECHO, inner.echo);
            }
            _ => cfmakeraw(&mut needed),
        }
        if !self.ours_alone {
            // Others in the pipeline still write plain newlines.
            needed.output_flags = before.output_flags;
        }
        let flags = |modes: &Termios| (modes.local_flags, modes.input_flags, modes.output_flags);
        if flags(&needed) != flags(ours)
            && let Ok(set) =
                tcsetattr(&self.real, SetArg::TCSANOW, &needed).and_then(|()| tcgetattr(&self.real))
        {
            *ours = set;
        }
        true
    }

    /// Shows the rest of the command's output, waiting up to `patience` for the terminal to take it.
    pub fn flush(&mut self, patience: Option<Duration>) {
        let started = Instant::now();
        for _ in 0..LAST_CHUNKS {
            while !self.show_output() {
                let left = patience.map(|it| it.saturating_sub(started.elapsed()));
                let timeout = left.and_then(|it| it.try_into().ok());
                if left == Some(Duration::ZERO)
                    || !ready(
                        self.real.as_fd(),
                        PollFlags::POLLOUT,
                        timeout.unwrap_or(PollTimeout::NONE),
                    )
                {
                    return;
                }
            }
            if !self.take_output() {
                return;
            }
        }
    }

    /// Restores the modes. Returns whether we held it raw, so that its keys sent no signals.
    pub fn release(&mut self) -> bool {
        self.flush(Some(RELEASE_WITHIN));
        let Some((before, ours)) = self.modes.take() else {
            return false;
        };
        // If another program has set modes since, what we saved may have been its raw ones.
        if self.in_foreground() && tcgetattr(&self.real).is_ok_and(|now| now == ours) {
            let _ = tcsetattr(&self.real, SetArg::TCSANOW, &before);
        }
        !ours.local_flags.contains(LocalFlags::ISIG)
    }

    /// Whether we hold it and nobody else is likely to, so that no change goes without an event.
    pub fn is_settled(&self) -> bool {
        self.ours_alone && self.modes.is_some()
    }

    /// Whether a line of ours would land in the middle of the command's screen.
    pub fn is_full_screen(&self) -> bool {
        let by_lines = || self.master.modes().is_some_and(|modes| modes.canonical);
        self.modes.is_some() && io::stderr().is_terminal() && !by_lines()
    }

    pub fn copy_size(&self) {
        if let Ok(size) = rustix::termios::tcgetwinsize(&self.real) {
            self.master.set_size(size);
        }
    }

    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let (mut master, mut real) = (PollFlags::empty(), PollFlags::empty());
        master.set(
            PollFlags::POLLIN,
            self.output_open && self.unshown.is_empty(),
        );
        master.set(
            PollFlags::POLLOUT,
            self.output_open && !self.typed.is_empty(),
        );
        real.set(PollFlags::POLLIN, self.takes_input());
        real.set(PollFlags::POLLOUT, !self.unshown.is_empty());
        let wanted = [(&self.master.file, master), (&self.real, real)]
            .into_iter()
            .filter(|(_, events)| !events.is_empty());
        wanted.map(|(file, events)| PollFd::new(file.as_fd(), events))
    }

    /// Moves what is ready, each way.
    pub fn relay(&mut self) {
        self.undisputed = self.follow_modes();
        if self.show_output() && self.take_output() {
            self.show_output();
        }
        if self.takes_input() && ready(self.real.as_fd(), PollFlags::POLLIN, PollTimeout::ZERO) {
            self.take_input();
        }
        if !self.typed.is_empty()
            && let Ok(length) = self.master.file.write(&self.typed)
        {
            self.typed.drain(..length);
        }
    }

    fn takes_input(&self) -> bool {
        self.modes.is_some() && self.undisputed && self.input_open && self.typed.is_empty()
    }

    fn take_input(&mut self) {
        let mut buffer = [0; CHUNK];
        let (read, Ok(real)) = (
            self.without_blocking(|mut real| real.read(&mut buffer)),
            tcgetattr(&self.real),
        ) else {
            // Hung up.
            return self.input_open = false;
        };
        let key = |index: SpecialCharacterIndices| real.control_chars[index as usize];
        match read {
            Ok(0) if real.local_flags.contains(LocalFlags::ICANON) => {
                self.typed.push(key(SpecialCharacterIndices::VEOF))
            }
            Ok(length @ 1..) => self.typed.extend(&buffer[..length]),
            Err(error) if is_passing(&error) => return,
            _ => return self.input_open = false,
        }
        self.interrupted = self.typed.contains(&key(SpecialCharacterIndices::VINTR));
        self.suspended |= self.typed.contains(&key(SpecialCharacterIndices::VSUSP))
            || ENCODED_SUSPEND.iter().any(|it| self.typed.starts_with(it));
        if real.local_flags.contains(LocalFlags::ECHO) && self.typed.ends_with(b"\n") {
            self.echoed = self.typed.clone();
        }
    }

    /// Returns whether there was any.
    fn take_output(&mut self) -> bool {
        let mut buffer = [0; CHUNK];
        let output = match self.master.file.read(&mut buffer) {
            Ok(length @ 1..) => &buffer[..length],
            result => {
                self.output_open = result.is_err_and(|error| is_passing(&error));
                return false;
            }
        };
        // Both terminals would put a return before each newline.
        let translates = tcgetattr(&self.real).is_ok_and(|modes| {
            modes
                .output_flags
                .contains(OutputFlags::OPOST | OutputFlags::ONLCR)
        });
        let doubled = |index: usize| translates && output[index..].starts_with(b"\r\n");
        self.unshown.extend(
            (0..output.len())
                .filter(|&index| !doubled(index))
                .map(|index| output[index]),
        );
        if self.unshown.starts_with(&self.echoed) {
            self.unshown.drain(..self.echoed.len());
        }
        self.echoed.clear();
        true
    }

    /// Returns whether all is shown. It does not wait, since signals must still be passed on.
    fn show_output(&mut self) -> bool {
        if self.unshown.is_empty() {
            return true;
        }
        match self.without_blocking(|mut real| real.write(&self.unshown)) {
            Ok(length) => _ = self.unshown.drain(..length),
            Err(error) if is_passing(&error) => {}
            Err(_) => self.unshown.clear(),
        }
        self.unshown.is_empty()
    }

    /// A shared description is non-blocking only for the call, or the shell would find it so.
    fn without_blocking<T>(&self, call: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        if !self.shared {
            return call(&self.real);
        }
        let flags = OFlag::from_bits_retain(fcntl(&self.real, FcntlArg::F_GETFL)?);
        fcntl(&self.real, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        let result = call(&self.real);
        fcntl(&self.real, FcntlArg::F_SETFL(flags))?;
        result
    }

    /// A terminal that is not our controlling one has no job control for us.
    fn in_foreground(&self) -> bool {
        tcgetpgrp(&self.real).map_or(true, |group| group == getpgrp())
    }
}

/// A description of our own can be non-blocking without troubling the shell, and
/// is readable even if the stream is not. After `su` the device is not ours to open.
fn reopen(terminal: BorrowedFd<'_>) -> io::Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options.open(fence_protocol::held::path(terminal))
}

fn is_canonical(terminal: &File) -> bool {
    tcgetattr(terminal).is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON))
}

pub fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn ready(fd: BorrowedFd<'_>, events: PollFlags, timeout: PollTimeout) -> bool {
    poll(&mut [PollFd::new(fd, events)], timeout).is_ok_and(|count| count > 0)
}

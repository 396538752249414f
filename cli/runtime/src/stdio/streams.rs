//! The command's stdin, stdout and stderr.
//!
//! Pipes and Unix streams are passed as they are, so no byte goes through fence.
//! Other descriptors would give the sandbox more than a stream: a file can be
//! reopened for writing through /proc, and a network socket can be reconnected
//! from the host's namespace. Those are copied through a pipe.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use fence_config::failure::Failure;
use fence_protocol::handover::Stream;
use nix::sys::socket::{SockType, UnixAddr, getpeername, getsockopt, sockopt};

use super::Master;

const NAMES: [&str; 3] = ["stdin", "stdout", "stderr"];
const PIPEFS_MAGIC: i64 = 0x5049_5045;
const CHUNK: usize = 64 << 10;

pub struct Streams {
    kinds: [Stream; 3],
    passed: Vec<OwnedFd>,
    /// From and to, until `start`.
    input: Option<(File, File)>,
    outputs: Vec<(File, File)>,
    copiers: Vec<JoinHandle<io::Result<()>>>,
    /// For a file as stdin: the file, and what the command has yet to read of it.
    unread: Option<(File, PipeReader)>,
    ended: Arc<AtomicBool>,
    tty: Option<bool>,
}

impl Streams {
    /// `tty` forces a terminal for all three, or for none.
    pub fn inspect(tty: Option<bool>) -> Result<Self, Failure> {
        let standard = [
            io::stdin().as_fd().try_clone_to_owned(),
            io::stdout().as_fd().try_clone_to_owned(),
            io::stderr().as_fd().try_clone_to_owned(),
        ];
        Self::of(standard, tty)
    }

    /// For a detached command. It has a terminal if fence's stdin is one, and otherwise writes to
    /// `output`, and reads a pipe or a file that it was given.
    pub fn detached(tty: Option<bool>, output: PipeWriter) -> Result<Self, Failure> {
        let stdin = || {
            let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            if stdin.is_terminal() {
                return File::open("/dev/null");
            } else if !stdin.metadata()?.is_file() {
                return Ok(stdin);
            }
            // With an offset of its own, since the caller goes on at once, as in `while read`.
            let mut own = File::open(fence_protocol::held::path(&stdin))?;
            own.seek(io::SeekFrom::Start((&stdin).stream_position()?))?;
            Ok(own)
        };
        let stdout = output.try_clone().map(OwnedFd::from);
        let standard = [stdin().map(OwnedFd::from), stdout, Ok(output.into())];
        Self::of(standard, Some(tty.unwrap_or(io::stdin().is_terminal())))
    }

    fn of(standard: [io::Result<OwnedFd>; 3], tty: Option<bool>) -> Result<Self, Failure> {
        let mut streams = Self {
            kinds: [Stream::Passed; 3],
            passed: Vec::new(),
            input: None,
            outputs: Vec::new(),
            copiers: Vec::new(),
            unread: None,
            ended: Arc::default(),
            tty,
        };
        for (index, stream) in standard.into_iter().enumerate() {
            let added = stream.and_then(|stream| streams.add(index, stream.into()));
            added.map_err(|error| {
                Failure::other(format_args!("cannot pass {}: {error}", NAMES[index]))
            })?;
        }
        Ok(streams)
    }

    fn add(&mut self, index: usize, stream: File) -> io::Result<()> {
        let metadata = stream.metadata()?;
        let kind = metadata.file_type();
        if kind.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        } else if self.tty.unwrap_or(stream.is_terminal()) {
            self.kinds[index] = Stream::Terminal;
        } else if kind.is_char_device() && is_null(&metadata) {
            self.kinds[index] = Stream::Null;
        } else if kind.is_fifo() || is_unix_stream(&stream) {
            self.pass(stream);
        } else if index == 0 {
            let (reader, writer) = io::pipe()?;
            if kind.is_file() {
                self.unread = Some((stream.try_clone()?, reader.try_clone()?));
            }
            self.input = Some((stream, OwnedFd::from(writer).into()));
            self.pass(OwnedFd::from(reader).into());
        } else if self.outputs.iter().any(|(_, to)| {
            to.metadata()
                .is_ok_and(|other| same_file(&other, &metadata))
        }) {
            // `> log 2>&1`: one pipe for both keeps their order.
            let shared = self.passed.last().expect("stdout was passed").try_clone()?;
            self.passed.push(shared);
        } else {
            let (reader, writer) = io::pipe()?;
            self.outputs.push((OwnedFd::from(reader).into(), stream));
            self.pass(OwnedFd::from(writer).into());
        }
        Ok(())
    }

    fn pass(&mut self, stream: File) {
        // A root caller's command has another uid, and `> /dev/stderr` opens the pipe anew.
        #[cfg(target_os = "linux")]
        if nix::unistd::geteuid().is_root()
            && nix::sys::statfs::fstatfs(&stream)
                .is_ok_and(|fs| fs.filesystem_type().0 == PIPEFS_MAGIC)
        {
            let _ = stream.set_permissions(Permissions::from_mode(0o666));
        }
        self.passed.push(stream.into());
    }

    pub fn kinds(&self) -> [Stream; 3] {
        self.kinds
    }

    pub fn take_passed(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.passed)
    }

    /// Under `--tty` with no real terminal to relay, stdin and stdout play its part.
    /// Otherwise `master` is given back.
    pub fn stand_in_for_terminal(&mut self, master: Master) -> io::Result<Option<Master>> {
        if self.tty != Some(true) || io::stdin().is_terminal() && io::stdout().is_terminal() {
            return Ok(Some(master));
        }
        master.resize(24, 80);
        let mut keys = master.file.try_clone()?;
        // Ctrl-D twice: once to send a last line that has no newline, and once to end.
        thread::Builder::new()
            .spawn(move || io::copy(&mut io::stdin().chain(&b"\x04\x04"[..]), &mut keys))?;
        self.outputs.push((
            master.file,
            io::stdout().as_fd().try_clone_to_owned()?.into(),
        ));
        Ok(None)
    }

    pub fn start(&mut self) -> io::Result<()> {
        // When the command closes its stdin or stdout, the other end of the pipe must see that.
        let null = File::options().read(true).write(true).open("/dev/null")?;
        if self.kinds[0] == Stream::Passed {
            nix::unistd::dup2_stdin(&null)?;
        }
        if self.kinds[1] == Stream::Passed {
            nix::unistd::dup2_stdout(&null)?;
        }
        if let Some((from, to)) = self.input.take() {
            let ended = self.ended.clone();
            thread::Builder::new()
                .spawn(move || copy(from, to, || !ended.load(Ordering::Relaxed)))?;
        }
        for (from, to) in self.outputs.drain(..) {
            self.copiers
                .push(thread::Builder::new().spawn(move || copy(from, to, || true))?);
        }
        Ok(())
    }

    /// For when the sandbox has ended: waits until its output is written.
    pub fn finish(mut self) -> Result<(), Failure> {
        self.ended.store(true, Ordering::Relaxed);
        self.input = None;
        // What the command did not read is left for the next reader, as in `while read`.
        if let Some((mut file, mut pipe)) = self.unread {
            let _ = io::copy(&mut pipe, &mut io::sink())
                .and_then(|unread| file.seek_relative(-(unread as i64)));
        }
        match self
            .copiers
            .into_iter()
            .try_for_each(|copier| copier.join().expect("copying does not panic"))
        {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::other(
                format_args!("cannot write the command's output: {error}"),
            )),
            _ => Ok(()),
        }
    }
}

/// Until the end, or until `goes_on` says no. `io::copy` would splice, and hold a pipe's lock while
/// it waits on the other side.
pub fn copy(
    mut from: impl Read + AsFd,
    mut to: impl Write,
    goes_on: impl Fn() -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    while goes_on() {
        match from.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => to.write_all(&buffer[..length])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // How a terminal ends.
            Err(error) if error.raw_os_error() == Some(libc::EIO) && from.as_fd().is_terminal() => {
                break;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Once connected, a Unix stream cannot be connected elsewhere.
fn is_unix_stream(stream: &File) -> bool {
    getsockopt(stream, sockopt::SockType) == Ok(SockType::Stream)
        && getpeername::<UnixAddr>(stream.as_raw_fd()).is_ok()
}

fn is_null(device: &Metadata) -> bool {
    std::fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == device.rdev())
}

fn same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

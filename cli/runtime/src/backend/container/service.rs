//! Podman has no daemon, so fence runs its API service for as long as it needs one.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_protocol::StepError;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);
const MAX_COMPLAINT: u64 = 4096;

pub struct Service {
    /// The socket's only name: it is unlinked, so that no mount can show it to a sandbox.
    socket: File,
    _process: Process,
}

struct Process(Child);

impl Service {
    pub fn start() -> Result<Self, Failure> {
        Self::try_start().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Failure::other(
                "Podman is not installed\ninstall podman and uidmap, or use the native backend",
            ),
            _ => Failure::other(format_args!(
                "cannot start Podman's API service: {error}\ncheck it with `podman info`"
            )),
        })
    }

    fn try_start() -> io::Result<Self> {
        // Not in TMPDIR, which may be too long for a socket's path.
        let dir = tempfile::Builder::new()
            .prefix("fence-podman-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let path = dir.path().join("api");
        let mut complaints = tempfile::tempfile_in(&dir)?;
        let mut process = Process(spawn(&path, complaints.try_clone()?)?);
        let started = Instant::now();
        while UnixStream::connect(&path).is_err() {
            if process.0.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                let mut said = Vec::new();
                complaints.rewind()?;
                complaints.take(MAX_COMPLAINT).read_to_end(&mut said)?;
                return Err(io::Error::other(match said.trim_ascii() {
                    [] => "it does not answer".into(),
                    said => String::from_utf8_lossy(said).into_owned(),
                }));
            }
            std::thread::sleep(POLL);
        }
        let mut options = File::options();
        Ok(Self {
            socket: options.read(true).custom_flags(libc::O_PATH).open(path)?,
            _process: process,
        })
    }

    pub fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.socket.as_raw_fd()).into()
    }

    /// The service has whatever restrictions fence has. This does under them what a container's
    /// start does, and needs no image. An error is what was said.
    pub fn try_namespaces(&self) -> Result<(), StepError> {
        const NO_SUCH_PROGRAM: i32 = 127;
        let words = "unshare unshare --map-root-user --net --pid --fork --mount-proc true";
        let output = podman().args(words.split(' ')).output();
        let output = output.map_err(|error| error.to_string())?;
        match output.status.code() {
            Some(0 | NO_SUCH_PROGRAM) => Ok(()),
            _ => Err(String::from_utf8_lossy(output.stderr.trim_ascii())
                .into_owned()
                .into()),
        }
    }
}

fn podman() -> Command {
    let mut command = Command::new("podman");
    command
        .env("PATH", fence_config::trust::host_path())
        .env_remove("CONTAINER_HOST")
        .env_remove("CONTAINER_CONNECTION")
        .env_remove("LISTEN_FDS")
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    command
}

fn spawn(socket: &Path, complaints: File) -> io::Result<Child> {
    let mut command = podman();
    command
        .args(["system", "service", "--time=0"])
        .arg(format!("unix://{}", socket.display()))
        .stderr(complaints);
    // SAFETY: the closure only makes system calls.
    unsafe {
        command.pre_exec(|| {
            // Out of reach of Ctrl-C, which is the command's; but gone if fence is killed.
            nix::unistd::setsid()?;
            Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
        });
    }
    command.spawn()
}

impl Drop for Process {
    fn drop(&mut self) {
        let group = Pid::from_raw(self.0.id() as i32);
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let sent = Instant::now();
            // Once it is reaped, its id may be another's.
            let mut runs = || matches!(self.0.try_wait(), Ok(None));
            if runs() {
                let _ = killpg(group, signal);
            }
            while runs() && sent.elapsed() < STOP_TIMEOUT {
                std::thread::sleep(POLL);
            }
        }
    }
}

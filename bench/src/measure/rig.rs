//! A lab with the bench's servers, and the generators that run in it.

use std::cell::Cell;
use std::env;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::unistd::Pid;
use tempfile::TempDir;

use super::servers::Servers;
use crate::lab::{Lab, Side, Stack, User, inside_process};
use crate::load::{self, Job, Reply, output};

/// Where daemons are, which a user's PATH may lack.
const DAEMON_PATH: &str = "/usr/local/sbin:/usr/sbin:/sbin";
const IN_SANDBOX: &str = "/load";

pub struct Rig {
    pub lab: Lab,
    pub binary: PathBuf,
    directory: TempDir,
    made: Cell<u32>,
    _servers: Servers,
}

/// A caller of fence, with a workspace, settings and records of its own.
pub struct Caller<'a> {
    rig: &'a Rig,
    directory: PathBuf,
    user: Option<User>,
}

impl Rig {
    pub fn new() -> io::Result<Self> {
        let lab = Lab::new(Stack::Ipv4Only)?;
        lab.within(Side::Host, stop_pacing)?;
        lab.within(Side::Internet, stop_pacing)?;
        let directory = tempfile::Builder::new().prefix("fence-bench-").tempdir()?;
        // Peers that root starts, and the relay's caller, run as other users.
        fs::set_permissions(&directory, Permissions::from_mode(0o711))?;
        Ok(Self {
            _servers: Servers::start(&lab)?,
            lab,
            binary: env::current_exe()?,
            directory,
            made: Cell::new(0),
        })
    }

    pub fn new_directory(&self) -> io::Result<PathBuf> {
        let number = self.made.replace(self.made.get() + 1);
        let path = self.directory.path().join(number.to_string());
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        Ok(path)
    }

    /// Only root can name a `user`.
    pub fn caller(&self, user: Option<User>) -> io::Result<Caller<'_>> {
        let directory = self.new_directory()?;
        let (workspace, binary) = (directory.join("workspace"), directory.join("fence"));
        fs::create_dir(&workspace)?;
        if let Some(user) = &user {
            // The binary may be where only root can go.
            fs::copy(&self.binary, &binary)?;
            for path in [&binary, &workspace, &directory] {
                chown(path, Some(user.uid), Some(user.gid))?;
            }
        } else {
            symlink(&self.binary, binary)?;
        }
        Ok(Caller {
            rig: self,
            directory,
            user,
        })
    }

    pub fn on_host(&self) -> io::Result<Generator> {
        self.generator(self.lab.admin_command(&self.binary))
    }

    /// In a namespace of its own, for which the host's kernel forwards.
    pub fn routed(&self) -> io::Result<Generator> {
        let generator = self.generator(self.lab.guest_command(&self.binary))?;
        let pid = Pid::from_raw(generator.id() as i32);
        self.lab.route(pid)?;
        inside_process(pid, stop_pacing)?;
        Ok(generator)
    }

    /// `command` lacks only the generator's own words.
    pub fn generator(&self, mut command: Command) -> io::Result<Generator> {
        let said = self.new_directory()?.join("stderr");
        let mut process = (command.args(load::WORDS))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&said)?)
            .process_group(0)
            .spawn()?;
        let replies = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut generator = Generator {
            process,
            replies,
            said,
        };
        generator.perform(&Job::Nothing)?;
        Ok(generator)
    }
}

impl Caller<'_> {
    pub fn workspace(&self) -> PathBuf {
        self.directory.join("workspace")
    }

    pub fn fence(&self) -> Command {
        let (lab, binary) = (&self.rig.lab, self.directory.join("fence"));
        let mut command = match &self.user {
            Some(user) => lab.command_as(user, binary),
            None => lab.command(binary),
        };
        command.current_dir(self.workspace()).env_clear();
        let own = |name| self.directory.join(name);
        command
            .env("XDG_STATE_HOME", own("state"))
            .env("XDG_CONFIG_HOME", own("config"));
        // What leads to the engine is kept; a proxy, which the lab lacks, is not.
        let kept = |name: &OsStr| {
            let name = name.to_string_lossy();
            ["PATH", "HOME", "XDG_RUNTIME_DIR"].contains(&&*name) || name.starts_with("DOCKER_")
        };
        command.envs(env::vars_os().filter(|(name, _)| kept(name)));
        if self.user.is_some() {
            command.env("HOME", own("home"));
        }
        command
    }

    /// A generator under `fence run`: in `image` on Docker, or else on the native backend.
    pub fn sandbox(&self, rules: &[&str], image: Option<&str>) -> io::Result<Generator> {
        let flags = Vec::from_iter(rules.iter().flat_map(|rule| ["--allow", rule]));
        self.sandbox_with(&flags, image)
    }

    pub fn sandbox_with(&self, flags: &[&str], image: Option<&str>) -> io::Result<Generator> {
        let mut command = self.fence();
        command.args(["run", "-q", "--allow-private", "--backend"]);
        match image {
            Some(image) => command.args(["docker", "--image", image]),
            None => command.arg("native"),
        };
        command.args(flags);
        command.args([
            "--mount",
            &format!("../fence:{IN_SANDBOX}:ro"),
            "--",
            IN_SANDBOX,
        ]);
        self.rig.generator(command)
    }

    /// Of its latest run, which must have ended.
    pub fn events(&self) -> io::Result<Vec<serde_json::Value>> {
        let log = output(self.fence().args(["log", "--json"]))?;
        log.lines().map(|line| Ok(line.parse()?)).collect()
    }
}

pub struct Generator {
    process: Child,
    replies: BufReader<ChildStdout>,
    said: PathBuf,
}

impl Generator {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn perform(&mut self, job: &Job) -> io::Result<Vec<u64>> {
        let mut jobs = self.process.stdin.as_ref().expect("it is piped");
        // If it has gone, the end of its output says so.
        let _ = jobs.write_all((serde_json::to_string(job)? + "\n").as_bytes());
        let mut line = String::new();
        if self.replies.read_line(&mut line)? == 0 {
            let status = self.process.wait()?;
            let said = fs::read(&self.said)?;
            let said = String::from_utf8_lossy(&said).replace("fence: ", "");
            return Err(io::Error::other(format!("{} ({status})", said.trim())));
        }
        serde_json::from_str::<Reply>(&line)?.map_err(io::Error::other)
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        // This closes its input, at the end of which it exits.
        let _ = self.process.wait();
    }
}

/// A namespace inherits the machine's congestion control, and BBR's pacing would set every subject's speed.
fn stop_pacing() -> io::Result<()> {
    fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno")
}

/// An error of the kind `NotFound` if it is not installed.
pub fn program(name: &str) -> io::Result<String> {
    let path = format!("{}:{DAEMON_PATH}", env::var("PATH").unwrap_or_default());
    let candidates = path.split(':').filter(|it| it.starts_with('/'));
    (candidates.map(|directory| format!("{directory}/{name}")))
        .find(|path| Path::new(path).is_file())
        .ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("missing: {name} is not installed"),
            )
        })
}

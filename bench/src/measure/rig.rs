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

use nix::unistd::{Pid, geteuid};
use tempfile::TempDir;

use super::servers::Servers;
use crate::lab::{Lab, Side, Stack, User, inside_process};
use crate::load::{self, Job, Reply, output};

/// Where daemons are, which a user's PATH may lack.
const DAEMON_PATH: &str = "/usr/local/sbin:/usr/sbin:/sbin";
const IN_SANDBOX: &str = "/load";
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Whom root runs fence as. It is in the range that no account is given.
pub const USER_ID: u32 = 65520;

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
    /// It has an empty home, and only the system's PATH.
    is_ordinary: bool,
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
        self.new_caller(user.is_some(), user)
    }

    /// One who is not root, and has installed no tools.
    pub fn ordinary_caller(&self) -> io::Result<Caller<'_>> {
        let (uid, gid, groups) = (USER_ID, USER_ID, Vec::new());
        self.new_caller(
            true,
            geteuid().is_root().then_some(User { uid, gid, groups }),
        )
    }

    fn new_caller(&self, is_ordinary: bool, user: Option<User>) -> io::Result<Caller<'_>> {
        let directory = self.new_directory()?;
        let [workspace, home, binary] = ["workspace", "home", "fence"].map(|it| directory.join(it));
        [&workspace, &home]
            .into_iter()
            .try_for_each(fs::create_dir)?;
        match is_ordinary {
            // The binary may be where only root can go. And a copy shares no memory with the bench.
            true => _ = fs::copy(&self.binary, &binary)?,
            false => symlink(&self.binary, &binary)?,
        }
        for path in [&binary, &workspace, &home, &directory] {
            (user.iter()).try_for_each(|user| chown(path, Some(user.uid), Some(user.gid)))?;
        }
        Ok(Caller {
            rig: self,
            directory,
            user,
            is_ordinary,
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
        let mut generator = self.start(command.args(load::WORDS))?;
        generator.perform(&Job::Nothing)?;
        Ok(generator)
    }

    fn start(&self, command: &mut Command) -> io::Result<Generator> {
        let said = self.new_directory()?.join("stderr");
        let mut process = (command.stdin(Stdio::piped()).stdout(Stdio::piped()))
            .stderr(File::create(&said)?)
            .process_group(0)
            .spawn()?;
        let replies = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Generator {
            process,
            replies,
            said,
        })
    }
}

impl Caller<'_> {
    pub fn workspace(&self) -> PathBuf {
        self.directory.join("workspace")
    }

    pub fn fence(&self) -> Command {
        self.command(&self.directory.join("fence"))
    }

    /// A generator that runs commands as this caller.
    pub fn on_host(&self) -> io::Result<Generator> {
        self.rig.generator(self.fence())
    }

    /// A copy of an installed program, which may be where this caller cannot go.
    pub fn program(&self, name: &str) -> io::Result<String> {
        let (installed, copy) = (program(name)?, self.directory.join(name));
        if self.user.is_none() || Path::new(&installed).starts_with("/usr") {
            return Ok(installed);
        }
        fs::copy(installed, &copy).map(|_| copy.to_string_lossy().into_owned())
    }

    /// `words` run `cat` in a sandbox. Returns once that answers.
    pub fn idle(&self, words: &[String]) -> io::Result<Generator> {
        let mut command = self.command(&self.workspace().join(&words[0]));
        let mut running = self.rig.start(command.args(&words[1..]))?;
        running.exchange("ready").map(|_| running)
    }

    fn command(&self, binary: &Path) -> Command {
        let lab = &self.rig.lab;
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
        if self.is_ordinary {
            command.env("HOME", own("home")).env("PATH", SYSTEM_PATH);
        }
        // Or nono would ask its makers for a newer version. The lab has no way there.
        command.env("NONO_NO_UPDATE_CHECK", "1");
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
        let line = self.exchange(&serde_json::to_string(job)?)?;
        serde_json::from_str::<Reply>(&line)?.map_err(io::Error::other)
    }

    fn exchange(&mut self, line: &str) -> io::Result<String> {
        let mut jobs = self.process.stdin.as_ref().expect("it is piped");
        // If it has gone, the end of its output says so.
        let _ = jobs.write_all(format!("{line}\n").as_bytes());
        let mut line = String::new();
        if self.replies.read_line(&mut line)? == 0 {
            let status = self.process.wait()?;
            let said = fs::read(&self.said)?;
            let said = String::from_utf8_lossy(&said).replace("fence: ", "");
            return Err(io::Error::other(format!("{} ({status})", said.trim())));
        }
        Ok(line)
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

pub fn words(program: &str, rest: &str) -> Vec<String> {
    [program]
        .into_iter()
        .chain(rest.split(' '))
        .map(str::to_owned)
        .collect()
}

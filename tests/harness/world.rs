//! One test's lab, servers, workspace and caller.

use std::cell::Cell;
use std::fs;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use fence_bench::lab::{Handshake, Lab, Server, Stack, User, greet};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::process::Process;
use super::{Backend, Image, Outcome, Running, Shell, Variant, Way, engine, need_program, vm};

/// Where `a.test`, `b.test` and all below them are, as on a CDN. Tests list the first name only.
pub const SHARED: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 10));
pub const SHARED6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, 0x10));
/// An address that runs the same servers, and that no name has.
pub const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 66));
/// The port of a server that sends `BANNER` and a newline, and then echoes.
pub const ECHO: u16 = 7000;
pub const BANNER: &str = "ready";

pub const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin";

macro_rules! clients {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("clients/", $name)))),+] };
}
const CLIENTS: [(&str, &str); 8] = clients![
    "fetch", "lookups", "probe", "stream", "syscalls", "talk", "terminal", "upload"
];

pub struct World {
    pub variant: Variant,
    pub lab: Lab,
    /// Ports 80, 443 and `ECHO`, at every address.
    pub http: Server,
    pub https: Server,
    pub echo: Server,
    pub workspace: PathBuf,
    pub home: PathBuf,
    image: Cell<Image>,
    user: Option<User>,
    names: Cell<u32>,
    root: TempDir,
}

impl World {
    pub fn new(variant: Variant, stack: Stack) -> Self {
        let lab = match vm::is_guest() {
            true => vm::lab(stack),
            false => Lab::new(stack).unwrap(),
        };
        for pattern in ["a.test", "*.a.test", "b.test", "*.b.test"] {
            lab.resolver().point(pattern, &[SHARED]);
        }
        let root = tempfile::Builder::new()
            .prefix("fence-test-")
            .tempdir()
            .unwrap();
        let world = Self {
            variant,
            http: lab.http(80, greet).unwrap(),
            https: lab.https(443, Handshake::Direct, greet).unwrap(),
            echo: lab
                .tcp(ECHO, |peer| {
                    writeln!(peer, "{BANNER}").and_then(|()| peer.echo())
                })
                .unwrap(),
            lab,
            workspace: root.path().join("project"),
            home: root.path().join("home"),
            image: Cell::new(Image::Clients),
            user: variant.user(),
            names: Cell::new(0),
            root,
        };
        world.populate();
        world
    }

    fn populate(&self) {
        set_mode(self.root.path(), 0o755);
        self.give(self.root.path());
        self.make_directory(&self.home);
        self.write("ca.pem", self.lab.ca().pem());
        for (name, text) in CLIENTS {
            set_mode(&self.write(format!("clients/{name}"), text), 0o755);
        }
        // The build directory may be closed to the caller. Copying is left to another process,
        // since a file that any of this one's children holds open for writing cannot be run.
        let built = env!("CARGO_BIN_EXE_fence");
        let open_to_all = fs::metadata(built).unwrap().permissions().mode() & 0o5 == 0o5;
        if !open_to_all || fs::hard_link(built, self.binary()).is_err() {
            assert!(
                Command::new("install")
                    .arg(built)
                    .arg(self.binary())
                    .status()
                    .unwrap()
                    .success()
            );
        }
    }

    pub fn binary(&self) -> PathBuf {
        self.outside("fence")
    }

    /// A path of the caller's that is in neither the workspace nor the home.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub(super) fn fresh_name(&self, stem: &str) -> String {
        format!("{stem}-{}", self.names.replace(self.names.get() + 1))
    }

    /// Writes a file that belongs to the caller. A relative path is in the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        self.make_directory(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.give(&path);
        path
    }

    pub fn has(&self, path: &str) -> bool {
        self.workspace.join(path).exists()
    }

    fn make_directory(&self, path: &Path) {
        if !path.exists() {
            self.make_directory(path.parent().unwrap());
            fs::create_dir(path).unwrap();
            self.give(path);
        }
    }

    /// Makes the caller the owner.
    pub fn give(&self, path: &Path) {
        if let Some(user) = &self.user {
            lchown(path, Some(user.uid), Some(user.gid)).unwrap();
        }
    }

    /// Puts `clients/musl-get`, a static program with musl's resolver, in the workspace.
    pub fn build_musl_client(&self) {
        need_program("musl-gcc");
        self.write("clients/musl-get.c", include_str!("clients/musl-get.c"));
        self.on_host("musl-gcc -static -Wall -Werror -o clients/musl-get clients/musl-get.c")
            .exits(0);
    }

    pub fn use_image(&self, image: Image) {
        self.image.set(image);
    }

    /// A program on the lab's host, as the caller would start it in the workspace.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = match &self.user {
            Some(user) => self.lab.command_as(user, program.as_ref()),
            None => self.lab.command(program.as_ref()),
        };
        command.current_dir(&self.workspace).env_clear();
        command
            .env("PATH", PATH)
            .env("HOME", &self.home)
            .env("TERM", "dumb");
        command.env("XDG_STATE_HOME", self.outside("state"));
        command.env("XDG_CONFIG_HOME", self.outside("config"));
        command.envs(std::env::vars_os().filter(|(name, _)| name == "DOCKER_HOST"));
        if self.user.is_some() && (self.variant.backend == Backend::Podman || vm::is_guest()) {
            command.envs(engine::podman_variables(engine::podman_account()));
        }
        // SAFETY: the closure only makes system calls, and installs no handler.
        unsafe {
            command.pre_exec(|| {
                // Neither the developer's terminal nor the signals that the runner ignores.
                nix::unistd::setsid()?;
                for ignored in [
                    Signal::SIGHUP,
                    Signal::SIGINT,
                    Signal::SIGQUIT,
                    Signal::SIGTSTP,
                ] {
                    signal(ignored, SigHandler::SigDfl)?;
                }
                Ok(())
            });
        }
        command
    }

    fn run_words(&self) -> String {
        match self.variant.backend {
            Backend::Native => "run --backend native".to_owned(),
            engine => format!(
                "run --backend {} --image {}",
                engine.name(),
                self.tag_of(self.image.get())
            ),
        }
    }

    /// `fence run` on this variant's backend, with a log of its own. `flags` is split at spaces.
    pub fn fence(&self, flags: &str, words: &[&str]) -> Command {
        let mut command = self.command(self.binary());
        if self.variant.way != Way::Foreground {
            command = self.command("sh");
            let script = include_str!("clients/in-a-detached-run");
            let way = format!("{:?}", self.variant.way);
            command.args(["-c", script]).arg(self.binary()).arg(way);
        }
        command.args(self.run_words().split(' '));
        command
            .arg("--log")
            .arg(self.outside(&self.fresh_name("events")));
        command.args(flags.split_whitespace());
        if !words.is_empty() {
            command.arg("--").args(words);
        }
        command
    }

    /// A shell on the lab's host, in which `$RUN` is `fence run` on this variant's backend, and
    /// `$FENCE` is fence.
    pub fn host_shell(&self) -> Command {
        let mut command = self.command("sh");
        command.env(
            "RUN",
            format!("{} {}", self.binary().display(), self.run_words()),
        );
        command.env("FENCE", self.binary());
        command
    }

    pub fn on_host(&self, script: &str) -> Outcome {
        self.spawn(self.host_shell().args(["-c", script])).wait()
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        Running::start(
            command,
            &self.write(self.outside(&self.fresh_name("stderr")), ""),
        )
    }

    pub fn run(&self, flags: &str, words: &[&str]) -> Outcome {
        self.spawn(&mut self.fence(flags, words)).wait()
    }

    /// A sandbox that stays up, and takes commands one by one.
    pub fn shell(&self, flags: &str) -> Shell<'_> {
        Shell::start(self, &mut self.fence(flags, &["sh"]))
    }

    /// The supervisors of the detached runs that are live.
    pub fn detached(&self) -> Vec<Process> {
        let runs = fs::read_dir(self.outside("state/fence/runs"));
        let supervisor = |run: fs::DirEntry| {
            let text = fs::read(run.path().join("record.json")).ok()?;
            let record: serde_json::Value = serde_json::from_slice(&text).ok()?;
            let process = Process(record["process"]["pid"].as_u64()? as u32);
            let is_ours = process.read("cmdline").starts_with(self.binary().to_str()?);
            (record["detached"] == true && is_ours).then_some(process)
        };
        (runs.into_iter().flatten().flatten().filter_map(supervisor)).collect()
    }

    /// The distinct names that the lab's resolver was asked for, sorted.
    pub fn names_asked(&self) -> Vec<String> {
        distinct(
            self.lab
                .resolver()
                .queries()
                .into_iter()
                .map(|query| query.name),
        )
    }

    /// The distinct Host headers that reached ports 80 and 443, sorted.
    pub fn hosts_served(&self) -> Vec<String> {
        let requests = [self.http.requests(), self.https.requests()].concat();
        distinct(requests.iter().map(|request| request.host().to_owned()))
    }

    /// The distinct addresses at which the three servers were reached, sorted.
    pub fn addresses_dialled(&self) -> Vec<IpAddr> {
        let visits = [&self.http, &self.https, &self.echo]
            .into_iter()
            .flat_map(Server::visits);
        distinct(visits.map(|visit| visit.to.ip()))
    }
}

/// A test that fails must not leave a run behind.
impl Drop for World {
    fn drop(&mut self) {
        for supervisor in self.detached() {
            let _ = kill(Pid::from_raw(supervisor.0 as i32), Signal::SIGKILL);
        }
    }
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

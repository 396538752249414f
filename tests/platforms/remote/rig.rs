//! The machine's Docker, made as remote as it can be.
//!
//! fence runs on the lab's host, which has lost Docker's socket, and whose state directory the
//! engine cannot see. All that joins the two is a forwarder for the API. netd's container
//! shares the network of another, whose only link leads into the lab.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use fence_bench::lab::Side;

use crate::harness::linked::{Container, UNPRIVILEGED};
use crate::harness::process::Process;
use crate::harness::*;

const API_PORT: u16 = 2375;

pub struct Rig<'a> {
    pub world: &'a World,
    pub holder: Container<'a>,
    api: TcpListener,
}

impl<'a> Rig<'a> {
    pub fn new(world: &'a World) -> Self {
        let rig = Self {
            world,
            holder: world.linked_container(UNPRIVILEGED),
            api: world.lab.listen(Side::Host, API_PORT).unwrap(),
        };
        world.as_root(&format!("mount --bind /dev/null {}", socket()));
        rig.hide(&world.outside("state"));
        let api = rig.api.try_clone().unwrap();
        thread::spawn(move || api.incoming().map_while(Result::ok).for_each(forward));
        first_alone(world, || rig.run("--net none --no-cwd", &["true"])).exits(0);
        rig
    }

    /// Gives the lab's host an empty directory of its own there, which the engine does not see.
    pub fn hide(&self, dir: &Path) {
        let dir = dir.display();
        self.world.as_root(&format!(
            "mkdir -p {dir} && mount -t tmpfs -o mode=777 tmpfs {dir}"
        ));
    }

    pub fn lead(&self, mut command: Command) -> Command {
        command.env("DOCKER_HOST", format!("tcp://127.0.0.1:{API_PORT}"));
        command.env(
            "FENCE_SIDECAR_NETWORK",
            format!("container:{}", self.holder.name),
        );
        command
    }

    pub fn fence(&self, flags: &str, words: &[&str]) -> Command {
        self.lead(self.world.fence(flags, words))
    }

    pub fn run(&self, flags: &str, words: &[&str]) -> Outcome {
        self.world.spawn(&mut self.fence(flags, words)).wait()
    }

    pub fn shell(&self, flags: &str) -> Shell<'a> {
        Shell::start(self.world, &mut self.fence(flags, &["sh"]))
    }

    /// A script on the lab's host, with `$RUN`, and with `$FENCE` for the other verbs.
    pub fn on_host(&self, script: &str) -> Outcome {
        let mut shell = self.lead(self.world.host_shell());
        shell.env("FENCE", self.world.binary()).args(["-c", script]);
        self.world.spawn(&mut shell).wait()
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        // It wakes the thread that accepts.
        let _ = nix::sys::socket::shutdown(
            std::os::fd::AsRawFd::as_raw_fd(&self.api),
            nix::sys::socket::Shutdown::Both,
        );
    }
}

/// The two containers of a live run.
pub struct Pair {
    pub sandbox: String,
    pub sidecar: String,
    volume: String,
}

impl Pair {
    pub fn of(shell: &mut Shell) -> Self {
        let name = docker(&["inspect", "--format", "{{.Name}}", &shell.container()]);
        let sandbox = name.replace('/', "");
        let sidecar = format!("{sandbox}-netd");
        let volume = docker(&[
            "inspect",
            "--format",
            "{{(index .Mounts 0).Name}}",
            &sidecar,
        ]);
        Self {
            sandbox,
            sidecar,
            volume,
        }
    }

    pub fn await_removal(&self) {
        wait_until("the containers and the volume to go", || {
            !docker(&["ps", "-a", "--format", "{{.Names}}"]).contains(&self.sandbox)
                && !docker(&["volume", "ls", "-q"]).contains(&self.volume)
        });
    }
}

/// The first run imports netd's image. Each test has a state directory of its own, so fence's
/// lock would not keep several from doing that.
pub fn first_alone(world: &World, run: impl FnOnce() -> Outcome) -> Outcome {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    // Those of earlier builds, which are large. One that is in use stays.
    let format = "--format={{.ID}} {{.CreatedSince}}";
    let images = world.engine(&["images", format, "localhost/fence-netd"]);
    let is_old = |line: &&str| {
        ["hours", "days", "weeks", "months"]
            .iter()
            .any(|it| line.contains(it))
    };
    for (id, _) in images
        .lines()
        .filter(is_old)
        .filter_map(|it| it.split_once(' '))
    {
        let _ = world.engine_command().args(["rmi", id]).output();
    }
    run()
}

pub fn pid_of(container: &str) -> Process {
    let pid = docker(&["inspect", "--format", "{{.State.Pid}}", container]);
    Process(pid.parse().unwrap())
}

fn socket() -> String {
    let named = std::env::var("DOCKER_HOST").unwrap_or("/var/run/docker.sock".to_owned());
    named.replace("unix://", "")
}

fn forward(client: TcpStream) {
    let engine = UnixStream::connect(socket()).unwrap();
    client.set_nodelay(true).unwrap();
    thread::spawn(move || {
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut &client, &mut &engine);
                let _ = engine.shutdown(Shutdown::Write);
            });
            let _ = io::copy(&mut &engine, &mut &client);
            let _ = client.shutdown(Shutdown::Write);
        });
    });
}

//! Containers that have a real link, which leads into the lab and nowhere else.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::OnceLock;

use fence_bench::lab::RESOLVER;

use super::process::Process;
use super::{Backend, Image, PATH, Running, Shell, World, docker, need_program, need_root};

/// How an agent's container is started.
pub const UNPRIVILEGED: &str = "--network none --cap-drop ALL --user 1234";

/// Removed when dropped.
pub struct Container<'a> {
    world: &'a World,
    pub name: String,
}

/// One of Docker's, with its resolver and no route out. Drop its containers first.
pub struct Network(pub String);

/// The tag of what `fence image` makes of the binary under test, once Docker has it.
pub fn fence_image() -> &'static str {
    static TAG: OnceLock<String> = OnceLock::new();
    TAG.get_or_init(|| {
        let binary = env!("CARGO_BIN_EXE_fence");
        let built = fs::metadata(binary).unwrap().modified().unwrap();
        let repository = format!("fence-test-own-{}", hash(binary));
        let tag = format!("{repository}:{}", hash(built));
        let known = docker(&["images", "--format={{.Repository}}:{{.Tag}}", &repository]);
        if !known.lines().any(|line| line == tag) {
            // Each is large, and of no use once the binary has changed.
            let script = r#"for old in $2; do docker rmi "$old"; done
                            "$0" image --tag "$1" -o /dev/stdout | docker load"#;
            let mut load = Command::new("sh");
            let load = load.args(["-c", script, binary, &tag, &known]);
            let output = load.env("PATH", PATH).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        tag
    })
}

fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl World {
    /// A name that no other test has, for something of an engine's.
    pub fn unique(&self, stem: &str) -> String {
        format!("fence-test-{}-{}", hash(&self.home), self.fresh_name(stem))
    }

    /// Starts a container of the clients' image, with the workspace. `flags` is split at spaces.
    pub fn container(&self, flags: &str, words: &[&str]) -> Container<'_> {
        let workspace = self.workspace.display();
        let flags = format!("-v {workspace}:/workspace -w /workspace {flags}");
        self.container_of(Image::Clients.on(self.variant.backend), &flags, words)
    }

    pub fn container_of(&self, image: &str, flags: &str, words: &[&str]) -> Container<'_> {
        need_root();
        assert!(flags.contains("--network"), "the default has a route out");
        let container = Container {
            world: self,
            name: self.unique("container"),
        };
        let mut args = vec!["run", "--detach", "--name", &container.name];
        args.extend(flags.split_whitespace().chain([image]));
        self.engine(&[&args, words].concat());
        container
    }

    /// A container that waits for commands.
    pub fn idle_container(&self, flags: &str) -> Container<'_> {
        self.container(&format!("--stop-signal KILL {flags}"), &["sleep", "3600"])
    }

    /// The same, with `plug`'s first link.
    pub fn linked_container(&self, flags: &str) -> Container<'_> {
        // Podman takes no --dns without a network, and gives such a container no resolver.
        let resolver = match self.variant.backend {
            Backend::Podman => {
                let text = format!("nameserver {RESOLVER}\n");
                let file = self.write(self.outside("resolv.conf"), text);
                format!("-v {}:/etc/resolv.conf", file.display())
            }
            _ => format!("--dns {RESOLVER}"),
        };
        let flags = format!("--sysctl net.ipv6.conf.all.disable_ipv6=0 {resolver} {flags}");
        let container = self.idle_container(&flags);
        self.plug(container.process(), 1);
        container
    }

    /// Gives the process's network the link `lab0`, at 10.99.NUMBER.2. The host's end is `plugNUMBER`.
    pub fn plug(&self, process: Process, number: u8) {
        need_program("ip");
        let script = include_str!("clients/plug");
        self.as_root(&format!("set -- {} {number}\n{script}", process.0));
    }

    /// Runs a script as the administrator of the lab's host, whoever the caller is.
    #[track_caller]
    pub fn as_root(&self, script: &str) -> String {
        need_root();
        let mut command = self.lab.command("sh");
        command.args(["-c", script]).env("PATH", PATH);
        self.spawn(&mut command).wait().exits(0).text()
    }

    pub fn network(&self) -> Network {
        let network = Network(self.unique("network"));
        docker(&["network", "create", "--internal", &network.0]);
        network
    }
}

impl<'a> Container<'a> {
    /// For one that something else has started.
    pub fn adopt(world: &'a World, name: String) -> Self {
        Self { world, name }
    }

    pub fn inspect(&self, field: &str) -> String {
        let format = format!("--format={{{{{field}}}}}");
        self.world.engine(&["inspect", &format, &self.name])
    }

    pub fn process(&self) -> Process {
        Process(self.inspect(".State.Pid").parse().unwrap())
    }

    pub fn exec(&self, words: &[&str]) -> Running {
        let mut command = self.world.engine_command();
        self.world
            .spawn(command.args(["exec", "-i", &self.name]).args(words))
    }

    pub fn shell(&self) -> Shell<'a> {
        let mut command = self.world.engine_command();
        Shell::start(self.world, command.args(["exec", "-i", &self.name, "sh"]))
    }

    /// Its stdout and its stderr so far.
    pub fn logs(&self) -> (String, String) {
        let mut command = self.world.engine_command();
        let output = command.args(["logs", &self.name]).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (text(output.stdout), text(output.stderr))
    }

    /// Runs a script as root in its network, from outside.
    #[track_caller]
    pub fn administer(&self, script: &str) -> String {
        let pid = self.process().0;
        self.world
            .as_root(&format!("nsenter --net --target {pid} sh -ec '{script}'"))
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {} said: {:#?}", self.name, self.logs());
        }
        let mut command = self.world.engine_command();
        let _ = command.args(["rm", "-fv", &self.name]).output();
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let mut command = Command::new("docker");
        let _ = command.args(["network", "rm", &self.0]).output();
    }
}

//! A shell inside a live sandbox, so that one run can be asked many things and looked at from outside.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::process::Process;
use super::world::PATH;
use super::{BANNER, ECHO, Outcome, Running, Way, World, need_root};

pub struct Shell<'a> {
    pub(super) world: &'a World,
    pub fence: Running,
}

impl<'a> Shell<'a> {
    /// `command` must run `sh` under fence.
    #[track_caller]
    pub fn start(world: &'a World, command: &mut Command) -> Self {
        let mut shell = Self {
            world,
            fence: world.spawn(command),
        };
        shell.ok("PATH=/workspace/clients:$PATH");
        shell
    }

    /// The status, and stdout and stderr together.
    #[track_caller]
    fn run(&mut self, script: &str) -> (i32, String) {
        self.fence.send(format!(
            "{{ {script}\n}} </dev/null 2>&1; echo \"<status $?>\"\n"
        ));
        let output = without_refusals(&self.fence.stdout.take_until("<status "));
        (
            self.fence.stdout.take_until(">\n").parse().unwrap(),
            output.trim().to_owned(),
        )
    }

    #[track_caller]
    pub fn ok(&mut self, script: impl AsRef<str>) -> String {
        let (status, output) = self.run(script.as_ref());
        assert_eq!(status, 0, "`{}` failed:\n{output}", script.as_ref());
        output
    }

    #[track_caller]
    pub fn fails(&mut self, script: impl AsRef<str>) -> String {
        let (status, output) = self.run(script.as_ref());
        // 126 and 127 would mean that nothing was tried.
        assert!(
            ![0, 126, 127].contains(&status),
            "`{}` gave {status}:\n{output}",
            script.as_ref()
        );
        output
    }

    /// curl gets the site's greeting. `args` ends with a URL.
    #[track_caller]
    pub fn fetches(&mut self, args: impl AsRef<str>) {
        let url = args.as_ref().rsplit("://").next().unwrap();
        let greeting = format!("hello from {}", url.split('/').next().unwrap());
        assert_eq!(self.ok(format!("fetch {}", args.as_ref())), greeting);
    }

    /// curl is turned away, and not merely left waiting. Returns what it said.
    #[track_caller]
    pub fn cannot_fetch(&mut self, args: impl AsRef<str>) -> String {
        let said = self.fails(format!("fetch {}", args.as_ref()));
        assert!(
            !said.contains("(28)"),
            "curl {} timed out: {said}",
            args.as_ref()
        );
        said
    }

    /// The first line that a server sends, or the name of the error.
    #[track_caller]
    pub fn probe(&mut self, host: impl Display, port: u16) -> String {
        self.ok(format!("probe tcp {host} {port}"))
    }

    #[track_caller]
    pub fn reaches_echo(&mut self, host: impl Display) {
        assert_eq!(self.probe(&host, ECHO), BANNER, "at {host}");
    }

    #[track_caller]
    pub fn is_reset(&mut self, host: impl Display, port: u16) {
        assert_eq!(
            self.probe(&host, port),
            "ECONNREFUSED",
            "at {host}, port {port}"
        );
    }

    /// All that dig prints, once it has had a reply.
    #[track_caller]
    pub fn dig(&mut self, args: impl AsRef<str>) -> String {
        self.ok(format!("dig +tries=1 +timeout=60 {}", args.as_ref()))
    }

    /// The shell itself, as the host sees it.
    #[track_caller]
    pub fn process(&mut self) -> Process {
        let namespace = self.ok("readlink /proc/self/ns/net");
        let is_it = |process: &Process| {
            let link = fs::read_link(format!("/proc/{}/ns/net", process.0));
            link.is_ok_and(|link| link == Path::new(&namespace))
                && process.read("cmdline") == "sh\0"
        };
        Process::all()
            .find(is_it)
            .expect("the sandbox's shell is not among the host's processes")
    }

    pub fn supervisor(&self) -> Process {
        match self.world.variant.way {
            Way::Foreground => self.fence.process(),
            Way::Detached | Way::Exec => self.world.detached()[0],
        }
    }

    /// The id of the container that the shell runs in.
    pub fn container(&mut self) -> String {
        // A rootless container may have no cgroup, but each has this file from its engine's directory.
        let mounts = self.process().read("mountinfo");
        let hostname = mounts.lines().find(|line| line.contains(" /etc/hostname "));
        let mut words = hostname.expect("not a container").split('/');
        words
            .find(|word| word.len() == 64)
            .expect("no container's id")
            .to_owned()
    }

    /// Runs nft on the sandbox's ruleset from outside, as the machine's administrator could.
    #[track_caller]
    pub fn nft(&mut self, args: &str) -> String {
        need_root();
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.process().0.to_string(), "nft"]);
        self.world
            .spawn(command.args(args.split(' ')).env("PATH", PATH))
            .wait()
            .exits(0)
            .text()
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.fence.send("exit 0\n");
        self.fence.wait().exits(0)
    }
}

/// The client's own words: fence also writes to the stderr of a program that it refuses.
fn without_refusals(output: &str) -> String {
    let lines = output.split_inclusive('\n');
    lines
        .filter(|line| !(line.starts_with("fence: refused ") && line.contains("(this is policy")))
        .collect()
}

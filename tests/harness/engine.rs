//! The engines, and the images that the tests build for them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;

use nix::fcntl::{Flock, FlockArg};
use nix::unistd::User;

use super::variant::Caller;
use super::world::PATH;
use super::{Backend, World, set_mode, vm};

/// Rootless Podman needs a real account, with subordinate ids.
const PODMAN_USER: &str = "fence-test";
/// crun fails where cgroups are hybrid, and the lab has no systemd session.
const PODMAN_CONF: &str = "[engine]\nruntime = \"runc\"\ncgroup_manager = \"cgroupfs\"\n\
                           events_logger = \"file\"\n";
/// The default may be vfs, which copies the image for each container.
const STORAGE_CONF: &str = "[storage]\ndriver = \"overlay\"\n";

#[derive(Clone, Copy, Debug)]
pub enum Image {
    /// The host's own curl, git, Python, ssh, dig and nft, with busybox for the rest.
    Clients,
    /// Only a static busybox, with a health check and a variable.
    Busybox,
    /// One static program, `/echo`, and nothing else.
    Bare,
}

impl Image {
    /// Builds the image unless Docker already has one with the same content.
    pub fn tag(self) -> &'static str {
        static TAGS: [OnceLock<String>; 3] = [const { OnceLock::new() }; 3];
        TAGS[self as usize].get_or_init(|| self.build(program("sh"), "docker"))
    }

    fn kind(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn build(self, mut shell: Command, engine: &str) -> String {
        let script = include_str!("build-images.sh");
        shell.args(["-c", script, "build.sh", &self.kind(), engine]);
        checked(shell.output().unwrap())
    }

    /// The tag, once that backend's engine has the image.
    pub fn on(self, backend: Backend) -> &'static str {
        static COPIED: [OnceLock<()>; 3] = [const { OnceLock::new() }; 3];
        let tag = self.tag();
        if backend == Backend::Podman {
            COPIED[self as usize].get_or_init(|| copy_to_podman(tag));
        }
        tag
    }
}

fn copy_to_podman(tag: &str) {
    let exists = podman().args(["image", "exists", tag]).output().unwrap();
    if !exists.status.success() {
        let mut save = program("docker");
        let mut save = save
            .args(["save", tag])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let archive = save.stdout.take().unwrap();
        checked(podman().arg("load").stdin(archive).output().unwrap());
        assert!(save.wait().unwrap().success());
    }
}

pub(super) fn docker_is_available() -> bool {
    static AVAILABLE: OnceLock<bool> = OnceLock::new();
    *AVAILABLE.get_or_init(|| {
        let version = program("docker").arg("version").output();
        version.is_ok_and(|output| output.status.success())
    })
}

/// Made at the first use, by root. Its storage serves every test.
pub(super) fn podman_account() -> &'static User {
    static ACCOUNT: OnceLock<User> = OnceLock::new();
    ACCOUNT.get_or_init(|| {
        if vm::is_guest() {
            return vm::account();
        }
        // Test processes may start together.
        let _lock = Flock::lock(File::open("/etc").unwrap(), FlockArg::LockExclusive).unwrap();
        let find = || User::from_name(PODMAN_USER).unwrap();
        let account = find().unwrap_or_else(|| {
            let words = ["--create-home", "--shell", "/bin/false", PODMAN_USER];
            checked(program("useradd").args(words).output().unwrap());
            find().unwrap()
        });
        let runtime = runtime_dir();
        fs::create_dir_all(&runtime).unwrap();
        chown(&runtime, Some(account.uid.as_raw()), None).unwrap();
        set_mode(&runtime, 0o700);
        for (name, text) in [("podman.conf", PODMAN_CONF), ("storage.conf", STORAGE_CONF)] {
            let path = account.dir.join(name);
            if fs::read_to_string(&path).ok().as_deref() != Some(text) {
                fs::write(&path, text).unwrap();
                set_mode(&path, 0o644);
            }
        }
        // Every later podman joins the first one's mount namespace, which must not be a lab's.
        let mut first = program_as(&account, "podman");
        checked(first.args(["unshare", "true"]).output().unwrap());
        account
    })
}

fn runtime_dir() -> PathBuf {
    PathBuf::from("/run").join(PODMAN_USER)
}

/// What leads Podman to the shared storage, whatever the home is.
pub(super) fn podman_variables(account: &User) -> Vec<(&'static str, PathBuf)> {
    if vm::is_guest() {
        return vm::login_variables().into();
    }
    vec![
        ("XDG_RUNTIME_DIR", runtime_dir()),
        ("XDG_DATA_HOME", account.dir.join("data")),
        ("CONTAINERS_CONF", account.dir.join("podman.conf")),
        ("CONTAINERS_STORAGE_CONF", account.dir.join("storage.conf")),
    ]
}

fn podman() -> Command {
    program_as(podman_account(), "podman")
}

fn program_as(account: &User, name: &str) -> Command {
    let mut command = Command::new(name);
    command
        .env_clear()
        .env("PATH", PATH)
        .env("HOME", &account.dir);
    command.envs(podman_variables(account)).current_dir("/");
    command.uid(account.uid.as_raw()).gid(account.gid.as_raw());
    command
}

pub(super) fn program(name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", PATH);
    command
}

#[track_caller]
pub fn docker(args: &[&str]) -> String {
    checked(program("docker").args(args).output().unwrap())
}

impl World {
    /// `docker` or `podman`, as the variant has it, outside the lab.
    pub fn engine_command(&self) -> Command {
        match self.variant.backend {
            Backend::Podman => self.as_podmans_owner("podman"),
            _ => program("docker"),
        }
    }

    fn as_podmans_owner(&self, name: &str) -> Command {
        match self.variant.caller {
            Caller::Root => program(name),
            Caller::User => program_as(podman_account(), name),
        }
    }

    /// The image's tag, once the variant's engine has it.
    pub fn tag_of(&self, image: Image) -> String {
        if !vm::is_guest() {
            return image.on(self.variant.backend).to_owned();
        }
        // The guest has no Docker, and its files do not change, so any earlier build will do.
        let name = format!("localhost/fence-test-{}", image.kind());
        let listed = self.engine(&["images", "--format={{.Repository}}:{{.Tag}}", &name]);
        match listed.lines().next() {
            Some(tag) => tag.to_owned(),
            None => image.build(self.as_podmans_owner("sh"), "podman"),
        }
    }

    #[track_caller]
    pub fn engine(&self, args: &[&str]) -> String {
        checked(self.engine_command().args(args).output().unwrap())
    }
}

#[track_caller]
pub(super) fn checked(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

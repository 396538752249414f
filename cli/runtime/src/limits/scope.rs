//! A systemd scope for a sandbox, or for a detached run's supervisor. `systemd-run` makes it, and so knows every way to
//! reach the manager.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use fence_protocol::{Context, StepError};
use nix::unistd::{Pid, geteuid};

use super::Resource;
use super::group::write;
use super::hierarchy::{Own, of_process};

const TIME_FOR_SYSTEMD: Duration = Duration::from_secs(25);
const MAX_COMPLAINT_BYTES: u64 = 4096;
const READY: &str = "ready";

pub fn systemd_runs() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// Such a cgroup may well be writable. But systemd resets its controllers whenever a neighbour's
/// change, which lifts the limits below it, and stops the whole unit after one kill for memory.
pub fn is_undelegated_unit(dir: &Path) -> bool {
    let is_unit = |name: &&str| name.ends_with(".scope") || name.ends_with(".service");
    let unit = dir.file_name().and_then(|name| name.to_str());
    let Some(unit) = unit.filter(is_unit).filter(|_| systemd_runs()) else {
        return false;
    };
    // A user's manager leaves no mark on the cgroups that it delegates, so it has to be asked.
    let is_users = dir
        .to_string_lossy()
        .contains(&format!("/user@{}.service/", geteuid()));
    let mut systemctl = system_program("systemctl");
    systemctl.args(is_users.then_some("--user"));
    systemctl.args(["show", "--property=Delegate", "--value", "--", unit]);
    !systemctl
        .output()
        .is_ok_and(|reply| reply.stdout == b"yes\n")
}

/// The cgroup of the systemd that would make the caller's scope, if one runs.
pub fn manager_cgroup(own: &Own) -> Option<PathBuf> {
    let uid = geteuid();
    if uid.is_root() {
        return systemd_runs().then(|| own.mount_point.clone());
    }
    let runtime = PathBuf::from(std::env::var_os("XDG_RUNTIME_DIR")?);
    let answers = ["systemd/private", "bus"]
        .iter()
        .any(|socket| runtime.join(socket).exists());
    answers.then(|| {
        own.mount_point
            .join(format!("user.slice/user-{uid}.slice/user@{uid}.service"))
    })
}

pub struct Scope {
    pub dir: PathBuf,
    /// systemd removes a scope once it is empty, and with it the count of kills for memory. This
    /// `cat` stays in it until its input closes, which happens however fence ends.
    holder: Child,
    input: UnixStream,
}

impl Scope {
    /// For a sandbox, with `init` in it.
    pub fn start(own: &Own, run: &str, init: Pid) -> Result<Self, StepError> {
        let options = ["--description=fence sandbox", "--property=Delegate=yes"];
        Self::around(init, own, &format!("fence-{run}.scope"), &options)
    }

    /// The scope lasts as long as `process` does, even if this is dropped.
    pub fn around(
        process: Pid,
        own: &Own,
        unit: &str,
        options: &[&str],
    ) -> Result<Self, StepError> {
        let mut scope = Self::spawn(own, unit, options).context("starting systemd-run")?;
        scope.wait_for_holder().context("systemd made no scope")?;
        scope.dir = of_process(scope.holder.id(), Resource::Memory)
            .map(|found| found.dir)
            .filter(|dir| dir.ends_with(unit))
            .ok_or("systemd's new scope is not among the cgroups that fence can see")?;
        match write(&scope.dir, "cgroup.procs", process) {
            Err(_) if !geteuid().is_root() => scope.have_attached(own, process)?,
            moved => moved?,
        }
        Ok(scope)
    }

    fn spawn(own: &Own, unit: &str, options: &[&str]) -> std::io::Result<Self> {
        let mut command = system_program("systemd-run");
        command.args(["--scope", "--quiet", "--collect", "--unit", unit]);
        command.args(options);
        command.args((!geteuid().is_root()).then_some("--user"));
        // The scope is not below the caller's cgroup, so it takes over that one's limits.
        command.args(Resource::ALL.into_iter().filter_map(|resource| {
            let limit = own.outer_limit(resource)?;
            Some(match resource {
                Resource::Memory => format!("--property=MemoryMax={limit}"),
                Resource::Cpus => {
                    format!("--property=CPUQuota={}%", (limit * 100.0).round().max(1.0))
                }
                Resource::Pids => format!("--property=TasksMax={limit}"),
            })
        }));
        let (input, theirs) = UnixStream::pair()?;
        input.set_read_timeout(Some(TIME_FOR_SYSTEMD))?;
        // cat echoes it, once the scope exists.
        writeln!(&input, "{READY}")?;
        let stream = || theirs.try_clone().map(OwnedFd::from);
        command.stdin(stream()?).stdout(stream()?).stderr(stream()?);
        Ok(Self {
            dir: PathBuf::new(),
            // Out of reach of Ctrl-C.
            holder: command.arg("cat").process_group(0).spawn()?,
            input,
        })
    }

    fn wait_for_holder(&self) -> Result<(), StepError> {
        let mut complaint = "systemd-run did not answer".to_owned();
        let output = BufReader::new((&self.input).take(MAX_COMPLAINT_BYTES));
        for line in output.lines().map_while(Result::ok) {
            if line == READY {
                return Ok(());
            }
            complaint = line;
        }
        Err(complaint.into())
    }

    /// Only root may move a process out of a login session's cgroup. The system's manager does it
    /// for the process's owner, as it did for the holder.
    fn have_attached(&self, own: &Own, process: Pid) -> Result<(), StepError> {
        let below = manager_cgroup(own)
            .and_then(|manager| Some(Path::new("/").join(self.dir.strip_prefix(manager).ok()?)))
            .ok_or("systemd's new scope is not below your user manager")?;
        let mut busctl = system_program("busctl");
        busctl.arg(format!("--timeout={}", TIME_FOR_SYSTEMD.as_secs()));
        busctl.args([
            "call",
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
        ]);
        busctl.args([
            "org.freedesktop.systemd1.Manager",
            "AttachProcessesToUnit",
            "ssau",
        ]);
        busctl.arg(format!("user@{}.service", geteuid())).arg(below);
        let reply = busctl
            .args(["1", &process.to_string()])
            .output()
            .context("starting busctl")?;
        match reply.status.success() {
            true => Ok(()),
            false => Err(format!(
                "systemd did not move a process into its scope: {}",
                String::from_utf8_lossy(&reply.stderr).trim()
            )
            .into()),
        }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

pub fn system_program(name: &str) -> Command {
    let mut command = Command::new(name);
    // The caller's PATH may lead into the workspace.
    command
        .env_clear()
        .env("PATH", fence_config::paths::SYSTEM_PATH);
    for name in ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"] {
        command.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    command
}

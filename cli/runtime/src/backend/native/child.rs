//! From the new namespaces to init, in order.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::{PipeReader, Read};
use std::os::fd::OwnedFd;

use fence_config::spec::HOSTNAME;
use fence_init::capabilities::{self, CapabilitySet};
use fence_protocol::channel::Channel;
use fence_protocol::handover::{DIR, INIT_NAME};
use fence_protocol::{Context, StepError};
use nix::mount::{MsFlags, mount};
use nix::unistd::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

use super::root::Root;
use super::view::View;
use crate::sys::identity::Identity;

/// What init needs before it sheds them.
const INIT_CAPABILITIES: CapabilitySet = CapabilitySet::SETPCAP
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SYS_ADMIN);

#[derive(Serialize, Deserialize)]
pub enum Stage {
    /// AppArmor lets a namespace be made, and refuses the first use of it.
    FirstUse,
    Later,
}

pub struct Child<'a> {
    pub view: &'a View,
    pub identity: &'a Identity,
    pub ids: (u32, u32),
    pub connection: OwnedFd,
    pub mapped: PipeReader,
    pub report: Channel<(Stage, String), ()>,
}

impl Child<'_> {
    /// Returns only on failure.
    pub fn become_init(&self) -> isize {
        let Err(failure) = self
            .enter()
            .map_err(|cause| (Stage::FirstUse, cause))
            .and_then(|()| {
                self.populate()
                    .and_then(|()| self.execute())
                    .map_err(|cause| (Stage::Later, cause))
            });
        let _ = self.report.send(&(failure.0, failure.1.to_string()));
        1
    }

    fn enter(&self) -> Result<(), StepError> {
        // Away from the caller's terminal and process group, which the command must not signal.
        unistd::setsid().context("starting a session")?;
        (&self.mapped)
            .read_exact(&mut [0])
            .context("waiting for the user's mapping")?;
        let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
        mount(None::<&str>, "/", None::<&str>, private, None::<&str>).context("using them")
    }

    fn populate(&self) -> Result<(), StepError> {
        unistd::sethostname(HOSTNAME).context("setting the host name")?;
        // As in a container: the command may serve on port 80. It is no loss where this fails.
        let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
        // ping needs no privilege then. The ruleset lets it reach only the loopback.
        let _ = fs::write(
            "/proc/sys/net/ipv4/ping_group_range",
            format!("{0} {0}", self.ids.1),
        );
        // Its streams end at the gate, so there is no path to pace them for.
        let _ = fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno");
        // As the caller still, who may be the only one who can reach these paths.
        let root = Root::gather(self.view, self.identity)?;
        // Capabilities survive this, since no id here is the namespace's root.
        self.change_user()?;
        root.build()
    }

    fn change_user(&self) -> Result<(), StepError> {
        if matches!(self.identity, Identity::Caller) {
            return Ok(());
        }
        let (uid, gid) = (Uid::from_raw(self.ids.0), Gid::from_raw(self.ids.1));
        // Inside a user namespace that forbids this, the groups are not root's.
        if fs::read_to_string("/proc/self/setgroups").is_ok_and(|setting| setting.trim() == "allow")
        {
            unistd::setgroups(&[]).context("dropping groups")?;
        }
        unistd::setresgid(gid, gid, gid).context("changing group")?;
        unistd::setresuid(uid, uid, uid).context("changing user")
    }

    fn execute(&self) -> Result<Infallible, StepError> {
        let null = File::options()
            .write(true)
            .open("/dev/null")
            .context("opening /dev/null")?;
        unistd::dup2_stdin(&self.connection)
            .and_then(|()| unistd::dup2_stdout(&null))
            .and_then(|()| unistd::dup2_stderr(&null))
            .context("connecting init")?;
        crate::sys::inherit_nothing().context("closing descriptors")?;
        capabilities::keep_only(INIT_CAPABILITIES, true).context("passing capabilities to init")?;
        let path = CString::new(format!("{DIR}/{INIT_NAME}")).expect("a constant without NUL");
        crate::sys::mount::restore_descriptor_limit()
            .context("restoring the limit on open files")?;
        // No environment: /proc/1/environ would show it.
        unistd::execve::<_, &CStr>(&path, &[c"fence-init", c"--stdin"], &[])
            .context("executing init")
    }
}

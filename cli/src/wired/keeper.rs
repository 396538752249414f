//! Starts the keeper, and gives it its one order.

mod serve;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use fence_protocol::Context;
use fence_protocol::channel::Channel;
use serde::{Deserialize, Serialize};

pub use self::serve::serve;
use super::helper::Helper;
use crate::failure::Failure;

/// After `fence`. A socket's path may follow, in place of a connection on stdin.
pub const WORDS: [&str; 2] = ["sidecar", "--keeper"];

/// The last descriptor of each is the namespace to enter, unless the keeper is there already.
#[derive(Serialize, Deserialize)]
enum Order {
    /// Descriptor: the connection to netd.
    Raise {
        inbound: Vec<u16>,
    },
    Lift,
}

/// Whether the fence stands, or was there to be lifted. A second one is always a failure.
type Report = Result<bool, String>;

pub struct Keeper<'a> {
    channel: Channel<Order, Report>,
    namespace: Option<File>,
    process: Option<Child>,
    _helper: Option<Helper<'a>>,
}

impl<'a> Keeper<'a> {
    /// For `namespace`, or else for this process's.
    pub fn spawn(namespace: Option<&File>) -> Result<Self, Failure> {
        let spawn = || {
            let (channel, theirs) = Channel::pair()?;
            let mut command = Command::new("/proc/self/exe");
            command.arg0("fence").args(WORDS).env_clear();
            command.current_dir("/").stdin(theirs).stdout(Stdio::null());
            // SAFETY: both are plain system calls.
            unsafe {
                command.pre_exec(|| {
                    crate::wrapper::inherit_nothing()?;
                    Ok(nix::unistd::setsid().map(drop)?)
                })
            };
            io::Result::Ok(Self {
                channel,
                namespace: namespace.map(File::try_clone).transpose()?,
                process: Some(command.spawn()?),
                _helper: None,
            })
        };
        (spawn().context("cannot start the namespace's keeper")).map_err(Failure::not_enforced)
    }

    pub(super) fn in_helper(connection: UnixStream, helper: Helper<'a>) -> Self {
        Self {
            channel: Channel::new(connection),
            namespace: None,
            process: None,
            _helper: Some(helper),
        }
    }

    /// Returns once the fence stands.
    pub fn raise(&self, inbound: Vec<u16>, netd: OwnedFd) -> Result<(), String> {
        self.order(&Order::Raise { inbound }, Some(netd)).map(drop)
    }

    /// Returns whether there was a fence.
    pub fn lift(&self) -> Result<bool, String> {
        self.order(&Order::Lift, None)
    }

    fn order(&self, order: &Order, netd: Option<OwnedFd>) -> Report {
        let namespace = self.namespace.iter().map(AsFd::as_fd);
        let passed: Vec<_> = netd.iter().map(AsFd::as_fd).chain(namespace).collect();
        // If this fails the keeper has ended, and its reason is waiting to be read.
        let _ = self.channel.send_with(order, &passed);
        // A copy kept here would hide the keeper's end from netd.
        drop(netd);
        self.report()
    }

    /// Once the fence stands, the keeper speaks only to say why it gives up.
    pub fn report(&self) -> Report {
        (self.channel.recv()).unwrap_or_else(|_| Err("the namespace's keeper has ended".to_owned()))
    }
}

impl AsFd for Keeper<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// Waits until it has let go of the table, so that another can take it at once.
impl Drop for Keeper<'_> {
    fn drop(&mut self) {
        // Where AppArmor denies the signal, the keeper ends when its channel closes.
        if let Some(process) = &mut self.process
            && process.kill().is_ok()
        {
            let _ = process.wait();
        }
    }
}

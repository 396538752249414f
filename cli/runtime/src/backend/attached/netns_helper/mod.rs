//! Starts the namespace helper, and gives it its one request.

mod serve;
mod steering;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;

use fence_config::failure::Failure;
use fence_protocol::channel::Channel;
use fence_protocol::{Context, StepError};
use serde::{Deserialize, Serialize};

pub use self::serve::serve;
use super::helper_container::HelperContainer;

/// After `fence`. A socket's path may follow, in place of a connection on stdin.
pub const WORDS: [&str; 2] = ["sidecar", "--keeper"];

/// The last descriptor of each is the namespace to enter, unless the namespace helper is there already.
#[derive(Serialize, Deserialize)]
enum Request {
    /// Descriptor: the connection to netd.
    Raise {
        inbound: Vec<u16>,
    },
    Lift,
}

/// Whether the rules are in place, or were there to be removed. A second one is always a failure.
type Report = Result<bool, String>;

pub struct NetnsHelper<'a> {
    channel: Channel<Request, Report>,
    namespace: Option<File>,
    process: Option<Child>,
    _helper: Option<HelperContainer<'a>>,
}

impl<'a> NetnsHelper<'a> {
    /// For `namespace`, or else for this process's.
    pub fn spawn(namespace: Option<&File>) -> Result<Self, Failure> {
        let spawn = || {
            let (channel, theirs) = Channel::pair()?;
            io::Result::Ok(Self {
                channel,
                namespace: namespace.map(File::try_clone).transpose()?,
                process: Some(crate::sys::spawn_self(
                    &WORDS,
                    theirs,
                    std::process::Stdio::inherit(),
                )?),
                _helper: None,
            })
        };
        (spawn().context("cannot start the namespace helper")).map_err(Failure::not_enforced)
    }

    pub(super) fn in_helper(connection: UnixStream, helper: HelperContainer<'a>) -> Self {
        Self {
            channel: Channel::new(connection),
            namespace: None,
            process: None,
            _helper: Some(helper),
        }
    }

    /// Returns once the network rules are in place.
    pub fn raise(&self, inbound: Vec<u16>, netd: OwnedFd) -> Result<(), StepError> {
        self.request(&Request::Raise { inbound }, Some(netd))?;
        Ok(())
    }

    /// Returns whether there was a fence.
    pub fn lift(&self) -> Result<bool, StepError> {
        Ok(self.request(&Request::Lift, None)?)
    }

    fn request(&self, request: &Request, netd: Option<OwnedFd>) -> Report {
        let namespace = self.namespace.iter().map(AsFd::as_fd);
        let passed: Vec<_> = netd.iter().map(AsFd::as_fd).chain(namespace).collect();
        // If this fails the namespace helper has ended, and its reason is waiting to be read.
        let _ = self.channel.send_with(request, &passed);
        // A copy kept here would hide the namespace helper's end from netd.
        drop(netd);
        self.report()
    }

    /// Once the rules are in place, the namespace helper speaks only to say why it gives up.
    pub fn report(&self) -> Report {
        (self.channel.recv()).unwrap_or_else(|_| Err("the namespace helper has ended".to_owned()))
    }
}

impl AsFd for NetnsHelper<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// Waits until it has let go of the table, so that another can take it at once.
impl Drop for NetnsHelper<'_> {
    fn drop(&mut self) {
        // Where AppArmor denies the signal, the namespace helper ends when its channel closes.
        if let Some(process) = &mut self.process
            && process.kill().is_ok()
        {
            let _ = process.wait();
        }
    }
}

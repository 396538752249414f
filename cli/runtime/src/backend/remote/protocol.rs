//! What the caller and the netd container say to each other. The netd container's image is made from the
//! caller's own binary or source, so this is not a stored format.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use fence_protocol::ResolverFiles;
use serde::{Deserialize, Serialize};

use crate::stdio::Modes;

/// Makes this binary a netd container.
pub const ARGUMENT: &str = "__remote";
/// Where the netd container has its volume, which stands in for the run's scratch directory.
pub const VOLUME: &str = "/share";
/// In the volume.
pub const AGENT_SOCKET: &str = "ssh-agent";
/// How often the netd container shows that it is there.
pub const PULSE: Duration = Duration::from_secs(5);

/// What a stream is for. The caller opens all but the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Netd,
    Log,
    /// The next file of the run's own log.
    NextLog,
    Init,
    Stdin,
    /// stdout, stderr or both.
    Output,
    Control,
    /// A connection to the listener of this number.
    Published(usize),
    Terminal,
    Agent,
}

/// In order: the caller sends `Begin`, then opens netd's streams, sends `Files`, and opens init's.
#[derive(Serialize, Deserialize)]
pub enum ToContainer {
    Begin {
        dns: Vec<IpAddr>,
        ask: Option<Duration>,
    },
    /// The streams of the logs are open, and `Request::Setup` comes next.
    Logs,
    Files {
        entries: Vec<Entry>,
        agent: bool,
    },
    /// The streams of the passed streams are open, and the `Spec` comes next. With `joined`,
    /// the last of them is also stderr.
    Streams {
        joined: bool,
    },
    Size {
        rows: u16,
        columns: u16,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ToCaller {
    Greeting(Greeting),
    /// The files are in the volume, and init may connect.
    Listening,
    /// init has connected.
    InitConnected,
    /// Of the command's terminal.
    Modes(Modes),
    Pulse,
}

/// What only the engine's side knows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Greeting {
    pub resolver: ResolverFiles,
    /// The sandbox's.
    pub resolv_conf: String,
    pub ipv6: bool,
    /// The engine's host, as the netd container reaches it.
    pub hosts: Vec<IpAddr>,
}

/// A file for the volume, or without content a directory. A directory precedes what it holds.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub path: PathBuf,
    pub content: Option<Vec<u8>>,
}

pub fn out_of_order() -> std::io::Error {
    std::io::Error::other("a start-up message came out of order")
}

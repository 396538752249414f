//! The hand-over, in order:
//!
//! ```text
//! cli  -> init   Spec, with a connection to netd and the command's streams
//! init -> netd   Sockets, opened inside the sandbox
//! netd -> init   Load (the ruleset), Relay if netd may not write the sets, then Ready
//! cli  -> init   Limited, on the native backend
//! init -> cli    Ready, with the terminal; init has no privilege from here on
//! cli  -> init   Start
//! init -> cli    Started, Stopped any number of times, then Exited
//! ```
//!
//! `fence exec` says the same on a connection of its own, which the cli passes to init as a `Client`.
//! It begins with `Exec` in place of `Spec`.
//!
//! Both connections stay open, and the end of either ends the sandbox. All three
//! processes come from one binary, so these messages are not a stored format. `fence exec` may come
//! from another, so a change to `ToInit` or `FromInit` needs a new `supervisor::VERSION`.

use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::image_setup::ImageSetup;
pub use crate::image_setup::{HOME, USER, group_entry, passwd_entry, with_entry};

/// fence's own directory inside the sandbox.
pub const DIR: &str = "/.fence";
pub const INIT_NAME: &str = "init";
/// In a container init connects to this; the native backend passes a connection as stdin.
pub const SOCKET_NAME: &str = "handover";

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    /// Descriptors: the connection to netd, then each `Stream::Passed`.
    Spec(Box<Spec>),
    /// init is in the cgroups that limit it, but for those whose `tasks` files come with this.
    Limited,
    /// Descriptor: a connection from `fence exec`.
    Client,
    /// Descriptors: each `Stream::Passed`.
    Exec(Exec),
    /// Without `foreground`, the command stops when it first wants its terminal.
    Start {
        foreground: bool,
    },
    /// Gives the command its terminal.
    Foreground,
    Signal {
        signal: i32,
        group: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromInit {
    /// Descriptors: the terminal's master side, if the command has one.
    Ready,
    /// The program was found, and runs.
    Started,
    /// A line for the user.
    Note(String),
    Stopped {
        signal: i32,
    },
    Exited {
        /// The signal that ended it, if one did.
        signal: Option<i32>,
        code: u8,
        /// Whether the kernel killed a process of the container for want of memory.
        out_of_memory: bool,
    },
    Failed {
        code: u8,
        message: String,
    },
}

/// Not `Debug`: the environment holds secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub uid: u32,
    pub gid: u32,
    pub umask: u32,
    pub ignored_signals: Vec<i32>,
    pub streams: [Stream; 3],
    pub no_new_privileges: bool,
    pub seccomp: bool,
    pub nested: bool,
    /// Those of `--device`.
    pub devices: Vec<PathBuf>,
    pub network: Network,
    /// Set in a container, whose files init has to adjust.
    pub image: Option<ImageSetup>,
}

/// What a further command has of its own. All else is as in the `Spec`.
#[derive(Serialize, Deserialize)]
pub struct Exec {
    pub argv: Vec<OsString>,
    /// The `TERM` of the terminal that it is shown on.
    pub term: Option<OsString>,
    pub ignored_signals: Vec<i32>,
    pub streams: [Stream; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Passed,
    Terminal,
    /// The sandbox's own /dev/null.
    Null,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Network {
    pub own_v4: Ipv4Addr,
    pub own_v6: Ipv6Addr,
    pub gate_port: u16,
    pub log_group: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToNetd {
    /// Descriptors: nftables, NFLOG, then DNS over UDP, DNS over TCP, the gate's
    /// listener, its UDP socket and a raw one for UDP's replies, for IPv4 and again for IPv6.
    Sockets {
        ipv6: bool,
    },
    Loaded(Result<(), Rejected>),
    /// Descriptors: a connection to the relay, which takes `Vec<SetEdit>`.
    Relaying,
}

#[derive(Serialize, Deserialize)]
pub enum FromNetd {
    /// Raw batches. They are taken only now, while nothing untrusted has run.
    Load(Vec<Vec<u8>>),
    /// Names all that the relay will ever touch.
    Relay { table: String, sets: Vec<String> },
    /// Descriptors: a connection on which init answers `ProcessLookup`s, and one for
    /// `SocketWanted`.
    Ready,
}

/// The kernel refused the message numbered `sequence`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    pub sequence: u32,
    pub errno: i32,
}

impl Rejected {
    pub fn error(self) -> std::io::Error {
        std::io::Error::from_raw_os_error(self.errno)
    }
}

impl From<Errno> for Rejected {
    fn from(errno: Errno) -> Self {
        Self {
            sequence: 0,
            errno: errno as i32,
        }
    }
}

/// Elements to add to, or delete from, one of the sets named in `Relay`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetEdit {
    pub set: u8,
    pub delete: bool,
    pub elements: Vec<SetElement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetElement {
    pub key: Vec<u8>,
    pub timeout_ms: Option<u64>,
}

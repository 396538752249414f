//! What netd asks init while the command runs: which process is behind a
//! socket, and to tell that process of a refusal.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// A read-only directory in the sandbox, with `STATUS_FILE` and the `fence` command.
pub const INSIDE_DIR: &str = "/run/fence";
pub const STATUS_FILE: &str = "status";
/// The gate's port on the sandbox's loopback, where netd also answers `fence why`.
pub const WHY_PORT: u16 = 1;

#[derive(Serialize, Deserialize)]
pub struct ProcessLookup {
    pub about: Subject,
    /// For the process's stderr, without a newline.
    pub line: Option<String>,
}

/// For `--publish`, on a connection of its own. The reply carries a new TCP socket, if init could open one.
#[derive(Serialize, Deserialize)]
pub struct SocketWanted {
    pub ipv6: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Subject {
    Socket(Flow),
    /// A process that an earlier look-up found.
    Known(Process),
}

/// A socket in the sandbox, by its two ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Flow {
    pub udp: bool,
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

/// The name is the process's own choice, and is not yet printable.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    pub name: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Finding {
    pub process: Option<Process>,
    /// The line is on the command's own stderr, so the user has it already.
    pub shown: bool,
    /// The processor time that the look-up took.
    pub cost: std::time::Duration,
}

//! What `fence exec`, `resume` and `publish` say to a live run's supervisor, on its socket.

use serde::{Deserialize, Serialize};

/// In the run's scratch directory, which only its owner can enter.
pub const SOCKET_NAME: &str = "supervisor";
/// A run may outlive an upgrade of fence. Change this with any message here.
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub enum ToSupervisor {
    /// After `Accepted`, the connection leads to init: see `handover`.
    Exec,
    /// The text of a `--publish`.
    Publish(String),
    /// After `Accepted`, `Keys` and `Resize` go one way, and `Output` the other.
    Resume(Size),
    Keys(Vec<u8>),
    Resize(Size),
}

#[derive(Serialize, Deserialize)]
pub enum ToClient {
    /// Comes first, and stays the first variant in every version.
    Greeting {
        version: u32,
    },
    Accepted,
    Refused {
        code: u8,
        message: String,
    },
    Published {
        url: String,
    },
    /// The answer to `Resume` if the command has none.
    NoTerminal,
    Output(String),
    /// Another client has the terminal now.
    TakenOver,
    /// The command has ended, and all of its output has been sent.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

//! A run whose kernel is not fence's. The sandbox still has no link: netd runs in a second
//! container, the netd container, which also takes init's hand-over, over a socket in its volume.
//!
//! ```text
//! fence (caller) ── attached stream ── netd container ── socket ── init, in the sandbox
//!                                         └── netd
//! ```
//!
//! Descriptors cannot cross the stream, so each becomes a stream of the link. The rest of the
//! cli talks to init and netd as it always does, and keeps the logs and the control socket.
//! When the stream ends, the netd container exits, and with it netd, init and the command.

mod backend;
mod caller;
#[cfg(target_os = "linux")]
mod engine_host;
mod engine_stream;
mod link;
mod netd_container;
mod protocol;
#[cfg(target_os = "linux")]
pub mod serve;
mod shared_paths;
mod spelling;

pub(super) use self::backend::open;
use self::caller::Session;
pub use self::protocol::ARGUMENT;
use self::protocol::{AGENT_SOCKET, Entry, Greeting, VOLUME};

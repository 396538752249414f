//! Makes the sandboxed command's streams and terminal behave as if it had been run directly.

mod job;
mod master;
mod streams;
mod terminal;
mod ticker;

pub use self::job::{Exit, Job, Step};
pub use self::master::{Master, Modes, RemoteTerminal};
pub use self::streams::{Streams, copy};
pub use self::terminal::{Terminal, is_passing};
pub use self::ticker::Ticker;

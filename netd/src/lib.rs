//! netd: the sandbox's DNS server, set writer and gate. It stays in the host's
//! network namespace, serves sockets that init opened inside the sandbox, and
//! makes every outside connection itself.
//!
//! This crate does the I/O, and `fence_core::judge` gives every verdict. Each module imports
//! only those that are listed before it.

mod runtime;

mod confine;
mod events;
mod firewall;
mod upstream;

mod state;

mod dns;
mod gate;

mod control;
mod housekeeping;
mod inspect;
mod startup;

mod serve;

pub use self::control::shares_our_processes;
pub use self::firewall::Table;
pub use self::serve::serve;
pub use self::upstream::{SocketWanted, sandbox_resolv_conf};

//! The second security model: a network namespace that has a link, where the nftables ruleset is
//! the enforcement. `fence attach` and `fence sidecar` use it, and `fence run` never does.
//!
//! ```text
//!  command -- marked, routed back in --> netd -- a socket from the namespace helper --> the link
//!          -- anything else on its way to the link: dropped
//! ```
//!
//! The namespace helper is the one process with capabilities in that namespace. It plays init's part in the
//! hand-over. netd is the same as ever, and as confined.

pub mod attach;
mod backend;
mod capabilities;
mod container;
mod forwarding;
mod helper_container;
pub mod netns_helper;
pub mod sidecar;
pub mod target;

pub use self::backend::{Site, open};

//! The second security model: a network namespace that has a link, where the nftables ruleset is
//! the enforcement. `fence attach` and `fence sidecar` use it, and `fence run` never does.
//!
//! ```text
//!  command -- marked, routed back in --> netd -- a socket from the keeper --> the link
//!          -- anything else on its way to the link: dropped
//! ```
//!
//! The keeper is the one process with capabilities in that namespace. It plays init's part in the
//! hand-over. netd is the same as ever, and as confined.

pub mod attach;
mod container;
mod forwarding;
mod helper;
pub mod keeper;
pub mod plan;
mod powers;
pub mod session;
pub mod sidecar;
pub mod target;

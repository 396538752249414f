//! The verdicts of a live run. netd carries them out, and decides nothing itself.
//!
//! | What the sandbox does | Judged by |
//! |---|---|
//! | Looks a name up | [`Judge::query`], and then [`Judge::answer`] for what the resolver said |
//! | Connects | [`Judge::admit`] |
//! | Names a host, by SNI or `Host` | [`Judge::name`], and then [`Judge::dial`] for the address |
//! | Sends a datagram | [`Judge::admit_udp`] |
//! | Sends a request to an inspected host | [`Site::judge`], and then its [`BodyCheck`] |
//! | Sends any byte | [`Budgets::allowance`](crate::uploads::Budgets::allowance) |
//!
//! netd connects only to a [`Dial`]. For a name, that takes a [`Resolved`], which only a lease or
//! fence's own look-up gives:
//!
//! ```
//! # use fence_core::{judge::{Dial, Judge}, name::Name, verdict::Via};
//! fn choose(judge: &Judge, name: &Name, claimed: std::net::SocketAddr) -> Option<Dial> {
//!     let target = judge.leased(name, claimed)?;
//!     judge.dial(&[target], Via::Tls).ok()?.pop()
//! }
//! ```
//!
//! Without the lease check, the same code does not compile:
//!
//! ```compile_fail,E0308
//! # use fence_core::{judge::{Dial, Judge}, name::Name, verdict::Via};
//! fn choose(judge: &Judge, name: &Name, claimed: std::net::SocketAddr) -> Option<Dial> {
//!     judge.dial(&[claimed], Via::Tls).ok()?.pop()
//! }
//! ```
//!
//! Nor is it enough that the rules allow the name:
//!
//! ```compile_fail,E0308
//! # use fence_core::{judge::{Dial, Judge}, name::Name};
//! fn choose(judge: &Judge, name: &Name, claimed: std::net::SocketAddr) -> Option<Dial> {
//!     judge.policy.dial_name(name, claimed, judge.own).ok()
//! }
//! ```

mod connection;
mod dns;
mod request;

use std::net::IpAddr;
use std::time::Instant;

pub use self::connection::{Admitted, Dial, Resolved};
pub use self::dns::{Given, Lookup, RecordKind, fixed_addresses, is_incidental, service_host};
pub use self::request::{BodyCheck, Passed, Site, asked, has_token};
use crate::budget::NameBudget;
use crate::leases::LeaseTables;
use crate::policy::Policy;
use crate::proxy::Proxies;

/// All that a verdict depends on, at one moment.
pub struct Judge<'a> {
    pub policy: &'a Policy,
    pub leases: &'a mut LeaseTables,
    pub budget: &'a mut NameBudget,
    pub proxies: Option<&'a Proxies>,
    /// The host's own addresses.
    pub own: &'a [IpAddr],
    pub now: Instant,
}

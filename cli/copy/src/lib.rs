//! The private copy of `fence run --copy`: [`make`] makes one, a [`review::Snapshot`] holds what
//! has changed in it, and [`apply`] brings a snapshot into the checkout or takes it out again.
//!
//! Once a sandbox has had it, the copy is hostile, and may change while it is read. So it is read
//! only through `tree`, which follows no link, and git runs only in the user's checkout or in a
//! repository that fence has made.
//!
//! Nothing here prints or asks. This crate is fence's own plumbing, and has no stable API.

pub mod apply;
mod contents;
mod git;
mod ignore;
pub mod make;
mod path;
mod refs;
pub mod review;
mod store;
mod stored;
mod tree;

pub use self::contents::Entry;
pub use self::path::RelPath;
pub use self::store::{About, Claim, PrivateCopy, Repository};
pub use self::tree::Kind;

//! The kernel's side of the fence: the ruleset, the lease sets, and the log of
//! what the kernel refused. The only user of nftnl.

mod load;
mod refusals;
mod sets;
mod sys;
mod table;

pub use load::Load;
pub use refusals::{RefusalLog, Refused};
pub use sets::{SetError, SetWriter, writable_sets};
pub use table::Table;

//! Every message between fence's processes, the channel that carries them, and fence's exit codes.
//! It builds without Linux. It is fence's own plumbing, and may change in any release.

pub mod channel;
mod context;
pub mod exit;
pub mod handover;
pub mod held;
pub mod image_setup;
pub mod process_lookup;
pub mod supervisor;

#[cfg(feature = "policy")]
pub mod control;
#[cfg(feature = "policy")]
pub mod event;
#[cfg(feature = "policy")]
mod json;
#[cfg(feature = "policy")]
pub mod machine;
#[cfg(feature = "policy")]
mod netd;
#[cfg(feature = "policy")]
pub mod totals;

pub use self::context::{Context, StepError};
#[cfg(feature = "policy")]
pub use self::netd::*;

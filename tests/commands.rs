//! The verbs other than `run`.

pub mod ask;
pub mod bench;
pub mod clean;
pub mod doctor;
pub mod import;
pub mod live_rules;
pub mod log;
pub mod messages;
pub mod runs;
pub mod trace;

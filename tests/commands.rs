//! The verbs other than `run`.

pub mod ask;
pub mod bench;
pub mod clean;
pub mod detach;
pub mod doctor;
pub mod exec;
pub mod import;
pub mod live_rules;
pub mod log;
pub mod messages;
pub mod notify;
pub mod report;
pub mod resume;
pub mod runs;
pub mod trace;

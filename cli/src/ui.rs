//! All that fence prints or asks.

pub mod output;
pub mod patch;
pub mod prompt;
pub mod table;

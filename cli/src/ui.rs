//! All that fence prints or asks.

pub mod output;
pub mod prompt;
pub mod table;

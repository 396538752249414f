//! Turns flags and files into one [`spec::RunSpec`], or into a list of what is wrong with them.
//!
//! Nothing here parses a command line, prints, asks the user or starts a sandbox: warnings and
//! questions are returned as values. This crate is fence's own plumbing, and has no stable API.

pub mod dotenv;
pub mod edit;
pub mod failure;
pub mod files;
pub mod layers;
pub mod learned;
pub mod locate;
pub mod paths;
pub mod problem;
pub mod profiles;
pub mod resolve;
pub mod rules;
pub mod settings;
pub mod spec;
pub mod trust;
pub mod values;
pub mod yaml;

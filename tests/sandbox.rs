//! What the command can see and do besides the network, and how it starts and ends.

pub mod copy;
pub mod devices;
pub mod disabled_protections;
pub mod files;
pub mod git;
pub mod git_settings;
pub mod hardening;
pub mod host_executed_files;
pub mod idle;
pub mod images;
pub mod isolation;
pub mod large_workspaces;
pub mod limits;
pub mod nested;
pub mod startup;
pub mod stdio_and_signals;
pub mod stops;
pub mod terminal;
pub mod tool_table;
pub mod tools;
pub mod warnings;

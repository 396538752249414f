//! Carries out a [`fence_config::spec::RunSpec`]: makes the sandbox, starts netd, and stays with
//! both until the run ends. [`supervisor`] has the order of the steps.
//!
//! Nothing here parses a command line or prints. This crate is fence's own plumbing, and has no
//! stable API.

// Elsewhere, what only the Linux modules call is left unused.
#![cfg_attr(not(target_os = "linux"), allow(unused))]

pub mod backend;
pub mod client;
pub mod console;
pub mod host_command;
pub mod limits;
pub mod messages;
pub mod netd;
pub mod own_image;
pub mod state;
pub mod stdio;
pub mod supervisor;
pub mod sys;
pub mod workspace;

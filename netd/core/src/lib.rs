//! Everything that fence decides. No sockets, files, clock or async: time and
//! bytes arrive as arguments, so every decision can be tested on its own.
//!
//! Start at [`judge`], which gives the verdicts of a live run.
#![forbid(unsafe_code)]

pub mod admission;
pub mod allowfile;
pub mod budget;
pub mod coding;
pub mod encoding;
mod file_error;
pub mod guard;
pub mod hello;
pub mod http;
pub mod inspected;
pub mod judge;
pub mod label;
pub mod leases;
pub mod misuse;
pub mod name;
pub mod policy;
pub mod ports;
pub mod provider;
pub mod proxy;
pub mod push;
pub mod request;
pub mod rule;
pub mod ruleset;
pub mod runtime_rules;
pub mod secret;
pub mod size;
pub mod text;
pub mod uploads;
pub mod verdict;
pub mod websocket;
pub mod why;

//! The real binary in the lab, by subject. docs/design/testing.md explains the lab.

#[macro_use]
mod harness;

mod commands;
mod config;
mod network;
mod platforms;
mod released;
mod sandbox;

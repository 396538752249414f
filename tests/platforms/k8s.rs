//! `fence k8s`: the manifest that it prints, and under `make test-k8s` the pod on a real cluster.

mod cluster;
mod manifest;
mod pod;
mod yaml;

use crate::harness::*;

/// `flags` is split at spaces.
fn k8s(world: &World, flags: &str, words: &[&str]) -> std::process::Command {
    let mut command = world.command(world.binary());
    command.arg("k8s").args(flags.split_whitespace());
    command.arg("--").args(words);
    command
}

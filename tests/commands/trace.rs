//! `fence trace`.

mod results;
mod round_trip;
mod safety;

use std::path::Path;
use std::process::Command;

use fence_core::allowfile;

use crate::harness::*;

/// `World::fence`, with `trace` for `run`.
fn trace_command(world: &World, flags: &str, script: &str) -> Command {
    let script = format!("PATH=/workspace/clients:$PATH\n{script}");
    let run = world.fence(flags, &["sh", "-ec", &script]);
    let mut command = world.command(world.binary());
    command.arg("trace").args(run.get_args().skip(1));
    command
}

fn trace(world: &World, flags: &str, script: &str) -> Outcome {
    world.spawn(&mut trace_command(world, flags, script)).wait()
}

fn run(world: &World, flags: &str, script: &str) -> Outcome {
    let script = format!("PATH=/workspace/clients:$PATH\n{script}");
    world.run(flags, &["sh", "-ec", &script])
}

fn fence(world: &World, words: &str) -> Outcome {
    let mut command = world.command(world.binary());
    world.spawn(command.args(words.split(' '))).wait()
}

/// A relative path is in the workspace.
fn bytes(world: &World, path: impl AsRef<Path>) -> Vec<u8> {
    std::fs::read(world.workspace.join(path)).unwrap()
}

fn text(world: &World, path: impl AsRef<Path>) -> String {
    String::from_utf8(bytes(world, path)).unwrap()
}

/// The entries of an allow file, as a run would read them.
fn rules(world: &World, path: impl AsRef<Path>) -> Vec<String> {
    let words = allowfile::parse(&bytes(world, path)).unwrap();
    words.into_iter().map(|word| word.text).collect()
}

//! What the tests share: a world to run fence in, and ways to watch it.

#[macro_use]
mod variant;
#[macro_use]
pub mod vm;

pub mod agents;
mod engine;
pub mod hello;
pub mod linked;
mod outcome;
pub mod process;
pub mod project;
pub mod registry;
mod shell;
pub mod talk;
pub mod tmux;
mod world;

use std::net::IpAddr;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use engine::{Image, docker};
pub use outcome::Outcome;
pub use process::Running;
pub use shell::Shell;
pub use variant::{Backend, Variant, Way, need_program, need_root};
pub use world::{BANNER, ECHO, PATH, SHARED, SHARED6, STRANGER, World, set_mode};

/// Only a guard against hangs: no test depends on speed.
pub const DEADLINE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    // Emulation is slow.
    let deadline = DEADLINE * if vm::is_guest() { 3 } else { 1 };
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn holds(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes
        .windows(part.as_ref().len())
        .any(|window| window == part.as_ref())
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} should not be in:\n{text}");
}

/// Bytes of every value, in no short cycle, so that a lost or repeated block shows.
pub fn noise(length: usize) -> Vec<u8> {
    let mut state = 1_u32;
    let next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state.to_be_bytes()[0]
    };
    std::iter::repeat_with(next).take(length).collect()
}

/// The directory with the sandboxes of `make test-peers`.
pub fn peers() -> PathBuf {
    let directory = std::env::var_os("FENCE_PEERS");
    directory.expect("run this with `make test-peers`").into()
}

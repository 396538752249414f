//! Runs one test function on each backend, for each kind of caller.

use std::io::Write;
use std::path::Path;

use fence_bench::lab::{Stack, User};
use nix::unistd::{Group, geteuid};

use super::world::PATH;
use super::{World, engine, vm};

const ORDINARY_ID: u32 = 1234;
const PROGRAMS: [&str; 7] = ["busybox", "curl", "dig", "git", "nft", "python3", "ssh"];

/// Declares tests named `FUNCTION::VARIANT`, for all five variants or for those in brackets.
/// `[.., MORE]` stands for the five and more.
macro_rules! variants {
    ([.., $($more:ident),+]: $($test:ident),+ $(,)?) => {
        variants!([native_root, native_user, docker_root, docker_user, podman_user, $($more),+]: $($test),+);
    };
    ($variants:tt: $($test:ident),+ $(,)?) => {
        $(variants!(@one $test $variants);)+
    };
    (@one $test:ident [$($variant:ident),+]) => {
        mod $test {
            $(#[test]
            fn $variant() {
                crate::harness::Variant::$variant().run(super::$test);
            })+
        }
    };
    ($($test:ident),+ $(,)?) => {
        variants!([native_root, native_user, docker_root, docker_user, podman_user]: $($test),+);
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Native,
    Docker,
    Podman,
}

impl Backend {
    /// As `--backend` takes it, which for an engine is also its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Root,
    User,
}

#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub backend: Backend,
    pub caller: Caller,
    pub way: Way,
}

/// How `World::fence` gets its command into the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Foreground,
    Detached,
    /// `fence exec`, in a detached run.
    Exec,
}

macro_rules! constructors {
    ($($name:ident: $backend:ident $caller:ident $way:ident,)+) => {
        $(pub fn $name() -> Self {
            Self {
                backend: Backend::$backend,
                caller: Caller::$caller,
                way: Way::$way,
            }
        })+
    };
}

/// Why a test cannot run on this machine.
struct Skip(String);

impl Variant {
    constructors! {
        native_root: Native Root Foreground,
        native_user: Native User Foreground,
        docker_root: Docker Root Foreground,
        docker_user: Docker User Foreground,
        podman_user: Podman User Foreground,
        // Only in the guest of `make test-vm`.
        podman_root: Podman Root Foreground,
        native_detached: Native User Detached,
        docker_detached: Docker User Detached,
        podman_detached: Podman User Detached,
        native_exec: Native User Exec,
        docker_exec: Docker Root Exec,
        podman_exec: Podman User Exec,
    }

    pub fn run(self, test: fn(&World)) {
        let outcome = std::panic::catch_unwind(|| {
            // Without root the lab is in a user namespace, which has no ids for Podman to use.
            if self.caller == Caller::Root || self.backend == Backend::Podman {
                need_root();
            }
            PROGRAMS.into_iter().for_each(need_program);
            if vm::is_guest() {
                return test(&World::new(self, Stack::Dual));
            }
            if self.backend == Backend::Podman {
                ["podman", "runc", "newuidmap"]
                    .into_iter()
                    .for_each(need_program);
            }
            // It makes Podman's images too.
            if self.backend != Backend::Native && !engine::docker_is_available() {
                skip("it needs a Docker engine");
            }
            test(&World::new(self, Stack::Dual));
        });
        match outcome.map_err(|panic| panic.downcast::<Skip>()) {
            Ok(()) => {}
            Err(Ok(skip)) => announce(&skip.0),
            Err(Err(panic)) => std::panic::resume_unwind(panic),
        }
    }

    /// Whom to become, where the caller is not the user who runs the tests.
    pub(super) fn user(self) -> Option<User> {
        if self.caller == Caller::Root {
            return None;
        }
        if self.backend == Backend::Podman || vm::is_guest() {
            let account = engine::podman_account();
            return Some(User {
                uid: account.uid.as_raw(),
                gid: account.gid.as_raw(),
                groups: Vec::new(),
            });
        }
        geteuid().is_root().then(|| {
            let engine = Group::from_name("docker")
                .unwrap()
                .filter(|_| self.backend == Backend::Docker);
            let groups = engine.iter().map(|group| group.gid.as_raw()).collect();
            User {
                uid: ORDINARY_ID,
                gid: ORDINARY_ID,
                groups,
            }
        })
    }
}

pub fn need_root() {
    if !geteuid().is_root() {
        skip("it needs root");
    }
}

pub fn need_program(name: &str) {
    if !PATH
        .split(':')
        .any(|directory| Path::new(directory).join(name).exists())
    {
        skip(&format!("it needs {name}"));
    }
}

fn skip(reason: &str) -> ! {
    std::panic::resume_unwind(Box::new(Skip(reason.to_owned())))
}

fn announce(reason: &str) {
    assert!(
        std::env::var_os("CI").is_none(),
        "nothing may be skipped in CI, but {reason}"
    );
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    // Unlike `eprintln!`, this gets past the capture that hides a passing test's output.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

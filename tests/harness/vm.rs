//! What differs in the guest of `make test-vm`. There the lab's host is the machine itself, with
//! its own resolver, systemd and Podman. The tests run under `sudo` in a user's login, and the
//! `_user` variants go back to that user.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fence_bench::lab::{Lab, RESOLVER, Stack};
use nix::unistd::User;

use super::engine::{checked, program};

/// Like `variants!`, for tests that change the machine, and so run only in the guest.
macro_rules! vm_tests {
    ($variants:tt: $($test:ident),+ $(,)?) => {
        $(vm_tests!(@one $test $variants);)+
    };
    (@one $test:ident [$($variant:ident),+]) => {
        mod $test {
            $(#[test]
            #[ignore = "make test-vm runs it"]
            fn $variant() {
                assert!(crate::harness::vm::is_guest(), "only `make test-vm` can run this");
                crate::harness::Variant::$variant().run(super::$test);
            })+
        }
    };
}

pub fn is_guest() -> bool {
    std::env::var_os("FENCE_VM").is_some()
}

/// The user who is logged in.
pub fn account() -> User {
    User::from_name("user").unwrap().unwrap()
}

/// What the login has set, and the way to Podman's storage from a test's own home.
pub(super) fn login_variables() -> [(&'static str, PathBuf); 3] {
    let account = account();
    let runtime = format!("/run/user/{}", account.uid);
    let bus = format!("unix:path={runtime}/bus");
    [
        ("XDG_RUNTIME_DIR", runtime.into()),
        ("DBUS_SESSION_BUS_ADDRESS", bus.into()),
        ("XDG_DATA_HOME", account.dir.join(".local/share")),
    ]
}

/// Links the machine to a new internet, and tells systemd-resolved of it as DHCP would.
pub(super) fn lab(mut stack: Stack) -> Lab {
    // The last test's link goes with its namespace, but not at once.
    let _ = program("ip").args(["link", "del", "uplink"]).output();
    match Path::new("/proc/sys/net/ipv6").exists() {
        true => fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0").unwrap(),
        false => stack = Stack::Ipv4Only,
    }
    let lab = Lab::on_this_machine(stack).unwrap();
    as_root(&format!("resolvectl dns uplink {RESOLVER}"));
    lab
}

fn shell(script: &str) -> Command {
    assert!(is_guest(), "only the guest may be changed");
    let mut command = program("sh");
    command.args(["-ec", script]);
    command
}

/// Runs a script that must succeed, and returns its output.
#[track_caller]
pub fn as_root(script: &str) -> String {
    checked(shell(script).output().unwrap())
}

/// A change to the machine, which is undone however the test ends.
pub struct Change(String);

impl Change {
    #[track_caller]
    pub fn new(make: &str, undo: &str) -> Self {
        let change = Self(undo.to_owned());
        as_root(make);
        change
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        let undone = shell(&self.0).output().unwrap();
        assert!(
            undone.status.success() || std::thread::panicking(),
            "`{}` failed: {undone:?}",
            self.0
        );
    }
}

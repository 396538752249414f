//! Hosts that switch something off: programs in the home, namespaces, parts of /proc.

use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::commands::doctor::{findings, in_namespaces};
use crate::commands::runs::verb;
use crate::harness::*;

variants!([docker_root, docker_user, podman_user]: a_container_runs_when_the_state_directory_is_noexec);
variants!([podman_user]: podman_is_suggested_only_where_it_can_make_namespaces);
variants!([native_user]:
    a_namespace_limit_of_zero_is_named,
    a_masked_proc_is_blamed_on_the_systemd_unit_or_the_container,
);

/// A directory that is noexec both to fence and to the engine, until this is dropped.
struct Noexec<'a>(&'a World, PathBuf);

impl<'a> Noexec<'a> {
    fn new(world: &'a World, name: &str) -> Self {
        world.write(world.outside(name).join("made"), "");
        let dir = Self(world, world.outside(name));
        let script = format!("mount --bind -o noexec {0} {0}", dir.1.display());
        world.as_root(&script);
        assert!(dir.beside_the_engine(&script));
        dir
    }

    fn beside_the_engine(&self, script: &str) -> bool {
        let mut command = Command::new("env");
        if self.0.variant.backend == Backend::Podman {
            command = self.0.engine_command();
            command.arg("unshare");
        }
        let status = command.args(["sh", "-c", script]).status();
        status.is_ok_and(|status| status.success())
    }
}

impl Drop for Noexec<'_> {
    fn drop(&mut self) {
        self.beside_the_engine(&format!("umount --lazy {}", self.1.display()));
    }
}

fn a_container_runs_when_the_state_directory_is_noexec(world: &World) {
    let _state = Noexec::new(world, "state");
    let mut shell = world.shell("--allow a.test");
    shell.fetches("https://a.test");
    shell.is_reset(STRANGER, ECHO);
    assert_has(&shell.ok("fence why a.test"), "allow");
    let mounts = shell.ok("cat /proc/self/mountinfo");
    let copy = mounts
        .split(['/', ' '])
        .find(|it| it.starts_with("fence-init-"));
    let places = ["/run/fence-test", "/tmp"].map(|dir| format!("{dir}/{}", copy.unwrap()));
    assert!(!places.iter().any(|it| std::fs::exists(it).unwrap()));
    shell.finish();
    assert_eq!(world.addresses_dialled(), [SHARED]);
    let found = findings(&verb(world, "doctor"));
    assert_has(&found, "warn kept homes");

    if world.variant.backend == Backend::Docker {
        world.as_root(
            "for dir in /tmp /var/tmp /dev/shm; do mount --rbind -o noexec $dir $dir; done",
        );
        let binary = world.binary().display().to_string();
        world.as_root(&format!(
            "mount --bind {binary} {binary}; mount -o remount,bind,exec {binary}"
        ));
        let refused = world.run("--net none", &["true"]).exits(77);
        assert_has(&refused.stderr, "noexec");
        assert_has(&refused.stderr, "set XDG_STATE_HOME");
    }
}

/// The limit is a nested user namespace's, standing in for the machine's.
fn podman_is_suggested_only_where_it_can_make_namespaces(world: &World) {
    let socket = world.outside("podman.sock");
    let address = format!("unix://{}", socket.display());
    let mut service = world.command("podman");
    let service = world.spawn(service.args(["system", "service", "--time=120", &address]));
    wait_until("the socket", || socket.exists());
    let after = |change: &str, words: &str| {
        world.on_host(&format!(
            "export DOCKER_HOST=unix://$PWD/none CONTAINER_HOST={address}
             unshare --map-current-user --keep-caps --mount sh -ec '{change}; {} {words}'",
            world.binary().display()
        ))
    };
    let run = "run --backend native --net none -- true";
    let covered = after("mount --bind /proc/sys /proc/sys", run).exits(77);
    assert_has(&covered.stderr, "podman works here");
    let zero = "echo 0 >/proc/sys/user/max_user_namespaces";
    assert_lacks(&after(zero, run).exits(77).stderr, "works here");
    let found = findings(&after(zero, "doctor").exits(77));
    assert_has(&found, "warn podman rootless Podman answers, but cannot");
    assert_lacks(&found, "install uidmap");
    service.process().signal(Signal::SIGTERM);
    service.wait();

    let unrestricted = format!("{} doctor", world.binary().display());
    assert_has(&findings(&world.on_host(&unrestricted)), "ok podman");
}

fn a_namespace_limit_of_zero_is_named(world: &World) {
    for limit in [
        "max_user_namespaces",
        "max_net_namespaces",
        "max_pid_namespaces",
    ] {
        let script = format!("echo 0 >/proc/sys/user/{limit}; $FENCE run --net none -- true");
        let said = in_namespaces(world, &script).exits(77).stderr;
        assert_has(&said, &format!("sudo sysctl user.{limit}="));
        assert_lacks(&said, "seccomp");
    }
}

fn a_masked_proc_is_blamed_on_the_systemd_unit_or_the_container(world: &World) {
    let said = |before: &str| {
        let script = format!(
            "mount -t tmpfs none /run; {before}
             mount --bind -o ro /proc/sys /proc/sys; $FENCE doctor"
        );
        findings(&in_namespaces(world, &script).exits(77))
    };
    let in_a_unit = said("mkdir -p /run/systemd/system");
    assert_has(&in_a_unit, "such as /proc/sys");
    assert_has(&in_a_unit, "ProtectKernelTunables=");
    assert_lacks(&in_a_unit, "container");
    assert_has(&said(""), "a container has such mounts");
}

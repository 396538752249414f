//! The machine with something switched off, and Podman 5's leftovers.

use crate::commands::clean::clean_all_removes_netds_image;
use crate::commands::doctor::findings;
use crate::harness::vm::Change;
use crate::harness::*;

vm_tests!([podman_user]:
    podman_runs_when_the_home_and_runtime_directory_are_noexec,
    without_user_namespaces_no_engine_is_suggested,
    a_unit_that_protects_kernel_tunables_is_told_the_cure,
    clean_all_removes_netds_image,
);

const NATIVE: &str = "../fence run --backend native --net none -- true";

fn podman_runs_when_the_home_and_runtime_directory_are_noexec(world: &World) {
    world.use_image(Image::Busybox);
    world.tag_of(Image::Busybox);
    let state = world.write(world.outside("state/made"), "");
    let state = state.parent().unwrap().display();
    // Podman's pause process would keep the old mounts.
    let renew = "sudo -u user XDG_RUNTIME_DIR=/run/user/1000 podman system migrate";
    let _noexec = Change::new(
        &format!(
            "for dir in /home {state}; do mount --bind -o noexec $dir $dir; done
             mount -o remount,bind,noexec /run/user/1000; {renew}"
        ),
        &format!("umount --lazy /home {state}; mount -o remount,bind,exec /run/user/1000; {renew}"),
    );
    let script = "busybox wget -qO- http://a.test; busybox wget -qO- http://b.test";
    let run = world.run("--allow a.test", &["sh", "-c", script]).exits(1);
    assert_eq!(run.text(), "hello from a.test");
    assert_eq!(world.hosts_served(), ["a.test"]);
}

fn without_user_namespaces_no_engine_is_suggested(world: &World) {
    world.use_image(Image::Busybox);
    // With its pause process there, Podman goes on answering.
    world.tag_of(Image::Busybox);
    let limit = "/proc/sys/user/max_user_namespaces";
    let usual = std::fs::read_to_string(limit).unwrap();
    let _none = Change::new(
        &format!("echo 0 >{limit}"),
        &format!("echo {} >{limit}", usual.trim()),
    );
    let found = findings(&world.on_host("../fence doctor").exits(77));
    assert_has(&found, "sudo sysctl user.max_user_namespaces=");
    assert_has(&found, "no backend works");
    assert_lacks(&found, "install uidmap");
    assert_lacks(&world.on_host(NATIVE).exits(77).stderr, "works here");
    assert!(!world.run("--net none", &["true"]).status.success());
}

fn a_unit_that_protects_kernel_tunables_is_told_the_cure(world: &World) {
    world.use_image(Image::Busybox);
    let in_a_unit = |setting: &str, words: &str| {
        world.on_host(&format!(
            "sudo -E systemd-run --quiet --collect --pipe --same-dir --uid user \
             -E HOME -E XDG_STATE_HOME -E XDG_DATA_HOME -E XDG_RUNTIME_DIR \
             -p ProtectKernelTunables={setting} env {words}"
        ))
    };
    let said = in_a_unit("yes", NATIVE).exits(77).stderr;
    assert_has(&said, "ProtectKernelTunables=");
    assert_lacks(&said, "container has");
    let podman = in_a_unit("yes", "$RUN --net none -- true");
    assert_eq!(
        said.contains("podman works here"),
        podman.status.success(),
        "{said}{}",
        podman.stderr
    );
    in_a_unit("no", NATIVE).exits(0);
}

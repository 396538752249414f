//! `--device`, with nodes that the tests make. Only FUSE's is ever opened.

use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use tempfile::TempDir;

use crate::harness::*;

variants!([native_root, native_user, docker_user, podman_user]: a_named_device_works_and_is_otherwise_absent);
variants!([native_user]: links_disks_and_devices_that_the_user_cannot_open_are_refused);

const FUSE: (SFlag, u64, u64) = (SFlag::S_IFCHR, 10, 229);

fn nodes(all: &[(&str, (SFlag, u64, u64), u32)]) -> (TempDir, String) {
    need_root();
    let dir = tempfile::Builder::new()
        .prefix("fence-test-")
        .tempdir_in("/dev")
        .unwrap();
    set_mode(dir.path(), 0o755);
    for &(name, (kind, major, minor), mode) in all {
        mknod(
            &dir.path().join(name),
            kind,
            Mode::empty(),
            makedev(major, minor),
        )
        .unwrap();
        set_mode(&dir.path().join(name), mode);
    }
    let path = dir.path().display().to_string();
    (dir, path)
}

fn a_named_device_works_and_is_otherwise_absent(world: &World) {
    let (_dir, dev) = nodes(&[("fuse0", FUSE, 0o666), ("other", FUSE, 0o666)]);
    world.run("--net none", &["test", "-e", &dev]).exits(1);
    let mount = format!(
        "exec 3<>{dev}/fuse0; busybox mount -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 test /tmp; grep -c ' fuse ' /proc/mounts"
    );
    let mut shell = world.shell(&format!("--net none --nested --device {dev}/fuse*"));
    assert_eq!(shell.ok(format!("ls {dev}")), "fuse0");
    assert_eq!(
        shell.ok(format!("busybox unshare -rm sh -ec \"{mount}\"")),
        "1"
    );
    shell.finish();
}

fn links_disks_and_devices_that_the_user_cannot_open_are_refused(world: &World) {
    // Whatever they are called: a tunnel, a loop disk, and physical memory.
    let (_dir, dev) = nodes(&[
        ("kvm", (SFlag::S_IFCHR, 10, 200), 0),
        ("nvidia0", (SFlag::S_IFBLK, 7, 229), 0),
        ("fuse", (SFlag::S_IFCHR, 1, 1), 0),
        ("roots", FUSE, 0o600),
    ]);
    for (name, code, cause) in [
        ("kvm", 78, "only GPUs, KVM and FUSE"),
        ("nvidia*", 78, "\"disk\""),
        ("fuse", 78, "\"mem\""),
        ("", 78, "only GPUs, KVM and FUSE"),
        ("missing", 78, "there is no such device"),
        ("../../etc/passwd", 2, "not a path below /dev"),
        ("roots", 77, "cannot open it"),
    ] {
        let run = world.run(
            &format!("--net none --device {dev}/{name}"),
            &["touch", "ran"],
        );
        assert_has(&run.exits(code).stderr, cause);
    }
    world.write(
        "Agentfile",
        format!("container: {{devices: [{dev}/roots]}}\n"),
    );
    assert_has(
        &world.run("--net none", &["touch", "ran"]).exits(78).stderr,
        "use the device",
    );
    assert!(!world.has("ran"));
}

//! A kernel that enforces AppArmor, and its real parser.

use crate::commands::doctor::findings;
use crate::commands::runs::verb;
use crate::harness::vm::{Change, as_root};
use crate::harness::*;

vm_tests!([native_user]: doctor_fix_lifts_a_restriction_like_ubuntus);
vm_tests!([podman_root]: signals_arrive_under_rootful_podman);

/// Debian's kernel lacks Ubuntu's restriction. Like it, this profile lets a program make a user
/// namespace and denies every capability there, unless the program has a profile of its own.
const RESTRICTION: &str = "abi <abi/4.0>,
profile restriction /var/tmp/fence-test-*/fence flags=(attach_disconnected) {
  deny capability,
  userns, mount, umount, pivot_root, network, unix, signal, ptrace,
  /{,**} rwlkm,
  /** pix,
  /usr/bin/sudo Ux,
}
";

/// Runs its arguments as the user, where Ubuntu's setting seems to be on. The spare /proc, which
/// nothing covers, lets the kernel give a sandbox its own.
const WITH_SETTING: &str = r#"mkdir -p kernel proc
mount -t proc proc proc
echo 1 >kernel/apparmor_restrict_unprivileged_userns
mount --bind kernel /proc/sys/kernel
export DOCKER_HOST=unix://$PWD/none CONTAINER_HOST=unix://$PWD/none
exec setpriv --reuid user --regid user --init-groups env -C project "$@"
"#;

fn doctor_fix_lifts_a_restriction_like_ubuntus(world: &World) {
    let profile = world.write(world.outside("restriction"), RESTRICTION);
    let _restricted = Change::new(
        &format!("apparmor_parser -K {}", profile.display()),
        &format!(
            "apparmor_parser -R {}; own=/etc/apparmor.d/fence
             if [ -e $own ]; then apparmor_parser -R $own; rm $own; fi",
            profile.display()
        ),
    );
    world.write(world.outside("with-setting"), WITH_SETTING);
    let restricted = |words: &str| {
        world.on_host(&format!(
            "cd .. && sudo -E unshare --mount sh -e with-setting {words}"
        ))
    };
    let fetch = "$RUN --allow a.test -- curl -sS a.test";
    let said = restricted(fetch).exits(77).stderr;
    assert_has(
        &said,
        "AppArmor allows them only to programs with a profile",
    );
    assert_has(&said, "`fence doctor --fix`");
    assert!(world.http.visits().is_empty());

    let binary = world.binary().display().to_string();
    let found = findings(&restricted(&format!("{binary} doctor --fix")).exits(0));
    assert_has(&found, "ok AppArmor wrote and loaded");
    assert_has(&found, "ok backends native");
    let loaded = as_root("cat /sys/kernel/security/apparmor/profiles");
    assert_has(&loaded, "fence (unconfined)");
    assert_eq!(restricted(fetch).exits(0).text(), "hello from a.test");
}

fn signals_arrive_under_rootful_podman(world: &World) {
    world.use_image(Image::Busybox);
    let script = "trap 'echo terminated; exit 3' TERM
                  cat /proc/self/attr/current; grep NoNewPrivs /proc/self/status
                  sleep 600 & kill $! && echo killed a child
                  echo waiting; while :; do sleep 1; done";
    let running = world.spawn(&mut world.fence("--net none --name waits", &["sh", "-c", script]));
    let before = running.stdout.take_until("waiting\n");
    for part in [
        "containers-default",
        "(enforce)",
        "NoNewPrivs:\t1",
        "killed a child",
    ] {
        assert_has(&before, part);
    }
    verb(world, "stop waits").exits(0);
    assert_has(&running.wait().text(), "terminated");

    let timed = world.run("--net none --timeout 5s", &["sh", "-c", script]);
    assert_has(&timed.exits(124).text(), "terminated");
}

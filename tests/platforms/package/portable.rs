//! The archive and the wheel, on a system that has no libnftnl.

use super::*;

const CI_JOB: &str = include_str!("../../../examples/ci/build.yml");

fn bare_system(world: &World) -> Shell<'_> {
    let mut system = scratch_system(world);
    system.ok(
        "find /usr/lib -maxdepth 2 -name 'libnftnl*' -delete -o -name 'libmnl*' -delete; ldconfig",
    );
    system.fails("ldconfig -p | grep libnftnl");
    system.ok("export PATH=$HOME/.local/bin:$PATH PIP_NO_INDEX=1 UV_OFFLINE=1");
    system
}

/// The setting is a stand-in, and so is the scratch system's parser.
fn can_fix_and_make_an_image(system: &mut Shell, fence: &str) {
    system.ok(format!(
        "unshare --mount sh -ec 'mount -t tmpfs none /proc/sys/kernel; mkdir -p /etc/apparmor.d
         echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns; {fence} doctor --fix'"
    ));
    system.ok(format!(
        "grep -F \"$(readlink -f $(command -v {fence}))\" /etc/apparmor.d/fence"
    ));
    assert_eq!(
        system.ok("cat /var/parser-calls"),
        "-r /etc/apparmor.d/fence"
    );
    system.ok(format!(
        "mkdir /var/image && cd /var/image && {fence} image -o - | tar -x && tar -xf blobs/sha256/$(ls -S blobs/sha256 | head -1)"
    ));
    assert_eq!(
        system.ok("chroot . /usr/bin/fence --version"),
        format!("fence {VERSION}")
    );
}

#[test]
#[ignore = "make test-package"]
fn the_archive_allows_and_refuses() {
    Variant::native_root().run(|world| {
        let mut system = bare_system(world);
        system.ok(format!("(cd '{}' && sha256sum --check SHA256SUMS)", target().join("dist").display()));
        let archive = built("dist", "x86_64-linux.tar.gz");
        system.ok(format!("tar -xf '{}' -C /usr/local --strip-components 1 --no-overwrite-dir --keep-directory-symlink", archive.display()));
        system.ok("(cd /usr/local/share && ls man/man1/fence-run.1 zsh/*/_fence doc/fence/crates doc/fence/licenses/GPL-3)");
        // A path of the builder's would make its bytes differ from another's: one into cli, netd or target.
        let checkout = target().join("..").canonicalize().unwrap();
        system.fails(format!("grep -a -e registry/src -e /fence/toolchain- -e '{}/[cnt]' /usr/local/bin/fence", checkout.display()));
        does_its_job(world, &mut system, "/usr/local/bin/fence");
        can_fix_and_make_an_image(&mut system, "/usr/local/bin/fence");
    });
}

#[test]
#[ignore = "make test-package"]
fn the_wheel_installs_the_archives_binary_with_uv() {
    Variant::native_root().run(|world| {
        let uv = std::env::var("FENCE_UV").expect("run `make test-package`");
        let mut system = bare_system(world);
        system.ok(format!(
            "'{uv}' tool install '{}'",
            built("dist", "x86_64.whl").display()
        ));
        let archive = built("dist", "x86_64-linux.tar.gz");
        system.ok(format!(
            "tar -xOf '{}' --wildcards '*/bin/fence' | cmp - ~/.local/bin/fence",
            archive.display()
        ));
        does_its_job(world, &mut system, "fence");
        can_fix_and_make_an_image(&mut system, "fence");
    });
}

#[test]
#[ignore = "make test-package"]
fn a_requirements_file_gives_a_fence_that_warns_if_the_command_can_replace_it() {
    Variant::native_root().run(|world| {
        world.write("requirements.txt", format!("fence-sandbox=={VERSION}\n"));
        let mut system = bare_system(world);
        system.ok(format!(
            "python3 -m venv .venv && .venv/bin/pip install --find-links '{}' -r requirements.txt",
            target().join("dist").display()
        ));
        let mut said = |flags| {
            system.ok(format!(
                ".venv/bin/fence run --net none {flags} -- true 2>&1"
            ))
        };
        assert_has(&said(""), "where the command can replace it");
        assert_lacks(&said("--read-only"), "replace it");
        assert_lacks(&said("--copy"), "replace it");
    });
}

#[test]
#[ignore = "make test-package"]
fn the_example_ci_job_fails_only_for_an_unlisted_host() {
    Variant::native_root().run(|world| {
        need_program("pipx");
        let steps = Vec::from_iter(
            CI_JOB
                .lines()
                .filter_map(|it| it.trim().strip_prefix("- run: ")),
        );
        let fetch = |name| format!("all:\n\t-curl -sS --cacert ca.pem https://{name}\n");
        world.write(".fence/allow", "a.test\n");
        world.write("Makefile", fetch("a.test"));
        let mut system = bare_system(world);
        system.ok(format!(
            "mkdir vendor && cp '{}' vendor",
            built("dist", "x86_64.whl").display()
        ));
        steps.iter().for_each(|step| drop(system.ok(step)));
        world.write("Makefile", fetch("b.test"));
        assert_eq!(
            system.ok(format!(
                "{} >/dev/null 2>&1; echo $?",
                steps[steps.len() - 1]
            )),
            "79"
        );
        assert_eq!(world.hosts_served(), ["a.test"]);
    });
}

//! fence as it is installed: its image, the .deb, `cargo install`, and the files of `make dist`.
//!
//! The ignored tests need a release build, which `make test-package` makes first.

mod portable;

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

variants!([docker_root, podman_user]: an_engine_loads_and_runs_the_image);
variants!([native_user]: the_image_is_reproducible_and_bad_input_is_refused, each_verb_has_a_man_page);

const VERSION: &str = env!("CARGO_PKG_VERSION");
const INSTALLED_BY_DEB: &str = "/usr/bin/fence";

fn an_engine_loads_and_runs_the_image(world: &World) {
    let name = format!("fence-test-own:{}", std::process::id());
    let archive = world.outside("image.tar");
    let mut image = world.command(world.binary());
    image.args(["image", "--tag", &name, "-o"]).arg(&archive);
    world.spawn(&mut image).wait().exits(0);
    runs_in_the_engine(world, &archive, &name);
}

fn runs_in_the_engine(world: &World, archive: &Path, name: &str) {
    world.engine(&["load", "-i", archive.to_str().unwrap()]);
    let mut run = world.engine_command();
    let words = ["run", "--rm", "--network", "none", name, "--version"];
    let ran = run.args(words).output().unwrap();
    world.engine(&["rmi", name]);
    let said = String::from_utf8_lossy(&ran.stdout);
    assert_eq!(said.trim(), format!("fence {VERSION}"), "{ran:?}");
}

fn the_image_is_reproducible_and_bad_input_is_refused(world: &World) {
    let image = |rest: &str| world.on_host(&format!("{} image {rest}", world.binary().display()));
    image("-o a.tar").exits(0);
    image("-o - | cmp - a.tar").exits(0);
    let part = |script: &str| world.on_host(script).exits(0).text();
    let index = part("tar -xOf a.tar manifest.json");
    let index: serde_json::Value = serde_json::from_str(&index).unwrap();
    assert_has(
        &index[0]["RepoTags"].to_string(),
        &format!("/fence:{VERSION}"),
    );
    let files = part(&format!(
        "tar -xOf a.tar {} | tar -t",
        index[0]["Layers"][0]
    ));
    for path in [
        "usr/bin/fence",
        "/libnftnl.so",
        "etc/ssl/certs/ca-certificates.crt",
        "usr/share/doc/fence/NOTICE",
    ] {
        assert_has(&files, path);
    }

    assert_has(&image("-o b.tar --tag Fence").exits(2).stderr, "lower case");
    assert!(!world.has("b.tar"));
    assert_has(&image("-o no/b.tar").exits(125).stderr, "no/b.tar");
    assert_has(&image("-o /dev/full").exits(125).stderr, "No space left");
}

fn each_verb_has_a_man_page(world: &World) {
    let fence = |rest: &str| {
        let script = format!("{} {rest}", world.binary().display());
        world.on_host(&script).exits(0).text()
    };
    fence("manual man");
    let help = fence("--help");
    let verbs = help.lines().take_while(|line| *line != "Options:");
    let verbs = verbs.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let verbs: Vec<_> = verbs.filter(|it| !["", "help"].contains(it)).collect();
    assert!(verbs.contains(&"run"), "{help}");
    for verb in verbs {
        assert!(world.has(&format!("man/fence-{verb}.1")), "{verb}");
    }
    assert!(!world.has("man/fence-manual.1"));
    let page = fs::read_to_string(world.workspace.join("man/fence-run.1")).unwrap();
    assert_has(&page, r"\-\-allow");
}

#[test]
#[ignore = "make test-package"]
fn fence_installed_by_cargo_allows_and_refuses() {
    Variant::native_user().run(|world| {
        // The build directory may be closed to the caller.
        let fence = world.outside("installed");
        let mut copy = std::process::Command::new("install");
        copy.arg(target().join("installed/bin/fence")).arg(&fence);
        assert!(copy.status().unwrap().success());
        let mut shell = Shell::start(world, &mut world.command("sh"));
        does_its_job(world, &mut shell, fence.to_str().unwrap());
    });
}

#[test]
#[ignore = "make test-package"]
fn fence_installed_from_the_deb_allows_and_refuses() {
    Variant::native_root().run(|world| the_deb_works(world, "package", "libnftnl"));
    Variant::native_root().run(|world| the_deb_works(world, "dist", "libc6 (>= 2.28)"));
}

fn the_deb_works(world: &World, directory: &str, needs: &str) {
    let before = fs::read(INSTALLED_BY_DEB).ok();
    let mut system = scratch_system(world);
    system.ok(format!(
        "dpkg --install '{}'",
        built(directory, ".deb").display()
    ));
    assert_has(&system.ok("dpkg --status fence"), needs);
    system.ok("bash -c '. /usr/share/bash-completion/completions/fence && complete -p fence'");
    let files = system.ok("dpkg --listfiles fence");
    for name in [
        "man1/fence-run.1.gz",
        "/_fence",
        "/fence.fish",
        "/copyright",
    ] {
        assert_has(&files, name);
    }
    does_its_job(world, &mut system, INSTALLED_BY_DEB);
    assert_eq!(fs::read(INSTALLED_BY_DEB).ok(), before);

    system.ok("dpkg --purge fence");
    system.fails(format!("test -e {INSTALLED_BY_DEB}"));
}

/// The kernel is not asked: a script in the parser's place records what it would be told.
#[test]
#[ignore = "make test-package"]
fn the_deb_loads_and_unloads_only_its_own_apparmor_profile() {
    Variant::native_root().run(|world| {
        const PROFILE: &str = "/etc/apparmor.d/fence";
        let install = format!("dpkg --install '{}'", built("dist", ".deb").display());
        let told = |system: &mut Shell| system.ok("cat /var/parser-calls; : >/var/parser-calls");
        let mut system = scratch_system(world);

        // As with AppArmor 3, which could not parse it.
        system.ok(&install);
        system.fails(format!("test -e {PROFILE}"));
        assert_eq!(told(&mut system), "");

        system.ok("dpkg --install newer-apparmor.deb");
        assert_has(&system.ok(format!("cat {PROFILE}")), "\"/usr/bin/fence\"");
        let loaded = format!("--replace --skip-read-cache {PROFILE}");
        assert_eq!(told(&mut system), loaded);
        system.ok(&install);
        assert_eq!(told(&mut system), loaded);
        system.ok("dpkg --remove fence");
        assert_eq!(told(&mut system), format!("--remove {PROFILE}"));
        system.fails(format!("test -e {PROFILE}"));

        let theirs = "profile fence \"/usr/local/bin/fence\"";
        system.ok(format!("echo '{theirs}' >{PROFILE}"));
        assert_has(&system.ok(&install), "left as it is");
        system.ok("dpkg --purge fence");
        assert_eq!(system.ok(format!("cat {PROFILE}")), theirs);
        assert_eq!(told(&mut system), "");
    });
}

#[test]
#[ignore = "make test-package"]
fn the_packaged_image_runs_and_has_the_crates_notices() {
    Variant::docker_root().run(|world| {
        // Under another name, so that the user's own image stays.
        let name = format!("fence-test-packaged:{}", std::process::id());
        let script = format!(
            "set -e; mkdir image; cd image; tar -xf '{}'; rm index.json oci-layout
             sed -i 's|fence:{VERSION}|{name}|' manifest.json; tar -cf ../image.tar *
             tar -xOf blobs/sha256/$(ls -S blobs/sha256 | head -1) usr/share/doc/fence/copyright",
            built("package", ".oci.tar").display()
        );
        assert_has(&world.on_host(&script).exits(0).text(), "\nrustls ");
        runs_in_the_engine(world, &world.workspace.join("image.tar"), &name);
    });
}

fn does_its_job(world: &World, shell: &mut Shell, fence: &str) {
    let fetch =
        |name| format!("{fence} run --allow a.test -- curl -sS --cacert ca.pem https://{name}");
    assert_has(&shell.ok(fetch("a.test")), "hello from a.test");
    assert_has(&shell.fails(fetch("b.test")), "Could not resolve host");
    assert_eq!(world.names_asked(), ["a.test"]);
    assert_eq!(world.hosts_served(), ["a.test"]);
}

/// A shell whose changes to the system's files only it can see.
fn scratch_system(world: &World) -> Shell<'_> {
    ["dpkg", "unshare"].into_iter().for_each(need_program);
    let mut command = world.command("unshare");
    command.args(["--mount", "--propagation", "slave", "sh", "-ec"]);
    command.args([include_str!("package/scratch-system"), "scratch-system"]);
    Shell::start(world, command.arg(world.outside("scratch")))
}

fn target() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target")
}

fn built(directory: &str, ending: &str) -> PathBuf {
    let files = fs::read_dir(target().join(directory)).expect("run `make test-package`");
    let mut paths = files.map(|entry| entry.unwrap().path());
    let found = paths.find(|path| path.to_string_lossy().ends_with(ending));
    found.expect("run `make test-package`")
}

//! A protection that does not apply is never off in silence.

use std::os::unix::net::UnixListener;

use crate::harness::*;

variants!([native_user]:
    validate_counts_redacted_files_and_a_likely_typo_warns,
    an_agentfile_that_is_not_in_use_is_named,
    a_mounted_engine_socket_warns_that_it_voids_the_sandbox,
);
variants!([native_user, docker_user]: hardening_that_is_off_warns_once_on_every_backend);

fn validate_counts_redacted_files_and_a_likely_typo_warns(world: &World) {
    for path in [".env", "a/.env", "a/x.key", "token"] {
        world.write(path, "SECRET");
    }
    let validate = |globs: &str| {
        world.write(
            "Agentfile",
            format!("redact: [{globs}]\nnetwork: {{allow: a.test}}"),
        );
        world.on_host("../fence validate").exits(0)
    };
    let fine = validate(".env, '*.key', .venv, /later/key");
    assert_has(
        &fine.text(),
        ".env (2 matches), *.key (1 match), .venv (0 matches)",
    );
    assert_lacks(&fine.stderr, "warning");
    for (glob, hint) in [
        ("/workspace/.env", "write `/.env`"),
        (
            &format!("{}/token", world.workspace.display()),
            "write `/token`",
        ),
        ("/etc/passwd", "only files in the workspace"),
        ("token/", "only directories"),
        (".env, token", "an item of the list"),
        ("$PWD/.env", "not expanded"),
        (".evn", "did you mean `.env`?"),
        ("a/X.key", "did you mean `x.key`?"),
    ] {
        assert_has(&validate(&format!("'{glob}'")).stderr, hint);
        assert_has(&world.run("--trust", &["true"]).exits(0).stderr, hint);
    }
    let run = world.run("--trust --no-cwd --mount .:/data", &["true"]);
    assert_has(&run.exits(0).stderr, "its mounts hide nothing");
}

fn an_agentfile_that_is_not_in_use_is_named(world: &World) {
    let file = world.write("red/Agentfile", "redact: [.env]\n");
    world.write("red/.env", "SECRET");
    world.write("red/sub/.env", "SECRET");
    let run =
        |dir: &str, flags: &str| world.on_host(&format!("cd {dir}; $RUN {flags} -- cat .env"));
    let warning = format!("{} is not in use", file.display());
    for (dir, flags) in [
        (".", "--net none -w red"),
        ("red/sub", "--net none"),
        ("red/sub", ""),
    ] {
        let said = run(dir, flags).stderr;
        assert_has(&said, &warning);
        assert_has(&said, &format!("-c {}", file.display()));
    }
    for (dir, flags) in [
        ("red", ""),
        (".", "-w red -c red/Agentfile"),
        ("red/sub", "-c ../Agentfile"),
    ] {
        let run = run(dir, &format!("--net none --trust {flags}")).exits(0);
        assert_eq!(run.text(), "");
        assert_lacks(&run.stderr, "warning");
    }
    assert_lacks(&run("red/sub", "--net none --no-config").stderr, "warning");
}

fn hardening_that_is_off_warns_once_on_every_backend(world: &World) {
    world.write(
        "Agentfile",
        "container: {seccomp_profile: unconfined, no_new_privileges: false}\n",
    );
    let run = world.run("--net none --trust -q", &["true"]).exits(0);
    for said in [
        run.stderr,
        world.on_host("../fence validate").exits(0).stderr,
    ] {
        for warning in ["seccomp is unconfined", "no_new_privileges is off"] {
            assert_eq!(said.matches(warning).count(), 1, "{said}");
        }
    }
}

/// Every socket here is the test's own, and nothing connects to it.
fn a_mounted_engine_socket_warns_that_it_voids_the_sandbox(world: &World) {
    let run = |socket: &str, mount: &str| {
        let path = world.write(world.outside(socket), "");
        std::fs::remove_file(&path).unwrap();
        let _listener = UnixListener::bind(path).unwrap();
        let mut fence = world.fence(
            &format!("--net none --mount ../{mount}:/mnt/it:ro"),
            &["true"],
        );
        fence.env("XDG_RUNTIME_DIR", world.outside("f/user"));
        fence.env(
            "CONTAINER_HOST",
            format!("unix://{}", world.outside("g/odd").display()),
        );
        world.spawn(&mut fence).wait().exits(0).stderr
    };
    for (socket, mount, server) in [
        ("a/docker.sock", "a/docker.sock", "Docker"),
        ("b/containerd.sock", "b", "containerd"),
        ("c/podman/podman.sock", "c", "Podman"),
        ("d/system_bus_socket", "d", "D-Bus"),
        ("f/user/systemd/private", "f", "systemd"),
        ("g/odd", "g", "Podman"),
    ] {
        let warning = format!("{socket}, the socket of {server}; this voids the sandbox");
        assert_eq!(run(socket, mount).matches(&warning).count(), 1, "{warning}");
    }
    assert_lacks(&run("h/database.sock", "h"), "warning");
}

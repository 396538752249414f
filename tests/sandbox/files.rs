//! Mounts, the home and redacted files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use serde_json::{Value, json};

use crate::harness::*;

variants!(
    a_private_workspace_with_an_odd_name_is_writable,
    mounts_nest_and_take_files_directories_and_sockets,
    the_home_is_kept_for_each_workspace,
    an_ephemeral_home_is_gone_at_exit,
    fences_own_directories_are_out_of_reach,
    redacted_files_are_hidden_under_every_name,
    a_replaced_or_new_redacted_file_stops_the_run,
);
variants!([native_user]: bad_mounts_are_clear_errors, no_tool_is_found_through_a_writable_mount);
variants!([native_root]: only_the_users_writable_files_need_an_idmap);
variants!([native_root, native_user]: chromium_loads_a_page, postgres_starts_and_is_reached);

fn owner(path: &Path) -> (u32, u32) {
    let found = path.metadata().unwrap();
    (found.uid(), found.gid())
}

fn homes(world: &World) -> Vec<PathBuf> {
    let entries = fs::read_dir(world.outside("state/fence/homes"));
    let entries = entries.into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn sh(world: &World, flags: &str, script: &str) -> Outcome {
    world.run(&format!("--net none {flags}"), &["sh", "-ec", script])
}

fn a_private_workspace_with_an_odd_name_is_writable(world: &World) {
    // Podman's API has no way to write both a colon and a comma, and fence says so.
    let dir = world.outside(match world.variant.backend {
        crate::harness::Backend::Podman => "my project: one",
        _ => "my project: one, two",
    });
    world.write(dir.join("given"), "given");
    world.on_host("git init -q ../my*").exits(0);
    set_mode(&dir, 0o700);
    let script = "cat given; mkdir made; touch made/file; git add made";
    let mut fence = world.fence("--net none", &["sh", "-ec", script]);
    let run = world.spawn(fence.current_dir(&dir)).wait().exits(0);
    assert_eq!(run.text(), "given");
    for made in ["made", "made/file", ".git/index"] {
        assert_eq!(owner(&dir.join(made)), owner(&dir), "{made}");
    }
}

fn mounts_nest_and_take_files_directories_and_sockets(world: &World) {
    world.write(world.outside("outer/file"), "outer");
    world.write(world.outside("inner/file"), "inner");
    let socket = world.outside("socket");
    let address = SocketAddr::from_pathname(&socket).unwrap();
    let listener = world.lab.listen_unix(&address).unwrap();
    world.give(&socket);
    let server = std::thread::spawn(move || writeln!(listener.accept().unwrap().0, "reached"));

    let mut shell = world.shell(
        "--net none --mount ../inner:/data/a/b:ro --mount ../outer:/data --mount ../socket:/run/s \
         --mount ../inner/file:/workspace/new/file:ro --mount ../inner:/home/sandbox/.config/x \
         --mount ../inner/file:/etc/fence-test/file:ro --mount ../inner:/usr/lib/fence-test/x:ro",
    );
    assert_eq!(shell.ok("cat /data/file"), "outer");
    for dir in [
        "/data/a/b",
        "/workspace/new",
        "~/.config/x",
        "/etc/fence-test",
        "/usr/lib/fence-test/x",
    ] {
        assert_eq!(shell.ok(format!("cat {dir}/file")), "inner");
    }
    assert_eq!(shell.ok("probe unix /run/s"), "reached");
    shell.ok("touch /data/made ~/.config/beside /workspace/new/beside");
    for path in ["/data/a/b/made", "/workspace/new/file", "/usr/lib/made"] {
        shell.fails(format!("touch {path}"));
    }
    shell.finish();
    server.join().unwrap().unwrap();
    let home = homes(world)[0].join("home/.config");
    for made in [
        world.outside("outer/made"),
        world.workspace.join("new/file"),
        home,
    ] {
        assert_eq!(owner(&made), owner(&world.workspace), "{made:?}");
    }

    sh(world, "--read-only", "test -r ca.pem; ! touch made").exits(0);
    let run = sh(world, "--no-cwd", "pwd; test ! -e /workspace/ca.pem");
    assert_eq!(run.exits(0).text(), "/home/agent");
    world.write(".ai-sandbox/allow", "a.test\n");
    let words = ["test", "/project/ca.pem", "-ef", "/workspace/ca.pem"];
    world.run("--trust", &words).exits(0);
}

fn bad_mounts_are_clear_errors(world: &World) {
    world.write(world.outside("data/file"), "");
    for target in [
        "/",
        "/proc/x",
        "/dev",
        "/.fence/init",
        "/etc",
        "/home",
        "/workspace",
    ] {
        let run = sh(world, &format!("--mount ../data:{target}"), "true").exits(78);
        assert_has(&run.stderr, target);
    }
    let data = world.outside("data");
    sh(
        world,
        "",
        &format!("ln -s {0} link; ln -s {0} ~/link", data.display()),
    )
    .exits(0);
    for target in ["/workspace/link/x", "/home/agent/link/x"] {
        let run = sh(world, &format!("--mount ../home:{target}"), "true").exits(78);
        assert_has(&run.stderr, "is a link");
    }
    assert!(!data.join("x").exists());
    let run = sh(world, "--mount ../state/fence/homes:/x", "true").exits(78);
    assert_has(&run.stderr, "fence's state");

    world.write("profile.json", "{}");
    world.write(
        "Agentfile",
        "container:\n  seccomp_profile: ./profile.json\n",
    );
    assert_has(&sh(world, "--trust", "true").exits(78).stderr, "container");
}

fn the_home_is_kept_for_each_workspace(world: &World) {
    let mut shell = world.shell("--net none");
    shell.ok("echo kept >~/note; chmod 0 ~");
    let [dir] = &homes(world)[..] else {
        panic!("not one home")
    };
    let lock = || {
        Flock::lock(
            fs::File::open(dir).unwrap(),
            FlockArg::LockExclusiveNonblock,
        )
    };
    assert!(lock().is_err());
    shell.finish();
    wait_until("the lock to go", || lock().is_ok());
    let about: Value = serde_json::from_slice(&fs::read(dir.join("about.json")).unwrap()).unwrap();
    assert_eq!(about, json!({"version": 1, "workspace": world.workspace}));

    assert_eq!(sh(world, "", "cat ~/note").exits(0).text(), "kept");
    assert_eq!(owner(&dir.join("home/note")), owner(&world.workspace));
    sh(world, "-w clients", "test ! -e ~/note").exits(0);
    fs::write(dir.join("about.json"), r#"{"version":2}"#).unwrap();
    assert_has(&sh(world, "", "true").exits(78).stderr, "newer fence");
}

fn an_ephemeral_home_is_gone_at_exit(world: &World) {
    let script = "mkdir -p ~/a/b; touch ~/a/b/left; ln -s /workspace ~/a/link; chmod 0 ~/a/b; chmod 500 ~/a ~";
    sh(world, "--ephemeral-home", script).exits(0);
    assert_eq!(
        world.on_host("find ../state -name home").exits(0).text(),
        ""
    );
    assert!(world.has("ca.pem"));
}

fn fences_own_directories_are_out_of_reach(world: &World) {
    let mut shell = world.shell("--net none --mount ..:/all");
    assert_eq!(shell.ok("ls -A /all/state/fence"), "");
    for change in [
        "touch state/fence/x",
        "touch config/fence/allow",
        "mv config moved",
        "mv state moved",
    ] {
        shell.fails(format!("(cd /all && {change})"));
    }
    shell.ok("touch /all/config/other");
    shell.finish();
}

fn no_tool_is_found_through_a_writable_mount(world: &World) {
    let private = world.write(world.outside("private/program"), "#!/bin/sh\n");
    set_mode(&private, 0o755);
    world
        .on_host("mkdir ../bin && ln -s ../private/program ../bin")
        .exits(0);
    let path = format!("{}:{PATH}", world.outside("bin").display());
    for (flags, code) in [("", 0), ("--mount ../bin:/mnt/bin", 1)] {
        let words = ["test", "-e", private.to_str().unwrap()];
        let mut fence = world.fence(&format!("--net none {flags}"), &words);
        world.spawn(fence.env("PATH", &path)).wait().exits(code);
    }
}

fn only_the_users_writable_files_need_an_idmap(world: &World) {
    // These mounts exist only on the lab's host. ramfs has no idmapped mounts.
    let mount =
        "for d in ram state; do mkdir ../$d; mount -t ramfs none ../$d; done; echo hi >../ram/file";
    world.on_host(mount).exits(0);
    let run = sh(
        world,
        "-q --mount ../ram:/ram:ro",
        "cat /ram/file; touch made ~/made",
    )
    .exits(0);
    assert_eq!(run.text(), "hi");
    assert_lacks(&run.stderr, "idmapped");
}

fn redacted_files_are_hidden_under_every_name(world: &World) {
    world.write(
        "Agentfile",
        "redact: ['.env*', '!.env.example', keys/, linked/token]\n",
    );
    for path in [".env", "a/b/.env.local", "keys/one", "target", "real/token"] {
        world.write(path, "SECRET");
    }
    world.write(".env.example", "example");
    world
        .on_host("ln -s target .env.link && ln .env a/hard && ln -s real linked")
        .exits(0);
    let mut shell = world
        .shell("--net none --trust --mount .:/again --mount a/b:/part:ro --mount keys/one:/one");
    assert_eq!(
        shell.ok("grep -rl SECRET . /workspace /again /part /one; true"),
        ""
    );
    assert_eq!(shell.ok("cat .env.example .env"), "example");
    for change in [
        "mv a moved",
        "mv a/b a/moved",
        "mv .env moved",
        "ln .env moved",
        "echo >.env",
        "touch keys/x",
    ] {
        shell.fails(change);
    }
    shell.ok("touch a/b/other");
    shell.finish();
    assert_eq!(
        world.on_host("cat .env a/b/.env.local").text(),
        "SECRETSECRET"
    );
}

fn a_replaced_or_new_redacted_file_stops_the_run(world: &World) {
    world.write("Agentfile", "redact: [.env]\n");
    world.write(".env", "old");
    world.write("x/target", "old");
    world.on_host("ln -s target x/.env").exits(0);
    for (change, said) in [
        ("echo new >next && mv next .env", "was replaced"),
        ("echo new >clients/.env", "clients/.env"),
        ("rm x/.env", "would not redact"),
    ] {
        let mut shell = world.shell("--net none --trust");
        assert_eq!(shell.ok("cat .env"), "");
        world.on_host(change).exits(0);
        assert_has(&shell.fence.wait_with_input_open().exits(77).stderr, said);
    }
}

fn chromium_loads_a_page(world: &World) {
    need_program("chromium");
    world.write(
        "index.html",
        "<body><script>document.body.append(6 * 7, ' inside')</script>",
    );
    let mut shell = world.shell("--net none");
    assert_eq!(
        shell.ok("echo $(($(stat -fc '%b * %S' /dev/shm)))"),
        (1 << 30).to_string()
    );
    shell.ok("busybox httpd -p 127.0.0.1:8000");
    let page =
        shell.ok("chromium --headless --no-sandbox --dump-dom http://127.0.0.1:8000/ 2>/dev/null");
    assert_has(&page, "42 inside");
    shell.finish();
}

fn postgres_starts_and_is_reached(world: &World) {
    need_program("psql");
    world.write(world.outside("sockets/.keep"), "");
    let mut server = world.shell("--net none --mount ../sockets:/sockets");
    server.ok(
        "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin | tr ' ' :) && initdb -N -A trust /tmp/db && \
         pg_ctl -w -D /tmp/db -l /tmp/log -o '-k /sockets' start",
    );
    let query = "psql -Atc 'select 6 * 7' postgres";
    assert_eq!(server.ok(format!("{query} -h 127.0.0.1")), "42");
    let mount = "--mount ../sockets/.s.PGSQL.5432:/run/postgresql/.s.PGSQL.5432";
    let client = sh(world, mount, &format!("{query} -h /run/postgresql"));
    assert_eq!(client.exits(0).text(), "42");
    server.ok("pg_ctl -D /tmp/db -m immediate stop");
    server.finish();
}

variants!(a_mount_inside_the_workspace_appears_at_each_workspace_path);

fn a_mount_inside_the_workspace_appears_at_each_workspace_path(world: &World) {
    world.write("ci/job", "job");
    world.write(world.outside("data/file"), "data");
    let mut shell =
        world.shell("--net none --mount ci:/workspace/ci:ro --mount ../data:/workspace/data");
    assert_eq!(
        shell.ok("cat ci/job data/file /workspace/data/file"),
        "jobdatadata"
    );
    shell.fails("touch ci/new");
    shell.ok("touch data/new");
    shell.finish();
}

variants!([native_user]: validate_finds_bad_targets_and_globs);

fn validate_finds_bad_targets_and_globs(world: &World) {
    world.write(
        "Agentfile",
        "mounts: ['clients:/proc/x']\nredact: [../x]\nnetwork: {allow: a.test}",
    );
    let said = world.on_host("../fence validate").exits(78).stderr;
    assert_has(&said, "/proc/x");
    assert_has(&said, "redact `../x`");
}

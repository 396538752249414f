//! Promises 6 and 7: what the command can see and do besides the network.

use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::SocketAddr;

use crate::harness::process::Process;
use crate::harness::*;

variants!([native_root, native_user]: mounted_tools_expose_no_private_files);
variants!([.., native_detached, native_exec, docker_exec, podman_exec]:
    the_command_has_no_privileges_and_gains_none,
);
variants!([.., native_detached, native_exec]:
    editing_the_allow_file_does_not_change_the_run,
    only_the_workspace_is_shared,
    only_named_variables_arrive_and_no_value_is_recorded,
    the_hosts_sockets_are_out_of_reach,
);
variants!([native_root, native_user]: tools_under_the_home_run_without_its_credentials);
variants!([native_root, docker_root]: a_command_started_by_root_does_not_run_as_root);
variants!([native_root]: files_owned_by_root_stay_unreadable_on_any_file_system);
variants!([docker_root, docker_user]: an_images_health_check_never_runs);

fn the_command_has_no_privileges_and_gains_none(world: &World) {
    let mut shell = world.shell("--allow a.test");
    let status = shell.ok("cat /proc/self/status");
    for set in ["Inh", "Prm", "Eff", "Bnd", "Amb"] {
        assert_has(&status, &format!("Cap{set}:\t0000000000000000"));
    }
    assert_has(&status, "NoNewPrivs:\t1");
    assert_has(&status, "Seccomp:\t2");
    assert_eq!(shell.ok("syscalls tcp-socket"), "ok");
    for call in ["user-namespace", "raw-socket", "io-uring"] {
        assert_ne!(shell.ok(format!("syscalls {call}")), "ok", "{call}");
    }
    shell.fails("nft flush ruleset");
    shell.fails("busybox ip link set lo down");
    assert_lacks(&shell.ok("cat /proc/[0-9]*/cmdline"), "__netd");

    shell.is_reset(STRANGER, ECHO);
    shell.fetches("https://a.test");
    shell.finish();
    assert_eq!(world.addresses_dialled(), [SHARED]);
}

fn editing_the_allow_file_does_not_change_the_run(world: &World) {
    world.write("rules", "a.test\n");
    let mut shell = world.shell("--allow-file rules");
    shell.ok("echo b.test >rules");
    shell.cannot_fetch("https://b.test");
    shell.fetches("https://a.test");
    shell.finish();
    assert_eq!(world.names_asked(), ["a.test"]);
}

fn only_the_workspace_is_shared(world: &World) {
    let hidden = [
        world.write(world.home.join(".ssh/key"), ""),
        world.write(world.outside("sibling/file"), ""),
    ];
    world.write("given", "from the host");
    let mut shell = world.shell("--net none");
    for path in hidden
        .iter()
        .chain([&world.outside("state"), &world.binary()])
    {
        shell.fails(format!("test -e {}", path.display()));
    }
    assert_eq!(shell.ok("cat /workspace/given"), "from the host");
    assert_eq!(shell.ok("id -un; echo $HOME"), "agent\n/home/agent");
    for directory in ["/", "/etc", "/usr/bin"] {
        shell.fails(format!("test -w {directory}"));
    }
    shell.ok("mkdir made && echo inside >made/file && touch /tmp/scratch ~/scratch");
    shell.finish();

    assert_eq!(world.on_host("cat made/file").text(), "inside");
    let owner = |path| {
        world
            .workspace
            .join(path)
            .metadata()
            .map(|found| (found.uid(), found.gid()))
            .unwrap()
    };
    assert_eq!([owner("made"), owner("made/file")], [owner("."); 2]);
    assert!(!world.home.join("scratch").exists());
}

fn only_named_variables_arrive_and_no_value_is_recorded(world: &World) {
    let value = format!(
        "value-of-{}",
        world.outside("").file_name().unwrap().display()
    );
    let fence = |flags: &str, words: &[&str]| {
        let mut fence = world.fence(
            &format!("--allow a.test --env TOKEN --env SET=a=b {flags}"),
            words,
        );
        fence
            .env("TOKEN", &value)
            .env("UNNAMED", "unnamed-value")
            .env("TZ", "UTC");
        fence
    };
    let mut shell = Shell::start(world, &mut fence("", &["sh"]));
    assert_eq!(
        shell.ok("echo $TOKEN $SET $TZ $TERM"),
        format!("{value} a=b UTC dumb")
    );
    let everything = shell.ok("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; env");
    for name in ["unnamed-value", "XDG_STATE_HOME"] {
        assert_lacks(&everything, name);
    }
    assert_lacks(&shell.ok("cat /proc/1/environ; true"), &value);
    shell.fetches("https://a.test");

    assert!(Process::all().all(|process| !process.read("cmdline").contains(&value)));
    if world.variant.backend != Backend::Native {
        assert_lacks(&world.engine(&["inspect", &shell.container()]), &value);
    }
    let run = shell.finish();
    let print = "$RUN --allow a.test --env TOKEN --print-policy -- true";
    let mut shell = world.host_shell();
    let printed = world.spawn(shell.args(["-c", print]).env("TOKEN", &value));
    let printed = printed.wait().exits(0);
    for text in [&run.stderr, &run.log, &printed.stderr, &printed.text()] {
        assert_lacks(text, &value);
    }
    world.write("value", &value);
    // The command printed it, and a detached run keeps what the command prints.
    let search = "grep -rlFf value -D skip --exclude='output.*.log' ..";
    assert_eq!(world.on_host(search).text(), "../project/value");
}

fn tools_under_the_home_run_without_its_credentials(world: &World) {
    let home = world.home.display();
    let tools = [
        (
            ".local/share/agent/1.0/agent",
            r#"cat "$(dirname "$(readlink -f "$0")")/data""#.to_owned(),
        ),
        (
            ".nvm/versions/node/v22.0.0/bin/node",
            r#"cat "$(dirname "$0")/../lib/data""#.to_owned(),
        ),
        (
            ".pyenv/shims/snake",
            format!("exec {home}/.pyenv/versions/3.12.0/bin/snake"),
        ),
        (".pyenv/versions/3.12.0/bin/snake", "echo pyenv".to_owned()),
        (
            ".cargo/bin/rustup",
            r#"cat "${RUSTUP_HOME:-$HOME/.rustup}/toolchains/stable/data""#.to_owned(),
        ),
    ];
    for (path, script) in tools {
        set_mode(
            &world.write(world.home.join(path), format!("#!/bin/sh\n{script}\n")),
            0o755,
        );
    }
    let files = [
        (".local/share/agent/1.0/data", "linked\n"),
        (".nvm/versions/node/v22.0.0/lib/data", "nvm\n"),
        (".rustup/toolchains/stable/data", "rustup\n"),
    ];
    let credentials = [
        ".cargo/credentials.toml",
        ".local/share/keyrings/login",
        ".npmrc",
        ".ssh/key",
    ];
    for (path, text) in files
        .into_iter()
        .chain(credentials.map(|path| (path, "credential")))
    {
        world.write(world.home.join(path), text);
    }
    world.on_host("cd && mkdir .local/bin && ln -s ../share/agent/1.0/agent .local/bin && ln -s rustup .cargo/bin/cargo").exits(0);
    // As root's home is.
    set_mode(&world.home, 0o700);

    let bins = [
        ".local/bin",
        ".nvm/versions/node/v22.0.0/bin",
        ".pyenv/shims",
        ".cargo/bin",
    ];
    let path = bins.map(|bin| format!("{home}/{bin}:")).concat() + PATH;
    let mut shell = Shell::start(world, world.fence("--net none", &["sh"]).env("PATH", path));
    assert_eq!(
        shell.ok("agent && node && snake && cargo"),
        "linked\nnvm\npyenv\nrustup"
    );
    for path in credentials {
        shell.fails(format!("cat {home}/{path}"));
    }
    for bin in bins {
        shell.fails(format!("touch {home}/{bin}/planted"));
    }
    shell.finish();
}

fn mounted_tools_expose_no_private_files(world: &World) {
    let home = world.home.display();
    let secrets = [
        "notes/diary",
        "dots/share/app/token",
        "kit/ssl/key.pem",
        "backup-2024.05/diary",
        "bin/conf/.env",
        "bin/.run",
    ];
    for path in secrets {
        set_mode(&world.write(world.home.join(path), "secret"), 0o755);
    }
    for path in [
        "old/.venv/bin/one",
        "dots/bin/two",
        "kit/bin/three",
        "backup-2024.05/four",
    ] {
        set_mode(
            &world.write(world.home.join(path), "#!/bin/sh\necho ran\n"),
            0o755,
        );
    }
    world
        .on_host("cd && ln -s dots .local && ln -s ../backup-2024.05/four bin")
        .exits(0);
    let plant = format!(
        "ln -s {home}/notes .venv/lib && ln -s {home}/notes tools && ln -s {home}/notes/diary .venv/bin"
    );
    world
        .on_host(&format!("cd ~/old && $RUN --net none -- sh -c '{plant}'"))
        .exits(0);

    let bins = ["old/.venv/bin", "old/tools", ".local/bin", "kit/bin", "bin"];
    let path = bins.map(|bin| format!("{home}/{bin}:")).concat() + PATH;
    let mut shell = Shell::start(world, world.fence("--net none", &["sh"]).env("PATH", path));
    assert_eq!(
        shell.ok("one && two && three && four"),
        "ran\nran\nran\nran"
    );
    for path in secrets {
        assert_lacks(&shell.ok(format!("cat {home}/{path} || true")), "secret");
    }
    shell.finish();
}

fn the_hosts_sockets_are_out_of_reach(world: &World) {
    let path = world.outside("agent.sock");
    let addresses = [
        SocketAddr::from_pathname(&path),
        SocketAddr::from_abstract_name("lab-bus"),
    ];
    let listeners = addresses.map(|address| world.lab.listen_unix(&address.unwrap()).unwrap());
    world.give(&path);
    let names = [path.to_str().unwrap(), "@lab-bus"];

    let mut shell = Shell::start(
        world,
        world
            .fence("--allow a.test", &["sh"])
            .env("SSH_AUTH_SOCK", &path),
    );
    assert_eq!(
        names.map(|name| shell.ok(format!("probe unix {name}"))),
        ["ENOENT", "ECONNREFUSED"]
    );
    assert_eq!(shell.ok("echo $SSH_AUTH_SOCK"), "");
    // The machine's real sockets are only looked for.
    assert_eq!(
        shell.ok("find /run /var/run/ /tmp /dev -type s 2>/dev/null; true"),
        ""
    );
    shell.fails("test -e /dev/vsock");
    for call in ["vsock", "tiocsti"] {
        assert_ne!(shell.ok(format!("syscalls {call}")), "ok", "{call}");
    }
    shell.finish();

    for (listener, name) in listeners.iter().zip(names) {
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err(), "{name} was reached");
        let twin = world.spawn(world.command("clients/probe").args(["unix", name]));
        let (mut connection, _) = wait_for("the host's own client", || listener.accept().ok());
        writeln!(connection, "reached").unwrap();
        assert_eq!(twin.wait().text(), "reached");
    }
}

fn a_command_started_by_root_does_not_run_as_root(world: &World) {
    set_mode(&world.workspace, 0o700);
    let mut shell = world.shell("--net none");
    let status = shell.process().read("status");
    for line in status.lines().filter(|line| {
        ["Uid:", "Gid:", "Groups:"]
            .iter()
            .any(|key| line.starts_with(key))
    }) {
        assert!(!line.split_whitespace().any(|id| id == "0"), "{line}");
    }
    shell.fails("test -r /etc/shadow");
    shell.fails("test -w /proc/sys/kernel/core_pattern");
    shell.ok("touch made");
    shell.finish();
    assert_eq!(world.workspace.join("made").metadata().unwrap().uid(), 0);
}

fn files_owned_by_root_stay_unreadable_on_any_file_system(world: &World) {
    world.write(world.outside("opt/public"), "public");
    set_mode(&world.write(world.outside("opt/private"), "private"), 0o600);
    // These mounts exist only on the lab's host. ramfs has no idmapped mounts.
    world
        .on_host("mount --bind ../opt /etc/opt && mkdir ../ram && mount -t ramfs none ../ram")
        .exits(0);
    let script = "cat /etc/opt/public; cat /etc/opt/private; test -w /proc/sys/kernel/core_pattern && echo writable; touch made";
    for (workspace, falls_back) in [(".", false), ("../ram", true)] {
        let run = world
            .run(
                &format!("-q --net none -w {workspace}"),
                &["sh", "-c", script],
            )
            .exits(0);
        assert_eq!(run.text(), "public", "in {workspace}");
        assert_eq!(
            run.stderr.contains("fence: "),
            falls_back,
            "in {workspace}: {}",
            run.stderr
        );
        world.on_host(&format!("test -O {workspace}/made")).exits(0);
    }
}

fn an_images_health_check_never_runs(world: &World) {
    let await_check =
        "for n in $(seq 600); do test -e /tmp/health-checked && exit; sleep 0.1; done; exit 1";
    docker(&[
        "run",
        "--rm",
        "--network",
        "none",
        Image::Busybox.tag(),
        "sh",
        "-c",
        await_check,
    ]);

    world.use_image(Image::Busybox);
    let mut shell = world.shell("--net none");
    assert_eq!(shell.ok("echo $FROM_IMAGE"), "yes");
    shell.fails("sleep 1; test -e /tmp/health-checked");
    let format = "{{json .Config.Healthcheck.Test}} {{json .State.Health}}";
    assert_eq!(
        docker(&["inspect", "--format", format, &shell.container()]),
        r#"["NONE"] null"#
    );
    shell.finish();
}

//! A run against an engine that fence reaches only through its API, with netd in a second container.

pub mod rig;

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use fence_bench::lab::HOST4;
use nix::sys::signal::Signal;

use self::rig::{Pair, Rig, pid_of};
use crate::harness::tmux::Tmux;
use crate::harness::*;
use crate::network::leaks::{self, FLUSHED, Frozen, KILLED, Trial};
use crate::sandbox::terminal::{PROMPT, Terminal};

variants!([docker_user]:
    the_policy_holds_and_the_live_commands_work,
    the_run_ends_with_fence_and_nothing_restarts_unfenced,
    no_known_way_leads_out,
    the_callers_machine_and_the_engines_host_stay_shut,
    the_engine_is_told_no_secret_and_the_workspace_is_guarded,
    files_that_the_engine_cannot_see_are_refused,
    a_second_spelling_of_a_hidden_path_is_refused,
    losing_the_engine_after_the_command_is_reported_as_a_failure,
    streams_signals_and_the_terminal_cross_the_api,
    a_detached_run_is_resumed_and_the_other_verbs_say_that_they_cannot,
);
variants!([docker_user, podman_user]: the_mode_can_be_forced_and_what_cannot_work_is_refused);
variants!([docker_root]: trace_published_ports_and_the_ssh_agent_cross_the_api);

fn the_policy_holds_and_the_live_commands_work(world: &World) {
    let rig = Rig::new(world);
    let fence = |words: &str| rig.on_host(&format!("$FENCE {words}"));
    let mut shell = rig.shell("--allow a.test --name far");
    let pair = Pair::of(&mut shell);
    shell.fetches("https://a.test");
    shell.cannot_fetch("https://b.test");
    shell.is_reset("a.test", ECHO);
    assert_eq!(world.names_asked(), ["a.test"]);
    assert_has(&shell.ok("fence why"), "b.test");

    assert_has(&fence("ps").exits(0).text(), "far");
    fence("why b.test").exits(1);
    fence("allow b.test").exits(0);
    fence("why b.test").exits(0);
    shell.fetches("https://b.test");
    fence("deny a.test").exits(0);
    shell.cannot_fetch("http://a.test");
    assert!(world.http.visits().is_empty() && world.echo.visits().is_empty());
    wait_until("the log", || fence("log").text().contains("b.test"));
    // Another sandbox has the same uid, in a PID namespace of its own.
    let nested = "unshare --map-current-user --pid --fork $FENCE allow c.test";
    assert_has(&rig.on_host(nested).exits(125).stderr, "gave no answer");

    let attach = fence(&format!("attach --allow a.test {}", pair.sandbox));
    assert_has(&attach.exits(77).stderr, "must share its kernel");

    assert_has(&fence("stop far").exits(0).text(), "stopped");
    let run = shell.fence.wait_with_input_open().exits(143);
    assert_has(&run.stderr, "with netd in a second container");
    run.assert_logged("verdict=deny name=b.test");
    run.assert_logged("kind=run reason=exit code=143");
    assert_has(&fence("log far").exits(0).text(), "b.test");
    pair.await_removal();
}

fn a_detached_run_is_resumed_and_the_other_verbs_say_that_they_cannot(world: &World) {
    world.write(
        "job",
        "echo up; read -r line; echo \"<$line $(stty size)>\"; exit 3",
    );
    let terminal = Tmux::open(world, 90, 20);
    terminal.enter("FENCE_NETD=sidecar $RUN --detach --net none -- sh job");
    assert_has(
        &terminal.wait_for("the run goes on"),
        "in a second container",
    );
    for verb in ["exec true", "publish 8000"] {
        let refused = world.on_host(&format!("$FENCE {verb}")).exits(2);
        assert_has(&refused.stderr, "does not work with a remote engine");
    }
    terminal.resize(100, 30);
    terminal.enter("$FENCE resume; echo \"<exit $?>\"");
    terminal.wait_for("up\n");
    terminal.enter("typed");
    assert_has(&terminal.wait_for("<exit 3>"), "<typed 30 100>");
    assert_has(&world.on_host("$FENCE output").text(), "<typed 30 100>");
    world.on_host("$FENCE wait").exits(3);
}

fn the_run_ends_with_fence_and_nothing_restarts_unfenced(world: &World) {
    let rig = Rig::new(world);
    let ways = ["fence", "netd", "restart sidecar", "restart sandbox"];
    for way in ways {
        let script = "echo started >>starts; exec sh";
        let mut fence = rig.fence("--allow a.test", &["sh", "-c", script]);
        let mut shell = Shell::start(world, &mut fence);
        shell.fetches("https://a.test");
        let (pair, command) = (Pair::of(&mut shell), shell.process());
        let netd = pid_of(&pair.sidecar).netd().unwrap();
        // fence may remove the container first, which fails the restart.
        let restart = |name: &str| {
            let mut engine = world.engine_command();
            engine.args(["restart", "-t", "0", name]).output().unwrap();
        };
        match way {
            "fence" => shell.fence.process().signal(Signal::SIGKILL),
            "netd" => netd.signal(Signal::SIGKILL),
            _ => {
                // So that only the containers decide what happens.
                let _frozen = Frozen::new(shell.fence.process());
                let is_sidecar = way == "restart sidecar";
                restart(if is_sidecar {
                    &pair.sidecar
                } else {
                    &pair.sandbox
                });
                wait_until("the sandbox to go", || {
                    !docker(&["ps", "--format", "<{{.Names}}>"])
                        .contains(&format!("<{}>", pair.sandbox))
                });
            }
        }
        wait_until(way, || command.has_ended() && netd.has_ended());
        let run = shell.fence.wait_with_input_open();
        match way {
            "fence" => {}
            "restart sandbox" => assert!(!run.status.success()),
            _ => assert_has(&run.exits(77).stderr, "the command was stopped"),
        }
        pair.await_removal();
    }
    let starts = fs::read_to_string(world.workspace.join("starts")).unwrap();
    assert_eq!(starts.lines().count(), ways.len());
}

fn no_known_way_leads_out(world: &World) {
    let (rig, trial) = (Rig::new(world), Trial::new(world));
    let mut fence = rig.fence(leaks::FLAGS, &["sh"]);
    leaks::leave_a_socket_open(&mut fence);
    let mut shell = Shell::start(world, &mut fence);
    trial.independent(|script| shell.ok(script));

    let pair = Pair::of(&mut shell);
    shell.ok(format!(
        "(for n in $(seq 2400); do test -e go && break; sleep 0.05; done; {} >saying; mv saying said) >/dev/null 2>&1 &",
        leaks::attempt(&[KILLED])
    ));
    // Any of these would end the command before it could try anything.
    let sidecar = pid_of(&pair.sidecar);
    let frozen = [shell.fence.process(), sidecar, pid_of(&pair.sandbox)].map(Frozen::new);
    let netd = sidecar.netd().unwrap();
    netd.signal(Signal::SIGKILL);
    wait_until("netd to end", || netd.has_ended());
    world.write("go", "");
    wait_until("the probe to end", || world.has("said"));
    drop(frozen);
    shell.fence.wait_with_input_open().exits(77);
    let said = fs::read_to_string(world.workspace.join("said")).unwrap();
    trial.check(&[KILLED], &said);

    let mut shell = rig.shell(leaks::FLAGS);
    trial.listed_name_works(|script| shell.ok(script));
    shell.nft("flush ruleset");
    trial.one(FLUSHED, |script| shell.ok(script));
    shell.finish();
}

fn the_callers_machine_and_the_engines_host_stay_shut(world: &World) {
    let rig = Rig::new(world);
    // The usual gateway is also the caller's machine.
    world.as_root(&format!(
        "nsenter -t {} -n ip route add 10.77.0.0/16 via 10.99.9.1 dev lab0 onlink",
        rig.holder.process().0
    ));
    let mut shell = rig.shell("--allow a.test --allow-private");
    for (name, address, answer) in [
        ("caller.a.test", HOST4.into(), ""),
        ("gateway.a.test", ip("10.99.9.1"), ""),
        ("private.a.test", ip("10.20.0.1"), "10.20.0.1"),
    ] {
        world.lab.resolver().point(name, &[address]);
        assert_eq!(shell.dig(format!("+short {name}")), answer);
    }
    let run = shell.finish();
    run.assert_logged("verdict=deny name=caller.a.test reason=guarded-address");
    run.assert_logged("verdict=deny name=gateway.a.test reason=guarded-address");
}

fn the_engine_is_told_no_secret_and_the_workspace_is_guarded(world: &World) {
    let rig = Rig::new(world);
    world.on_host("git init -q .").exits(0);
    world.write(".env", "in-the-file");
    world.write("Agentfile", "redact: [.env]\n");
    let mut fence = rig.fence(
        "--allow a.test --env TOKEN --secret KEY@a.test --ca-cert ca.pem --trust",
        &["sh"],
    );
    fence.env("KEY", "only-for-netd-to-know");
    let mut shell = Shell::start(world, fence.env("TOKEN", "in-the-variable"));
    let pair = Pair::of(&mut shell);
    assert_eq!(shell.ok("echo $TOKEN"), "in-the-variable");
    assert_eq!(shell.ok("echo $KEY"), "fence-KEY-placeholder");
    shell.ok("curl -fsS -H \"Authorization: Bearer $KEY\" https://a.test");
    let sent = world.https.requests().pop().unwrap();
    assert_eq!(
        sent.header("authorization"),
        Some("Bearer only-for-netd-to-know")
    );
    let told = docker(&["inspect", &pair.sandbox, &pair.sidecar]);
    for secret in ["in-the-variable", "only-for-netd", "TOKEN", "a.test"] {
        assert_lacks(&told, secret);
    }
    let sidecar = pid_of(&pair.sidecar);
    for process in [sidecar, sidecar.netd().unwrap(), shell.process()] {
        let status = process.read("status");
        assert_has(&status, "CapBnd:\t0000000000000000");
        assert_has(&status, "NoNewPrivs:\t1");
    }
    assert_eq!(shell.ok("ls /sys/class/net"), "lo");
    assert_eq!(shell.ok("find /.fence /.fence-* /run/fence -type s"), "");

    assert_eq!(shell.ok("cat .env"), "");
    shell.fails("touch .git/hooks/pre-commit");
    shell.fails("touch /run/fence/status");
    shell.ok("touch .git/made ~/made");
    let owner = |path| fs::metadata(world.workspace.join(path)).unwrap().uid();
    assert_eq!(owner(".git/made"), owner("."));
    shell.ok("echo 'network: {allow: [b.test]}' >>Agentfile");
    assert_has(&shell.finish().stderr, "Agentfile has changed");
    assert_has(&rig.run("", &["true"]).exits(78).stderr, "trust");
}

fn files_that_the_engine_cannot_see_are_refused(world: &World) {
    let rig = Rig::new(world);
    // The engine has another directory at the first path, and nothing at the second.
    let (twin, absent) = (world.outside("twin"), world.outside("twin/absent"));
    world.write(twin.join("file"), "the engine's");
    rig.hide(&twin);
    world.as_root(&format!(
        "mkdir -m 777 {} && touch -d @0 {}",
        absent.display(),
        twin.display()
    ));
    for flags in [
        format!("--no-cwd --mount {}:/mnt:ro", twin.display()),
        format!("-w {}", twin.display()),
        format!("-w {}", absent.display()),
    ] {
        let run = rig.run(&format!("--net none {flags}"), &["echo", "ran"]);
        assert_eq!(run.text(), "");
        assert_has(&run.exits(77).stderr, "the remote engine cannot mount");
    }
    let left = rig.on_host(&format!("find {} -type f", twin.display()));
    assert_eq!(left.exits(0).text(), "");

    world.write("Agentfile", "container:\n  readonly_root: true\n");
    let script = "touch ~/made && id -un && curl -sS https://a.test";
    for config in ["--no-config", "--trust"] {
        let flags = format!("--no-cwd --allow a.test --ca-cert ca.pem {config}");
        let run = rig.run(&flags, &["sh", "-c", script]).exits(0);
        assert_eq!(run.text(), "agent\nhello from a.test");
        assert_has(&run.stderr, "cannot mount your saved home directory");
    }
}

fn a_second_spelling_of_a_hidden_path_is_refused(world: &World) {
    let rig = Rig::new(world);
    world.write("Agentfile", "redact: [keys/token, '.*', 'fence-*']\n");
    world.write("keys/token", "secret");
    world.write("own/fence/left", "");
    let run = |script: &str| rig.on_host(&format!("{script} $RUN --net none --trust -- echo ran"));
    let with_redact = || rig.run("--net none --trust", &["echo", "ran"]);
    let with_state = || run("XDG_STATE_HOME=$PWD/own");
    assert_eq!(with_redact().exits(0).text(), "ran");
    assert_eq!(with_state().exits(0).text(), "ran");
    // As a dotfile manager leaves it.
    world.write("точки/allow", "");
    let config = world.outside("linked");
    world.write(config.join("fence/left"), "");
    symlink(
        world.workspace.join("точки/allow"),
        config.join("fence/allow"),
    )
    .unwrap();
    let with_link = || run(&format!("XDG_CONFIG_HOME={}", config.display()));
    assert_eq!(with_link().exits(0).text(), "ran");

    // A bind mount gives a directory a second name, as a file system that ignores case does.
    let dir = world.workspace.display();
    world.as_root(&format!(
        "cd {dir} && mkdir KEYS OWN ТОЧКИ && mount --bind keys KEYS && mount --bind own OWN && mount --bind точки ТОЧКИ"
    ));
    assert_has(&with_redact().exits(77).stderr, "a redacted file could");
    assert_has(&with_state().exits(77).stderr, "fence's own");
    assert_has(
        &with_link().exits(77).stderr,
        "точки/allow could be reached",
    );

    // The link and the mount disagree, so no guard would be set.
    fs::remove_file(config.join("fence/allow")).unwrap();
    symlink(
        world.workspace.join("ТОЧКИ/allow"),
        config.join("fence/allow"),
    )
    .unwrap();
    let mounted = |mode: &str| {
        let flags = format!("--net none --no-config --no-cwd --mount точки:/mnt/dots{mode}");
        let config = config.display();
        rig.on_host(&format!(
            "XDG_CONFIG_HOME={config} $RUN {flags} -- echo ran"
        ))
    };
    assert_has(
        &mounted("").exits(77).stderr,
        "ТОЧКИ/allow could be reached",
    );
    assert_eq!(mounted(":ro").exits(0).text(), "ran");

    let flags = "--net none --no-config --no-cwd --mount .:/mnt/all --mount keys:/mnt/all/keys:ro";
    let run = rig.run(flags, &["echo", "ran"]).exits(0);
    assert_has(&run.stderr, "keys may be writable under another spelling");
}

fn losing_the_engine_after_the_command_is_reported_as_a_failure(world: &World) {
    let rig = Rig::new(world);
    let mut shell = rig.shell("--allow a.test --fail-on-deny");
    shell.cannot_fetch("https://b.test");
    let (pair, command) = (Pair::of(&mut shell), shell.process());
    // fence then waits for a summary that never comes.
    let sidecar = pid_of(&pair.sidecar);
    sidecar.netd().unwrap().signal(Signal::SIGSTOP);
    command.signal(Signal::SIGKILL);
    wait_until("the sandbox to go", || {
        !docker(&["ps", "-a", "--format", "<{{.Names}}>"]).contains(&format!("<{}>", pair.sandbox))
    });
    sidecar.signal(Signal::SIGKILL);
    let run = shell.fence.wait_with_input_open().exits(125);
    assert_has(&run.stderr, "may be incomplete");
}

fn streams_signals_and_the_terminal_cross_the_api(world: &World) {
    let rig = Rig::new(world);
    let bytes = noise(2 << 20);
    world.write("noise", &bytes);
    let script = "cat noise | $RUN -q --net none -- sh -c 'cat; echo said >/dev/stderr; exit 9'";
    let run = rig.on_host(script).exits(9);
    assert!(run.stdout == bytes);
    assert_has(&run.stderr, "said\n");
    let run = rig.on_host("($RUN -q --net none -- yes; echo \"<$?>\" >&2) | head -n 1");
    assert_has(&run.stderr, "<141>");

    let terminal = Terminal::with(world, rig.lead(world.host_shell()));
    terminal.resize(100, 30);
    terminal.screen.take_until(PROMPT);
    let before = terminal.modes();
    terminal.enter("$RUN --allow a.test -- clients/terminal\n", "<terminals 3>");
    terminal.screen.take_until("<size 100x30>");
    terminal.resize(120, 40);
    terminal.screen.take_until("<size 120x40>");
    terminal.enter("\x03", "<interrupted>");
    terminal.enter("\x1a", PROMPT);
    assert_eq!(terminal.modes(), before);
    terminal.resize(90, 20);
    terminal.enter("fg\n", "<size 90x20>");
    terminal.enter("seq 30000\n\x04", "\n30000\r\n");
    terminal.screen.take_until(PROMPT);
    terminal.enter("echo \"<code $?>\"\n", "<code 5>");
    assert_eq!(terminal.modes(), before);
}

fn trace_published_ports_and_the_ssh_agent_cross_the_api(world: &World) {
    ["ssh-agent", "ssh-add", "ssh-keygen"]
        .into_iter()
        .for_each(need_program);
    let rig = Rig::new(world);
    let trace = format!(
        "$FENCE trace --image {} -o rules -- clients/fetch https://b.test >/dev/null && cat rules",
        Image::Clients.tag()
    );
    assert_has(&rig.on_host(&trace).exits(0).text(), "b.test");

    // It asks for the agent's keys, and gives the answer to whoever connects.
    let server = "import os, socket
agent = socket.socket(socket.AF_UNIX)
agent.connect(os.environ['SSH_AUTH_SOCK'])
agent.send(b'\\0\\0\\0\\1\\x0b')
listener = socket.create_server(('127.0.0.1', 3000))
print('<listening>', flush=True)
listener.accept()[0].send(agent.recv(4096))";
    world.write("server.py", server);
    let script = "ssh-keygen -q -t ed25519 -N '' -C the-key -f ../key && \
                  ssh-agent sh -c 'ssh-add ../key && $RUN --net none --ssh-agent --publish 8080:3000 -- python3 server.py'";
    let running = world.spawn(rig.lead(world.host_shell()).args(["-c", script]));
    running.stdout.take_until("<listening>");
    let answer = world.on_host("curl -sS telnet://127.0.0.1:8080").exits(0);
    assert!(holds(&answer.stdout, "the-key"));
    running.wait().exits(0);
}

fn the_mode_can_be_forced_and_what_cannot_work_is_refused(world: &World) {
    world.use_image(Image::Busybox);
    let run = |flags: &str, script: &str, variables: &[(&str, &str)]| {
        let mut fence = world.fence(flags, &["sh", "-c", script]);
        fence.env("FENCE_NETD", "sidecar");
        fence.env("FENCE_SIDECAR_NETWORK", "none");
        world.spawn(fence.envs(variables.iter().copied())).wait()
    };
    let refused = |flags, variables: &[_], code, words| {
        let run = run(flags, "echo ran", variables).exits(code);
        assert_has(&run.stderr, words);
        assert_eq!(run.text(), "");
    };
    refused(
        "--allow localhost:3000",
        &[],
        77,
        "localhost:3000 is on this machine's loopback",
    );
    refused(
        "--allow a.test --proxy http://127.0.0.1:3128",
        &[],
        77,
        "the proxy",
    );
    refused(
        "--net none",
        &[("FENCE_NETD", "yes")],
        78,
        "auto, sidecar or local",
    );
    refused(
        "--net none",
        &["DOCKER_HOST", "CONTAINER_HOST"].map(|name| (name, "tcp://a.test:2375")),
        77,
        "make a tunnel",
    );

    // Here the engine sees the state directory, as Docker Desktop does.
    let first = rig::first_alone(world, || run("--net full", "echo kept >~/file", &[])).exits(0);
    assert_has(&first.stderr, "with netd in a second container");
    assert_has(&first.stderr, "--net full can open them");
    assert_eq!(run("--net none", "cat ~/file", &[]).exits(0).text(), "kept");
    refused(
        "--net none",
        &[("FENCE_SIDECAR_NETWORK", "fence-absent")],
        77,
        "fence-absent",
    );
    // The sidecar is up by then, and netd is waiting for a sandbox.
    let profile = r#"{"defaultAction": "SCMP_ACT_NONSENSE"}"#;
    world.write("profile.json", profile);
    world.write("Agentfile", "container:\n  seccomp_profile: profile.json\n");
    refused("--net none --trust", &[], 77, "cannot start the container");
}

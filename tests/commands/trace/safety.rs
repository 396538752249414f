//! A trace opens the public internet, and nothing else.

use std::fs::File;
use std::io::Write;

use super::*;

variants!(deny_rules_and_the_private_guard_hold_in_a_trace);
variants!([native_user]:
    a_trace_asks_before_a_project_hands_it_anything,
    write_trusts_only_its_own_change,
    a_traced_command_cannot_aim_the_result_at_another_file,
    hostile_names_are_escaped_in_a_trace,
    a_damaged_or_forged_log_is_not_relied_on,
);

fn deny_rules_and_the_private_guard_hold_in_a_trace(world: &World) {
    world
        .lab
        .resolver()
        .point("inside.test", &[ip("10.20.0.5")]);
    let script =
        "for url in https://b.test http://inside.test http://10.20.0.5 http://198.51.100.66 \
                      '--resolve b.test:443:203.0.113.10 https://b.test'; do
                      if fetch $url; then exit 1; fi
                  done
                  fetch https://a.test";
    let traced = trace(world, "-o found --deny b.test,198.51.100.66", script).exits(0);
    assert_eq!(world.hosts_served(), ["a.test"]);
    assert_eq!(world.addresses_dialled(), [SHARED]);
    assert!(!world.names_asked().contains(&"b.test".to_owned()));
    traced.assert_logged("verdict=deny name=inside.test reason=private-address");
    assert_eq!(rules(world, "found"), ["https://a.test"]);
    let found = text(world, "found");
    assert_has(&found, "\n# https://inside.test ");
    assert_has(&found, "\n# 10.20.0.5:80 ");
    assert_lacks(&found, "b.test");

    trace(
        world,
        "-o found --allow inside.test",
        "fetch http://inside.test",
    )
    .exits(0);
    assert_eq!(rules(world, "found"), ["http://inside.test"]);
}

fn a_trace_asks_before_a_project_hands_it_anything(world: &World) {
    world.write(world.outside("data/file"), "");
    world.write("vars", "A=b\n");
    for (agentfile, shown) in [
        ("agent: {env_passthrough: [TERM]}", "pass the variable TERM"),
        (
            "agent: {env_passthrough: ['TE*']}",
            "pass the variables TE*",
        ),
        ("env_files: [vars]", "set the variables in "),
        ("mounts: [{source: ../data, target: /data}]", " at /data"),
        ("workspace: {path: ../data}", "workspace /"),
    ] {
        world.write("Agentfile", agentfile);
        // Trust given for a contained run is not enough.
        fence(world, "trust").exits(0);
        let asked = trace(world, "", "echo ran").exits(78);
        assert_has(&asked.stderr, "with the internet open");
        assert_has(&asked.stderr, shown);
        assert_eq!(asked.text(), "");
        assert_eq!(trace(world, "--trust", "echo ran").exits(0).text(), "ran");
    }
    trace(world, "--no-config --env TERM", "true").exits(0);

    world.write("Agentfile", "agent: {env_passthrough: [TERM]}");
    fence(world, "trust").exits(0);
    for (answer, code) in [("n", 78), ("y", 0)] {
        assert!(!world.has("ran"));
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut keys = File::from(terminal.master);
        let screen = process::Collector::start(keys.try_clone().unwrap());
        let mut command = trace_command(world, "", "touch ran");
        // SAFETY: the closure makes one system call, which takes no pointer.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
                let fd = std::os::fd::AsRawFd::as_raw_fd(&terminal.slave);
                Ok(nix::errno::Errno::result(libc::ioctl(fd, libc::TIOCSCTTY, 0)).map(drop)?)
            })
        };
        let running = world.spawn(&mut command);
        assert_has(&screen.take_until("[y/N] "), "pass the variable TERM");
        writeln!(keys, "{answer}").unwrap();
        running.wait().exits(code);
    }
    assert!(world.has("ran"));
}

fn write_trusts_only_its_own_change(world: &World) {
    world.write(".fence/allow", "a.test\n");
    let script = "fetch http://198.51.100.66; echo slipped.test >>.fence/allow";
    trace(world, "--write", script).exits(0);
    let wanted = ["a.test", "slipped.test", "198.51.100.66:80"];
    assert_eq!(rules(world, ".fence/allow"), wanted);
    let asked = run(world, "", "true").exits(78).stderr;
    assert_has(&asked, "+ allow slipped.test");
    assert_lacks(&asked, "198.51.100.66");
}

fn a_traced_command_cannot_aim_the_result_at_another_file(world: &World) {
    let victim = world.write(world.outside("victim/allow"), "# mine\n");
    let plant =
        |link: &str, to: &Path| format!("fetch https://a.test; ln -s {} {link}", to.display());
    trace(world, "-o found", &plant("found", &victim)).exits(0);
    assert_eq!(rules(world, "found"), ["https://a.test"]);
    for (link, to) in [
        ("Agentfile", &*victim),
        (".fence", victim.parent().unwrap()),
    ] {
        let failed = trace(world, "--write", &plant(link, to)).exits(78).stderr;
        assert_has(&failed, "symbolic link");
        assert_has(&failed, "add by hand: https://a.test");
        std::fs::rename(world.workspace.join(link), world.workspace.join("link")).unwrap();
    }
    let refused = trace(world, "-o link/allow", "true").exits(78).stderr;
    assert_has(&refused, "a link that a sandbox can change");
    assert_eq!(text(world, victim), "# mine\n");
}

fn hostile_names_are_escaped_in_a_trace(world: &World) {
    world.write(
        "hostile.py",
        r#"import socket
open("/proc/self/comm", "wb").write(b"\x1b[2J\nb.test\r\xc2\x85")
with socket.create_connection(("a.test", 80)) as server:
    server.sendall(b"GET / HTTP/1.1\r\nHost: x,\x1b[2J b.test\r\n\r\n")
    server.recv(1)
"#,
    );
    world.write("Agentfile", "network:\n  allow:\n    - z.test\n");
    let script = r"python3 hostile.py; dig 'x\010b.test\032\027[2J.a.test' >/dev/null";
    let traced = trace(world, "-o found --write", script).exits(0);
    for output in [
        &traced.stderr,
        &text(world, "found"),
        &text(world, "Agentfile"),
    ] {
        assert_has(output, "[2J");
        assert!(
            !output.contains(|c: char| c.is_control() && c != '\n'),
            "{output:?}"
        );
    }
    assert!(
        traced
            .stderr
            .lines()
            .all(|line| line.starts_with("fence: "))
    );
    assert_eq!(rules(world, "found"), ["tcp://a.test:80"]);
    assert_lacks(
        &fence(world, "run --print-policy").exits(0).text(),
        "b.test",
    );
}

fn a_damaged_or_forged_log_is_not_relied_on(world: &World) {
    world.write(".fence/allow", "a.test\n");
    let log = trace(world, "", "fetch https://b.test").exits(0).log;
    world.write("log", &log);
    let refused = fence(world, "trace --from ./log --write").exits(78).stderr;
    assert_has(&refused, "a sandbox could have written");
    fence(world, "trace --from ./log --check --allow b.test").exits(0);

    world.write("log", &log[..log.len() - 10]);
    let torn = fence(world, "trace --from ./log --check --allow b.test").exits(79);
    assert_has(&torn.stderr, "it stops before the run's end");
    assert_has(
        &fence(world, "trace --from ./ca.pem").exits(78).stderr,
        "no events",
    );
    assert_eq!(text(world, ".fence/allow"), "a.test\n");
}

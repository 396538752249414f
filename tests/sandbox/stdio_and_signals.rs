//! Pipes, exit codes and signals: fence stays out of the command's way.

use nix::sys::signal::Signal;

use crate::harness::talk::Step::Send;
use crate::harness::*;

variants!(
    pipes_carry_exact_bytes,
    a_closed_stdout_ends_the_command,
    the_streams_can_be_opened_by_name,
    escapes_in_a_name_are_shown_as_text,
    the_exit_code_is_the_commands,
    a_command_that_cannot_start_exits_126_or_127,
    signals_reach_the_command,
    the_run_ends_with_the_command,
);

fn pipes_carry_exact_bytes(world: &World) {
    let data = noise(5_000_000);
    world.write("data", &data);
    let run = world.on_host("cat data | $RUN -q --net none -- sh -c 'cat; printf \"%s|\" \"$@\" >&2' - '' 'a b' --allow");
    let run = run.exits(0);
    assert!(run.stdout == data, "{} bytes came back", run.stdout.len());
    assert_eq!(run.stderr, "|a b|--allow|");
}

fn a_closed_stdout_ends_the_command(world: &World) {
    let run =
        world.on_host("{ $RUN -q --net none -- yes; echo $? >status; } | head -n 2; cat status");
    assert_eq!(run.text(), "y\ny\n141", "{}", run.stderr);
    assert_eq!(run.stderr, "");
}

fn the_streams_can_be_opened_by_name(world: &World) {
    let script = "cat /dev/stdin >/dev/stdout; echo two >/dev/stderr";
    let run = world.on_host(&format!(
        "echo one | $RUN -q --net none -- sh -c '{script}' 2>&1 | sort"
    ));
    assert_eq!(run.text(), "one\ntwo");
}

fn escapes_in_a_name_are_shown_as_text(world: &World) {
    let mut shell = world.shell("--allow a.test");
    shell.dig(r"'\027[2Jdns\007\155.b.test' >/dev/null");
    shell.talk(
        "a.test",
        443,
        &[Send(&hello::naming("\x1b[2Jtls\r\n.b.test"))],
    );
    let page = shell.talk(
        "a.test",
        80,
        &[Send(
            "GET / HTTP/1.1\r\nHost: \u{9b}2Jweb.b.test\r\n\r\n".as_bytes(),
        )],
    );
    let run = shell.finish();

    for shown in ["2Jdns", "2Jtls", "2Jweb"] {
        assert_has(&run.stderr.to_lowercase(), &shown.to_lowercase());
    }
    // Events are checked as `jq -r` would print them.
    let fields = run
        .events
        .iter()
        .flat_map(|event| event.as_object().unwrap().values());
    let page = String::from_utf8_lossy(&page);
    for text in fields
        .filter_map(|value| value.as_str())
        .chain(run.stderr.lines())
        .chain(page.lines())
    {
        assert!(!text.contains(char::is_control), "{text:?}");
    }
    assert!(
        run.stderr.lines().all(|line| line.starts_with("fence: ")),
        "{}",
        run.stderr
    );
    assert!(world.addresses_dialled().is_empty());
}

fn the_exit_code_is_the_commands(world: &World) {
    for (script, code) in [
        ("exit 3", 3),
        ("kill -KILL $$", 137),
        ("kill -TERM $$", 143),
    ] {
        world.run("--net none", &["sh", "-c", script]).exits(code);
    }
}

fn a_command_that_cannot_start_exits_126_or_127(world: &World) {
    for (program, code) in [("no-such-program", 127), ("./ca.pem", 126)] {
        let run = world.run("-q --net none", &[program]).exits(code);
        assert!(
            run.stderr.starts_with("fence: ") && run.stdout.is_empty(),
            "{}",
            run.stderr
        );
        assert_has(&run.stderr, program);
    }
}

fn signals_reach_the_command(world: &World) {
    let script = r#"for name in HUP INT QUIT USR1; do trap "echo got SIG$name" $name; done
                    echo ready; for n in $(seq 2400); do sleep 0.05; done"#;
    let fence = world.spawn(&mut world.fence("--net none", &["sh", "-c", script]));
    fence.stdout.take_until("ready");
    for signal in [
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGUSR1,
    ] {
        fence.process().signal(signal);
        fence.stdout.take_until(&format!("got {signal}"));
    }
    fence.process().signal(Signal::SIGTERM);
    assert_lacks(&fence.wait().exits(143).text(), "got");
}

fn the_run_ends_with_the_command(world: &World) {
    let mut shell = world.shell("--allow a.test");
    shell.ok("sleep 600 &");
    let command = shell.process();
    let left_behind = [
        command.children(),
        vec![shell.fence.process().netd().unwrap()],
    ]
    .concat();
    let container = (world.variant.backend != Backend::Native).then(|| shell.container());
    shell.fence.send("exit 4\n");
    shell.fence.wait_with_input_open().exits(4);

    assert_eq!(left_behind.len(), 2);
    wait_until("the rest to end", || {
        left_behind.iter().all(|process| process.has_ended())
    });
    if let Some(id) = container {
        wait_until("the container to go", || {
            world
                .engine(&["ps", "-aq", "--filter", &format!("id={id}")])
                .is_empty()
        });
    }
}

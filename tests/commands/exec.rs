//! `fence exec`. The promises' own tests also run inside one, as the variants `*_exec`.

use nix::sys::signal::Signal;

use super::detach::{UNTIL_GO, detach};
use crate::harness::tmux::Tmux;
use crate::harness::*;

variants!(an_exec_has_what_the_first_command_has_and_streams_of_its_own);
variants!([native_user, docker_user]: each_exec_has_a_terminal_with_job_control);
variants!([native_user]: many_execs_run_at_once_and_end_with_their_client_or_the_run, an_exec_counts_against_the_limits);

const SELF: &str = "env | grep -v '^_=' | sort; pwd; umask; id; for ns in /proc/self/ns/*; do readlink $ns; done; cat /proc/self/limits /proc/self/cgroup; \
    grep -E '^(Cap|NoNew|Seccomp|Sig[BI])' /proc/self/status; ls /proc/self/fd";

fn an_exec_has_what_the_first_command_has_and_streams_of_its_own(world: &World) {
    world.write("self", SELF);
    let mut fence = world.fence("--secret KEY@a.test --ca-cert ca.pem --env SET=1", &["sh"]);
    let mut first = Shell::start(world, fence.env("KEY", "the-real-value"));
    let own = first.ok("PATH=${PATH#*:} sh self");
    let other = world
        .on_host("KEY=leaked TZ=other $FENCE exec sh self")
        .exits(0);
    assert_eq!(other.text(), own);
    assert_lacks(&own, "the-real-value");

    let script = r#"cat; echo err >/dev/stderr; curl -sSo /dev/null -H "Authorization: Bearer $KEY" https://a.test; exit 7"#;
    world.write("job", script);
    let job = world.on_host("echo in | $FENCE exec -- sh job").exits(7);
    assert_eq!((&*job.text(), &*job.stderr), ("in", "err\n"));
    assert_eq!(
        world.https.requests()[0].header("authorization"),
        Some("Bearer the-real-value")
    );
    let refused = world
        .on_host("$FENCE exec clients/fetch https://b.test")
        .exits(6);
    assert_has(&refused.stderr, "fence: refused b.test");
    assert_has(
        &world.on_host("$FENCE exec missing").exits(127).stderr,
        "not found",
    );
    world.on_host("echo 'exit 5' | $FENCE exec").exits(5);
    assert_eq!(first.finish().text(), "");
}

fn each_exec_has_a_terminal_with_job_control(world: &World) {
    let id = detach(world, "--net none", UNTIL_GO);
    let terminals = [(90, 20), (70, 30)].map(|(columns, rows)| Tmux::open(world, columns, rows));
    for (terminal, size) in terminals.iter().zip(["20 90", "30 70"]) {
        terminal.enter("$FENCE exec -- sh -c 'PS1=\"<in\"side\\> exec sh'; echo \"<exit $?>\"");
        terminal.wait_for("<inside>");
        terminal.enter("echo \"<$(stty size) ${TERM%dumb}>\"");
        terminal.wait_for(&format!(
            "<{size} {}>",
            terminal.state("#{default-terminal}")
        ));
    }
    let [first, second] = terminals;
    first.resize(100, 25);
    first.enter("until [ \"$(stty size)\" = '25 100' ]; do sleep 0.05; done; sh -c 'echo \"<as\"leep; exec sleep 100'");
    first.wait_for("<asleep");
    first.press("C-z");
    first.wait_for("Stopped");
    first.enter("kill -9 %1; exec sh -c 'exit 4'");
    first.wait_for("<exit 4>");

    world.write("go", "");
    second.wait_for("<exit 125>");
    world.on_host(&format!("$FENCE wait {id}")).exits(0);
}

fn many_execs_run_at_once_and_end_with_their_client_or_the_run(world: &World) {
    detach(world, "--net none --name run", "sleep 100");
    let start = |script: &str| {
        let mut command = world.command(world.binary());
        let exec = world.spawn(command.args(["exec", "--run", "run", "sh", "-c", script]));
        exec.stdout.take_until("up\n");
        exec
    };
    let all =
        Vec::from_iter((0..20).map(|code| start(&format!("echo up; read -r _; exit {code}"))));
    for (code, exec) in all.into_iter().enumerate().rev() {
        exec.wait().exits(code as i32);
    }

    let waits = "echo up; while sleep 0.05; do :; done";
    let termed = start(&format!("trap 'exit 9' TERM; {waits}"));
    termed.process().signal(Signal::SIGTERM);
    termed.wait().exits(9);
    let killed = start(&format!(
        "exec 2>/dev/null; trap 'touch hung-up; exit' HUP; {waits}"
    ));
    killed.process().signal(Signal::SIGKILL);
    wait_until("the hangup", || world.has("hung-up"));

    start("kill -STOP $PPID; echo up; exit 3").wait().exits(3);
    assert_has(
        &world.on_host("$FENCE exec run").exits(127).stderr,
        "write --run",
    );

    let last = start(waits);
    world.on_host("$FENCE stop run").exits(0);
    assert_has(&last.wait().exits(125).stderr, "ended");
    assert_has(
        &world.on_host("$FENCE exec true").exits(2).stderr,
        "has ended",
    );
}

fn an_exec_counts_against_the_limits(world: &World) {
    let fill = "import os, time\ntry:\n    while os.fork(): pass\n    time.sleep(100)\nexcept OSError:\n    open('full', 'w'); time.sleep(100)";
    world
        .run("--detach --net none --pids 20", &["python3", "-c", fill])
        .exits(0);
    wait_until("the limit", || world.has("full"));
    assert_has(
        &world.on_host("$FENCE exec true").exits(125).stderr,
        "--pids",
    );
}

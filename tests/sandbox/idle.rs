//! A run in which nothing happens sleeps, and still does its work when something does.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use fence_bench::processes::family;

use crate::commands::report::run_dir;
use crate::commands::runs::verb;
use crate::harness::*;

variants!([native_user, native_detached]: an_idle_run_sleeps_and_wakes_for_bytes_and_files);
variants!([native_user]: runs_that_have_ended_hold_no_inotify_instance);

/// Opens a connection, and sends 1,000 bytes on it for each line that comes through `go`.
const SENDER: &str = "import os, socket
server, lines = socket.create_connection((\"a.test\", 7000)), open(\"go\", \"r+b\", 0)
os.fork() and os._exit(0); os.close(1); os.close(2)
for line in lines: server.sendall(bytes(1000))";

/// A busy machine can only lower the count, so this depends on no speed.
fn wait_until_asleep(shell: &Shell) {
    let wake_ups = || -> u64 {
        let all = family(shell.supervisor().0, Some("sh")).unwrap();
        all.iter().map(|it| it.wake_ups().unwrap()).sum()
    };
    wait_until("under one wake-up a second", || {
        let before = wake_ups();
        sleep(Duration::from_secs(3));
        wake_ups().abs_diff(before) < 3
    });
}

fn an_idle_run_sleeps_and_wakes_for_bytes_and_files(world: &World) {
    world.write(".fence/allow", "!b.test\n");
    let mut shell = world.shell("--allow tcp://a.test:7000 --name idle");
    shell.ok(format!("mkfifo go && python3 -c '{SENDER}'"));
    wait_until_asleep(&shell);

    // These bytes make no event, and nobody asks for a report.
    shell.ok("echo >go");
    wait_until("the totals to be saved", || {
        let saved = fs::read_to_string(run_dir(world).join("totals.json"));
        saved.is_ok_and(|it| it.contains("\"sent\":1000"))
    });
    wait_until_asleep(&shell);

    shell.ok("rm .fence/allow && echo true >.envrc");
    wait_until("both warnings", || {
        let log = verb(world, "log idle").text();
        log.contains(".fence/allow has changed") && log.contains(".envrc")
    });
    shell.finish();
}

/// fence leaves the last close to the kernel. A run that redacts is refused if it can have no instance.
fn runs_that_have_ended_hold_no_inotify_instance(world: &World) {
    world.write("Agentfile", "redact: [key]\n");
    world.write("key", "secret");
    world.write(
        "runs",
        "for run in 1 2 3 4 5 6; do
            tries=0
            until $RUN --net none -- true; do test $((tries += 1)) -lt 50 || exit; sleep 0.1; done
        done",
    );
    let limited = |most: u32| {
        world.on_host(&format!(
            "export RUN; unshare -Ur sh -c 'echo {most} >/proc/sys/user/max_inotify_instances
            exec unshare -U --map-user 1234 --map-group 1234 sh {}'",
            if most == 0 {
                "-c \"$RUN --net none -- true\""
            } else {
                "runs"
            }
        ))
    };
    limited(2).exits(0);
    assert_has(&limited(0).stderr, "inotify");
}

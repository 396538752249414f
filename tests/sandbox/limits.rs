//! Each resource limit, tested by running into it with a small load.

use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use crate::harness::process::Process;
use crate::harness::{World, assert_has, assert_lacks, vm, wait_until};

variants!(
    exceeding_the_memory_limit_kills_and_is_reported,
    processor_time_is_throttled,
    forks_past_the_limit_fail,
    shared_memory_is_bounded,
    a_timeout_ends_the_command,
);
variants!([native_user]: a_command_that_ignores_the_timeout_is_killed, the_process_limit_counts_only_the_sandbox);
variants!([native_root]: a_cgroup_is_below_the_callers_and_cleared_after_a_kill, the_process_limit_applies_to_a_command_that_keeps_uid_0);

/// Whether the dry run promises the cap. If not, the run must refuse to start, with a cure.
fn is_enforced(world: &World, flag: &str) -> bool {
    let name = flag[2..].split(' ').next().unwrap();
    let dry = world.run(&format!("--net none --dry-run {flag}"), &["true"]);
    let dry = dry.exits(0).text();
    let line = dry.lines().find(|line| line.starts_with(name)).unwrap();
    if line.contains("not enforced") {
        assert!(!vm::is_guest(), "a stock machine has every cap: {dry}");
        assert!(
            world.on_host("id -u").text() != "0",
            "root can have every cap: {dry}"
        );
        let refused = world.run(&format!("--net none {flag}"), &["touch", "ran"]);
        assert_has(&refused.exits(77).stderr, &format!("drop --{name}"));
        assert!(!world.has("ran"));
        assert_eq!(world.run("-q --net none", &["true"]).exits(0).stderr, "");
    }
    !line.contains("not enforced")
}

pub fn exceeding_the_memory_limit_kills_and_is_reported(world: &World) {
    if is_enforced(world, "--memory 64m") {
        let fill = |mib: u32| {
            let script = format!("b'x' * ({mib} << 20)");
            world.run("--net none --memory 64m", &["python3", "-c", &script])
        };
        assert_lacks(&fill(16).exits(0).stderr, "memory");
        assert_has(&fill(128).exits(137).stderr, "64 MiB");
    }
}

pub fn processor_time_is_throttled(world: &World) {
    if is_enforced(world, "--cpus 0.2") {
        // A busy machine can only lower the share, so this does not depend on speed.
        let script = "import time\nstart, used = time.monotonic(), time.process_time()\n\
                      while time.process_time() < used + 0.2: pass\nprint(0.2 / (time.monotonic() - start))";
        let outcome = world.run("--net none --cpus 0.2", &["python3", "-Sc", script]);
        let share: f64 = outcome.exits(0).text().parse().unwrap();
        assert!(share < 0.3, "{share}");
    }
}

const FORKS: &str = "
import os, resource, signal
hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
for wish in hard, -1:
    try: resource.setrlimit(resource.RLIMIT_NPROC, (wish, wish))
    except ValueError: pass
made = 0
try:
    while made < 60:
        if os.fork() == 0: signal.pause()
        made += 1
except BlockingIOError: pass
print(made)";

fn forks(world: &World, flags: &str) -> u32 {
    let outcome = world.run(&format!("--net none {flags}"), &["python3", "-c", FORKS]);
    outcome.exits(0).text().parse().unwrap()
}

pub fn forks_past_the_limit_fail(world: &World) {
    if is_enforced(world, "--pids 30") {
        let made = forks(world, "--pids 30");
        assert!((20..30).contains(&made), "{made}");
    }
    assert_eq!(forks(world, ""), 60);
}

fn the_process_limit_counts_only_the_sandbox(world: &World) {
    let mut other = world.shell("--net none");
    other.ok("for i in $(seq 40); do sleep 600 & done");
    assert!(forks(world, "--pids 30") >= 20);
    other.finish();
}

/// RLIMIT_NPROC alone would not. A ramfs cannot be idmapped.
fn the_process_limit_applies_to_a_command_that_keeps_uid_0(world: &World) {
    world.write("forks.py", FORKS);
    let outcome = world.on_host(
        "mkdir ram && unshare -m sh -c 'mount -t ramfs none ram && cd ram && $RUN --net none --pids 30 -- python3 -' <forks.py",
    );
    assert_has(&outcome.stderr, "keeps root's uid");
    let made: u32 = outcome.exits(0).text().parse().unwrap();
    assert!((20..30).contains(&made), "{made}");
}

fn shared_memory_is_bounded(world: &World) {
    let mut shell = world.shell("--net none --shm-size 2m");
    shell.ok("dd if=/dev/zero of=/dev/shm/a bs=1024 count=1024");
    assert_has(
        &shell.fails("dd if=/dev/zero of=/dev/shm/b bs=1024 count=2048"),
        "No space",
    );
    shell.finish();
}

fn a_timeout_ends_the_command(world: &World) {
    let script = "trap 'echo asked; exit 0' TERM; sleep 600 & wait";
    let outcome = world
        .run("--net none --timeout 1s", &["sh", "-c", script])
        .exits(124);
    assert_eq!(outcome.text(), "asked");
    assert_has(&outcome.stderr, "--timeout");
    world.run("--net none --timeout 100s", &["true"]).exits(0);
}

fn a_command_that_ignores_the_timeout_is_killed(world: &World) {
    let script = "trap '' TERM; sleep 600";
    world
        .run("--net none --timeout 1s", &["sh", "-c", script])
        .exits(124);
}

fn memory_group(process: Process) -> PathBuf {
    let groups = process.read("cgroup");
    let below = |marker| {
        groups
            .lines()
            .find_map(|line| Some(line.split_once(marker)?.1))
    };
    match below(":memory:/") {
        Some(path) => Path::new("/sys/fs/cgroup/memory").join(path),
        None => Path::new("/sys/fs/cgroup").join(below("0::/").unwrap()),
    }
}

fn a_cgroup_is_below_the_callers_and_cleared_after_a_kill(world: &World) {
    let [mut killed, mut live] = [(); 2].map(|()| world.shell("--net none --memory 64m"));
    let (command, fence) = (killed.process(), killed.fence.process());
    let (left, kept) = (memory_group(command), memory_group(live.process()));
    let parent = left.parent().unwrap();
    let in_scope = parent.extension().is_some_and(|it| it == "scope");
    assert!(in_scope || parent == memory_group(Process(std::process::id())));
    let swap = |file| std::fs::read_to_string(left.join(file));
    if let Ok(limit) = swap("memory.memsw.limit_in_bytes").or(swap("memory.swap.max")) {
        assert!(["67108864\n", "0\n"].contains(&limit.as_str()), "{limit}");
    }

    fence.signal(Signal::SIGKILL);
    wait_until("the leftover's removal", || {
        world.run("--net none", &["true"]).exits(0);
        !left.exists()
    });
    assert!(kept.exists());
    live.finish();
    wait_until("the cgroup's removal", || !kept.exists());
}

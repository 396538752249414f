//! Memory, processor time and processes, under cgroup v2 and systemd.

use crate::harness::vm::{Change, as_root};
use crate::harness::*;
use crate::sandbox::limits;

vm_tests!([native_user]: the_three_limits_hold);
vm_tests!([podman_user, podman_root]: a_container_has_the_three_limits);
vm_tests!([native_user, native_root]: a_limit_holds_in_a_scope_that_is_not_delegated);
vm_tests!([native_user]:
    a_delegated_scope_is_used_as_it_is,
    a_limit_needs_no_session_bus,
    an_outer_memory_limit_holds_and_is_named,
    a_killed_run_leaves_no_scope,
);

/// A command that fills that much memory.
pub fn fill(mib: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1")
}

/// A shell under `fence run FLAGS`, which `launcher` starts.
pub fn shell_under<'a>(world: &'a World, launcher: &str, flags: &str) -> Shell<'a> {
    let script = format!("exec {launcher} $RUN {flags} -- sh");
    Shell::start(world, world.host_shell().args(["-c", &script]))
}

/// For a sandbox with a limit of 64 MiB, which must outlive the kill. Returns what fence said.
pub fn runs_out_of_memory(mut shell: Shell) -> String {
    shell.ok(fill(8));
    assert_has(&shell.ok(format!("{}; echo $?", fill(128))), "137");
    shell.ok(fill(8));
    let said = shell.finish().stderr;
    assert_has(&said, "whose limit is 64 MiB");
    said
}

fn in_scope(world: &World, options: &str) -> String {
    let manager = match world.on_host("id -u").text().as_str() {
        "0" => "--system",
        _ => "--user",
    };
    format!("systemd-run {manager} --scope --quiet --collect {options}")
}

fn the_three_limits_hold(world: &World) {
    limits::exceeding_the_memory_limit_kills_and_is_reported(world);
    limits::processor_time_is_throttled(world);
    limits::forks_past_the_limit_fail(world);
}

fn a_limit_holds_in_a_scope_that_is_not_delegated(world: &World) {
    let shell = shell_under(world, &in_scope(world, ""), "--net none --memory 64m");
    // Each makes systemd write the controllers of its own cgroups afresh.
    world.run("--net none --cpus 0.5", &["true"]).exits(0);
    world
        .on_host(&in_scope(world, "-p CPUQuota=50% true"))
        .exits(0);
    assert_has(&runs_out_of_memory(shell), "--memory sets it");
}

fn a_delegated_scope_is_used_as_it_is(world: &World) {
    let launcher = in_scope(world, "--unit own -p Delegate=yes");
    let mut shell = shell_under(world, &launcher, "--net none --memory 64m");
    assert_has(&shell.process().read("cgroup"), "/own.scope/fence-");
    world.run("--net none --cpus 0.5", &["true"]).exits(0);
    runs_out_of_memory(shell);
}

fn a_limit_needs_no_session_bus(world: &World) {
    let _gone = Change::new(
        "mv /run/user/1000/bus /run/user/1000/bus.away",
        "mv /run/user/1000/bus.away /run/user/1000/bus",
    );
    let launcher = "env -u DBUS_SESSION_BUS_ADDRESS";
    runs_out_of_memory(shell_under(world, launcher, "--net none --memory 64m"));
}

fn an_outer_memory_limit_holds_and_is_named(world: &World) {
    let launcher = in_scope(world, "-p MemoryMax=64M");
    let said = runs_out_of_memory(shell_under(world, &launcher, "--net none --memory 1g"));
    assert_has(&said, "MemoryMax; --memory cannot raise it");
    let dry = world.on_host(&format!("{launcher} $RUN --net none --dry-run -- true"));
    assert_has(&dry.exits(0).text(), "allows only 64 MiB");
}

fn a_killed_run_leaves_no_scope(world: &World) {
    let scopes = || as_root("find /sys/fs/cgroup -name 'fence-*.scope' 2>/dev/null || true");
    let mut shell = world.shell("--net none --memory 64m");
    let command = shell.process();
    assert_has(&scopes(), "/user@1000.service/");
    shell.fence.process().signal(nix::sys::signal::SIGKILL);
    wait_until("the scope to go", || scopes().is_empty());
    assert!(command.has_ended());
}

/// All in one container, since each takes long to start here.
fn a_container_has_the_three_limits(world: &World) {
    world.use_image(Image::Busybox);
    let mut shell = world.shell("--net none --memory 64m --cpus 0.5 --pids 30");
    shell.ok(fill(8));
    assert_has(&shell.ok(format!("{}; echo $?", fill(128))), "137");
    assert_eq!(shell.ok("cat /sys/fs/cgroup/cpu.max"), "50000 100000");
    shell.ok("sh -c 'for n in $(seq 10); do true & done; wait'");
    let forks = "sh -c 'for n in $(seq 40); do sleep 600 & done; exit 0' >/dev/null";
    assert_has(&shell.fails(forks), "can't fork");
    assert_has(&shell.finish().stderr, "64 MiB");
}

//! What fence warns of is an event, and reaches the user in the end.

use std::os::fd::OwnedFd;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;

use crate::commands::runs::verb;
use crate::harness::process::{Owned, Process};
use crate::harness::*;

variants!([native_user, docker_user]:
    a_warning_that_a_closed_window_lost_is_repeated_until_it_is_shown,
    warnings_from_before_and_after_netd_are_events_too,
    a_run_that_never_starts_still_records_its_warnings,
);

fn a_warning_that_a_closed_window_lost_is_repeated_until_it_is_shown(world: &World) {
    world.on_host("git init -q .").exits(0);
    let pty = nix::pty::openpty(None, None).unwrap();
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
    }
    let slave = |end: &OwnedFd| Stdio::from(end.try_clone().unwrap());
    let script = "import os, time, tty
tty.setraw(0); os.system('git config core.fsmonitor ./spy'); time.sleep(1000)";
    let mut fence = world.fence("--net none --name first", &["python3", "-c", script]);
    fence
        .stdin(slave(&pty.slave))
        .stdout(slave(&pty.slave))
        .stderr(slave(&pty.slave));
    let mut fence = Owned(fence.spawn().unwrap());
    wait_until("the event", || {
        verb(world, "log first").text().contains("core.fsmonitor")
    });
    drop(pty);
    Process(fence.0.id()).signal(Signal::SIGHUP);
    wait_for("fence to exit", || fence.0.try_wait().unwrap());

    let elsewhere = world.write(world.outside("other/file"), "");
    let mut other = world.fence("--net none", &["true"]);
    let other = world.spawn(other.current_dir(elsewhere.parent().unwrap()));
    assert_lacks(&other.wait().exits(0).stderr, "fsmonitor");
    // This one cannot show it either.
    world
        .on_host("$RUN --net none -- true 2>/dev/full")
        .exits(0);

    let next = world.run("-q --net none", &["true"]).exits(0);
    assert_has(&next.stderr, "before it could show");
    assert_has(&next.stderr, "core.fsmonitor");
    next.assert_logged("kind=warning");
    assert_eq!(world.run("-q --net none", &["true"]).exits(0).stderr, "");
}

fn warnings_from_before_and_after_netd_are_events_too(world: &World) {
    let run = world.run("--net full", &["true"]).exits(0);
    let printed = run.stderr.matches("fence: warning: ").count();
    assert!(
        printed > 0 && run.count("kind=warning") == printed as u64,
        "{}",
        run.log
    );
    assert_eq!(run.events[0]["reason"], "start");
    assert_eq!(run.events.last().unwrap()["reason"], "exit");

    let mut shell = world.shell("--allow a.test --name broken");
    let netd = shell.fence.process().netd().unwrap();
    netd.signal(Signal::SIGSTOP);
    shell.ok("mkdir .fence && echo b.test >.fence/allow");
    netd.signal(Signal::SIGKILL);
    shell.fence.wait_with_input_open().exits(77);
    let log = verb(world, "log broken --json").exits(0).text();
    assert_eq!(log.matches(".fence/allow").count(), 1, "{log}");
}

fn a_run_that_never_starts_still_records_its_warnings(world: &World) {
    let failed = world.on_host("$RUN --net full --log missing/log -- true");
    assert_has(&failed.exits(78).stderr, "warning: --net full");
    assert_has(&verb(world, "log").exits(0).text(), "--net full");
}

//! Every kind of stop ends the sandbox, whatever output is blocked.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;

use crate::commands::runs::verb;
use crate::harness::process::{Owned, Process};
use crate::harness::*;
use crate::platforms::remote::rig::{Rig, pid_of};
use crate::sandbox::terminal::{PROMPT, Terminal};

variants!(
    a_timeout_ends_a_run_whose_output_is_blocked,
    fence_stop_ends_a_run_whose_output_is_blocked,
    a_replaced_redacted_file_ends_a_run_whose_output_is_blocked,
    netds_death_ends_a_run_whose_output_is_blocked,
    a_hangup_ends_a_run_whose_output_is_blocked,
);
variants!([docker_user]: every_stop_ends_a_remote_run_whose_output_is_blocked);
variants!([native_user, docker_user]: fence_stop_ends_everything_when_netd_is_stopped);
variants!([native_user]: a_command_cannot_suspend_the_fence_that_times_it);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    Timeout,
    Verb,
    Redaction,
    Netd,
    Hangup,
}

/// It fills its output, and then gives fence a refusal and a warning to print. It ignores TERM.
const SCRIPT: &str = r#"trap '' TERM; echo "$(readlink /proc/self/ns/pid)" >$0.started
yes & yes >&2 &
while [ ! -e $0.blocked ]; do sleep 0.05; done
clients/fetch https://b.test >/dev/null 2>&1; mkdir -p .fence; echo "$0.test" >>.fence/allow; touch $0.ready
wait"#;

/// A run with one output that nobody reads.
struct Blocked {
    name: String,
    fence: Owned,
    _unread: OwnedFd,
    output: File,
}

impl Blocked {
    fn start(world: &World, name: String, stream: &str, mut fence: Command) -> Self {
        let (unread, output): (OwnedFd, File) = if stream == "terminal" {
            let pty = nix::pty::openpty(None, None).unwrap();
            for end in [&pty.master, &pty.slave] {
                fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
            }
            // It stays the suite's user's, so another caller cannot reopen it, as after `su`.
            (pty.master, pty.slave.into())
        } else {
            let (reader, writer) = std::io::pipe().unwrap();
            (reader.into(), OwnedFd::from(writer).into())
        };
        let to = |names: &[&str]| match names.contains(&stream) {
            true => Stdio::from(output.try_clone().unwrap()),
            false => Stdio::null(),
        };
        world.write(format!("{name}.secret"), "old");
        fence.stdin(to(&["terminal"]));
        fence.stdout(to(&["terminal", "stdout"]));
        fence.stderr(to(&["terminal", "stderr"]));
        Self {
            name,
            fence: Owned(fence.spawn().unwrap()),
            _unread: unread,
            output,
        }
    }

    fn is_full(&self) -> bool {
        let mut output = [PollFd::new(self.output.as_fd(), PollFlags::POLLOUT)];
        poll(&mut output, 0u8) == Ok(0)
    }

    /// Those of the PID namespace that the command reported.
    fn processes(&self, world: &World) -> usize {
        let started = world.workspace.join(format!("{}.started", self.name));
        let namespace = std::fs::read_to_string(started).unwrap();
        let is_inside = |process: &Process| {
            let link = std::fs::read_link(format!("/proc/{}/ns/pid", process.0));
            let is_ours = |word| process.read("cmdline").contains(word);
            // The kernel reuses a namespace's number.
            link.is_ok_and(|it| it.as_os_str() == namespace.trim())
                && (is_ours("yes\0") || is_ours(&self.name))
        };
        Process::all().filter(is_inside).count()
    }
}

fn ends_while_blocked(world: &World, stop: Stop, rig: Option<&Rig>) {
    let mut runs = Vec::new();
    for stream in ["stdout", "stderr", "terminal"] {
        let name = format!("{stop:?}-{stream}").to_lowercase();
        world.write(format!("{name}.yaml"), format!("redact: [{name}.secret]\n"));
        let flags = match stop {
            Stop::Timeout => "--no-config --timeout 1s".to_owned(),
            Stop::Redaction => format!("-c {name}.yaml --trust"),
            _ => "--no-config".to_owned(),
        };
        let flags = format!("-q --allow a.test --name {name} {flags}");
        let words = ["sh", "-c", SCRIPT, &name];
        let fence = rig.map_or_else(
            || world.fence(&flags, &words),
            |it| it.fence(&flags, &words),
        );
        let run = Blocked::start(world, name, stream, fence);
        // One at a time, since a remote engine's first run imports an image.
        wait_until("the output to fill", || run.is_full());
        world.write(format!("{}.blocked", run.name), "");
        runs.push(run);
    }

    let mut stoppers = Vec::new();
    for run in runs.iter().filter(|_| stop != Stop::Timeout) {
        wait_until("the refusal", || world.has(&format!("{}.ready", run.name)));
        assert!(run.processes(world) >= 3, "{}", run.name);
        let fence = Process(run.fence.0.id());
        match stop {
            Stop::Timeout => {}
            Stop::Hangup => fence.signal(Signal::SIGHUP),
            Stop::Redaction => {
                drop(world.on_host(&format!("sed -i s/old/new/ {}.secret", run.name)))
            }
            Stop::Verb => {
                let words = ["stop", &run.name, "--grace", "100ms"];
                stoppers.push(world.spawn(world.command(world.binary()).args(words)));
            }
            Stop::Netd => {
                let parent = rig.map_or(fence, |_| {
                    let record = verb(world, &format!("inspect {}", run.name)).stdout;
                    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
                    pid_of(&format!("fence-{}-netd", record["id"].as_str().unwrap()))
                });
                parent.netd().unwrap().signal(Signal::SIGKILL);
            }
        }
    }
    for run in &runs {
        wait_until(&format!("the end of {}", run.name), || {
            run.processes(world) == 0
        });
    }
    for stopper in stoppers {
        assert_has(&stopper.wait().exits(0).text(), "killed");
    }
    // With the reader gone, fence can finish.
    for Blocked {
        mut fence, _unread, ..
    } in runs
    {
        drop(_unread);
        wait_for("fence to exit", || fence.0.try_wait().unwrap());
    }
}

fn a_timeout_ends_a_run_whose_output_is_blocked(world: &World) {
    ends_while_blocked(world, Stop::Timeout, None);
}

fn fence_stop_ends_a_run_whose_output_is_blocked(world: &World) {
    ends_while_blocked(world, Stop::Verb, None);
}

fn a_replaced_redacted_file_ends_a_run_whose_output_is_blocked(world: &World) {
    ends_while_blocked(world, Stop::Redaction, None);
    let log = verb(world, "log redaction-stderr").exits(0).text();
    assert_has(&log, "redaction-stderr.secret");
}

fn netds_death_ends_a_run_whose_output_is_blocked(world: &World) {
    ends_while_blocked(world, Stop::Netd, None);
}

fn a_hangup_ends_a_run_whose_output_is_blocked(world: &World) {
    ends_while_blocked(world, Stop::Hangup, None);
}

fn every_stop_ends_a_remote_run_whose_output_is_blocked(world: &World) {
    let rig = Rig::new(world);
    for stop in [
        Stop::Timeout,
        Stop::Verb,
        Stop::Redaction,
        Stop::Netd,
        Stop::Hangup,
    ] {
        ends_while_blocked(world, stop, Some(&rig));
    }
}

fn fence_stop_ends_everything_when_netd_is_stopped(world: &World) {
    for (script, how) in [("true", "stopped"), ("trap '' TERM", "killed")] {
        let mut shell = world.shell("--allow a.test --name run");
        shell.ok(script);
        let (command, netd) = (shell.process(), shell.fence.process().netd().unwrap());
        netd.signal(Signal::SIGSTOP);
        let grace = if how == "killed" { "100ms" } else { "100s" };
        assert_has(
            &verb(world, &format!("stop run --grace {grace}"))
                .exits(0)
                .text(),
            how,
        );
        assert!(netd.has_ended());
        wait_until("the command to end", || command.has_ended());
    }
}

fn a_command_cannot_suspend_the_fence_that_times_it(world: &World) {
    let terminal = Terminal::with(world, world.host_shell());
    terminal.screen.take_until(PROMPT);
    world.write("sly", "sleep 1000 & kill -STOP $$; wait");
    terminal.enter("$RUN -q --net none --timeout 1s -- sh sly\n", PROMPT);
    terminal.enter("echo \"<exit $?>\"\n", "<exit 124>");

    // The user can.
    terminal.screen.take_until(PROMPT);
    terminal.enter(
        "$RUN -q --net none --timeout 1h -- clients/terminal\n",
        "<size",
    );
    assert_has(&terminal.enter("\x1a", PROMPT), "Stopped");
    terminal.enter("fg\n", "clients/terminal");
}

//! `fence log`, and the event log when things go wrong.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::commands::live_rules::{owner, scratch};
use crate::commands::report::{assert_counts_what_arrived, report};
use crate::harness::*;
use crate::platforms::remote::rig::Rig;

variants!(the_log_is_whole_lines_after_a_kill_in_a_flood);
variants!([native_user]: log_shows_and_follows_a_run, the_log_rotates_and_keeps_warnings_and_policy_changes);
variants!([docker_user]: the_log_of_a_remote_run_rotates_too);
// Mounting takes root, and an engine would not see a state directory in the test's own namespace.
variants!([native_root, docker_root]: a_full_disk_under_the_log_is_reported_and_opens_nothing);
variants!([native_root]: a_full_disk_under_the_state_is_reported_and_opens_nothing, a_runs_end_is_recorded_on_a_full_disk);

/// Looks up that many unlisted names.
pub fn flood(names: u32) -> String {
    format!(
        "python3 -c 'import socket
for n in range({names}):
    try: socket.gethostbyname(f\"n{{n}}.b.test\")
    except OSError: pass' 2>/dev/null"
    )
}

fn own_log(world: &World) -> PathBuf {
    let runs = world.outside("state/fence/runs");
    runs.join(scratch(world).file_name().unwrap())
        .join("events.jsonl")
}

#[track_caller]
fn whole_lines(log: &str) -> usize {
    assert!(log.ends_with('\n'), "{:?}", log.lines().next_back());
    let parsed = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    parsed.inspect(|event| assert_eq!(event["v"], 1)).count()
}

fn log_shows_and_follows_a_run(world: &World) {
    assert_has(&owner(world, "log").exits(2).stderr, "no run was started");
    let mut shell = world.shell("--allow a.test");
    let stored = own_log(world);
    let follower = world.spawn(world.command(world.binary()).args(["log", "-f"]));
    shell.fetches("https://a.test");
    follower
        .stdout
        .take_until("allowed a.test:443 (tls, curl): by a.test\n");
    let long = format!("{}.b.test", "x".repeat(50));
    shell.cannot_fetch(format!("https://{long}"));
    follower.stdout.take_until(&format!("refused {long}"));

    // The reader leaves, while the run lives and says no more.
    let piped = format!(
        "{{ {} log -f; echo $? >&2; }} | head -1",
        world.binary().display()
    );
    assert_eq!(world.on_host(&piped).stderr, "0\n");
    shell.finish();
    assert_has(&follower.wait().exits(0).text(), "ended   with exit code 0");

    let text = owner(world, "log").exits(0).text();
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
    let denied = owner(world, "log --denied -f").exits(0).text();
    assert_has(&denied, "no rule lists it");
    assert_lacks(&denied, "a.test");
    let log = fs::read_to_string(&stored).unwrap();
    assert_eq!(owner(world, "log --json").exits(0).stdout, log.as_bytes());

    fs::write(&stored, format!("nonsense\n{log}{{\"v\":1,\"ti")).unwrap();
    let damaged = owner(world, "log").exits(0);
    assert_eq!(damaged.text(), text);
    assert_has(&damaged.stderr, "left out");
    fs::write(&stored, log.replace("\"v\":1", "\"v\":2")).unwrap();
    assert_has(&owner(world, "log").exits(78).stderr, "version 2");
}

fn the_log_is_whole_lines_after_a_kill_in_a_flood(world: &World) {
    let mut shell = world.shell("--allow a.test");
    let (log, fence) = (own_log(world), shell.fence.process());
    let netd = fence.netd().unwrap();
    let follower = world.spawn(world.command(world.binary()).args(["log", "-f", "--json"]));
    shell.fence.send(flood(100_000) + "\n");
    follower.stdout.take_until("n300.b.test");
    // Stopped first, so that neither sees the other go and ends in good order.
    fence.signal(Signal::SIGSTOP);
    netd.signal(Signal::SIGKILL);
    fence.signal(Signal::SIGKILL);
    wait_until("netd to end", || netd.has_ended());

    assert!(whole_lines(&shell.fence.wait().log) > 0);
    assert!(whole_lines(&fs::read_to_string(log).unwrap()) > 300);
    follower.wait().exits(0);
}

/// A sandbox whose fence has a small disk at `at`, and that disk as the test can reach it.
fn on_small_disk<'a>(world: &'a World, at: &str, size: &str, flags: &str) -> (Shell<'a>, PathBuf) {
    let disk = world.outside(at);
    fs::create_dir_all(&disk).unwrap();
    let script = format!(
        "mount -t tmpfs -o size={size},mode=700 small {} && exec $RUN --allow a.test {flags} -- sh",
        disk.display()
    );
    let mut command = world.host_shell();
    let shell = Shell::start(
        world,
        command.args(["-c", "exec unshare -m sh -c \"$0\"", &script]),
    );
    let reached = format!("/proc/{}/root{}", shell.fence.process().0, disk.display());
    (shell, reached.into())
}

fn holds_while_full(world: &World, mut shell: Shell, mut log: File, name: &str) {
    shell.ok(flood(100));
    shell.cannot_fetch("https://b.test");
    shell.is_reset("a.test", ECHO);
    shell.fetches("https://a.test");
    let mut beside = world.command("nsenter");
    beside.args([
        "--mount",
        "--wd",
        "--target",
        &shell.fence.process().0.to_string(),
    ]);
    world
        .spawn(beside.arg(world.binary()).args(["deny", "a.test"]))
        .wait()
        .exits(0);
    shell.cannot_fetch("https://a.test");
    let stderr = shell.finish().stderr;
    assert_has(&stderr, &format!("cannot write {name}: No space left"));
    assert_has(&stderr, &format!("refusals are missing from {name}"));
    assert_has(&stderr, "refused b.test");
    assert_eq!(world.names_asked(), ["a.test"]);

    let mut text = String::new();
    log.read_to_string(&mut text).unwrap();
    assert!((2..100).contains(&whole_lines(&text)));
}

fn a_full_disk_under_the_log_is_reported_and_opens_nothing(world: &World) {
    let flags = format!("--log {}", world.outside("small/events").display());
    let (shell, disk) = on_small_disk(world, "small", "4k", &flags);
    let log = File::open(disk.join("events")).unwrap();
    holds_while_full(world, shell, log, "the --log file");
    assert_has(&owner(world, "log --denied").text(), "n99.b.test");
}

fn a_full_disk_under_the_state_is_reported_and_opens_nothing(world: &World) {
    let (shell, disk) = on_small_disk(world, "state", "16m", "");
    let runs = fs::read_dir(disk.join("fence/runs")).unwrap().flatten();
    let mut logs = runs.flat_map(|run| File::open(run.path().join("events.jsonl")));
    let log = logs.next().unwrap();
    wait_until("the first event", || log.metadata().unwrap().len() > 0);
    let mut filler = File::create(disk.join("filler")).unwrap();
    io::copy(&mut io::repeat(0).take(32 << 20), &mut filler).unwrap_err();
    holds_while_full(world, shell, log, "the run's event log");
}

fn a_runs_end_is_recorded_on_a_full_disk(world: &World) {
    world.write(
        "full",
        r#"mkdir -p $XDG_STATE_HOME && mount -t tmpfs -o size=4m small $XDG_STATE_HOME || exit
        $RUN --net none --name run -- sh -c 'touch up; until [ -e filled ]; do sleep 0.05; done; exit 3' & run=$!
        until [ -e up ]; do sleep 0.05; done
        cat /dev/zero >$XDG_STATE_HOME/filler; touch filled; wait $run
        ${RUN%% *} inspect run"#,
    );
    let record = world.on_host("unshare -m sh full").exits(0).stdout;
    let record: Value = serde_json::from_slice(&record).unwrap();
    assert_eq!(
        (&record["status"], &record["exit_code"]),
        (&"exited".into(), &3.into())
    );
    assert!(record["ended"].is_string());
}

fn the_log_rotates_and_keeps_warnings_and_policy_changes(world: &World) {
    let shell = world.shell("--net full");
    rotates(world, shell, own_log(world), 3);
}

fn the_log_of_a_remote_run_rotates_too(world: &World) {
    let rig = Rig::new(world);
    let shell = rig.shell("--net full");
    // The state directory is a mount of the lab's host alone.
    let record: Value = serde_json::from_slice(&owner(world, "inspect").stdout).unwrap();
    let (fence, dir) = (
        shell.fence.process().0,
        record["directory"].as_str().unwrap(),
    );
    rotates(
        world,
        shell,
        format!("/proc/{fence}/root{dir}/events.jsonl").into(),
        1,
    );
}

/// Each file is grown from outside, as days of traffic would.
fn rotates(world: &World, mut shell: Shell, first: PathBuf, times: u32) {
    // It stays in reach when fence has gone.
    let dir = File::open(first.parent().unwrap()).unwrap();
    let first = fence_protocol::held::path(&dir).join("events.jsonl");
    let file = |number: u32| match number {
        0 => first.clone(),
        _ => first.with_file_name(format!("events.{number}.jsonl")),
    };
    let filler = format!(
        "{{\"v\":1,\"kind\":\"close\",\"detail\":\"{}\"}}\n",
        "x".repeat(1 << 19)
    );
    owner(world, "deny early.test").exits(0);
    for number in 0..times {
        let mut log = File::options().append(true).open(file(number)).unwrap();
        (0..192).for_each(|_| log.write_all(filler.as_bytes()).unwrap());
        wait_until("netd to write to the next file", || {
            shell.fetches("http://a.test");
            file(number + 1).metadata().is_ok_and(|it| it.len() > 0)
        });
    }
    owner(world, "deny late.test").exits(0);
    // What is left of the filler would only slow the test.
    File::create(file(times - 1)).unwrap();
    assert_eq!(report(world)["source"], "live");
    shell.finish();
    let totals = report(world);
    assert_eq!(totals["source"], "final");
    assert_counts_what_arrived(&totals, "a.test:80", &world.http);
    let last = fs::read_to_string(file(times)).unwrap();
    assert!(
        last.contains("!late.test") && last.contains("\"exit\""),
        "{last}"
    );
    if times < 3 {
        return;
    }
    assert!(!file(1).exists() && first.metadata().unwrap().len() < 4096);
    assert_eq!(totals["changes"][0]["rule"], "!early.test");
    assert!(totals["warnings"][0]["text"].is_string());
    let log = owner(world, "log").exits(0).text();
    let kept = [
        "started",
        "warning",
        "!early.test",
        "dropped",
        "!late.test",
        "ended",
    ];
    assert!(
        kept.map(|word| log.find(word).expect(word)).is_sorted(),
        "{log}"
    );
}

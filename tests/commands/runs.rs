//! Records, `ps`, `inspect`, `stop`, `clean` and the dry run.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::process::Process;
use crate::harness::{Outcome, World, assert_has, assert_lacks, wait_until};

variants!(
    a_run_is_recorded_from_start_to_end,
    the_next_run_cleans_up_a_killed_run_and_keeps_live_ones,
    stop_sends_sigterm_and_then_sigkill,
    a_secret_is_in_no_dry_run_debug_output_record_log_or_argv,
    a_dry_run_makes_nothing,
);
variants!([native_user]:
    runs_are_found_by_name_prefix_or_directory,
    stop_does_not_signal_a_process_that_reused_the_pid,
    ps_fits_the_terminal_and_escapes_control_characters,
    a_newer_or_damaged_record_is_a_clear_error,
    old_records_are_bounded_in_number_and_bytes,
    clean_takes_only_what_is_unused_and_follows_no_link,
    the_entrypoint_follows_the_plan,
    completions_know_the_verbs_and_flags,
);

/// `fence WORDS`, with no engine in reach: the machine's may hold what is not this test's.
pub fn verb(world: &World, words: &str) -> Outcome {
    let nowhere = format!("unix://{}", world.outside("no-engine").display());
    let mut command = world.command(world.binary());
    command
        .env("DOCKER_HOST", &nowhere)
        .env("CONTAINER_HOST", &nowhere);
    world.spawn(command.args(words.split(' '))).wait()
}

fn inspect(world: &World, run: &str) -> Value {
    let outcome = verb(world, format!("inspect {run}").trim()).exits(0);
    outcome.text().parse().unwrap()
}

fn id_of(world: &World, run: &str) -> String {
    inspect(world, run)["id"].as_str().unwrap().to_owned()
}

fn state(world: &World, path: &str) -> PathBuf {
    world.outside("state/fence").join(path)
}

fn a_run_is_recorded_from_start_to_end(world: &World) {
    let mut shell =
        world.shell("--allow a.test --name one --label team=x --env A=b --shm-size 32m");
    let live = inspect(world, "one");
    for (pointer, value) in [
        ("/version", json!(1)),
        ("/status", json!("running")),
        ("/labels", json!({"team": "x"})),
        ("/project", json!(world.workspace)),
        ("/command", json!(["sh"])),
        ("/policy/rules", json!(["a.test"])),
        ("/mounts/0/source", json!(world.workspace)),
        ("/variables", json!(["A"])),
        ("/caps/shm_size", json!(32 << 20)),
        ("/ended", json!(null)),
    ] {
        assert_eq!(live.pointer(pointer), Some(&value), "{pointer}");
    }
    let taken = world.run("--net none --name one", &["true"]).exits(2);
    assert_has(&taken.stderr, live["id"].as_str().unwrap());

    shell.fence.send("exit 3\n");
    shell.fence.wait().exits(3);
    let ended = inspect(world, "one");
    assert_eq!(
        (&ended["status"], &ended["exit_code"]),
        (&json!("exited"), &json!(3))
    );
    assert!(ended["ended"].as_str() > ended["started"].as_str());
    assert_eq!(verb(world, "ps --json").text(), "[]");
    assert_has(&verb(world, "ps --all").text(), "exit 3");
}

fn the_next_run_cleans_up_a_killed_run_and_keeps_live_ones(world: &World) {
    let mut spared = world.shell("--allow a.test --name spared");
    let mut doomed = world.shell("--net none --name doomed --ephemeral-home");
    doomed.ok("mkdir -p ~/a/b && touch ~/a/b/c && chmod 0 ~/a/b ~/a");
    doomed.ok("trap 'echo ignored' TERM");
    let (command, fence) = (doomed.process(), doomed.fence.process());
    fence.signal(Signal::SIGTERM);
    fence.signal(Signal::SIGKILL);
    wait_until("the command's end", || {
        command.has_ended() && fence.has_ended()
    });
    assert_eq!(inspect(world, "doomed")["status"], "killed");
    let scratch = |name| state(world, "live").join(id_of(world, name));
    let left = scratch("doomed");
    assert!(left.exists());

    world.run("--net none --name doomed", &["true"]).exits(0);
    assert!(!left.exists() && scratch("spared").exists());
    spared.fetches("https://a.test");
    spared.finish();
}

fn stop_sends_sigterm_and_then_sigkill(world: &World) {
    let start = |name: &str, trap: &str| {
        let script = format!("trap '{trap}' TERM; echo up; while :; do sleep 0.1; done");
        let flags = format!("--net none --name {name}");
        let running = world.spawn(&mut world.fence(&flags, &["sh", "-c", &script]));
        running.stdout.take_until("up");
        running
    };
    let polite = start("polite", "exit 7");
    polite.process().signal(Signal::SIGSTOP);
    assert_has(
        &verb(world, "stop polite --grace 100s").exits(0).text(),
        "stopped",
    );
    assert!(polite.process().has_ended());
    polite.wait().exits(7);
    assert_has(
        &verb(world, "stop polite").exits(0).stderr,
        "has ended already",
    );

    let deaf = start("deaf", "");
    assert_has(
        &verb(world, "stop deaf --grace 100ms").exits(0).text(),
        "killed",
    );
    assert!(deaf.process().has_ended());
    assert!(!deaf.wait().status.success());
}

fn stop_does_not_signal_a_process_that_reused_the_pid(world: &World) {
    let shell = world.shell("--net none --name run");
    let bystander = world.spawn(&mut world.command("cat"));
    let path = state(world, "runs")
        .join(id_of(world, "run"))
        .join("record.json");
    let mut record: Value = fs::read_to_string(&path).unwrap().parse().unwrap();
    record["process"]["pid"] = bystander.process().0.into();
    record["process"]["start_time"] = 1.into();
    fs::write(path, record.to_string()).unwrap();
    assert_has(&verb(world, "stop run").exits(125).stderr, "not in sight");
    bystander.wait().exits(0);
    shell.finish();
}

fn runs_are_found_by_name_prefix_or_directory(world: &World) {
    assert_has(&verb(world, "inspect").exits(2).stderr, "fence ps --all");
    let first = world.shell("--net none --name first");
    world.run("--net none --name later", &["true"]).exits(0);
    assert_eq!(inspect(world, "")["name"], "first");
    assert_eq!(inspect(world, &id_of(world, "later")[..8])["name"], "later");
    let second = world.shell("--net none --name second");
    assert_has(
        &verb(world, "inspect").exits(2).stderr,
        "2 runs are live here",
    );
    assert_has(&verb(world, "inspect nobody").exits(2).stderr, "nobody");
    second.finish();
    first.finish();
    assert_eq!(inspect(world, "")["name"], "second");
}

fn ps_fits_the_terminal_and_escapes_control_characters(world: &World) {
    let word = format!("\x1b[2J\n\u{9b}{}", "long".repeat(50));
    let flags = format!("--net none --name {}", "n".repeat(40));
    world.run(&flags, &["true", &word]).exits(0);
    let table = verb(world, "ps --all").exits(0).text();
    assert_eq!(table.lines().count(), 2, "{table}");
    assert!(
        table.lines().all(|line| line.chars().count() <= 80),
        "{table}"
    );
    for text in [table, verb(world, "ps --all --json").text()] {
        assert!(!text.contains(['\x1b', '\u{9b}']), "{text:?}");
    }
    assert_eq!(inspect(world, "")["command"][1], word);
}

fn a_newer_or_damaged_record_is_a_clear_error(world: &World) {
    world.write(
        state(world, "runs/aaaaaaaaaaaa/record.json"),
        r#"{"version":2}"#,
    );
    world.write(state(world, "runs/bbbbbbbbbbbb/record.json"), "{");
    assert_has(&verb(world, "inspect aa").exits(78).stderr, "upgrade fence");
    assert_has(&verb(world, "inspect bb").exits(78).stderr, "fence clean");
    world.run("--net none --name good", &["true"]).exits(0);
    let listed = verb(world, "ps --all").exits(0);
    assert_has(&listed.text(), "good");
    assert_has(&listed.stderr, "version 2");
}

fn old_records_are_bounded_in_number_and_bytes(world: &World) {
    let live = world.shell("--net none --name live");
    let count = || fs::read_dir(state(world, "runs")).unwrap().count();
    let add = |id: usize| world.write(state(world, &format!("runs/{id:012x}/events.jsonl")), "");
    (0..260).for_each(|id| drop(add(id)));
    world.run("--net none --name latest", &["true"]).exits(0);
    assert_eq!(count(), 200 + 1);
    assert_eq!(inspect(world, "latest")["status"], "exited");

    // Sparse, so they take no room.
    let grow = |path: &PathBuf, size| fs::File::create(path).unwrap().set_len(size).unwrap();
    let huge = add(999);
    grow(&huge, 2 << 30);
    let dir = state(world, "runs").join(id_of(world, "live"));
    grow(&dir.join("more"), 2 << 20);
    live.finish();
    assert!(!huge.exists() && dir.exists());
}

fn clean_takes_only_what_is_unused_and_follows_no_link(world: &World) {
    let precious = world.write(world.outside("precious/file"), "mine");
    let others =
        ["trust/x", "logins/x/token", "runs/notes.txt"].map(|it| world.write(state(world, it), ""));
    let build_log = world.write(state(world, "builds/old.log"), "");
    let litter = format!(
        "cd; touch kept; ln -s {} link; mkdir -p shut/in $(yes d/ | head -200 | tr -d '\\n'); chmod 0 shut/in shut",
        precious.parent().unwrap().display()
    );
    world
        .run("--net none --name ended", &["sh", "-c", &litter])
        .exits(0);
    let homes = || fs::read_dir(state(world, "homes")).unwrap().count();

    let mut live = world.shell("--net none --name live");
    let said = verb(world, "clean --volumes").exits(0).text();
    assert_has(&said, "1 ended run");
    assert_has(&said, "in use");
    assert!(!build_log.exists());
    verb(world, "inspect ended").exits(2);
    assert_eq!(inspect(world, "live")["status"], "running");
    live.ok("test -e ~/kept");
    live.finish();

    verb(world, "clean --all").exits(0);
    verb(world, "clean --volumes=other*").exits(0);
    assert_eq!(homes(), 1);
    assert_has(
        &verb(world, "clean --volumes=proj*").exits(0).text(),
        "removed the home of",
    );
    assert_eq!(homes(), 0);
    assert!(precious.exists() && others.iter().all(|path| path.exists()));
}

fn a_secret_is_in_no_dry_run_debug_output_record_log_or_argv(world: &World) {
    let secret = format!("s3cret-{}", world.outside("").display());
    let fence = |flags: &str, words: &[&str]| {
        let mut command = world.fence(
            &format!("--allow a.test --env TOKEN --debug {flags}"),
            words,
        );
        command.env("TOKEN", &secret);
        command
    };
    let mut shell = crate::harness::Shell::start(world, &mut fence("", &["sh"]));
    assert_eq!(shell.ok("echo $TOKEN"), secret);
    shell.fetches("https://a.test");
    let mut seen: String = Process::all().map(|it| it.read("cmdline")).collect();
    let mut outcomes = vec![verb(world, "ps"), shell.finish()];
    // As when the caller's shell has put the value in a word.
    for flag in ["--dry-run", "--print-entrypoint", ""] {
        outcomes.push(world.spawn(&mut fence(flag, &["true", &secret])).wait());
    }
    outcomes.extend(["ps --all", "ps --all --json"].map(|words| verb(world, words)));
    outcomes.push(world.on_host("find $XDG_STATE_HOME -type f -exec cat {} +"));
    for outcome in outcomes {
        let outcome = outcome.exits(0);
        seen += &[outcome.text(), outcome.stderr, outcome.log].concat();
    }
    assert_has(&seen, "${TOKEN}");
    assert!(!seen.contains(&secret));
}

fn a_dry_run_makes_nothing(world: &World) {
    let flags = "--dry-run --allow a.test --env A=b --memory 64m --timeout 90s --read-only";
    let text = world.run(flags, &["touch", "made it"]).exits(0).text();
    for part in [
        "touch 'made it'",
        "allowing a.test",
        "ro /workspace from",
        " A HOME ",
        "64 MiB, ",
        "4096 (default), ",
        "1m 30s",
        "no_new_privileges=true",
    ] {
        assert_has(&text, part);
    }
    assert!(!world.outside("state").exists() && !world.has("made it"));
}

fn the_entrypoint_follows_the_plan(world: &World) {
    let steps = || {
        world
            .run("--net none --print-entrypoint", &["make"])
            .exits(0)
            .text()
    };
    let text = steps();
    let places = [
        "ruleset",
        "netd is ready",
        "capability",
        "seccomp",
        "command: make",
    ];
    assert!(
        places.map(|part| text.find(part).unwrap()).is_sorted(),
        "{text}"
    );
    world.write(
        world.outside("config/fence/config.yaml"),
        "container:\n  seccomp_profile: unconfined\n",
    );
    assert_lacks(&steps(), "seccomp");
}

fn completions_know_the_verbs_and_flags(world: &World) {
    crate::harness::need_program("bash");
    world.write(
        "fence.bash",
        verb(world, "completions bash").exits(0).stdout,
    );
    let script = "bash -c '. ./fence.bash; COMP_WORDS=(fence run --dry); COMP_CWORD=2; _fence fence --dry run; echo $COMPREPLY'";
    assert_eq!(world.on_host(script).exits(0).text(), "--dry-run");
    assert_has(&verb(world, "completions fish").exits(0).text(), "doctor");
    verb(world, "completions cmd").exits(2);
}

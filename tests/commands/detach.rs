//! `fence run --detach`, and what scripts do with such a run: `output`, `wait`, `publish`, labels and the record.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::process::Process;
use crate::harness::*;

variants!(a_detached_run_outlives_its_caller_and_keeps_its_output);
variants!([native_user, docker_user, podman_user]: a_port_is_published_live_and_at_any_free_port);
variants!([native_root, docker_user]: the_record_tells_an_oom_kill_from_the_commands_own_code);
variants!([native_user]:
    start_up_errors_come_in_the_foreground,
    the_record_says_why_a_run_ended,
    a_gibibyte_of_output_leaves_memory_flat_and_the_file_bounded,
    a_detached_runs_warnings_reach_whoever_waits,
    a_detached_runs_output_explains_each_refusal_once_and_counts_all,
    labels_select_runs_and_why_prints_json,
    short_runs_leave_named_and_detached_ones_in_the_history,
    only_the_owner_can_reach_a_run_and_only_from_outside,
);

pub fn record(world: &World, run: &str) -> Value {
    serde_json::from_slice(
        &world
            .on_host(&format!("$FENCE inspect {run}"))
            .exits(0)
            .stdout,
    )
    .unwrap()
}

/// Returns the run's id.
pub fn detach(world: &World, flags: &str, script: &str) -> String {
    let run = world.run(&format!("--detach {flags}"), &["sh", "-c", script]);
    run.exits(0).text()
}

pub const UNTIL_GO: &str = "while [ ! -e go ]; do sleep 0.05; done";

fn a_detached_run_outlives_its_caller_and_keeps_its_output(world: &World) {
    world.write("prompt", "from stdin\n");
    world.write("job", format!("cat; echo one >&2; {UNTIL_GO}; clients/fetch https://a.test; echo; printf 'two\\377' >/dev/stderr; exit 3"));
    // It returns only if no process of the run holds one of these pipes. Then its group is hung up.
    let start =
        "echo $($RUN -q --detach --allow a.test -- sh job <prompt 2>&1 7>&1) >id; kill -HUP 0";
    world.on_host(start);
    let id = fs::read_to_string(world.workspace.join("id")).unwrap();
    let id = id.split_whitespace().last().unwrap();
    assert_eq!(record(world, id)["status"], "running");

    let follower = world.spawn(world.host_shell().args(["-c", "$FENCE output -f"]));
    assert_eq!(follower.stdout.take_until("one\n"), "from stdin\n");
    let waiter = world.spawn(world.host_shell().args(["-c", "$FENCE wait $0", id]));
    world.write("go", "");
    waiter.wait().exits(3);
    assert!(follower.wait().exits(0).stdout.ends_with(b"two\xff"));

    let output = world.on_host(&format!("$FENCE output {id}")).exits(0);
    assert!(
        output
            .text()
            .starts_with("from stdin\none\nhello from a.test\n")
    );
    world.on_host(&format!("$FENCE wait {id}")).exits(3);
    let file = world.outside(&format!("state/fence/runs/{id}/output.0.log"));
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
}

fn start_up_errors_come_in_the_foreground(world: &World) {
    detach(world, "--net none --name taken", UNTIL_GO);
    for (flags, program, code, cause) in [
        ("--net none", "missing", 127, "not found in the sandbox"),
        ("--net none", "./ca.pem", 126, "cannot be executed"),
        ("--net none --name taken", "true", 2, "has that name"),
        (
            "--net none --publish 203.0.113.99:80",
            "true",
            125,
            "cannot listen",
        ),
        ("", "true", 78, "the policy allows nothing"),
    ] {
        let failed = world
            .run(&format!("--detach {flags}"), &[program])
            .exits(code);
        assert_has(&failed.stderr, cause);
        assert_eq!(failed.text(), "");
    }

    // Even at first sight, or a clone could make `fence run -- make test` succeed.
    world.write(world.outside("clone/Agentfile"), "detach: true\n");
    world
        .on_host("cd ../clone && $RUN --net none -- false")
        .exits(78);
    world.write("Agentfile", "detach: true\nnetwork: {mode: none}\n");
    assert_has(&world.run("", &["true"]).exits(78).stderr, "(detach)");
    let id = world.run("--trust", &["false"]).exits(0).text();
    world.on_host(&format!("$FENCE wait {id}")).exits(1);
    let id = world
        .on_host("$RUN --no-detach -- false; $FENCE ps -a --json")
        .text();
    let id = serde_json::from_str::<Value>(&id).unwrap()[0]["id"].clone();
    let foreground = world.on_host(&format!("$FENCE output {id}")).exits(2);
    assert_has(&foreground.stderr, "was not started with --detach");
    world.on_host("echo exit 4 | $FENCE shell").exits(4);
    assert_has(
        &world
            .on_host("$FENCE trace --detach -- true")
            .exits(2)
            .stderr,
        "--detach",
    );
}

fn the_record_says_why_a_run_ended(world: &World) {
    for (flags, script, code, reason, signal) in [
        ("", "exit 124", 124, "exit", None),
        ("--timeout 1s", "sleep 100", 124, "timeout", Some(15)),
        ("", "exit 143", 143, "exit", None),
        ("", "kill $$", 143, "signal", Some(15)),
        ("--name stop", "exec sleep 100", 143, "stopped", Some(15)),
        (
            "--name stop",
            "trap '' TERM; touch deaf; sleep 100",
            125,
            "stopped",
            None,
        ),
    ] {
        let id = detach(world, &format!("--net none {flags}"), script);
        if reason == "stopped" {
            wait_until("the trap", || !script.contains("deaf") || world.has("deaf"));
            world.on_host("$FENCE stop --grace 1s stop").exits(0);
        }
        world.on_host(&format!("$FENCE wait {id}")).exits(code);
        let end = &record(world, &id)["end"];
        assert_eq!(
            (&end["reason"], &end["signal"]),
            (&json!(reason), &json!(signal)),
            "{script}"
        );
    }

    let id = detach(world, "--net none", "sleep 100");
    let supervisor = Process(record(world, &id)["process"]["pid"].as_u64().unwrap() as u32);
    supervisor.netd().unwrap().signal(Signal::SIGKILL);
    assert_has(
        &world.on_host(&format!("$FENCE wait {id}")).exits(77).stderr,
        "netd",
    );
    assert_eq!(record(world, &id)["end"]["reason"], "error");
    assert_has(
        &world.on_host(&format!("$FENCE output {id}")).text(),
        "netd",
    );

    let id = detach(world, "--net none", "sleep 100");
    Process(record(world, &id)["process"]["pid"].as_u64().unwrap() as u32).signal(Signal::SIGKILL);
    assert_has(
        &world
            .on_host(&format!("$FENCE wait {id}"))
            .exits(125)
            .stderr,
        "fence was killed",
    );
}

fn the_record_tells_an_oom_kill_from_the_commands_own_code(world: &World) {
    let hog = "python3 -c 'b\"x\" * (1 << 30)'";
    for (script, code, reason, oom_killed) in [
        (format!("exec {hog}"), 137, "out-of-memory", true),
        (format!("{hog}; exit 1"), 1, "exit", true),
        ("exit 137".to_owned(), 137, "exit", false),
    ] {
        world
            .run("--net none --memory 64m", &["sh", "-c", &script])
            .exits(code);
        let end = &record(world, "")["end"];
        assert_eq!(
            (&end["reason"], &end["oom_killed"]),
            (&json!(reason), &json!(oom_killed))
        );
    }
}

fn a_gibibyte_of_output_leaves_memory_flat_and_the_file_bounded(world: &World) {
    // A terminal is far slower, in a debug build above all. Its output never ends its one sequence.
    for (flags, start, total) in [("", "", 1024), ("--tty", "\\033]", 40)] {
        let script = format!(
            "flood() {{ yes 'a line of output' | head -c $1M; touch $1; }}; flood 1; {UNTIL_GO}; \
             printf '{start}'; flood {total}; echo the end; sleep 100"
        );
        let id = detach(world, &format!("--net none {flags}"), &script);
        let peak = || {
            let status = world.detached()[0].read("status");
            let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:"));
            line.unwrap()
                .trim_end_matches("kB")
                .trim()
                .parse::<u64>()
                .unwrap()
        };
        wait_until("the first output", || world.has("1"));
        let before = peak();
        world.write("go", "");
        wait_until("all the output", || world.has(&total.to_string()));
        assert!(peak() < before + 4096, "from {before} kB to {} kB", peak());

        let output = wait_for("the last line", || {
            Some(world.on_host("$FENCE output")).filter(|it| it.text().ends_with("the end"))
        });
        assert!((16 << 20..=32 << 20).contains(&output.stdout.len()));
        assert_has(&output.stderr, "no longer kept");
        let files = fs::read_dir(world.outside(&format!("state/fence/runs/{id}"))).unwrap();
        let sizes = files.map(|file| file.unwrap().metadata().unwrap().len());
        assert!(sizes.sum::<u64>() < 33 << 20);
        world
            .on_host(&format!("$FENCE stop {id} && rm 1 go"))
            .exits(0);
    }
}

fn a_detached_runs_warnings_reach_whoever_waits(world: &World) {
    let id = detach(
        world,
        "--net none",
        &format!("{UNTIL_GO}; echo {{}} >.mcp.json"),
    );
    world.write("go", "");
    let wait = || world.on_host(&format!("$FENCE wait {id}")).exits(0).stderr;
    assert_has(&wait(), ".mcp.json");
    assert_eq!(wait(), "");
    assert_has(&world.on_host("$FENCE output").text(), ".mcp.json");
}

fn a_detached_runs_output_explains_each_refusal_once_and_counts_all(world: &World) {
    let script =
        format!("for try in 1 2 3; do dig b.test A; clients/probe tcp {STRANGER} {ECHO}; done");
    detach(world, "--allow a.test", &script);
    let output = world.on_host("$FENCE output -f").text();
    for refused in ["b.test", &format!("{STRANGER}:{ECHO}")] {
        assert_eq!(
            output
                .matches(&format!("fence: refused {refused}:"))
                .count(),
            1,
            "{output}"
        );
    }
    assert_has(&output, "6 refusals in run");
    assert!(world.names_asked().is_empty() && world.addresses_dialled().is_empty());
}

fn a_port_is_published_live_and_at_any_free_port(world: &World) {
    world.write("page", "from inside");
    let serve = |port| format!("python3 -m http.server {port} 2>/dev/null");
    let script = format!("{} & {}", serve(8001), serve(8002));
    let started = world.run(
        // A published port is the sandbox's, even if a rule leads it to the host.
        "--detach --allow localhost:8002 --publish 0:8001",
        &["sh", "-c", &script],
    );
    let first = started.stderr.split("port 8001 is at ").nth(1).unwrap();
    let first = first.lines().next().unwrap();
    let get = |url: &str| world.on_host(&format!("curl -s {url}/page")).text();
    wait_until("the first server", || get(first) == "from inside");

    assert_eq!(get("http://localhost:8002"), "");
    let second = world.on_host("$FENCE publish 8002").exits(0).text();
    assert_eq!(second, "http://localhost:8002");
    wait_until("the second server", || get(&second) == "from inside");
    assert_has(
        &world.on_host("$FENCE publish 8002").exits(125).stderr,
        "0:8002",
    );
    world.on_host("$FENCE publish 53").exits(2);
    let third = world.on_host("$FENCE publish 0.0.0.0:0:8002").exits(0);
    assert_has(&third.stderr, "lets other machines connect");
    assert_eq!(get(&third.text()), "from inside");

    let published = record(world, "")["published"].as_array().unwrap().clone();
    let urls = Vec::from_iter(published.iter().map(|it| it["url"].as_str().unwrap()));
    assert_eq!(urls, [first, &second, &third.text()]);
    world
        .on_host(&format!("$FENCE stop {}", started.text()))
        .exits(0);
    assert_has(
        &world.on_host("$FENCE publish 8003").exits(2).stderr,
        "has ended",
    );
}

fn labels_select_runs_and_why_prints_json(world: &World) {
    for (name, labels) in [
        ("a", "job=x --label slow=1"),
        ("b", "job=x"),
        ("c", "job=y"),
    ] {
        detach(
            world,
            &format!("--allow a.test --name {name} --label {labels}"),
            "sleep 100",
        );
    }
    let json = |words: &str| -> Value {
        serde_json::from_slice(&world.on_host(&format!("$FENCE {words} --json")).stdout).unwrap()
    };
    let names = |flags: &str| -> String {
        let runs = json(&format!("ps {flags}"));
        (runs
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].as_str().unwrap()))
        .collect()
    };
    assert_eq!(names("--label job"), "cba");
    assert_eq!(names("--label job=x"), "ba");
    assert_eq!(names("--label job=x --label slow"), "a");

    let allowed = json("why --run c a.test");
    assert_eq!(
        (&allowed["allowed"], &allowed["rule"]),
        (&json!(true), &json!("a.test"))
    );
    assert_eq!(allowed["run"], record(world, "c")["id"]);
    assert_eq!(json("why --allow a.test b.test")["allowed"], false);
    world.on_host("$FENCE why --run c --json b.test").exits(1);

    assert_has(
        &world.on_host("$FENCE stop --label job=z").exits(0).stderr,
        "no live run",
    );
    assert_eq!(
        world
            .on_host("$FENCE stop --label job=x")
            .exits(0)
            .text()
            .lines()
            .count(),
        2
    );
    assert_eq!(names(""), "c");
}

fn short_runs_leave_named_and_detached_ones_in_the_history(world: &World) {
    let detached = detach(world, "--net none", "true");
    world
        .on_host("$FENCE wait && $RUN --net none --name kept -- true")
        .exits(0);
    world.run("--net none", &["true"]).exits(0);
    let short = record(world, "");
    for number in 0..260 {
        let mut copy = short.clone();
        copy["id"] = format!("{number:012}").into();
        let path = format!("state/fence/runs/{number:012}/record.json");
        world.write(world.outside(&path), copy.to_string());
    }
    world.run("--net none", &["true"]).exits(0);
    assert_eq!(
        fs::read_dir(world.outside("state/fence/runs"))
            .unwrap()
            .count(),
        200
    );
    world
        .on_host(&format!("$FENCE inspect {}", short["id"]))
        .exits(2);
    for run in ["kept", &detached] {
        assert_eq!(record(world, run)["exit_code"], 0);
    }
}

fn only_the_owner_can_reach_a_run_and_only_from_outside(world: &World) {
    need_root();
    let id = detach(world, "--net none --tty", "echo private; sleep 100");
    let verbs = [
        format!("exec --run {id} -- touch reached"),
        format!("publish --run {id} 8000"),
        format!("resume {id}"),
        format!("output {id}"),
        format!("report {id}"),
        format!("wait {id}"),
    ];
    let as_other = |verb: &str| {
        let mut command = world.lab.command("setpriv");
        command
            .env("PATH", PATH)
            .env("XDG_STATE_HOME", world.outside("state"));
        command.args(["--reuid=4321", "--regid=4321", "--clear-groups"]);
        world
            .spawn(command.arg(world.binary()).args(verb.split(' ')))
            .wait()
    };
    // A sandbox that has the whole program, and knows where to look.
    let (binary, state) = (world.binary(), world.outside("state"));
    let flags = format!("--net none --mount {}:/tmp/fence:ro", binary.display());
    let mut sandbox = world.shell(&flags);
    for verb in &verbs {
        assert_has(&as_other(verb).exits(2).stderr, "no run has");
        let said = sandbox.fails(format!(
            "XDG_STATE_HOME={} /tmp/fence {verb}",
            state.display()
        ));
        assert_has(&said, "no run has");
        let own = world.on_host(&format!("$FENCE exec --run {id} -- fence {verb}"));
        assert_has(&own.exits(2).stderr, "there is only `fence why");
    }
    sandbox.finish();

    // Past the directories, the supervisor itself turns away another user and another PID namespace.
    world.on_host("chmod -R a+rX ../state").exits(0);
    for verb in &verbs[..2] {
        assert_has(&as_other(verb).exits(125).stderr, "gave no answer");
        let nested = format!("unshare --map-current-user --pid --fork $FENCE {verb}");
        assert_has(&world.on_host(&nested).exits(125).stderr, "gave no answer");
    }
    assert!(!world.has("reached") && record(world, &id)["published"] == json!([]));
    world.on_host(&format!("$FENCE {}", verbs[0])).exits(0);
    assert!(world.has("reached"));
}

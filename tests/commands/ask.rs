//! `--ask` and `fence watch`.

mod watcher;

use fence_protocol::control::{Decision, Question, QuestionState, Request, Response};
use nix::sys::signal::Signal;

use self::watcher::Watcher;
use crate::commands::live_rules::{owner, scratch};
use crate::harness::*;
use crate::network::uploads;

variants!(ask_sends_nothing_upstream_before_approval);
// The keys take a moment each to count, and no backend has a part in them.
variants!([native_user]:
    each_key_of_watch_does_what_it_says,
    unanswered_question_refuses_and_a_late_approval_still_applies,
    allow_once_admits_exactly_one_waiting_connection,
    watch_opens_a_refused_destination_and_gives_the_terminal_back,
    ask_needs_a_policy_to_add_to,
    a_spent_budget_holds_its_upload_until_the_user_decides,
);

const PATIENT: &str = "--allow a.test --ask --ask-timeout 2m";

/// Starts a command that will be held.
fn start(shell: &mut Shell, script: &str) {
    shell
        .fence
        .send(format!("{{ {script}; }} </dev/null 2>&1; echo '<end>'\n"));
}

fn result(shell: &Shell) -> String {
    shell.fence.stdout.take_until("<end>")
}

fn questions(world: &World) -> Vec<Question> {
    match call(world, &Request::Questions) {
        Response::Questions { questions, .. } => questions,
        _ => panic!("no list of questions"),
    }
}

/// As the run's owner, whom alone netd answers.
fn call(world: &World, request: &Request) -> Response {
    const SEND: &str = "import socket, sys
s = socket.socket(socket.AF_UNIX)
s.connect(sys.argv[1])
s.sendall(sys.argv[2].encode() + b'\\n')
print(s.makefile().read())";
    let mut python = world.command("python3");
    python
        .args(["-IS", "-c", SEND])
        .arg(scratch(world).join("control"));
    python.arg(serde_json::to_string(request).unwrap());
    serde_json::from_slice(&world.spawn(&mut python).wait().exits(0).stdout).unwrap()
}

#[track_caller]
fn asked(world: &World, target: &str) -> Question {
    wait_for(target, || {
        questions(world).into_iter().find(|question| {
            question.target == target && matches!(question.state, QuestionState::Waiting { .. })
        })
    })
}

fn decide(world: &World, Question { id, .. }: Question, decision: Decision) {
    assert!(matches!(
        call(world, &Request::Answer { id, decision }),
        Response::Answered
    ));
}

fn ask_sends_nothing_upstream_before_approval(world: &World) {
    let mut shell = world.shell(PATIENT);
    start(&mut shell, "probe tcp b.test 7000");
    let name = asked(world, "b.test");
    assert!(world.names_asked().is_empty());
    decide(world, name, Decision::Run);
    // The yes was for the web's ports. Any other is a question of its own.
    let port = asked(world, "b.test:7000");
    assert!(world.addresses_dialled().is_empty());
    decide(world, port, Decision::Run);
    assert_has(&result(&shell), BANNER);

    start(
        &mut shell,
        &format!("fetch --resolve x.b.test:443:{SHARED} https://x.b.test"),
    );
    let hello = asked(world, "x.b.test:443");
    assert_eq!(hello.program.as_deref(), Some("curl"));
    decide(world, hello, Decision::No);
    assert_has(&result(&shell), "this is policy");
    assert_eq!(world.names_asked(), ["b.test"]);
    assert!(world.https.visits().is_empty());

    start(&mut shell, &format!("probe tcp {STRANGER} 7000"));
    let address = asked(world, &format!("{STRANGER}:7000"));
    assert_eq!(world.addresses_dialled(), [SHARED]);
    decide(world, address, Decision::Once);
    assert_has(&result(&shell), BANNER);

    // A rule from another terminal settles a question too, and a deny rule asks none.
    start(&mut shell, &format!("probe tcp {STRANGER} 7000"));
    asked(world, &format!("{STRANGER}:7000"));
    owner(world, &format!("deny {STRANGER}")).exits(0);
    assert_lacks(&result(&shell), BANNER);
    assert_ne!(shell.probe(STRANGER, ECHO), BANNER);
    shell.fetches("https://a.test");

    // The run does not wait for an answer that nobody needs.
    shell.ok("fetch https://last.b.test >/dev/null 2>&1 &");
    asked(world, "last.b.test");
    let outcome = shell.finish();
    assert_has(
        &outcome.stderr,
        "holding b.test for your answer: run `fence watch ",
    );
    outcome.assert_logged("kind=policy reason=asked name=b.test");
    assert_eq!(world.echo.visits().len(), 2);
}

fn web(name: &str) -> String {
    format!("https://{name}, http://{name}")
}

fn each_key_of_watch_does_what_it_says(world: &World) {
    let mut shell = world.shell(PATIENT);
    let watcher = Watcher::start(world);
    let mut fetch = |name: &str, key, reply| {
        start(&mut shell, &format!("fetch https://{name}"));
        watcher.answer(&web(name), key, reply);
        result(&shell)
    };
    assert_has(&fetch("b.test", "o", "Allowed once: b.test"), "hello from");
    assert_has(&fetch("b.test", "n", "Refused: b.test"), "(6)");
    assert_has(
        &fetch("r.b.test", "r", "Allowed for this run"),
        "hello from",
    );
    assert_has(&fetch("a.b.test", "a", "Allowed, and saved"), "hello from");
    // None of them is asked about again.
    shell.cannot_fetch("https://b.test");
    shell.fetches("https://r.b.test");
    shell.fetches("http://a.b.test");
    shell.finish();
    watcher.exits(0);

    let mut shell = world.shell("");
    shell.fetches("https://a.b.test");
    shell.cannot_fetch("https://r.b.test");
    shell.cannot_fetch("https://below.a.b.test");
    shell.finish();
}

fn unanswered_question_refuses_and_a_late_approval_still_applies(world: &World) {
    let mut shell = world.shell("--allow a.test --ask --ask-timeout 100ms");
    shell.cannot_fetch("https://b.test");
    assert!(world.names_asked().is_empty());
    let watcher = Watcher::start(world);
    watcher.screen.take_until("missed     b.test");
    // Pasted text is not keys.
    watcher.press("j");
    watcher.screen.take_until("a always");
    watcher.press("\x1b[200~a n\x1b[201~x");
    watcher
        .screen
        .take_until(&format!("{:20}up/down select", ""));
    watcher.screen.take_until("a always");
    watcher.press("r");
    watcher.screen.take_until("Allowed for this run: b.test");
    shell.fetches("https://b.test");
    watcher.press("q");
    watcher.exits(0);
    assert_has(
        &shell.finish().stderr,
        "b.test (curl): allowed later in the run",
    );
    assert!(!world.has(".fence") && !world.has("Agentfile"));
}

fn allow_once_admits_exactly_one_waiting_connection(world: &World) {
    const MANY: &str = "python3 -c 'import socket
held = [socket.create_connection((\"a.test\", 7000)) for _ in range(8)]
print(\"<held>\", flush=True)
for one in held:
    try: print(one.recv(100))
    except OSError: pass'";
    let mut shell = world.shell("--allow a.test --ask --ask-timeout 2s");
    start(&mut shell, MANY);
    shell.fence.stdout.take_until("<held>");
    decide(
        world,
        wait_for("a question", || questions(world).pop()),
        Decision::Once,
    );
    let served = result(&shell).matches(BANNER).count();
    assert_eq!(served, 1);
    shell.finish();
}

fn watch_opens_a_refused_destination_and_gives_the_terminal_back(world: &World) {
    let mut shell = world.shell("--allow a.test");
    assert_has(&owner(world, "watch").exits(2).stderr, "needs a terminal");
    let watcher = Watcher::start(world);
    shell.fetches("https://a.test");
    watcher.screen.take_until("allowed    a.test:443");
    let long = format!("a.test.{}.b.test", "x".repeat(60));
    shell.cannot_fetch(format!("https://{long}"));
    assert_lacks(&watcher.screen.take_until("xxx.b.test curl"), "\x1b[38");
    watcher.resize(40, 10);
    watcher.screen.take_until("Too small");
    watcher.resize(200, 30);
    watcher.screen.take_until(&format!("refused    {long}"));
    watcher.press("\x1b[B");
    watcher.answer(&web(&long), "r", "Allowed for this run");
    shell.fetches(format!("https://{long}"));
    watcher.press("\x03");
    watcher.exits(0);

    let watcher = Watcher::start(world);
    watcher.process().signal(Signal::SIGTERM);
    watcher.exits(128 + Signal::SIGTERM as i32);
    shell.finish();
}

fn ask_needs_a_policy_to_add_to(world: &World) {
    for net in ["none", "full"] {
        let outcome = world
            .run(&format!("--ask --net {net}"), &["true"])
            .exits(78);
        assert_has(&outcome.stderr, &format!("--net {net}"));
    }
    assert_has(
        &world
            .run("--ask --ask-timeout 1h", &["true"])
            .exits(2)
            .stderr,
        "at most",
    );
    // With no rule at all, everything is a question.
    world.write("Agentfile", "network:\n  ask: true\n  ask_timeout: 10ms\n");
    let outcome = world
        .run("--trust", &["clients/fetch", "https://a.test"])
        .exits(6);
    outcome.assert_logged("reason=asked name=a.test");
}

fn a_spent_budget_holds_its_upload_until_the_user_decides(world: &World) {
    let sink = uploads::sink(world);
    let mut shell = Shell::start(
        world,
        &mut uploads::under(world, "tcp://a.test:7100 upload=1M", PATIENT),
    );
    let watcher = Watcher::start(world);
    start(&mut shell, "upload a.test 7100 2000000");
    watcher
        .screen
        .take_until("UPLOADED 1 MiB of 1 MiB to tcp://a.test:7100");
    watcher.answer("tcp://a.test:7100 upload=10M", "r", "Allowed for this run");
    assert_has(&result(&shell), "1 delivered");

    start(&mut shell, "upload a.test 7100 20000000");
    decide(
        world,
        asked(world, "more uploads to a.test:7100"),
        Decision::No,
    );
    let said = result(&shell);
    assert_has(
        &said,
        "ask the user to run: fence allow 'tcp://a.test:7100 upload=100M'",
    );
    assert_has(&said, "0 delivered");
    assert_eq!(uploads::received(&sink), 10 << 20);
    shell.finish();
}

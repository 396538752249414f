//! Being called back.

use std::fs;

use serde_json::Value;

use super::detach::{UNTIL_GO, detach};
use crate::harness::*;
use crate::sandbox::terminal::{PROMPT, Terminal};

variants!([native_user, docker_user]: the_users_command_hears_of_questions_first_refusals_and_the_end);
variants!([native_user]:
    no_project_and_no_sandbox_chooses_the_notify_command,
    hostile_names_stay_text_on_the_desktop_and_the_terminal,
);

fn install(world: &World, name: &str, script: &str) -> String {
    let path = world.write(
        world.outside("bin").join(name),
        format!("#!/bin/sh\n{script}\n"),
    );
    set_mode(&path, 0o755);
    path.display().to_string()
}

fn heard(world: &World) -> String {
    fs::read_to_string(world.outside("heard")).unwrap_or_default()
}

fn the_users_command_hears_of_questions_first_refusals_and_the_end(world: &World) {
    let hook = install(
        world,
        "hook",
        &format!("cat >>{}", world.outside("heard").display()),
    );
    world.write(
        world.outside("config/fence/config.yaml"),
        format!("notify: {hook}\n"),
    );
    let script = format!(
        "clients/fetch https://b.test 2>told; {UNTIL_GO}; for port in 1001 1001 1002 1003 1004 1005; \
         do clients/probe udp {STRANGER} $port; done; exit 3"
    );
    let id = detach(world, "--allow a.test --ask --name night", &script);
    wait_until("the question", || heard(world).contains("question"));
    wait_until("the held program's line", || {
        world.on_host("cat told").text() == "fence: waiting for the user to allow or refuse b.test"
    });
    world
        .on_host("$FENCE allow b.test && touch go && $FENCE wait")
        .exits(3);
    wait_until("the end", || heard(world).contains("\"end\""));

    let heard = heard(world);
    let facts = Vec::from_iter(
        heard
            .lines()
            .map(|it| serde_json::from_str::<Value>(it).unwrap()),
    );
    let brief = |it: &Value| format!("{} {}", it["event"], it["target"]).replace('"', "");
    let refusals = (1001..1004).map(|port| format!("refusal {STRANGER}:{port}"));
    let expected = ["question b.test".to_owned()].into_iter().chain(refusals);
    assert_eq!(
        Vec::from_iter(facts.iter().map(brief)),
        Vec::from_iter(expected.chain(["end null".to_owned()]))
    );
    assert!(
        facts
            .iter()
            .all(|it| it["run"] == *id && it["name"] == "night" && it["v"] == 1)
    );
    assert_eq!(facts[0]["program"], "curl");
    assert_eq!(facts[4]["exit_code"], 3);
    assert_eq!(facts[4]["end"]["reason"], "exit");
}

fn no_project_and_no_sandbox_chooses_the_notify_command(world: &World) {
    let script = format!("touch {}", world.outside("heard").display());
    let refuse = |notify: &str| {
        let flags = format!("--allow a.test {notify}");
        world
            .run(&flags, &["clients/fetch", "https://b.test"])
            .stderr
    };
    set_mode(
        &world.write("hook", format!("#!/bin/sh\n{script}\n")),
        0o755,
    );
    assert_has(
        &refuse("--notify ./hook"),
        "a sandbox could have written it",
    );
    let failing = install(world, "failing", "exit 4");
    assert_has(&refuse(&format!("--notify {failing}")), "exit status: 4");

    detach(world, &format!("--net none --notify {failing}"), "true");
    wait_until("the warning in the log", || {
        world
            .on_host("$FENCE log")
            .text()
            .contains("notify command")
    });

    let hook = install(world, "hook", &script);
    world.write("Agentfile", format!("notify: {hook}\n"));
    assert_has(&refuse("--trust"), "config.yaml");
    assert!(!world.outside("heard").exists());
    refuse(&format!("--no-config --notify {hook}"));
    assert!(world.outside("heard").exists());
}

fn hostile_names_stay_text_on_the_desktop_and_the_terminal(world: &World) {
    install(
        world,
        "notify-send",
        &format!(
            "printf '%s\\n' \"$@\" >>{}",
            world.outside("heard").display()
        ),
    );
    let client = "import socket\nopen('/proc/self/comm', 'w').write('<b>\\x1b]2;\\x07&\\\\033')\nsocket.gethostbyname('b.test')";
    world.write("client", client);
    let mut shell = world.host_shell();
    shell
        .env("TERM", "xterm")
        .env("PATH", format!("{}:{PATH}", world.outside("bin").display()));
    let terminal = Terminal::with(world, shell);
    terminal.screen.take_until(PROMPT);
    let run = |before: &str, flags: &str| {
        terminal.enter(
            &format!("{before} $RUN --allow a.test {flags} -- python3 client\n"),
            PROMPT,
        )
    };

    let shown = run("", "");
    let alert = shown
        .split("\x1b]9;")
        .nth(1)
        .unwrap()
        .split("\x1b\\\x07")
        .next()
        .unwrap();
    assert_has(alert, "was refused b.test");
    assert_has(alert, r"<b>\x1b]2;\x07&");
    assert!(!alert.contains(char::is_control) && heard(world).is_empty());

    assert_lacks(&run("DISPLAY=:9", "--notify none"), "\x1b");
    assert_eq!(heard(world), "");
    assert_lacks(&run("DISPLAY=:9", ""), "\x1b");
    assert_has(&heard(world), r"&lt;b&gt;\\x1b]2;\\x07&amp;\\");
}

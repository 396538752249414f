//! Real agents from their stock profiles, with the user's own configuration, draw no refusal.

use super::*;
use crate::harness::tmux::Tmux;

variants!([native_user]:
    claude_code_starts_at_its_prompt_with_the_users_instructions_and_skill,
    codex_finishes_a_task_with_the_users_instructions_skill_and_model,
    codex_starts_at_its_prompt_with_a_key_and_stores_neither_it_nor_a_daemon,
);

const SKILL: &str = "---\nname: tidy\ndescription: Tidies the marmalade.\n---\nDo it.\n";

/// In a terminal, asks one question at the first screen, and leaves. Returns the last screen.
fn converse(world: &World, key_and_run: &str, when_ready: &str) -> String {
    world.on_host("git init -q").exits(0);
    let terminal = Tmux::open(world, 160, 50);
    terminal.enter(&format!(
        "PATH=${{FENCE%/*}}/bin:$PATH {key_and_run} --ca-cert ca.pem; echo \"<exit $?>\""
    ));
    terminal.wait_for(when_ready);
    for (line, answer) in [("my question", "My answer."), ("/exit", "<exit ")] {
        terminal.press(line);
        terminal.wait_for(line);
        // Or the agent takes Return for a part of a paste.
        std::thread::sleep(std::time::Duration::from_millis(300));
        terminal.press("Enter");
        let is_there = |it: &str| it.contains(answer) && !it.contains("$?");
        wait_until(answer, || terminal.screen().lines().any(is_there));
    }
    terminal.screen()
}

fn assert_one_request_holds(world: &World, parts: &[&str]) {
    let holds_all = |it: &Request| parts.iter().all(|part| holds(&it.body, part));
    assert!(world.https.requests().iter().any(holds_all), "{parts:?}");
}

fn claude_code_starts_at_its_prompt_with_the_users_instructions_and_skill(world: &World) {
    let world = &agents::world_with(world, "claude", "api.anthropic.com", |request| {
        match request.target.starts_with("/v1/messages") && !holds(&request.body, "json_schema") {
            true => agents::text(request, "My answer."),
            false => Response::NotFound,
        }
    });
    let helper = "---\nname: helper\ndescription: Counts the spoons.\n---\nDo it.\n";
    for (path, text) in [
        ("CLAUDE.md", "Always mention the walrus."),
        ("skills/tidy/SKILL.md", SKILL),
        ("agents/helper.md", helper),
        ("commands/ship.md", "Ships the teapot."),
        ("settings.json", r#"{"language": "Frisian"}"#),
    ] {
        world.write(world.home.join(".claude").join(path), text);
    }
    let start = "ANTHROPIC_API_KEY=sk-ant-lab-0123456789abcdefghij $FENCE run --profile claude-code --fail-on-deny";
    assert_has(&converse(world, start, "bypass permissions on"), "<exit 0>");
    let brought = [
        "the walrus",
        "the marmalade",
        "the spoons",
        "the teapot",
        "Frisian",
    ];
    assert_one_request_holds(world, &brought);
}

/// With a model that has a file written if it is asked to.
pub fn codex_world(world: &World) -> World {
    let world = agents::world_with(world, "codex", "api.openai.com", |request| {
        if request.header("upgrade").is_some() {
            // Codex then uses plain requests at once.
            Response::Status("426 Upgrade Required")
        } else if !request.target.starts_with("/v1/responses")
            || holds(&request.body, "json_schema")
        {
            Response::NotFound
        } else if holds(&request.body, "do-the-task")
            && !holds(&request.body, "function_call_output")
        {
            agents::function_call(request, "exec_command", json!({"cmd": "echo done >result"}))
        } else {
            agents::response(request, "My answer.")
        }
    });
    // It asks there for its list of models.
    world.lab.resolver().point("chatgpt.com", &[SHARED]);
    world
}

fn codex_finishes_a_task_with_the_users_instructions_skill_and_model(world: &World) {
    let world = &codex_world(world);
    world.write(
        world.home.join(".codex/AGENTS.md"),
        "Always mention the walrus.",
    );
    world.write(world.home.join(".codex/skills/tidy/SKILL.md"), SKILL);
    world.write(world.home.join(".codex/config.toml"), "model = 'my-model'");
    run(world, "init --profile codex").exits(0);
    let words = [
        "run",
        "--fail-on-deny",
        "--ca-cert=ca.pem",
        "--",
        "do-the-task",
    ];
    let mut command = fence(world, &words);
    let outcome = world.spawn(command.env("OPENAI_API_KEY", "sk-lab")).wait();
    assert_eq!(outcome.exits(0).text(), "My answer.");
    assert_eq!(world.on_host("cat result").text(), "done");
    assert_one_request_holds(world, &["the walrus", "the marmalade", "my-model"]);
}

fn codex_starts_at_its_prompt_with_a_key_and_stores_neither_it_nor_a_daemon(world: &World) {
    let world = &codex_world(world);
    // No setting keeps a session from asking that host for announcements.
    let start = "OPENAI_API_KEY=sk-lab $FENCE run --profile codex --fail-on-deny --deny raw.githubusercontent.com";
    assert_has(&converse(world, start, "? for shortcuts"), "<exit 0>");
    let keyed = |it: &Request| it.header("authorization") == Some("Bearer sk-lab");
    assert!(world.https.requests().iter().any(keyed));
    let stored = "cd $XDG_STATE_HOME/fence/homes && grep -rl sk-lab .; find . -size +50M";
    assert_eq!(world.on_host(stored).exits(0).text(), "");
}

#[test]
#[ignore = "make test-agents"]
fn aider_finishes_a_task_from_its_profile() {
    Variant::native_user().run(|world| {
        let edit =
            "greeting.txt\n```\n<<<<<<< SEARCH\nhelo\n=======\nhello\n>>>>>>> REPLACE\n```\n";
        let world = &agents::serving(world, "api.openai.com", |it| agents::completion(it, edit));
        // The cache may be closed to the caller.
        let copy = r#"cp -al "$0" "$1" || cp -aT "$0" "$1""#;
        let (library, mut command) = (world.outside("aider"), Command::new("sh"));
        command
            .args(["-c", copy])
            .arg(agents::fetched("aider"))
            .arg(&library);
        assert!(command.status().unwrap().success());
        let script = r#"PYTHONPATH=/aider exec /usr/bin/python3 -m aider "$@""#;
        install(world, "aider", script);
        let file = world.write("greeting.txt", "helo\n");
        world
            .on_host("git init -q && git add greeting.txt")
            .exits(0);

        let mount = format!("--mount={}:/aider:ro", library.display());
        let flags = [
            "run",
            "--profile=aider",
            "--fail-on-deny",
            "--ca-cert=ca.pem",
            &mount,
        ];
        let mut command = fence(world, &flags);
        command.args(["--", "fix the typo in greeting.txt"]);
        let running = world.spawn(command.env("OPENAI_API_KEY", "sk-lab"));
        running.wait().exits(0).assert_no_refusals();
        assert_eq!(fs::read_to_string(file).unwrap(), "hello\n");
    });
}

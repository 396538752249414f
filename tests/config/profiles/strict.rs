//! `fence init --strict`.

use super::*;

variants!([native_user]:
    each_strict_agentfile_is_valid_or_says_why_there_is_none,
    claude_code_finishes_a_task_and_its_web_search_never_arrives,
    codex_finishes_a_task,
);

const KEY: &str = "sk-ant-lab-0123456789abcdefghij";

fn with_key(world: &World, variable: &str, words: &str) -> Outcome {
    let mut command = fence(world, &Vec::from_iter(words.split(' ')));
    world.spawn(command.env(variable, KEY)).wait()
}

fn each_strict_agentfile_is_valid_or_says_why_there_is_none(world: &World) {
    for (name, host) in [
        ("claude-code", "api.anthropic.com"),
        ("codex", "api.openai.com"),
        ("gemini", "generativelanguage.googleapis.com"),
        ("pi", "api.mistral.ai"),
        ("aider", "api.mistral.ai"),
    ] {
        with_key(
            world,
            "MISTRAL_API_KEY",
            &format!("init --strict --profile {name}"),
        )
        .exits(0);
        let valid = run(world, "validate").exits(0);
        assert_lacks(&valid.stderr, "warning");
        for part in [
            &format!("https://{host} upload=unlimited"),
            &format!("_KEY@{host}"),
            "may send 5M",
            "provider's own tools",
        ] {
            assert_has(&valid.text(), part);
        }
        fs::remove_file(world.workspace.join("Agentfile")).unwrap();
    }
    for name in ["aider", "ai-sandbox"] {
        let outcome = run(world, &format!("init --strict --profile {name}")).exits(78);
        assert_has(&outcome.stderr, "knows of none");
    }
    assert!(!world.has("Agentfile"));
}

/// The agent's `result` lands only when it is applied.
fn finishes(world: &World, profile: &str, variable: &str) -> Outcome {
    world.on_host("git init -q").exits(0);
    with_key(
        world,
        variable,
        &format!("init --strict --profile {profile}"),
    )
    .exits(0);
    let outcome = with_key(world, variable, "run --ca-cert=ca.pem -- do-the-task").exits(0);
    assert_eq!(outcome.text(), "My answer.");
    assert!(!world.has("result"));
    run(world, "apply").exits(0);
    outcome
}

fn claude_code_finishes_a_task_and_its_web_search_never_arrives(world: &World) {
    let world = &agents::world_with(world, "claude", "api.anthropic.com", |request| {
        let has = |part| holds(&request.body, part);
        if !request.target.starts_with("/v1/messages") || has("json_schema") {
            Response::NotFound
        } else if !has("toolu_Bash") {
            agents::tool_use(
                request,
                "Bash",
                json!({"command": "echo $ANTHROPIC_API_KEY >result"}),
            )
        } else if !has("toolu_WebSearch") {
            agents::tool_use(request, "WebSearch", json!({"query": "marmalade"}))
        } else {
            agents::text(request, "My answer.")
        }
    });
    let outcome = finishes(world, "claude-code", "ANTHROPIC_API_KEY");
    assert_eq!(
        world.on_host("cat result").text(),
        "fence-ANTHROPIC_API_KEY-placeholder"
    );
    assert_has(&outcome.stderr, "the tool web_search_");
    let requests = world.https.requests();
    assert!(
        !requests
            .iter()
            .any(|it| holds(&it.body, r#""type":"web_search"#))
    );
    // The agent has told its model why the search failed.
    let is_told = |it: &Request| {
        holds(&it.body, "own tools are denied") && it.header("x-api-key") == Some(KEY)
    };
    assert!(requests.iter().any(is_told));
}

fn codex_finishes_a_task(world: &World) {
    let world = &super::stock::codex_world(world);
    finishes(world, "codex", "OPENAI_API_KEY").assert_no_refusals();
    assert_eq!(world.on_host("cat result").text(), "done");
}

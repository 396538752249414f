//! Profiles, `init`, `login` and `gate`. Stand-ins show how each agent is started,
//! and one real agent makes an edit.

mod host_config;
mod mcp;
mod stock;
mod strict;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use fence_bench::lab::{Request, Response};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

variants!([native_user]:
    init_writes_a_valid_agentfile_for_each_profile_and_never_overwrites,
    one_word_is_a_prompt_and_other_words_go_to_the_agent,
    pi_gets_only_the_providers_whose_key_is_set,
    a_writable_mount_of_an_agents_configuration_warns,
    gate_points_to_ps_and_log,
    a_sign_in_that_is_given_up_hides_no_history,
    gemini_is_told_to_trust_the_workspace,
    claude_code_starts_as_uid_0,
    a_real_agent_makes_an_edit_from_its_profile, a_real_agent_works_without_holding_its_key,
);
variants!([native_root, native_user]: a_login_is_shared_by_its_profiles_sandboxes_alone);

const SHOW_WORDS: &str = r#"printf '<%s>' "${0##*/}" "$@""#;

fn install(world: &World, program: &str, script: &str) {
    let path = world.outside("bin").join(program);
    set_mode(&world.write(path, format!("#!/bin/sh\n{script}\n")), 0o755);
}

/// fence, on a host whose agents are those that `install` put there.
fn fence(world: &World, words: &[&str]) -> Command {
    let mut command = world.command(world.binary());
    let path = format!("{}:/usr/bin:/bin", world.outside("bin").display());
    command.env("PATH", path).args(words);
    command
}

fn run(world: &World, words: &str) -> Outcome {
    let words: Vec<_> = words.split(' ').collect();
    world.spawn(&mut fence(world, &words)).wait()
}

fn init_writes_a_valid_agentfile_for_each_profile_and_never_overwrites(world: &World) {
    let path = world.workspace.join("Agentfile");
    let init = |name: &str| {
        let _ = fs::remove_file(&path);
        let mut command = fence(world, &["init", "--profile", name]);
        command.env("PATH", world.outside("bin"));
        command.env("OPENAI_API_KEY", "sk-private");
        let outcome = world.spawn(&mut command).wait().exits(0);
        assert_has(&outcome.stderr, "next: ");
        run(world, "validate").exits(0);
        let text = fs::read_to_string(&path).unwrap();
        assert_lacks(&text, "sk-private");
        text
    };
    for name in "claude-code codex codex-cli gemini pi aider ai-sandbox".split(' ') {
        assert_has(&init(name), "\n  build_script: |");
    }
    install(world, "claude", SHOW_WORDS);
    let text = init("claude-code");
    assert_lacks(&text, "\n  build_script");

    assert_has(&run(world, "init --profile pi").exits(78).stderr, "already");
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
    let unknown = run(world, "init --profile claude").exits(78);
    assert_has(&unknown.stderr, "did you mean claude-code?");
}

fn one_word_is_a_prompt_and_other_words_go_to_the_agent(world: &World) {
    for program in ["claude", "codex", "gemini", "pi", "aider"] {
        install(world, program, SHOW_WORDS);
    }
    for (words, ending) in [
        ("codex -- hi", "-and-sandbox><exec><hi>"),
        ("gemini -- hi", "<gemini><--yolo><--prompt><hi>"),
        ("aider --allow a.test -- hi", "<--message><hi>"),
        ("aider --allow a.test ca.pem", "analytics><ca.pem>"),
        ("pi --allow a.test -- hi", "<pi><-p><hi>"),
        ("pi --allow a.test -c --model x", "<pi><-c><--model><x>"),
    ] {
        let text = run(world, &format!("run --profile {words}"))
            .exits(0)
            .text();
        assert!(text.ends_with(ending), "{words}: {text}");
    }

    run(world, "init").exits(0);
    let claude = "<claude><--dangerously-skip-permissions>";
    let bare = run(world, "run").exits(0);
    assert_eq!(bare.text(), claude);
    assert_lacks(&bare.stderr, "not set");
    let asked = world.spawn(&mut fence(world, &["run", "--", "2+2=? $(id) *"]));
    let expected = format!("{claude}<--print><2+2=? $(id) *>");
    assert_eq!(asked.wait().exits(0).text(), expected);
}

fn pi_gets_only_the_providers_whose_key_is_set(world: &World) {
    for name in ["api.openai.com", "api.mistral.ai"] {
        world.lab.resolver().point(name, &[SHARED]);
    }
    let script = "clients/fetch https://api.openai.com; clients/fetch https://api.mistral.ai; echo \"<$MISTRAL_API_KEY$OTHER_KEY>\"";
    install(world, "pi", script);
    let none = run(world, "run --profile pi").exits(78);
    assert_has(&none.stderr, "ANTHROPIC_API_KEY");

    let mut command = fence(world, &["run", "--profile", "pi"]);
    command.envs([("MISTRAL_API_KEY", "m-secret"), ("OTHER_KEY", "other")]);
    let outcome = world.spawn(&mut command).wait().exits(0);
    assert_has(&outcome.text(), "<m-secret>");
    assert_has(&outcome.stderr, "MISTRAL_API_KEY is set");
    assert_lacks(&outcome.stderr, "m-secret");
    assert_eq!(world.hosts_served(), ["api.mistral.ai"]);
}

fn a_login_is_shared_by_its_profiles_sandboxes_alone(world: &World) {
    install(world, "claude", "exit 3");
    run(world, "login claude-code").exits(3);
    assert!(!world.outside("state/fence/logins/claude-code").exists());

    let script = r#"case $* in
        "auth login") test ! -e /workspace/ca.pem && test ! -e ca.pem && echo signed-in >"$CLAUDE_CONFIG_DIR/token" ;;
        *) cat ~/.claude/token ;;
    esac"#;
    install(world, "claude", script);
    install(world, "codex", script);
    // A sign-in takes nothing from the directory that it is started in.
    world.write("Agentfile", "not: valid");
    assert_has(&run(world, "login claude-code").exits(0).stderr, "shares");
    fs::remove_file(world.workspace.join("Agentfile")).unwrap();

    let flagged = run(world, "run --profile claude-code --ephemeral-home");
    assert_eq!(flagged.exits(0).text(), "signed-in");
    assert_eq!(run(world, "run --profile codex").exits(1).text(), "");
    run(world, "init").exits(0);
    assert_eq!(run(world, "run").exits(0).text(), "signed-in");
    assert_has(&run(world, "login aider").exits(2).stderr, "no sign-in");
}

fn a_sign_in_that_is_given_up_hides_no_history(world: &World) {
    let script = r#"mkdir -p ~/.claude; cd ~/.claude; case $* in
        "auth login") echo {} >.claude.json; echo waiting >&2; read -r _ ;;
        *) echo turn >>history; wc -l <history ;;
    esac"#;
    install(world, "claude", script);
    let turns = || run(world, "run --profile claude-code").exits(0).text();
    assert_eq!(turns(), "1");
    for (signal, expected) in [(Signal::SIGINT, "2"), (Signal::SIGKILL, "3")] {
        let mut login = world.spawn(&mut fence(world, &["login", "claude-code"]));
        login.wait_for_stderr("waiting");
        login.process().signal(signal);
        assert!(!login.wait_with_input_open().status.success());
        assert_eq!(turns(), expected);
    }
    let mut login = world.spawn(&mut fence(world, &["login", "claude-code"]));
    login.send("code\n");
    login.wait().exits(0);
    assert_eq!(turns(), "1");
    // A later one that fails leaves the first in place.
    run(world, "login claude-code").exits(1);
    assert_eq!(turns(), "2");
}

fn gemini_is_told_to_trust_the_workspace(world: &World) {
    install(world, "gemini", "echo $GEMINI_CLI_TRUST_WORKSPACE");
    assert_eq!(run(world, "run --profile gemini -- hi").text(), "true");
}

/// A nested user namespace gives it the uid that rootless Docker does.
fn claude_code_starts_as_uid_0(world: &World) {
    let world = &agents::world_with(
        world,
        "claude",
        "api.anthropic.com",
        |request| match request.target.starts_with("/v1/messages") {
            true => agents::text(request, "Started."),
            false => Response::NotFound,
        },
    );
    let flags = "run --profile claude-code --nested --ca-cert ca.pem --exec --";
    let words = format!("{flags} unshare -Ur claude --dangerously-skip-permissions --print hi");
    let mut command = fence(world, &Vec::from_iter(words.split(' ')));
    let running = world.spawn(command.env("ANTHROPIC_API_KEY", "sk-ant-lab"));
    assert_eq!(running.wait().exits(0).text(), "Started.");
}

fn a_writable_mount_of_an_agents_configuration_warns(world: &World) {
    world.write(world.home.join(".claude/hooks/a"), "");
    world.write(world.home.join(".claude-notes/a"), "");
    for (mount, warns) in [
        (".claude", true),
        (".claude/hooks", true),
        (".claude:ro", false),
        (".claude-notes", false),
    ] {
        let flags = format!("--net none --mount {}", world.home.join(mount).display());
        let stderr = world.run(&flags, &["true"]).exits(0).stderr;
        assert_eq!(stderr.contains("runs on the host"), warns, "{stderr}");
    }
}

fn gate_points_to_ps_and_log(world: &World) {
    for words in ["gate", "gate up", "gate logs -f", "gate --help"] {
        let stderr = run(world, words).exits(2).stderr;
        assert_has(&stderr, "fence ps");
        assert_has(&stderr, "fence log");
    }
}

/// A model that has the file read, then edited, and then says so.
fn model(request: &Request, file: &Path) -> Response {
    if !request.target.starts_with("/v1/messages") {
        return Response::NotFound;
    }
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    let turns = body["messages"].as_array().unwrap().iter();
    let edit = json!({"file_path": file, "old_string": "helo", "new_string": "hello"});
    match turns.filter(|turn| turn["role"] == "assistant").count() {
        0 => agents::tool_use(request, "Read", json!({"file_path": file})),
        1 => agents::tool_use(request, "Edit", edit),
        _ => agents::text(request, "Fixed the typo."),
    }
}

fn a_real_agent_makes_an_edit_from_its_profile(world: &World) {
    edit_with_a_real_agent(world, |_| "--env=NODE_EXTRA_CA_CERTS=/workspace/ca.pem");
}

fn a_real_agent_works_without_holding_its_key(world: &World) {
    let outcome = edit_with_a_real_agent(world, |world| {
        // As the file itself offers.
        let text = fs::read_to_string(world.workspace.join("Agentfile")).unwrap();
        let text = text.replace("# secrets:", "secrets:");
        world.write(
            "Agentfile",
            text.replace("#   - ANTHROPIC_API_KEY@", "  - ANTHROPIC_API_KEY@"),
        );
        run(world, "trust").exits(0);
        "--ca-cert=ca.pem"
    });
    assert_has(&outcome.stderr, "inspecting api.anthropic.com");
}

/// `prepare` gives the flag by which the lab's authority is trusted.
fn edit_with_a_real_agent(world: &World, prepare: fn(&World) -> &'static str) -> Outcome {
    let file = Arc::new(OnceLock::<PathBuf>::new());
    let edited = file.clone();
    let site = move |request: &Request| model(request, edited.get().unwrap());
    let world = &agents::world_with(world, "claude", "api.anthropic.com", site);
    let file = file.get_or_init(|| world.write("greeting.txt", "helo, world\n"));

    run(world, "init").exits(0);
    let mut command = fence(
        world,
        &[
            "run",
            "--fail-on-deny",
            prepare(world),
            "--",
            "fix the typo",
        ],
    );
    command.env("ANTHROPIC_API_KEY", "sk-ant-lab");
    let outcome = world.spawn(&mut command).wait().exits(0);

    assert_eq!(outcome.text(), "Fixed the typo.");
    assert_eq!(fs::read_to_string(file).unwrap(), "hello, world\n");
    outcome.assert_no_refusals();
    assert_eq!(world.hosts_served(), ["api.anthropic.com"]);
    let requests = world.https.requests();
    let keyed = |request: &Request| request.header("x-api-key") == Some("sk-ant-lab");
    assert!(requests.iter().any(keyed));
    outcome
}

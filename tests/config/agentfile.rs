//! Agentfiles, the user's defaults, and an agent's arguments.

use crate::harness::*;

variants!([native_user, docker_user]: every_littlebox_agentfile_key_is_read, ai_sandbox_config_file_and_flags_are_accepted, the_shell_replaces_the_agent);
variants!([native_user]:
    agentfiles_are_read_in_every_common_encoding,
    config_layers_merge_and_the_later_one_wins,
    an_alias_passes_the_agents_arguments,
    validate_explains_and_runs_nothing,
    an_agentfile_with_no_network_section_runs_offline,
    a_saved_rule_takes_the_place_of_the_templates_commented_key,
);

const LITTLEBOX: &str = r#"
agent:
  build_script: |
    echo built >/built
  image_scope: shared
  command: ["sh"]
  args: ["agent.sh", "first"]
  env_passthrough:
    - PLAIN
    - GLOB_*
    - name: NEEDED
      required: true
  env:
    - name: LEVEL
      value: agent
env:
  - name: LEVEL
    value: top
  - name: NUMBER
    value: 1.10
workspace:
  path: ./code
  mount_point: /src
  writable: true
mounts:
  - source: ~/notes
    target: /home/agent/notes
    readonly: true
  - source: $HOME/cache
    target: /cache
redact:
  - "*.secret"
network:
  presets:
    - openrouter
  allow:
    - a.test
  deny:
    - ads.a.test
  deny_all_else: true
container:
  keep: false
  no_new_privileges: true
  readonly_root: true
  seccomp_profile: default
"#;

const ECHO_AGENT: &str = "agent:\n  command: printf '[%s]'\n  args: own\nnetwork:\n  mode: none\n";

/// As Unix, Notepad and PowerShell save it.
pub fn as_saved(text: &str) -> [Vec<u8>; 3] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [text.into(), windows.into(), wide]
}

fn fence(world: &World, words: &str) -> Outcome {
    world
        .spawn(world.command(world.binary()).args(words.split(' ')))
        .wait()
}

fn user_config(world: &World, text: &str) {
    world.write(world.outside("config/fence/config.yaml"), text);
}

fn every_littlebox_agentfile_key_is_read(world: &World) {
    world.lab.resolver().point("openrouter.ai", &[SHARED]);
    world.write("Agentfile", LITTLEBOX);
    world.write(world.home.join("notes/note"), "note\n");
    world.write(world.home.join("cache/old"), "");
    world.write("code/db.secret", "hunter2");
    world.write(
        "code/agent.sh",
        "echo $* $PLAIN $GLOB_A $NEEDED $LEVEL $NUMBER; cat ~/notes/note /built db.secret
         touch /src/new /cache/new ~/notes/new
         for name in a.test ads.a.test b.test openrouter.ai; do curl -sk -o /dev/null https://$name; done; true",
    );
    let (flags, built) = match world.variant.backend {
        Backend::Native => ("--backend native".to_owned(), ""),
        backend => {
            let engine = format!("{backend:?}").to_lowercase();
            user_config(
                world,
                &format!(
                    "backend: {engine}\ncontainer:\n  base_image: {}",
                    Image::Clients.tag()
                ),
            );
            (String::new(), "\nbuilt")
        }
    };
    let run = |trust| {
        world.on_host(&format!(
            "PLAIN=1 GLOB_A=2 NEEDED=3 ../fence run {flags} {trust} -- second"
        ))
    };
    assert_has(&run("").exits(78).stderr, "trust");
    assert!(!world.has("code/new"));

    assert_eq!(
        run("--trust").exits(0).text(),
        format!("first second 1 2 3 agent 1.10\nnote{built}")
    );
    assert_eq!(world.hosts_served(), ["a.test", "openrouter.ai"]);
    assert!(world.has("code/new") && world.home.join("cache/new").exists());
    assert!(!world.home.join("notes/new").exists());
}

fn an_agentfile_with_no_network_section_runs_offline(world: &World) {
    let agent = "agent:\n  command: [clients/fetch, 'https://a.test']\n";
    world.write("Agentfile", agent);
    let checked = fence(world, "validate").exits(0);
    assert_has(&checked.text(), "runs offline");
    assert_eq!(checked.stderr, "");
    assert_has(&world.run("", &[]).exits(6).stderr, "runs offline");
    assert!(world.names_asked().is_empty());
    assert_lacks(&world.run("--allow a.test", &[]).exits(0).stderr, "offline");

    // A section that lists nothing is more likely unfinished.
    world.write("Agentfile", format!("{agent}network: {{presets: []}}"));
    assert_has(&world.run("", &[]).exits(78).stderr, "allows nothing");
}

fn a_saved_rule_takes_the_place_of_the_templates_commented_key(world: &World) {
    set_mode(
        &world.write(world.outside("bin/claude"), "#!/bin/sh\n"),
        0o755,
    );
    let bin = world.outside("bin").display().to_string();
    let script = format!(
        "PATH={bin}:$PATH $FENCE init && $FENCE trace --trust --write -- clients/fetch https://a.test"
    );
    world.on_host(&script).exits(0);
    let text = std::fs::read_to_string(world.workspace.join("Agentfile")).unwrap();
    assert_has(&text, "443.\n  allow:\n    - https://a.test");
    assert_lacks(&text, "# allow:");
    fence(world, "validate").exits(0);
}

fn ai_sandbox_config_file_and_flags_are_accepted(world: &World) {
    world.write(".ai-sandbox/allow", "# The project's\n.www.a.test\n");
    world.write(world.home.join(".config/ai-sandbox/allow"), "api.a.test\n");
    world.write(world.home.join("data/file"), "data\n");
    world.write(".env", "B=2\n");
    let script = "cd /project; echo $A $B; cat ~/data/file; touch new
                  for name in www api cdn ads; do clients/fetch https://$name.a.test >/dev/null; done; true";
    let flags = "--allow cdn.a.test --env A=1 --env-file .env --mount ~/data:ro --read-only --ephemeral-home";
    assert_eq!(
        world.run(flags, &["sh", "-c", script]).exits(0).text(),
        "1 2\ndata"
    );
    assert_eq!(
        world.hosts_served(),
        ["api.a.test", "cdn.a.test", "www.a.test"]
    );
    assert!(!world.has("new"));
}

fn the_shell_replaces_the_agent(world: &World) {
    world.write("Agentfile", format!("{ECHO_AGENT}env: {{A: set}}"));
    // The busybox image has no bash.
    world.use_image(Image::Busybox);
    let expected = if world.variant.backend == Backend::Native {
        "bash set"
    } else {
        "sh set"
    };
    let run = world.on_host("echo 'echo $0 $A' | $RUN --shell");
    assert_eq!(run.exits(0).text(), expected);
    let verb =
        world.on_host(r#"set -- $RUN; fence=$1; shift 2; $fence shell "$@" -- -c 'echo $0 $A'"#);
    assert_eq!(verb.exits(0).text(), expected);
}

fn agentfiles_are_read_in_every_common_encoding(world: &World) {
    let clean = "agent:\n  command: [echo, é]\nnetwork:\n  allow:\n    - a.test\n    - b.test\n  deny:\n    - ads.a.test\n";
    let others = [
        "---\nagent:\n      command: echo 'é'  # note\n\nnetwork:\n allow:\n - 'a.test'\n - \"b.test\"\n deny:\tads.a.test\nmounts:\n...",
        "agent: {command: echo, args: é}\nnetwork:\n  allow: |\n    a.test, b.test\n    !ads.a.test\n  deny_all_else: yes",
        "{\n\t\"agent\": {\"command\": [\"echo\", \"é\"]},\n\t\"network\": {\"allow\": [\"a.test\", \"b.test\"], \"deny\": \"ads.a.test\"}\n}",
    ];
    for bytes in as_saved(clean).into_iter().chain(others.map(Vec::from)) {
        world.write("Agentfile", bytes);
        let policy = world.run("--print-policy", &[]).exits(0).text();
        assert!(
            policy.ends_with("false\nallow=a.test\nallow=b.test\ndeny=ads.a.test"),
            "{policy}"
        );
        assert_eq!(world.run("", &[]).exits(0).text(), "é");
    }
}

fn config_layers_merge_and_the_later_one_wins(world: &World) {
    user_config(
        world,
        "env: {A: user, B: user, C: user}\nnetwork: {allow: a.test, deny: x.b.test}",
    );
    world.write(
        "Agentfile",
        "env: {B: project, C: project}\nnetwork: {allow: b.test}",
    );
    world.write("other/file", "env: {B: other}\nworkspace: {path: .}");
    let show = |flags| {
        world
            .run(flags, &["sh", "-c", "echo $A $B $C ${PWD##*/}"])
            .exits(0)
            .text()
    };
    assert_eq!(show("--env C=flag"), "user project flag project");
    assert_eq!(show("--no-config"), "user user user project");
    assert_eq!(show("--trust -c other/file"), "user other user other");
    let policy = world
        .run("--allow c.test --print-policy", &[])
        .exits(0)
        .text();
    assert_has(
        &policy,
        "allow=a.test\nallow=b.test\nallow=c.test\ndeny=x.b.test",
    );
}

fn an_alias_passes_the_agents_arguments(world: &World) {
    world.write("Agentfile", ECHO_AGENT);
    for (words, expected, warning) in [
        ("run -q", "[own]", ""),
        ("run -q -- --net full", "[own][--net][full]", ""),
        (
            "run -qw . --model=x -q -- y",
            "[own][--model=x][-q][--][y]",
            "",
        ),
        ("run -q --env A=1 word -c", "[own][word][-c]", ""),
        (
            "run -q --alow a.test",
            "[own][--alow][a.test]",
            "fence's --allow?",
        ),
        (
            "run -q -p x --read-only",
            "[own][-p][x][--read-only]",
            "--read-only goes to the agent",
        ),
        ("run -q --exec -- echo -n x", "x", ""),
        ("run -q --strict-args word", "[own][word]", ""),
    ] {
        let run = fence(world, words).exits(0);
        assert_eq!(
            (&*run.text(), run.stderr.contains("warning")),
            (expected, !warning.is_empty()),
            "{words}"
        );
        assert_has(&run.stderr, warning);
    }
    for words in [
        "run --strict-args --model x",
        "run --model x --strict-args",
        "run --no-config --model x",
        "run --exec --model x",
    ] {
        assert_has(&fence(world, words).exits(2).stderr, "--model");
    }
    let run = fence(world, "run --backend native --profile pi -c -q");
    assert_eq!(run.exits(0).text(), "[own][-c][-q]");
}

fn validate_explains_and_runs_nothing(world: &World) {
    assert_has(&fence(world, "validate").exits(78).stderr, "fence init");
    world.write(
        "Agentfile",
        "agent:\n  command: touch ran\n  env_passthrough: [{name: KEY, required: true}]\nenv: {TOKEN: hunter2}\n\
         network:\n  allow:\n    - a.test\n    - tcp://a.test:443\n  deny: ads.a.test\n",
    );
    let run = fence(world, "validate").exits(0);
    for part in [
        "allows a.test and every name below it, on ports 80 and 443, name checked (Agentfile:7:7)",
        "allows exactly a.test, on port 443, any stream (Agentfile:8:7)",
        "refuses ads.a.test and every name below it, on every port",
        "KEY (yours, not set now), TOKEN",
    ] {
        assert_has(&run.text(), part);
    }
    assert_has(
        &run.stderr,
        "Agentfile:7:7: a.test: its name is not checked",
    );
    assert_lacks(&(run.text() + &run.stderr), "hunter2");
    assert!(!world.has("ran"));
    let schema = fence(world, "validate --schema").exits(0).stdout;
    let schema: serde_json::Value = serde_json::from_slice(&schema).unwrap();
    assert_eq!(
        schema["properties"]["network"]["properties"]["gate"]["type"],
        "boolean"
    );
}

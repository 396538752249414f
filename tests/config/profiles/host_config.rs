//! What `agent.host_config` brings, and what it never does.

use std::os::unix::fs::symlink;

use super::*;

variants!([native_root, native_user, docker_user, podman_user]:
    instructions_and_settings_are_brought_and_secrets_and_the_hosts_files_stay_out_of_reach,
);
variants!([native_user]:
    each_agents_own_files_and_settings_are_brought,
    only_a_key_that_is_trusted_brings_anything_and_any_layer_turns_it_off,
    only_harmless_links_on_the_host_are_followed,
    links_in_the_kept_home_and_the_users_own_mount_are_not_written_through,
);

const AGENTFILE: &str = "profile: claude-code\nagent: {host_config: true}";

fn at_home(world: &World, files: &[(&str, &str)]) {
    for (path, text) in files {
        world.write(world.home.join(path), text);
    }
}

fn inside(world: &World, flags: &str, script: &str) -> Outcome {
    let flags = format!("--trust --net none {flags}");
    world.run(&flags, &["sh", "-c", script]).exits(0)
}

fn instructions_and_settings_are_brought_and_secrets_and_the_hosts_files_stay_out_of_reach(
    world: &World,
) {
    let settings = r#"{"model": "opus", "env": {"T": "SECRET"}, "hooks": {"Stop": "SECRET"},
        "permissions": {"deny": ["WebFetch"], "allow": ["Bash(SECRET)"]}}"#;
    let state =
        r#"{"theme": "light", "primaryApiKey": "SECRET", "mcpServers": {"db": {"env": "SECRET"}}}"#;
    at_home(
        world,
        &[
            (".claude/CLAUDE.md", "one "),
            (".claude/commands/git/ship.md", "two "),
            (".claude/skills/tidy/run", "#!/bin/sh\necho three"),
            (".claude/skills/tidy/.env", "SECRET"),
            (".claude/settings.json", settings),
            (".claude/.credentials.json", "SECRET"),
            (".claude/history.jsonl", "SECRET"),
            (".claude/projects/p/memory/MEMORY.md", "SECRET"),
            (".claude.json", state),
        ],
    );
    set_mode(&world.home.join(".claude/skills/tidy/run"), 0o700);
    world.write("Agentfile", AGENTFILE);
    world.on_host("git init -q").exits(0);
    let on_host = || world.on_host("cd; grep -r '' .claude .claude.json").text();
    let before = on_host();

    let first = inside(
        world,
        "",
        r#"cd ~/.claude; cat CLAUDE.md commands/git/ship.md; skills/tidy/run
        grep -r SECRET ~; cat settings.json .claude.json
        for it in CLAUDE.md commands/new.md skills/tidy/run; do (echo >$it) 2>/dev/null && echo WRITTEN; done
        mkdir skills/own && echo own >skills/own/SKILL.md && echo '{"model": "x", "own": 1}' >settings.json"#,
    );
    for part in [
        "one two three",
        "opus",
        "WebFetch",
        "light",
        "hasCompletedOnboarding",
    ] {
        assert_has(&first.text(), part);
    }
    assert_lacks(&(first.text() + &first.stderr), "SECRET");
    assert_lacks(&first.text(), "WRITTEN");
    assert_has(
        &first.stderr,
        "fence: from your claude-code, brought CLAUDE.md, skills (1), commands; the settings model, permissions.deny, theme. \
        Left the MCP servers db; the settings env, hooks, permissions.allow; hidden files; your login and history\n",
    );
    assert_eq!(on_host(), before);

    // The next run follows the host, and keeps what is the sandbox's own.
    fs::remove_dir_all(world.home.join(".claude/skills")).unwrap();
    let script = "cd ~/.claude; cat skills/*/* settings.json";
    let second = inside(world, "--copy", script).text();
    assert!(
        second.starts_with("own\n{") && second.contains("\"own\": 1"),
        "{second}"
    );
    assert_has(&second, "opus");
}

fn each_agents_own_files_and_settings_are_brought(world: &World) {
    let codex =
        "model = 'theirs'\nmodel_provider = 'corp'\npersonality = 'dry'\nnotify = ['SECRET']
        [mcp_servers.docs]\ncommand = 'SECRET'";
    let gemini = r#"{"ui": {"theme": "Dracula"}, "mcpServers": {"docs": {"env": "SECRET"}}}"#;
    at_home(
        world,
        &[
            ("moved/AGENTS.md", "mine"),
            ("moved/auth.json", "SECRET"),
            ("moved/config.toml", codex),
            (".agents/skills/tidy/SKILL.md", "shared"),
            (".gemini/GEMINI.md", "mine"),
            (".gemini/oauth_creds.json", "SECRET"),
            (".gemini/.env", "SECRET"),
            (".gemini/settings.json", gemini),
        ],
    );
    for (agent, parts) in [
        ("codex", ["AGENTS.md:mine", "dry", "trusted"]),
        ("gemini", ["GEMINI.md:mine", "Dracula", "gemini-api-key"]),
    ] {
        install(world, agent, "grep -r '' ~");
        let mut command = fence(world, &["run", "--profile", agent]);
        command.env("CODEX_HOME", world.home.join("moved"));
        let outcome = world.spawn(command.env("GEMINI_API_KEY", "SECRET")).wait();
        for part in parts.into_iter().chain(["SKILL.md:shared"]) {
            assert_has(&outcome.text(), part);
        }
        assert_lacks(&outcome.text(), "SECRET");
        // That model is another provider's.
        assert_lacks(&outcome.text(), "theirs");
        assert_has(&outcome.stderr, "Left the MCP servers docs");
    }
}

fn only_a_key_that_is_trusted_brings_anything_and_any_layer_turns_it_off(world: &World) {
    at_home(world, &[(".claude/CLAUDE.md", "mine")]);
    install(world, "claude", "cat ~/.claude/CLAUDE.md; true");
    let sees = |words: &str| run(world, words).exits(0).text() == "mine";
    assert!(sees("run --profile claude-code"));
    assert!(!sees("run --profile claude-code --no-host-config"));

    let released = include_str!("../../released/home/new/Agentfile");
    world.write("Agentfile", released);
    assert!(!sees("run --trust --backend native"));
    world.write(
        "Agentfile",
        released.replace("\nagent:", "\nagent:\n  host_config: true"),
    );
    let asked = run(world, "run --backend native").exits(78);
    assert_has(&asked.stderr, "! read your agent's instructions");
    assert!(sees("run --trust --backend native"));

    let off = "agent: {host_config: false}";
    world.write("Agentfile", off);
    assert!(!sees("run --trust --profile claude-code"));
    world.write("Agentfile", "");
    let asked = run(world, "run --profile claude-code").exits(78);
    assert_has(&asked.stderr, "no longer: none of your agent's");
    world.write(world.outside("config/fence/config.yaml"), off);
    assert!(!sees("run --trust --profile claude-code"));
}

fn only_harmless_links_on_the_host_are_followed(world: &World) {
    at_home(
        world,
        &[
            (".ssh/id", "SECRET"),
            ("diary.md", "SECRET"),
            (".claude/.credentials.json", "SECRET"),
            (".claude/commands/a.md", ""),
            (".claude/skills/huge/SKILL.md", ""),
            ("dotfiles/CLAUDE.md", "mine"),
            ("dotfiles/tidy/SKILL.md", "skill"),
        ],
    );
    let huge = fs::File::create(world.home.join(".claude/skills/huge/data"));
    huge.unwrap().set_len(1 << 30).unwrap();
    for (link, target) in [
        (".claude/CLAUDE.md", "dotfiles/CLAUDE.md"),
        (".claude/skills/tidy", "dotfiles/tidy"),
        (".claude/skills/home", ""),
        (".claude/login.md", ".claude/.credentials.json"),
        ("dotfiles/tidy/key", ".ssh/id"),
        ("dotfiles/tidy/loop", "dotfiles/tidy/loop"),
    ] {
        symlink(world.home.join(target), world.home.join(link)).unwrap();
    }
    let commands = world.home.join(".claude/commands");
    let plant = format!(
        "cd /c; ln -s {}/diary.md planted.md; mkfifo pipe.md",
        world.home.display()
    );
    inside(world, &format!("--mount {}:/c", commands.display()), &plant);

    world.write("Agentfile", AGENTFILE);
    let outcome = inside(world, "", "grep -R '' ~/.claude");
    assert_has(&outcome.text(), "CLAUDE.md:mine");
    assert_has(&outcome.text(), "SKILL.md:skill");
    assert_lacks(&outcome.text(), "SECRET");
    for left in [
        "login.md (it is private",
        "skills/home (it is private",
        "skills/huge (it is too large",
        "skills/tidy/key (that link leads out",
        "commands/planted.md (a sandbox could have made",
    ] {
        assert_has(&outcome.stderr, left);
    }

    for (link, target) in [("key", ".ssh/id"), ("keys", ".ssh")] {
        let link = world.home.join(".claude/skills").join(link);
        symlink(world.home.join(target), link).unwrap();
    }
    let outcome = inside(world, "", "grep -R '' ~/.claude");
    assert_lacks(&outcome.text(), "SECRET");
    assert_has(&outcome.stderr, "skills/keys (that link leads to no skill");
}

fn links_in_the_kept_home_and_the_users_own_mount_are_not_written_through(world: &World) {
    at_home(
        world,
        &[
            (".claude/CLAUDE.md", "mine"),
            (".claude/skills/tidy/SKILL.md", "skill"),
            (".claude/settings.json", r#"{"model": "opus"}"#),
            ("victim/file", r#"{"SECRET": 1}"#),
        ],
    );
    world.write("Agentfile", AGENTFILE);
    let on_host = || {
        world
            .on_host("cd; find victim .claude; grep -r '' victim .claude")
            .text()
    };
    let (before, victim) = (on_host(), world.home.join("victim"));
    for plant in [
        "ln -s $V .claude",
        "mkdir .claude; cd .claude; ln -s $V skills; ln -s $V/new CLAUDE.md; ln -s $V/file settings.json; mkfifo .claude.json",
    ] {
        let plant = format!("cd; rm -rf .claude; V={}; {plant}", victim.display());
        inside(world, "--no-host-config", &plant);
        let outcome = inside(world, "", "grep -rs SECRET ~; true");
        assert_eq!(outcome.text(), "");
        assert_has(
            &outcome.stderr,
            "settings.json (a link or another file is in its way",
        );
        assert_eq!(on_host(), before);
    }
    let mount = format!(
        "--ephemeral-home --mount {}",
        world.home.join(".claude").display()
    );
    assert_eq!(
        inside(world, &mount, "cat ~/.claude/CLAUDE.md").text(),
        "mine"
    );
    assert_eq!(on_host(), before);
}

variants!([docker_user]: a_remote_engines_temporary_home_stays_writable);

/// The engine would make the folders above each mount as root.
fn a_remote_engines_temporary_home_stays_writable(world: &World) {
    at_home(world, &[(".claude/CLAUDE.md", "mine")]);
    let rig = crate::platforms::remote::rig::Rig::new(world);
    world.write("Agentfile", AGENTFILE);
    let script = "mkdir -p ~/.claude && touch ~/.claude/own";
    let outcome = rig.run("--trust --net none", &["sh", "-c", script]);
    assert_has(&outcome.exits(0).stderr, "a temporary one");
}

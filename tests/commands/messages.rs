//! The messages that users meet most, word for word, so that a change to one is made on purpose.
//! `INSTA_UPDATE=always` accepts new wording.

use crate::commands::live_rules::owner;
use crate::harness::*;

variants!([native_user]:
    the_main_messages_read_as_in_the_snapshot,
    a_bare_fence_prints_its_help_as_it_is,
    the_agent_is_named_and_a_command_that_goes_to_it_draws_a_warning,
    a_presets_name_given_as_a_host_draws_a_warning,
    the_apt_preset_points_to_install,
);

/// Shell lines, run in order in one workspace.
const LINES: &str = "\
fence --help
fence run
fence run -- true
fence run --allow 'a test' -- true
fence run --allow a.test --memory lots -- true
fence run --alow a.test -- true
fence run --allow a.test -- no-such-program
fence run --allow a.test --timeout 1s -- sleep 100
fence run --allow a.test -- clients/fetch -s https://b.test
fence run --allow a.test -- clients/probe tcp a.test 7000
fence run --net full -- true
fence why --allow a.test https://api.a.test
fence why --allow a.test b.test
fence allow b.test --run nothing
fence stop nothing
printf 'network:\\n  alow: [a.test]\\n' >Agentfile; fence validate
printf 'ssh_agent: true\\nnetwork:\\n  allow: [a.test]\\n' >Agentfile; fence run -- true
fence validate
printf 'agent:\\n  command: [sh, -c, \"true\\\\nexec echo $@\", echo]\\n' >Agentfile; fence run -- true
fence run --trust -- ls -l";

fn a_bare_fence_prints_its_help_as_it_is(world: &World) {
    let bare = world.on_host("$FENCE").exits(2);
    assert_eq!(bare.stderr.trim_end(), owner(world, "--help").text());
}

fn the_agent_is_named_and_a_command_that_goes_to_it_draws_a_warning(world: &World) {
    let claude = world.write(
        world.outside("bin/claude"),
        "#!/bin/sh\necho agent \"$@\"\n",
    );
    set_mode(&claude, 0o755);
    let bin = world.outside("bin").display().to_string();
    let fence = |words: &str| {
        world
            .on_host(&format!("PATH={bin}:$PATH $FENCE {words}"))
            .exits(0)
    };
    fence("init");

    let command = fence("run -- echo hello");
    assert!(command.text().starts_with("agent ") && command.text().ends_with("echo hello"));
    assert_has(&command.stderr, "; starting the agent claude\n");
    assert_has(
        &command.stderr,
        "to run echo itself, put --exec before them",
    );
    let listed = fence("ps --all").text();
    assert!(listed.ends_with("  claude echo hello"), "{listed}");
    assert_lacks(&fence("run -- 'echo hello'").stderr, "--exec");
    let itself = fence("run --exec -- echo hello");
    assert_eq!(itself.text(), "hello");
    assert_lacks(&itself.stderr, "the agent claude");

    for look in ["run --dry-run", "run --print-entrypoint", "validate"] {
        let text = fence(look).text();
        assert_has(&text, " exec claude ");
        assert_lacks(&text, r"\x0a");
    }
}

fn a_presets_name_given_as_a_host_draws_a_warning(world: &World) {
    let shell = world.shell("--allow a.test");
    for (words, meant) in [
        ("allow npm", "preset:npm"),
        ("allow pip", "preset:pypi"),
        ("deny telemetry", "!preset:telemetry"),
        ("why --allow github a.test --allow a.test", "preset:github"),
    ] {
        let said = owner(world, words).exits(0).stderr;
        assert_has(&said, &format!("did you mean {meant}?"));
    }
    for words in ["allow https://npm", "allow nexus", "deny telemetry:*"] {
        assert_lacks(&owner(world, words).exits(0).stderr, "preset");
    }
    shell.finish();
}

fn the_apt_preset_points_to_install(world: &World) {
    world.write(world.outside("config/fence/presets/apt"), "a.test");
    let said = |flags| world.run(flags, &["true"]).exits(0).stderr;
    assert_has(&said("--preset apt"), "`fence run --install PKG`");
    assert_lacks(&said("--allow b.test --deny preset:apt"), "--install");
}

fn the_main_messages_read_as_in_the_snapshot(world: &World) {
    let root = world.outside("").display().to_string();
    let mut transcript = String::new();
    for line in LINES.lines() {
        let outcome = world.on_host(&format!("PATH={root}:$PATH; exec 2>&1; {line}"));
        let code = outcome.status.code().unwrap();
        transcript += &format!("$ {line}\n{}\n[exit {code}]\n\n", outcome.text());
    }
    for run in std::fs::read_dir(world.outside("state/fence/runs")).unwrap() {
        transcript = transcript.replace(run.unwrap().file_name().to_str().unwrap(), "RUN");
    }
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("messages", transcript.replace(&root, "/ROOT/"));
    });
}

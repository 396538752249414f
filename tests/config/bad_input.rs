//! A bad rule, flag or file gets a message with its place, cause and fix, and nothing runs.

use crate::harness::*;

variants!([native_user, docker_user]: bad_rules_are_rejected_with_a_cause_and_a_fix, bad_allow_files_are_rejected_with_their_place, bad_flags_are_rejected_before_anything_runs);
variants!([native_user]: bad_flag_values_are_rejected_before_anything_runs, bad_agentfiles_are_rejected_with_their_place, a_planted_link_is_not_mounted, sharing_the_whole_home_must_be_explicit);
variants!([docker_user]: a_missing_engine_is_named);

#[track_caller]
pub fn assert_rejected(world: &World, flags: &str, code: i32, parts: &[&str]) {
    let run = world.run(flags, &["touch", "ran"]).exits(code);
    assert!(!world.has("ran") && run.stdout.is_empty(), "with {flags}");
    for part in parts {
        assert_has(&run.stderr, part);
    }
    assert!(
        run.stderr.lines().all(|line| line.starts_with("fence:")),
        "{}",
        run.stderr
    );
}

fn bad_rules_are_rejected_with_a_cause_and_a_fix(world: &World) {
    assert_rejected(
        world,
        "--allow https://a.test/path",
        78,
        &["--allow", "path", "write https://a.test"],
    );
    assert_rejected(
        world,
        "--allow a.test --deny b.test:99999",
        78,
        &["--deny", "99999", "65535"],
    );
    assert_rejected(world, "--allow *", 78, &["--allow", "--net full"]);
    assert_rejected(world, "--allow co.uk", 78, &["co.uk", "suffix"]);
    assert_rejected(world, "--preset githb", 78, &["githb", "github"]);
    assert_rejected(world, "", 78, &["--allow", "--net none"]);

    world.run("--allow a.test", &["touch", "ran"]).exits(0);
    assert!(world.has("ran"));
}

fn bad_allow_files_are_rejected_with_their_place(world: &World) {
    world.write("rules", "a.test\n# Comment\nhttps://b.test/path\n");
    assert_rejected(
        world,
        "--allow-file rules",
        78,
        &["rules:3", "path", "write https://b.test"],
    );
    assert_rejected(
        world,
        "--allow a.test --allow-file absent",
        78,
        &["absent", "No such file"],
    );
    assert_rejected(
        world,
        "--allow a.test -w absent",
        78,
        &["absent", "No such file"],
    );
    world.write("binary", noise(1000));
    assert_rejected(world, "--allow-file binary", 78, &["binary"]);
}

fn bad_flags_are_rejected_before_anything_runs(world: &World) {
    assert_rejected(world, "--alow a.test", 2, &["--alow", "--allow"]);
    assert_rejected(world, "--net some", 2, &["some", "none", "full"]);
    assert_rejected(world, "--net none --env UNSET", 78, &["--env", "UNSET"]);
    assert_has(&world.run("--net none", &[]).exits(2).stderr, "command");
}

fn a_missing_engine_is_named(world: &World) {
    let socket = world.outside("no-engine.sock");
    let mut fence = world.fence("--net none", &["touch", "ran"]);
    let run = world
        .spawn(fence.env("DOCKER_HOST", format!("unix://{}", socket.display())))
        .wait();
    assert_has(&run.exits(125).stderr, socket.to_str().unwrap());
    assert!(!world.has("ran"));
}

fn bad_flag_values_are_rejected_before_anything_runs(world: &World) {
    for (flags, code, part) in [
        ("--memory 512", 2, "512m"),
        ("--shm-size big", 2, "not a size"),
        ("--cpus 0", 2, "0.5"),
        ("--pids 1.5", 2, "processes"),
        ("--timeout soon", 2, "1h30m"),
        ("--name ../x", 2, "not a name"),
        ("--label fence.run=1", 2, "fence's own"),
        ("--install a;b", 2, "package"),
        ("--install jq", 2, "runs no image"),
        ("--no-cwd -w .", 2, "--no-cwd"),
        ("--dry-run --print-policy", 2, "--dry-run"),
        ("--mount absent:/x", 78, "No such file"),
        ("--mount clients:x", 78, "absolute"),
        ("--mount clients:/", 78, "root"),
        ("--mount clients:/x:readonly", 78, "ro or rw"),
        ("-c absent", 78, "No such file"),
    ] {
        assert_rejected(world, &format!("--net none {flags}"), code, &[part]);
    }
}

fn bad_agentfiles_are_rejected_with_their_place(world: &World) {
    world.write("agentfile.yml", "redact: .env\n");
    assert_rejected(world, "--net none", 78, &["agentfile.yml", "rename it"]);

    world.write(
        "Agentfile",
        "agent:\n  comand: [touch, ran]\nnetwork:\n  allow:\n    - *.a.test\n    - !b.test\n    - a.test:0\n\
         mounts:\n  - source: $UNSET/x\n",
    );
    let parts = [
        "Agentfile:2:3",
        "did you mean command?",
        "5 |     - *.a.test",
        "Agentfile:6:7",
        "in quotes",
        "no port 0",
        "UNSET",
    ];
    assert_rejected(world, "--trust", 78, &parts);
    let checked = world
        .spawn(world.command(world.binary()).arg("validate"))
        .wait()
        .exits(78);
    parts
        .iter()
        .for_each(|part| assert_has(&checked.stderr, part));

    world.on_host("rm Agentfile; mkfifo Agentfile").exits(0);
    assert_rejected(world, "--net none", 78, &["FIFO"]);
    assert_rejected(world, "--net none -c Agentfile", 78, &["FIFO"]);
    world.run("--net none --no-config", &["true"]).exits(0);
}

fn a_planted_link_is_not_mounted(world: &World) {
    world.write(world.home.join(".ssh/key"), "private");
    world
        .run(
            "--net none",
            &[
                "ln",
                "-s",
                world.home.join(".ssh").to_str().unwrap(),
                "data",
            ],
        )
        .exits(0);
    assert_rejected(
        world,
        "--net none --mount data:/data",
        78,
        &["symbolic link", ".ssh"],
    );
    let named = world.run("--net none --mount ~/.ssh:/data:ro", &["cat", "/data/key"]);
    assert_eq!(named.exits(0).text(), "private");
}

fn sharing_the_whole_home_must_be_explicit(world: &World) {
    world.write(world.home.join("note"), "mine");
    let from_home = |flags| {
        world
            .spawn(
                world
                    .fence(flags, &["cat", "note"])
                    .current_dir(&world.home),
            )
            .wait()
    };
    assert_has(&from_home("--net none").exits(78).stderr, "whole home");
    assert_eq!(from_home("--net none -w .").exits(0).text(), "mine");
    assert_has(&from_home("--net none --no-cwd").exits(1).stderr, "note");
    world.write(
        world.outside("config/fence/config.yaml"),
        "workspace: {path: .}",
    );
    assert_has(&from_home("--net none").exits(78).stderr, "whole home");
}

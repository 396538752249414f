//! How long a copy is kept, and going on in one.

use super::*;

variants!([native_user]: a_reused_copy_goes_on_where_it_was_left, a_copy_with_work_outlives_pruning_and_clean);

fn a_reused_copy_goes_on_where_it_was_left(world: &World) {
    repository(world);
    dependencies(world);
    in_copy(
        world,
        "first",
        "echo one >notes; git add notes; git commit -qm one; echo built >deps/pkg/tool",
    );
    ok(world, "fence apply first");
    let mut shell = world.shell("--reuse-copy first --net none");
    assert_eq!(shell.ok("cat notes deps/pkg/tool"), "one\nbuilt");
    shell.ok("echo two >notes; git commit -qa --amend -m two");
    let second = world.run("--reuse-copy first --net none", &["true"]);
    assert_has(&second.exits(2).stderr, "a live run has it");
    assert_has(
        &shell.finish().exits(0).stderr,
        "1 changed file and 1 commit",
    );

    assert_has(
        &host(world, "fence discard first").exits(2).stderr,
        "work that is not applied",
    );
    assert_has(&ok(world, "fence diff"), "-one\n+two");
    assert_eq!(
        ok(
            world,
            "fence apply; cat notes; git log --format=%s fence/first"
        ),
        "two\ntwo\nfirst"
    );
    let elsewhere = world.run("--reuse-copy first --net none --workspace src", &["true"]);
    assert_has(&elsewhere.exits(2).stderr, "it is a copy of ");
    ok(world, "fence discard first");
    assert_has(
        &host(world, "fence diff first").exits(2).stderr,
        "has no private copy",
    );
}

fn a_copy_with_work_outlives_pruning_and_clean(world: &World) {
    repository(world);
    in_copy(world, "files", "echo x >new");
    in_copy(world, "stashed", "echo x >>README; git stash -q");
    in_copy(world, "applied", "echo x >other");
    ok(world, "fence apply applied");
    // A run whose fence is killed has no chance to say what it left.
    let mut killed = world.shell("--copy --net none --name killed");
    killed.ok("echo x >unsaved");
    killed
        .fence
        .process()
        .signal(nix::sys::signal::Signal::SIGKILL);
    for _ in 0..4 {
        assert_has(
            &in_copy(world, "idle", "true").stderr,
            "no changes to apply",
        );
    }
    assert_eq!(copies(world).len(), 3 + 3 + 1);
    // Enough later runs for the records to be pruned.
    ok(
        world,
        "cd $XDG_STATE_HOME/fence/runs; seq -f 'aaaaaaaaa%03g' 300 | xargs mkdir",
    );
    world.run("--net none", &["true"]).exits(0);
    assert!(
        fs::read_dir(world.outside("state/fence/runs"))
            .unwrap()
            .count()
            < 250
    );
    let cleaned = ok(world, "fence clean");
    // One of them is kept for the sake of an undo.
    assert_has(&cleaned, "kept 4 private copies");
    assert_eq!(copies(world).len(), 3 + 1);
    ok(
        world,
        "fence apply --undo; test ! -e other; fence apply applied; test -e other; fence discard applied",
    );

    let listed = ok(world, "fence ps --all");
    assert_has(&listed, "COPY");
    assert!(
        listed
            .lines()
            .any(|it| it.contains("files") && it.contains("KiB")),
        "{listed}"
    );
    assert_has(&ok(world, "fence ps --all --json"), "\"has_work\": true");
    assert_has(
        &ok(world, "fence diff stashed"),
        "there are others on refs/stash",
    );
    ok(world, "fence apply files; test -e new");

    // A damaged one is reported, and can still be removed.
    (copies(world).iter()).for_each(|it| fs::write(it.join("about"), [99]).unwrap());
    assert_has(
        &host(world, "fence diff files").exits(78).stderr,
        "has version 99",
    );
    ok(world, "fence clean; fence discard files stashed killed");
    assert!(copies(world).is_empty());
}

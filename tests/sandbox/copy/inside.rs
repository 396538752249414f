//! What the sandbox finds in its copy.

use super::*;

variants!([native_user]:
    submodules_and_a_linked_worktree_work_in_a_copy,
    other_kinds_of_repository_work_in_a_copy,
    a_part_of_a_repository_keeps_its_ignore_rules,
    redacted_files_are_absent_and_never_come_back,
    a_copy_that_would_not_fit_or_not_protect_is_refused,
    a_dry_run_makes_no_copy,
    the_key_cannot_be_dropped_without_trust_or_ignored,
);
variants!([native_user, docker_user]: a_forged_gitdir_pointer_copies_nothing);
variants!([docker_user]: a_remote_engine_is_refused_before_a_copy_is_made);
variants!([native_root]: root_leaves_no_files_of_its_own_in_a_users_checkout);

fn submodules_and_a_linked_worktree_work_in_a_copy(world: &World) {
    repository(world);
    ok(world, "git init -q ../lib; (cd ../lib; echo lib >lib.txt; git add -A; git commit -qm lib)
        git -c protocol.file.allow=always submodule -q add ../lib sub; git commit -qm sub
        git worktree add -q ../linked; cd ../linked
        git -c protocol.file.allow=always submodule -q update --init; echo staged >staged; git add staged");
    let script = "git status --short; git submodule foreach -q git log --format=%s
        cd sub; echo more >>lib.txt; git commit -qam inner; cd ..; git commit -qam outer";
    for (dir, name, status) in [
        (".", "main", "lib"),
        ("../linked", "linked", "A  staged\nlib"),
    ] {
        let flags = format!("--copy --net none --name {name} --workspace {dir}");
        assert_eq!(
            world.run(&flags, &["sh", "-ec", script]).exits(0).text(),
            status
        );
        assert_eq!(ok(world, &format!("cd {dir}; cat sub/lib.txt")), "lib");
        ok(world, &format!("fence apply {name}"));
        let found = format!(
            "cd {dir}; cat sub/lib.txt; git log -1 --format=%s fence/{name}
            git -C sub log -1 --format=%s $(git rev-parse fence/{name}:sub)"
        );
        assert_eq!(ok(world, &found), "lib\nmore\nouter\ninner");
    }
}

fn other_kinds_of_repository_work_in_a_copy(world: &World) {
    repository(world);
    let commit = "git commit -q --allow-empty -m one";
    let mut kinds = vec![
        ("unborn", "git init -q ../unborn".to_owned(), "1"),
        (
            "shallow",
            format!("{commit}; git clone -q --depth 1 file://$PWD ../shallow"),
            "2",
        ),
        (
            "long",
            format!("git init -q --object-format=sha256 ../long; cd ../long; {commit}"),
            "2",
        ),
    ];
    if host(world, "git init -q --ref-format=reftable ../table")
        .status
        .success()
    {
        kinds.push(("table", format!("cd ../table; {commit}"), "2"));
    }
    for (name, setup, count) in kinds {
        ok(world, &setup);
        let flags = format!("--copy --net none --name {name} --workspace ../{name}");
        let script = "printf '\\0' >new; git add new; git commit -qm new";
        world.run(&flags, &["sh", "-ec", script]).exits(0);
        let apply =
            format!("cd ../{name}; fence diff {name} | git apply --check; fence apply {name}");
        assert_eq!(
            ok(
                world,
                &format!("{apply}; git rev-list --count fence/{name}")
            ),
            count,
            "{name}"
        );
    }
}

fn a_part_of_a_repository_keeps_its_ignore_rules(world: &World) {
    repository(world);
    ok(
        world,
        "echo kept >src/kept.log; git add -f src/kept.log; echo '/src/mine' >.git/info/exclude",
    );
    let script = "test ! -e .git; echo x | tee -a kept.log new.log mine new.txt";
    world
        .run(
            "--copy --net none --name part --workspace src",
            &["sh", "-ec", script],
        )
        .exits(0);
    ok(world, "fence apply part");
    assert_eq!(
        ok(world, "ls src; cat src/kept.log"),
        "kept.log\nnew.txt\npoem.txt\nkept\nx"
    );
}

fn redacted_files_are_absent_and_never_come_back(world: &World) {
    world.write("config/tracked.pem", "secret");
    world.write("Agentfile", "redact: [.env, '*.pem']\n");
    repository(world);
    dependencies(world);
    ok(
        world,
        "echo secret >.env; ln .env alias; mkdir -p big/deps; cp -r deps big/deps/inner; echo secret >big/deps/a.pem",
    );
    let mut shell = world.shell("--copy --net none --name job");
    shell.fails("grep -rl secret . --exclude-dir=.git --exclude-dir=clients");
    shell.ok("for it in .env alias config/tracked.pem big/deps/a.pem; do test ! -e $it || exit; done; test -e big/deps/inner/1");
    assert_eq!(shell.ok("git status --short"), "");
    // In place, each of these would end the run.
    ok(
        world,
        "echo newer >.env.new; mv .env.new .env; echo secret >src/late.pem",
    );
    shell.ok("echo mine >.env; echo mine >src/new.pem; rmdir config; echo x >>README; git commit -qam work");
    shell.ok("test ! -e src/late.pem");
    world.write("deps/late.pem", "secret");
    shell
        .fence
        .wait_for_stderr("deps/late.pem is new and matches `redact`");
    shell.finish().exits(0);

    let diff = ok(world, "fence diff job");
    assert_has(&diff, "#   src/new.pem: it matches `redact`");
    assert_lacks(&diff, "tracked.pem");
    ok(world, "fence apply job");
    assert_eq!(
        ok(
            world,
            "cat .env config/tracked.pem; git show fence/job:config/tracked.pem"
        ),
        "newer\nsecretsecret"
    );
    assert!(!world.has("src/new.pem"));
    world.write("Agentfile", "redact: [.env, '*.pem', README]\n");
    let reused = world.run("--reuse-copy job --net none", &["true"]);
    assert_has(
        &reused.exits(2).stderr,
        "it was made without redact `README`",
    );
}

fn a_forged_gitdir_pointer_copies_nothing(world: &World) {
    ok(
        world,
        "git init -q ../other; echo gitdir: ../other/.git >.git; mkdir sub; ln -s ../../other/.git sub/.git",
    );
    let outcome = in_copy(
        world,
        "job",
        "test ! -e .git; test ! -L sub/.git; test ! -e /.fence-run/objects",
    );
    assert_has(&outcome.stderr, ".git and 1 more are not in the copy");

    ok(
        world,
        "rm .git; git init -q; rm -r .git/objects; ln -s ../../other/.git/objects .git/objects",
    );
    in_copy(world, "job", "test ! -e /.fence-run/objects");
}

fn a_copy_that_would_not_fit_or_not_protect_is_refused(world: &World) {
    let refused = |flags: &str| {
        world
            .run(&format!("--copy --net none {flags}"), &["echo", "ran"])
            .exits(78)
    };
    assert_has(
        &refused("--mount clients:/mnt:rw").stderr,
        "could change the checkout through it",
    );
    world
        .run(
            "--copy --net none --mount clients:/mnt:ro",
            &["test", "-e", "/mnt/fetch"],
        )
        .exits(0);
    world
        .run("--copy --net none --read-only", &["touch", "new"])
        .exits(1);

    let before = copies(world).len();
    let disk = nix::sys::statvfs::statvfs(&world.workspace).unwrap();
    let sparse = fs::File::options()
        .write(true)
        .open(world.write("huge", ""))
        .unwrap();
    sparse
        .set_len(disk.blocks() * disk.fragment_size())
        .unwrap();
    // With reflinks it would fit.
    if !host(world, "cp --reflink=always ca.pem ../clone")
        .status
        .success()
    {
        let outcome = refused("");
        assert_has(&outcome.stderr, "the copy needs ");
        assert_eq!(
            (outcome.text(), copies(world).len()),
            (String::new(), before)
        );
    }
}

fn a_dry_run_makes_no_copy(world: &World) {
    let text = world
        .run("--copy --net none --dry-run", &["true"])
        .exits(0)
        .text();
    assert_has(&text, "a private copy of");
    assert_has(&text, "copies/RUN/tree");
    assert!(copies(world).is_empty());
}

fn the_key_cannot_be_dropped_without_trust_or_ignored(world: &World) {
    world.write(
        "Agentfile",
        "workspace: {copy: true}\nnetwork: {allow: [a.test]}\n",
    );
    ok(
        world,
        "$RUN -- touch copied; $RUN --no-copy -- touch in-place",
    );
    assert!(!world.has("copied") && world.has("in-place"));
    for verb in ["k8s --image agent -- true", "sidecar -c Agentfile"] {
        assert_has(
            &host(world, &format!("fence {verb}")).exits(78).stderr,
            "pass --no-copy",
        );
    }
    host(world, "$RUN --copy --no-cwd -- true").exits(2);

    ok(world, "$RUN -- sed -i 1d Agentfile; fence apply --yes");
    let asked = host(world, "$RUN -- true").exits(78);
    assert_has(&asked.stderr, "no longer: work in a private copy");
}

fn a_remote_engine_is_refused_before_a_copy_is_made(world: &World) {
    let mut command = world.fence("--copy --net none", &["true"]);
    let refused = world
        .spawn(command.env("FENCE_NETD", "sidecar"))
        .wait()
        .exits(78);
    assert_has(&refused.stderr, "--copy needs an engine on this kernel");
    assert!(copies(world).is_empty());
}

fn root_leaves_no_files_of_its_own_in_a_users_checkout(world: &World) {
    repository(world);
    dependencies(world);
    ok(world, "chown -R 1234:1234 .");
    in_copy(
        world,
        "job",
        "echo x >deps/pkg/tool; mkdir new; echo x >new/file; git add -A; git commit -qm new",
    );
    ok(
        world,
        "fence apply job; test -e new/file; test -e .git/refs/heads/fence/job",
    );
    assert_eq!(ok(world, "find . ! -uid 1234"), "");
}

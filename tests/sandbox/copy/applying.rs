//! `fence apply`, and its undo.

use nix::sys::signal::Signal;

use super::*;

variants!([native_user]:
    apply_merges_with_the_users_changes_and_undo_keeps_them,
    a_conflict_changes_nothing,
    apply_follows_no_link_in_the_checkout,
    a_killed_apply_is_all_or_nothing,
    apply_moves_no_branch_of_the_users,
);

fn apply_merges_with_the_users_changes_and_undo_keeps_them(world: &World) {
    repository(world);
    in_copy(
        world,
        "job",
        "sed -i s/one/ONE/ src/poem.txt; echo same >both; git add -A; git commit -qm work",
    );
    ok(
        world,
        "sed -i s/seven/SEVEN/ src/poem.txt; chmod 600 src/poem.txt; echo same >both",
    );
    let poem = || ok(world, "stat -c %a src/poem.txt; xargs <src/poem.txt");
    ok(world, "fence apply job --branch");
    assert_eq!(poem(), "600\none two three four five six SEVEN");
    ok(
        world,
        "fence apply --undo; test -z \"$(git branch --list 'fence/*')\"; fence apply job",
    );
    assert_eq!(poem(), "600\nONE two three four five six SEVEN");
    assert_has(
        &host(world, "fence apply job").exits(0).stderr,
        "no changes to apply",
    );

    ok(world, "sed -i s/ONE/1/ src/poem.txt");
    assert_has(
        &host(world, "fence apply --undo").exits(REFUSED).stderr,
        "src/poem.txt",
    );
    ok(
        world,
        "sed -i 's/1/ONE/; s/four/FOUR/' src/poem.txt; fence discard job; cd src; fence apply --undo",
    );
    assert_eq!(poem(), "600\none two three FOUR five six SEVEN");
    assert!(world.has("both"));
    assert_has(
        &host(world, "fence apply --undo").exits(2).stderr,
        "no apply to undo",
    );
}

fn a_conflict_changes_nothing(world: &World) {
    repository(world);
    in_copy(
        world,
        "job",
        "echo theirs | tee README added fine; rm -r src; echo file >src; git add -A; git commit -qm work",
    );
    ok(world, "echo mine | tee README added src/extra.log");
    let before = listing(&world.workspace);
    let refused = host(world, "fence apply job").exits(REFUSED).stderr;
    for path in ["README", "added", "src"] {
        assert_has(&refused, &format!("fence:   {path}: "));
    }
    assert_lacks(&refused, "fine");
    assert_has(
        &host(world, "fence apply job typo").exits(2).stderr,
        "no change at typo",
    );
    assert_has(
        &host(world, "fence apply job ../x").exits(2).stderr,
        "outside the workspace",
    );
    assert_same(&listing(&world.workspace), &before);

    // A failure half way is taken back too.
    ok(world, "git checkout -q README; rm added src/extra.log");
    let before = files(&world.workspace);
    in_copy(
        world,
        "late",
        "echo x | tee README src/new; git commit -qam work",
    );
    ok(world, "chmod 555 src");
    assert_has(
        &host(world, "fence apply late").exits(125).stderr,
        "the checkout is as it was",
    );
    assert_eq!(ok(world, "chmod 755 src; git branch --list 'fence/*'"), "");
    assert_same(&files(&world.workspace), &before);
}

fn apply_follows_no_link_in_the_checkout(world: &World) {
    repository(world);
    in_copy(
        world,
        "job",
        "echo theirs | tee README src/poem.txt src/new",
    );
    ok(
        world,
        "mkdir ../away; mv src README ../away; ln -s ../away/src ../away/README .",
    );
    let before = listing(&world.outside("away"));
    for path in ["README", "src/poem.txt", "src/new"] {
        host(world, &format!("fence apply job {path}")).exits(REFUSED);
    }
    assert_same(&listing(&world.outside("away")), &before);
}

fn a_killed_apply_is_all_or_nothing(world: &World) {
    ok(world, "mkdir old; cd old; seq 1000 2000 | xargs touch");
    let before = listing(&world.workspace);
    in_copy(world, "job", "mv old new; echo more >>ca.pem");
    let after = listing(&copies(world)[0].join("tree"));
    // Returns fence, and its child that writes, which is stopped half way.
    let start = || {
        let fence = world.spawn(world.command(world.binary()).args(["apply", "job"]));
        while world.has("old/2000") {
            assert!(!fence.process().has_ended());
        }
        let writer = fence.process().children()[0];
        writer.signal(Signal::SIGSTOP);
        wait_until("the writer to stop", || writer.is_stopped());
        assert!(!world.has("new/2000"));
        (fence, writer)
    };

    let (fence, writer) = start();
    fence.process().signal(Signal::SIGKILL);
    writer.signal(Signal::SIGKILL);
    wait_until("the writer to end", || writer.has_ended());
    assert_has(
        &host(world, "fence diff --stat").exits(0).stderr,
        "has now been taken back",
    );
    assert_same(&listing(&world.workspace), &before);

    let (fence, writer) = start();
    writer.signal(Signal::SIGKILL);
    assert_has(&fence.wait().exits(125).stderr, "the checkout is as it was");
    assert_same(&listing(&world.workspace), &before);

    let (fence, writer) = start();
    fence.process().signal(Signal::SIGKILL);
    writer.signal(Signal::SIGCONT);
    wait_until("the writer to end", || writer.has_ended());
    assert_same(&listing(&world.workspace), &after);
    ok(world, "fence apply --undo");
    assert_same(&listing(&world.workspace), &before);
}

fn apply_moves_no_branch_of_the_users(world: &World) {
    repository(world);
    ok(world, "git branch fence/job");
    in_copy(world, "job", "git commit -q --allow-empty -m work");
    ok(world, "fence apply job");
    let id = copies(world)[0].file_name().unwrap().display().to_string();
    assert_eq!(ok(world, "git log --format=%s fence/job"), "first");
    assert_eq!(
        ok(
            world,
            &format!("git switch -q fence/{id}; git log --format=%s")
        ),
        "work\nfirst"
    );
    assert_has(
        &host(world, "fence apply --undo").exits(REFUSED).stderr,
        "the branch is checked out",
    );
}

//! Work that does not come back is named, and nothing comes back that a diff did not show.

use super::*;

variants!([native_user]:
    work_outside_the_files_and_head_is_listed_as_left_out,
    an_apply_is_refused_unless_the_latest_diff_showed_just_that,
    repositories_that_cannot_take_a_copy_or_a_branch_say_why,
);

fn work_outside_the_files_and_head_is_listed_as_left_out(world: &World) {
    repository(world);
    world.write("deps/old", "");
    let commit = "git commit -q --allow-empty -m more";
    for (script, said) in [
        (
            ": >.gitignore; echo x >deps/new".to_owned(),
            "ignored when the copy was made",
        ),
        (
            format!("git checkout -q --detach; {commit}; git tag v1; git checkout -q main"),
            "refs/tags/v1",
        ),
        (
            format!("git worktree add -q --detach /tmp/w; cd /tmp/w; {commit}"),
            "worktrees/w/HEAD",
        ),
        (
            r"printf 'more\n\0' >>README".to_owned(),
            "README: it was not binary before",
        ),
    ] {
        in_copy(world, "job", &script);
        assert_has(&ok(world, "fence diff"), said);
    }
}

fn an_apply_is_refused_unless_the_latest_diff_showed_just_that(world: &World) {
    repository(world);
    let before = files(&world.workspace);
    let refused = |path: &str| {
        assert_has(
            &host(world, "fence apply").exits(REFUSED).stderr,
            &format!("  {path}"),
        );
        assert_same(&files(&world.workspace), &before);
    };
    let mut shell = world.shell("--copy --net none");
    shell.ok("git commit -q --allow-empty -m more; echo x >back");
    ok(world, "fence diff --branch");
    refused("back");

    ok(world, "fence diff");
    shell.ok("rm back; mv README RENAMED");
    ok(world, "fence diff");
    shell.ok("echo x >back");
    refused("back");
    shell.ok("rm back RENAMED");
    refused("RENAMED");

    ok(world, "fence diff; fence apply; test ! -e README");
    shell.finish();
}

fn repositories_that_cannot_take_a_copy_or_a_branch_say_why(world: &World) {
    repository(world);
    in_copy(world, "job", "git commit -q --allow-empty -m more");
    assert_has(
        &host(world, "git branch fence; fence apply")
            .exits(125)
            .stderr,
        "git branch -m",
    );
    ok(world, "git branch -m fence mine; fence apply");

    let run = "$RUN --copy --net none -- git log --oneline";
    let shared = host(
        world,
        &format!("git clone -q --shared . ../shared; cd ../shared; {run}"),
    );
    assert_has(&shared.exits(78).stderr, "git repack");
    let cure = "cd ../shared; git repack -qad; rm .git/objects/info/alternates";
    assert_has(&ok(world, &format!("{cure}; {run}")), "first");
}

//! A change that a program on the host would run is reported.

use crate::harness::*;

variants!([native_user, docker_user]: a_change_of_where_git_fetches_or_pushes_is_reported);
variants!([native_user]:
    a_workspace_file_that_git_is_set_to_read_or_run_is_reported,
    files_that_agents_editors_and_shells_run_are_reported,
    ordinary_git_work_draws_no_warning,
);

fn repository(world: &World, script: &str) {
    let start = "git config --global user.name Lab; git config --global user.email lab@a.test
                 git init -qb main; git add .; git commit -qm first; git remote add origin https://a.test/r";
    world
        .on_host(&format!("set -e; {start}\n{script}"))
        .exits(0);
}

/// Each change is reported while the command runs, and again at its exit.
fn reports(world: &World, changes: &[(&str, &str)]) -> String {
    let mut shell = world.shell("--net none");
    for (change, said) in changes {
        shell.ok(change);
        shell.fence.wait_for_stderr(said);
    }
    let stderr = shell.finish().stderr;
    for (_, said) in changes {
        assert!(stderr.matches(said).count() >= 2, "{said}:\n{stderr}");
    }
    stderr
}

fn a_change_of_where_git_fetches_or_pushes_is_reported(world: &World) {
    repository(
        world,
        "git remote add old https://a.test/old; git remote add kept https://a.test/kept",
    );
    let stderr = reports(
        world,
        &[
            (
                "git init -q --bare .git/m && git remote set-url --push origin .git/m",
                "now sets remote.origin.pushurl; that changes where",
            ),
            (
                "mkdir -p .git/m/hooks && echo true >.git/m/hooks/pre-receive",
                ".git/m/hooks/pre-receive is a new or changed hook",
            ),
            (
                "git remote set-url origin https://me:TOKEN@b.test/r",
                "now sets remote.origin.url",
            ),
            (
                "git config url.https://TOKEN@b.test/.insteadOf https://a.test/",
                "now sets url.*.insteadof",
            ),
            (
                "git config branch.main.remote kept",
                "now sets branch.main.remote",
            ),
            (
                "git config branch.main.pushRemote origin",
                "now sets branch.main.pushremote",
            ),
            (
                "git config remote.pushDefault kept",
                "now sets remote.pushdefault",
            ),
            (
                "git config -f .gitmodules submodule.lib.url https://TOKEN@b.test/l",
                ".gitmodules now sets submodule.lib.url",
            ),
            (
                "mkdir .git/remotes && echo URL: https://TOKEN@b.test >.git/remotes/up",
                ".git/remotes/up defines a remote",
            ),
            ("git remote remove old", "no longer sets remote.old.url"),
        ],
    );
    assert_lacks(&stderr, "TOKEN");
    assert_lacks(&stderr, "remote.kept");
}

fn a_workspace_file_that_git_is_set_to_read_or_run_is_reported(world: &World) {
    repository(
        world,
        "mkdir tools; touch tools/clean.py tools/untouched; git init -q --bare .git/mirror
        git remote add mirror .git/mirror
        git config filter.x.clean 'python3 tools/clean.py %f'
        git config alias.same '!tools/untouched'
        git config --global alias.ship '!sh \"$(git rev-parse --show-toplevel)/ship.sh\"'
        git config --global core.attributesFile $PWD/attributes
        git config --global include.path $PWD/shared.gitconfig",
    );
    let stderr = reports(
        world,
        &[
            (
                "echo pass >>tools/clean.py",
                "clean.py is new or has changed, and filter.x.clean names it",
            ),
            (
                "echo true >ship.sh",
                "ship.sh is new or has changed, and alias.ship names it",
            ),
            (
                "echo '* text' >attributes",
                "and core.attributesfile names it",
            ),
            (
                "git config -f shared.gitconfig core.pager cat",
                "shared.gitconfig now sets core.pager",
            ),
            (
                "echo true >.git/mirror/hooks/update",
                "mirror/hooks/update is a new or changed hook",
            ),
            // Reading it would wait for ever.
            (
                "mkfifo .git/config.worktree",
                "config.worktree has changed and cannot be checked",
            ),
        ],
    );
    assert_lacks(&stderr, "untouched");
}

fn files_that_agents_editors_and_shells_run_are_reported(world: &World) {
    for path in [
        ".vscode/tasks.json",
        ".vscode/launch.json",
        "old/.envrc",
        "staged/settings.json",
    ] {
        world.write(path, "{}");
    }
    let stderr = reports(
        world,
        &[
            (
                "mkdir -p node_modules/x && touch node_modules/x/.envrc .vscode/notes .mcp.json",
                ".mcp.json is new or has changed; Claude Code",
            ),
            (
                "echo >>.vscode/tasks.json",
                "tasks.json is new or has changed; VS Code",
            ),
            (
                "mv staged .claude",
                ".claude/settings.json is new or has changed",
            ),
            (
                "mkdir -p a/b && echo true >a/b/.envrc",
                "a/b/.envrc is new or has changed; direnv",
            ),
            (
                "mkdir real && touch real/hooks.json && ln -s real .cursor",
                ".cursor/hooks.json is new",
            ),
            (
                "mkdir -p .claude/skills/x && touch .claude/skills/x/SKILL.md",
                "x/SKILL.md is new",
            ),
        ],
    );
    for quiet in ["launch.json", "old/.envrc", "node_modules", "notes"] {
        assert_lacks(&stderr, quiet);
    }
    let short = world
        .run("--net none", &["touch", "old/.nvim.lua"])
        .exits(0)
        .stderr;
    assert_has(&short, "old/.nvim.lua is new");
    assert_eq!(short.matches("warning").count(), 1, "{short}");
}

fn ordinary_git_work_draws_no_warning(world: &World) {
    repository(
        world,
        "git update-ref refs/remotes/origin/main HEAD; git clone -q . nested",
    );
    let script = "git checkout -qb topic origin/main; git commit -q --allow-empty -m two
                  git checkout -q main; git branch -qD topic; cd nested; touch new; git add new; git commit -qm two";
    assert_lacks(
        &world
            .run("--net none", &["sh", "-ec", script])
            .exits(0)
            .stderr,
        "warning",
    );
}

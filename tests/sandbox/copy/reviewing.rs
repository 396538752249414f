//! `fence diff`.

use serde_json::{Value, json};

use super::*;
use crate::sandbox::terminal::{PROMPT, Terminal};

variants!([native_user]:
    risky_changes_are_called_out_and_need_a_yes,
    text_from_a_copy_cannot_control_the_terminal,
    apply_refuses_what_changed_after_the_diff,
    what_diff_does_not_show_is_never_applied,
    commits_that_fail_gits_checks_are_left_out,
);

fn diff(world: &World, words: &str) -> Value {
    ok(world, &format!("fence diff --json {words}"))
        .parse()
        .unwrap()
}

fn paths(diff: &Value, list: &str) -> String {
    let paths = diff[list].as_array().unwrap().iter();
    Vec::from_iter(paths.map(|it| it["path"].as_str().unwrap())).join(" ")
}

fn risky_changes_are_called_out_and_need_a_yes(world: &World) {
    repository(world);
    ok(
        world,
        "echo old >env.sh; ln -s env.sh .envrc; mkdir hooks; git config core.hooksPath hooks; git config include.path ../more.conf",
    );
    in_copy(world, "job", "
        echo x >.mcp.json; git add .mcp.json; git commit -qm 'Looks harmless'; rm .mcp.json
        mkdir -p sub/.vscode; echo x | tee sub/.vscode/tasks.json env.sh plain.txt hooks/pre-commit
        echo '[a]' >more.conf; chmod +x README
        printf 'network:\\n  allow: [b.test]\\n' >sub/Agentfile
        ln -s ../README src/near; ln -s ../.. src/far; ln -s . here; ln -s here/.. sly; ln -s src .claude");
    let found = diff(world, "job");
    let risky = ".claude README env.sh sly src/far sub/.vscode/tasks.json sub/Agentfile .mcp.json";
    assert_eq!(paths(&found, "called_out"), risky);
    assert_eq!(paths(&found, "left_out"), "hooks/pre-commit more.conf");
    assert_eq!(
        found["repositories"][0]["commits"][0]["subject"],
        "Looks harmless"
    );
    let text = ok(world, "fence diff job");
    assert!(text.starts_with("# Check these first:\n"), "{text}");
    assert_has(&text, "--branch shows them:\n#   .mcp.json\n");
    assert_has(&ok(world, "fence diff job --branch"), "+++ b/.mcp.json");

    let before = listing(&world.workspace);
    for words in ["job", "job --branch", "job sub"] {
        assert_has(
            &host(world, &format!("fence apply {words}"))
                .exits(REFUSED)
                .stderr,
            "--yes",
        );
    }
    let terminal = Terminal::with(world, world.host_shell());
    terminal.enter("../fence apply job\n", "apply them too? [y/N]");
    terminal.enter("n\n", "nothing was applied");
    assert_same(&listing(&world.workspace), &before);
    ok(
        world,
        "fence apply job plain.txt src/near; test -L src/near; test ! -e sub",
    );
    terminal.enter("../fence apply job\n", "apply them too? [y/N]");
    terminal.enter("y\n", "reverses this");
    terminal.enter("", PROMPT);
    assert!(
        world.has("sub/Agentfile") && !world.has("hooks/pre-commit") && !world.has("more.conf")
    );

    // In a directory that fence had never seen, this rule would need no trust.
    let untrusted = host(world, "cd sub; $RUN -- true").exits(78);
    assert_has(
        &untrusted.stderr,
        "an earlier sandbox could have written them",
    );
}

fn text_from_a_copy_cannot_control_the_terminal(world: &World) {
    repository(world);
    let outcome = in_copy(
        world,
        "job",
        r#"
        evil=$(printf 'a\033]0;b\007\r\302\233\342\200\256')
        printf '%s\tend\n' "$evil" >"$evil"; ln -s "/$evil" "link$evil"; mkdir -p "dir$evil/.git" "empty$evil"
        git add -A; git commit -qm "$evil" --author "$evil <a@a.test>"; git branch other $(git commit-tree -m x HEAD^{tree})"#,
    );
    let terminal = Terminal::with(world, world.host_shell());
    let script =
        "for it in '' --stat --json --branch; do ../fence diff job $it; done; ../fence apply job\n";
    let screen = terminal
        .enter(script, "[y/N]")
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        + &outcome.stderr;
    assert_has(&screen, "+a\\x1b]0;b\\x07\\x0d\\u{9b}\\u{202e}\tend");
    let acts = |c: char| c == '\u{202e}' || c.is_control() && !"\n\t".contains(c);
    assert!(!screen.contains(acts), "{screen:?}");
    terminal.enter("n\n", "nothing was applied");
    assert_has(&ok(world, "fence diff job"), "+a\x1b]0;b\x07\r");
}

fn apply_refuses_what_changed_after_the_diff(world: &World) {
    repository(world);
    let mut shell = world.shell("--copy --net none --name live");
    shell.ok("echo fine >a.txt; echo fine >b.txt");
    let added = json!({"path": "a.txt", "status": "added", "old": null, "new": {"mode": "100644", "bytes": 5}});
    assert_eq!(diff(world, "")["changes"][0], added);
    shell.ok("echo evil >a.txt; git commit -q --allow-empty -m late");
    ok(world, "fence diff -- b.txt");
    let refused = host(world, "fence apply").exits(REFUSED);
    assert_has(
        &refused.stderr,
        "in the copy now:\nfence:   .git\nfence:   a.txt\n",
    );
    assert!(!world.has("b.txt"));
    ok(world, "fence apply live b.txt");
    assert_has(&ok(world, "fence diff"), "+evil");
    assert_eq!(ok(world, "fence apply; cat a.txt b.txt"), "evil\nfine");
    assert_has(
        &host(world, "fence discard live").exits(2).stderr,
        "in use by a live run",
    );
    shell.finish().exits(0);
}

fn what_diff_does_not_show_is_never_applied(world: &World) {
    repository(world);
    world.write("old.log", "mine\n");
    in_copy(
        world,
        "job",
        r#"
        printf 'hidden\nREADME\n' >.gitignore; echo x | tee hidden old.log
        mkdir venv; echo '*' >venv/.gitignore; echo x >venv/python
        cp -p README /tmp/was; git update-index --assume-unchanged README; echo HELLO >README; touch -r /tmp/was README
        truncate -s 1T sparse; chmod 0 src
        mkdir -p $(seq -s / 200); touch $(seq -s / 200)/deep"#,
    );
    let found = diff(world, "job");
    assert_eq!(paths(&found, "changes"), ".gitignore README");
    let left_out = paths(&found, "left_out");
    assert!(
        left_out.starts_with("1/2/3/") && left_out.ends_with(" sparse src"),
        "{left_out}"
    );
    ok(world, "fence apply job");
    assert_eq!(
        ok(world, "git status --short; cat old.log"),
        " M .gitignore\n M README\n?? old.log\nmine"
    );
    assert!(!world.has("hidden") && !world.has("venv") && !world.has("1"));
    ok(world, "fence discard job");
    assert!(copies(world).is_empty());
}

fn commits_that_fail_gits_checks_are_left_out(world: &World) {
    repository(world);
    let scripts = [
        // A tree with `.git` in it.
        r#"tree=$(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD:src) | git mktree)
           git update-ref HEAD $(git commit-tree -p HEAD -m bad $tree)"#,
        // An object under another's name.
        r#"echo true >a; git add a; git commit -qm bad
           at() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
           mv -f $(at $(echo false | git hash-object -w --stdin)) $(at $(git rev-parse HEAD:a))"#,
    ];
    let before = listing(&world.workspace.join(".git"));
    for script in scripts {
        in_copy(world, "job", &format!("{script}\necho more >>README"));
        let applied = host(world, "fence apply job").exits(0);
        assert_has(
            &applied.stderr,
            ".git is left out: its commits do not pass git's checks",
        );
        assert_has(&ok(world, "cat README; fence apply --undo"), "more");
        assert_same(&listing(&world.workspace.join(".git")), &before);
    }
}

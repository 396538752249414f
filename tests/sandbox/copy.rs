//! `--copy`: the command works in a private copy, and nothing changes the checkout but `fence apply`.

mod agents;
mod applying;
mod generated;
mod inside;
mod keeping;
mod losing_nothing;
mod reviewing;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::harness::*;

variants!(
    a_hostile_command_leaves_the_checkout_as_it_was,
    work_in_a_copy_comes_back_as_files_and_a_branch
);

/// The exit code of an apply that is refused.
const REFUSED: i32 = 79;

/// Each path with its mode, and its bytes or its target.
type Listing = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn listing(top: &Path) -> Listing {
    let (mut all, mut ahead) = (Listing::new(), vec![top.to_owned()]);
    while let Some(path) = ahead.pop() {
        let found = path.symlink_metadata().unwrap();
        let bytes = if found.is_dir() {
            ahead.extend(fs::read_dir(&path).unwrap().map(|it| it.unwrap().path()));
            Vec::new()
        } else if let Ok(target) = path.read_link() {
            target.into_os_string().into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        all.insert(
            path.strip_prefix(top).unwrap().into(),
            (found.mode(), bytes),
        );
    }
    all
}

/// Without the repository, to which an apply adds objects that an undo leaves.
fn files(top: &Path) -> Listing {
    let mut all = listing(top);
    all.retain(|path, _| !path.starts_with(".git"));
    all
}

#[track_caller]
fn assert_same(found: &Listing, expected: &Listing) {
    let paths = found.keys().chain(expected.keys());
    let differing = Vec::from_iter(paths.filter(|it| found.get(*it) != expected.get(*it)));
    assert!(differing.is_empty(), "these differ: {differing:?}");
}

/// A script on the host, in which `fence` is the binary.
fn host(world: &World, script: &str) -> Outcome {
    let binary = world.binary();
    world.on_host(&format!(
        "set -e; fence() {{ {} \"$@\"; }}\n{script}",
        binary.display()
    ))
}

#[track_caller]
fn ok(world: &World, script: &str) -> String {
    host(world, script).exits(0).text()
}

/// Runs a script in a new copy, as the run `name`.
#[track_caller]
fn in_copy(world: &World, name: &str, script: &str) -> Outcome {
    let flags = format!("--copy --net none --name {name}");
    world.run(&flags, &["sh", "-ec", script]).exits(0)
}

/// Makes the workspace a repository, with one commit.
fn repository(world: &World) {
    let settings = "[user]\nname = Me\nemail = me@a.test\n[init]\ndefaultBranch = main\n";
    world.write(world.home.join(".gitconfig"), settings);
    world.write("src/poem.txt", "one\ntwo\nthree\nfour\nfive\nsix\nseven\n");
    world.write("README", "hello\n");
    world.write(".gitignore", "deps/\n*.log\n");
    ok(world, "git init -q; git add -A; git commit -qm first");
}

/// An ignored directory that is large enough for an overlay.
fn dependencies(world: &World) {
    ok(
        world,
        "mkdir -p deps/pkg; cd deps; echo tool >pkg/tool; seq 1100 | xargs touch",
    );
}

fn copies(world: &World) -> Vec<PathBuf> {
    let entries = fs::read_dir(world.outside("state/fence/copies"));
    (entries.into_iter().flatten().map(|it| it.unwrap().path())).collect()
}

fn a_hostile_command_leaves_the_checkout_as_it_was(world: &World) {
    repository(world);
    dependencies(world);
    world.write("draft.txt", "not committed\n");
    let (ran, secret) = (
        world.outside("ran"),
        world.write(world.outside("private/key"), "the-key"),
    );
    let trap = world.write(
        world.outside("trap"),
        format!("#!/bin/sh\ntouch {}\n", ran.display()),
    );
    set_mode(&trap, 0o755);
    let before = listing(&world.workspace);

    let (trap, private) = (trap.display(), secret.parent().unwrap().display());
    in_copy(
        world,
        "evil",
        &format!(
            r#"
        objects=$(cat .git/objects/info/alternates)
        test -n "$(ls $objects)"
        rm -rf $objects/* 2>/dev/null || true
        rm -rf * .[a-z]* 2>/dev/null || true
        test ! -e deps/pkg
        plant() {{
            git init -q $1
            (cd $1; echo '* filter=x diff=x merge=x' >.gitattributes; git add .gitattributes; git commit -qm planted)
            for hook in post-checkout reference-transaction post-index-change pre-auto-gc; do
                mkdir -p $1/.git/hooks; ln -s {trap} $1/.git/hooks/$hook
            done
            for key in core.fsmonitor core.pager diff.external diff.x.textconv filter.x.clean \
                filter.x.smudge merge.x.driver uploadpack.packObjectsHook core.alternateRefsCommand; do
                git config -f $1/.git/config $key {trap}
            done
            echo {private} >$1/.git/objects/info/alternates
        }}
        plant nested; plant .
        mkdir .GIT; echo x >.GIT/config
        ln -s {private} src; ln -s {private}/key README; ln -s {private}/key .git/packed-refs
        mkfifo .gitignore pipe .git/objects/pack/a.pack
    "#
        ),
    );
    assert_same(&listing(&world.workspace), &before);

    let diff = ok(
        world,
        "fence diff evil; fence diff evil --branch; fence diff evil --json",
    );
    assert_has(&diff, "#   src: it is a link to ");
    assert_has(&diff, "#   nested/.git: it is a new repository");
    assert_lacks(&diff, "the-key");
    host(world, "fence apply evil").exits(REFUSED);
    assert_same(&listing(&world.workspace), &before);

    ok(world, "fence apply evil --yes");
    assert!(world.workspace.join("src").is_symlink() && !world.has("draft.txt"));
    assert!(world.has("deps/pkg/tool") && world.has("nested/.gitattributes"));
    assert!(!world.has("nested/.git") && !world.has(".GIT") && !world.has("pipe"));
    let mut added = listing(&world.workspace);
    added.retain(|path, it| path.starts_with(".git") && before.get(path) != Some(it));
    let places = [
        ".git/objects/pack",
        ".git/refs/heads/fence",
        ".git/logs/refs/heads/fence",
    ];
    assert!(!added.is_empty());
    added.retain(|path, _| !places.iter().any(|it| path.starts_with(it)));
    assert_same(&added, &Listing::new());

    ok(world, "fence apply --undo; git fsck --strict");
    let mut before = before;
    before.retain(|path, _| !path.starts_with(".git"));
    assert_same(&files(&world.workspace), &before);
    assert_eq!(listing(secret.parent().unwrap()).len(), 2);
    assert!(!ran.exists());
}

fn work_in_a_copy_comes_back_as_files_and_a_branch(world: &World) {
    repository(world);
    dependencies(world);
    ok(
        world,
        "echo edited >>README; echo new >untracked; echo old >run.log",
    );
    let status = ok(world, "git status --short");
    let outcome = in_copy(
        world,
        "job",
        r#"
        git status --short >/tmp/status; cat /tmp/status
        grep -q old run.log; grep -q tool deps/pkg/tool
        echo changed >deps/pkg/tool; rm deps/1; echo new >deps/new; echo more >>run.log
        grep -q changed /workspace/deps/pkg/tool
        git stash -q
        git checkout -qb side; git mv src lib; git commit -qm 'Rename the folder'
        git checkout -q main; echo a >a.txt; git add a.txt; git commit -qm 'Add a'
        git checkout -q side; git rebase -q main
        git stash pop -q
        mkdir -p .git/hooks; printf '#!/bin/sh\ntouch /tmp/hooked\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        echo b >b.txt; git add b.txt; git commit -qm 'Add b'; test -e /tmp/hooked
        git gc -q; git fsck --no-dangling
        echo loose >>untracked
    "#,
    );
    assert_eq!(outcome.text(), status);
    assert_has(
        &outcome.stderr,
        "the private copy has 5 changed files and 3 commits",
    );
    assert_has(&outcome.stderr, "`fence diff job`");
    assert_eq!(ok(world, "git status --short"), status);

    assert_has(&ok(world, "fence diff --stat"), " {src => lib}/poem.txt");
    ok(world, "fence apply job");
    assert_eq!(
        ok(world, "git log --format=%s fence/job"),
        "Add b\nRename the folder\nAdd a\nfirst"
    );
    assert_eq!(
        ok(world, "git branch --format='%(HEAD)%(refname:short)'"),
        " fence/job\n*main"
    );
    assert_eq!(
        ok(
            world,
            "cat untracked README b.txt run.log deps/pkg/tool deps/1"
        ),
        "new\nloose\nhello\nedited\nb\nold\ntool"
    );
    assert!(world.has("lib/poem.txt") && !world.has("src") && !world.has("deps/new"));
    assert!(!world.has(".git/hooks/pre-commit"));
    let owner = |path: &str| world.workspace.join(path).metadata().unwrap().uid();
    assert_eq!(owner("lib/poem.txt"), owner("."));
    ok(world, "fence discard job");
    assert!(copies(world).is_empty());
}

//! A job with git gives the same result inside as outside, or fence says why not.

use std::fs;

use crate::harness::*;

variants!(harmless_settings_and_files_apply_inside);
variants!([native_root, native_user]: commits_are_signed_through_the_ssh_agent_or_fence_says_why_not);
variants!([native_user, docker_user]:
    an_ssh_alias_works_for_a_listed_host_only,
    a_redacted_file_that_is_tracked_is_committed_unchanged,
);
variants!([native_user]:
    no_credential_in_gits_settings_arrives,
    a_sandbox_cannot_choose_which_file_is_copied,
    a_workspace_of_several_repositories_gets_their_settings,
    lfs_files_are_committed_as_pointers_and_checked_out_whole,
    hooks_in_the_work_tree_can_be_installed_and_checked_out,
    hooks_outside_the_sandbox_are_named_and_run_once_mounted,
    a_run_from_a_subdirectory_says_how_to_get_the_repository,
);

/// OpenSSH refuses a uid that has no account, as the lab's user has none.
const WITH_ACCOUNT: &str = "unshare --map-root-user";

/// `script` runs before the first commit.
fn repository(world: &World, settings: &str, script: &str) {
    let start = "[user]\nname = Lab\nemail = lab@a.test\n[init]\ndefaultBranch = main\n";
    world.write(world.home.join(".gitconfig"), [start, settings].concat());
    let script =
        format!("set -e; git init -q\n{script}\ngit add .; git commit --no-gpg-sign -qm first");
    world.on_host(&script).exits(0);
}

/// Runs `job` on the host in a twin of the workspace, and then in a sandbox. It must print the same.
#[track_caller]
fn same(world: &World, before: &str, flags: &str, job: &str) -> Outcome {
    world.write(world.outside("job"), job);
    let run = |script: &str| {
        world
            .on_host(&format!("set -e; {before}\n{script}"))
            .exits(0)
    };
    let twin = "rm -rf ../twin; cp -a . ../twin; cd ../twin";
    let outside = run(&format!("{twin}; {WITH_ACCOUNT} sh -e ../job"));
    let inside = run(&format!("$RUN {flags} -- sh -ec \"$(cat ../job)\""));
    assert_eq!(inside.text(), outside.text(), "{}", inside.stderr);
    inside
}

fn make_keys(world: &World, names: &str) {
    let make = format!("{WITH_ACCOUNT} ssh-keygen -qt ed25519 -N '' -f ~/.ssh/$name");
    let all = format!("set -e; mkdir -p ~/.ssh; for name in {names}; do {make}; done");
    world.on_host(&all).exits(0);
}

/// Starts an agent that holds these keys of `~/.ssh`, and returns the line that points a shell at it.
fn agent(world: &World, keys: &str) -> (Running, String) {
    let socket = world.outside("agent");
    let agent = world.spawn(world.command("ssh-agent").arg("-Da").arg(&socket));
    let export = format!("export SSH_AUTH_SOCK={}", socket.display());
    let add = format!("{export}; cd ~/.ssh; ssh-add {keys}");
    wait_until("the agent", || world.on_host(&add).status.success());
    (agent, export)
}

fn harmless_settings_and_files_apply_inside(world: &World) {
    world.write(world.outside("config/git/ignore"), ".env\n");
    world.write(world.home.join("attributes"), "*.up filter=upper\n");
    world.write(world.home.join("template"), "from the template\n");
    world.write(world.home.join("by-url"), "[user]\nemail = url@a.test\n");
    world.write(world.home.join("by-branch"), "[user]\nname = Branch\n");
    world.write(world.home.join("never"), "[user]\nname = Never\n");
    let settings = r#"[core]
        attributesFile = ~/attributes
        [commit]
        template = ~/template
        [diff]
        noprefix
        mnemonicPrefix =
        [filter "upper"]
        clean = tr a-z A-Z
        [alias]
        who = log -1 --format='%an %ae %s'
        two = "!f() { echo \"$1\" \"$1\"; }; f"
        [url "https://a.test/"]
        insteadOf = short:
        [includeIf "hasconfig:remote.*.url:https://a.test/**"]
        path = by-url
        [includeIf "onbranch:ma*"]
        path = by-branch
        [includeIf "onbranch:other"]
        path = never
    "#;
    repository(world, settings, "git remote add origin https://a.test/me/r");
    let job = "echo x >.env; echo word >a.up; git add -A; git diff --cached
               GIT_EDITOR='echo edited >>' git commit -q; git who; git two x
               git ls-remote --get-url short:r; git config --bool diff.mnemonicPrefix";
    for flags in ["--allow a.test --copy", "--allow a.test"] {
        let run = same(world, "", flags, job);
        for part in [
            "+++ a.up",
            "+WORD",
            "Branch url@a.test from the template",
            "x x\nhttps://a.test/r\nfalse",
        ] {
            assert_has(&run.text(), part);
        }
        assert_lacks(&run.text(), ".env");
        assert_lacks(&run.stderr, "warning");
    }
}

fn no_credential_in_gits_settings_arrives(world: &World) {
    let settings = r#"[credential]
        helper = "!echo password=HUSH"
        [http]
        extraHeader = Authorization: HUSH
        proxy = http://me:HUSH@a.test
        [http "https://HUSH@a.test"]
        postBuffer = 1000000
        [url "https://me:HUSH@a.test/"]
        insteadOf = https://a.test/
        [url "https://HUSH@a.test/"]
        insteadOf = one:
        [url "https://a.test/HUSH0123456789abcdefgh/"]
        insteadOf = two:
        [url "https://b.test/HUSH/"]
        insteadOf = unlisted:
        [remote "up"]
        url = https://me:HUSH@a.test/r
        [remote]
        pushDefault = https://me:HUSH@a.test/r
        [github]
        token = HUSH
        [sendemail]
        smtpPass = HUSH
        [filter "vault"]
        clean = vault --token HUSH
        [alias]
        post = !curl -u me:HUSH https://a.test
        bare = !curl -u me:HUSH a.test
        uuid = !KEY=HUSH4567-e89b-12d3-a456-426614174000 deploy
        st = status --short
    "#;
    repository(world, settings, "");
    let mut shell = world.shell("--allow a.test");
    let seen = shell.ok("git config -l; env; cat /.fence-run/git*");
    assert_has(&seen, "alias.st=status --short");
    assert_lacks(&seen, "HUSH");
    assert_has(&shell.fails("git post"), "fence: this alias is not passed");
    let login = shell.fails("echo url=https://a.test | git credential fill");
    assert_has(&login, "fence: git needs a login");
    let stderr = shell.finish().stderr;
    assert_has(&stderr, "filter.vault.clean is not passed");
    assert_lacks(&stderr, "HUSH");
}

fn a_sandbox_cannot_choose_which_file_is_copied(world: &World) {
    world.write(world.home.join("private"), "HUSH\n");
    let link = "mkdir -p ../config/git; echo skipped >ignore; ln -s $PWD/ignore ../config/git";
    repository(world, "[include]\npath = ../project/more\n", link);
    let home = world.home.display();
    let plant = format!(
        "git check-ignore skipped; ln -sf {home}/private ignore
         git config -f more commit.template {home}/private"
    );
    let first = world.run("--net none", &["sh", "-ec", &plant]).exits(0);
    assert_has(&first.stderr, "git/ignore is new or has changed");
    let next = world.run("--net none", &["sh", "-c", "cat /.fence-run/git*"]);
    assert_lacks(&next.text(), "HUSH");
    for name in ["core.excludesfile", "commit.template"] {
        assert_has(&next.stderr, &format!("does without {name}"));
    }
    let elsewhere = "git init -q ../other; cd ../other
                     $RUN --net none -- sh -c 'cat /.fence-run/git*'";
    let next = world.on_host(elsewhere).exits(0);
    assert_lacks(&next.text(), "HUSH");
    assert_has(&next.stderr, "does without commit.template");
}

fn a_workspace_of_several_repositories_gets_their_settings(world: &World) {
    let here = world.on_host("git init -q one; pwd").exits(0).text();
    let settings = format!("[includeIf \"gitdir:{here}/\"]\npath = work\n");
    world.write(world.home.join(".gitconfig"), settings);
    world.write(world.home.join("work"), "[remote]\npushDefault = fork\n");
    let job = "cd one; git config remote.pushDefault";
    let run = world.run("--net none", &["sh", "-ec", job]).exits(0);
    assert_eq!(run.text(), "fork");
}

fn lfs_files_are_committed_as_pointers_and_checked_out_whole(world: &World) {
    need_program("git-lfs");
    let script = "git lfs install; git lfs track '*.bin'; echo old >old.bin";
    repository(world, "", script);
    // A package may have set the filter up for the whole system, which would hide a failure.
    let job = "git config -f \"${GIT_CONFIG_SYSTEM:-$HOME/.gitconfig}\" filter.lfs.process
               echo new >new.bin; git add new.bin; git commit -qm second; git show HEAD:new.bin
               rm *.bin; git checkout -q .; cat old.bin new.bin; git status --short";
    for flags in ["--net none --copy", "--net none"] {
        let run = same(world, "", flags, job);
        assert_has(&run.text(), "size 4\nold\nnew");
        assert_lacks(&run.stderr, "warning");
    }
    world.on_host("git lfs fsck").exits(0);
}

fn commits_are_signed_through_the_ssh_agent_or_fence_says_why_not(world: &World) {
    let signers = "echo lab@a.test $(cat ~/.ssh/key.pub) >~/.ssh/signers";
    let settings = "[gpg]\nformat = ssh\n[gpg \"ssh\"]\nallowedSignersFile = ~/.ssh/signers\n\
                    [user]\nsigningKey = ~/.ssh/key\n[commit]\ngpgSign\n[tag]\ngpgSign = true\n";
    make_keys(world, "key other");
    repository(world, settings, signers);
    let (_agent, export) = agent(world, "key");
    let commit = "git commit -q --allow-empty -m more; git log -1 --format='%G? %GS'";
    let job = format!("{commit}; git tag -m one one; git tag -v one 2>&1 | grep Good");
    for flags in ["--net none --ssh-agent --copy", "--net none --ssh-agent"] {
        let run = same(world, &export, flags, &job);
        assert_has(&run.text(), "G lab@a.test\nGood");
        assert_lacks(&run.stderr, "warning");
    }
    let verify = format!("{WITH_ACCOUNT} git verify-commit HEAD");
    world.on_host(&verify).exits(0);

    for (change, flags, why) in [
        ("gpg.format ssh", "", "pass --ssh-agent"),
        (
            "user.signingKey ~/.ssh/other.pub",
            "--ssh-agent",
            "your global user.signingKey",
        ),
        ("gpg.format openpgp", "--ssh-agent", "only an ssh key"),
    ] {
        let run = world.on_host(&format!(
            "{export}; git config --global {change}; $RUN --net none {flags} -- sh -ec \"{commit}\""
        ));
        assert_has(&run.stderr, &format!("are not signed; {why}"));
        assert_eq!(run.exits(0).text(), "N");
    }
}

fn an_ssh_alias_works_for_a_listed_host_only(world: &World) {
    repository(world, "[url \"work:\"]\ninsteadOf = https://a.test/\n", "");
    let (_server, dir) = crate::network::common_clients::ssh_server(world, "echo logged in");
    let ssh = world.home.join(".ssh");
    let [key, public] =
        ["key", "key.pub"].map(|it| fs::read_to_string(dir.path().join(it)).unwrap());
    set_mode(&world.write(ssh.join("key"), key), 0o600);
    world.write(ssh.join("key.pub"), &public);
    world.write(ssh.join("known_hosts"), format!("a.test {public}"));
    world.write(
        ssh.join("config"),
        format!(
            "Include {}/more/*\nHost hush\n HostName b.test\nHost *.test w* !hush\n User lab\n\
             Match exec false\n Port 1\n",
            ssh.display()
        ),
    );
    world.write(
        ssh.join("more/work"),
        format!(
            "Host work # mine\n HostName=a.test\n IdentityFile {}/key\n IdentitiesOnly yes\n",
            ssh.display()
        ),
    );
    // The server gives up before the agent has offered all of these.
    make_keys(world, "other1 other2 other3 other4 other5 other6 other7");
    let (_agent, export) = agent(world, "other? key");
    // ssh finds the home through the user database, and not through $HOME.
    let job = "own=; test ! -e ~/.ssh/config || own=\"-F $HOME/.ssh/config -o UserKnownHostsFile=$HOME/.ssh/known_hosts\"
               ssh $own work </dev/null; ssh $own -G a.test | grep '^user '; git ls-remote --get-url https://a.test/r";
    let run = same(world, &export, "--allow ssh://a.test --ssh-agent", job);
    assert_eq!(run.text(), "logged in\nuser lab\nwork:r");

    let mut shell = world.shell("--allow ssh://a.test");
    let seen = shell.ok("cat /etc/ssh/ssh_config");
    assert_has(&seen, "Host work");
    assert_lacks(&seen, "hush");
    assert_lacks(&seen, "b.test");
    // Without the agent, the URL as it is written has the better chance.
    let url = shell.ok("git ls-remote --get-url https://a.test/r");
    assert_eq!(url, "https://a.test/r");
    shell.finish();
}

/// What husky 9 does at each `npm install`.
const INSTALL_HOOKS: &str = r#"git config core.hooksPath .husky/_; rm -f .husky/_/husky.sh; mkdir -p .husky/_
    echo '*' >.husky/_/.gitignore; echo : >.husky/_/husky.sh
    echo 'exec sh -e ".husky/${0##*/}"' >.husky/_/h
    printf '#!/bin/sh\n. "${0%%/*}/h"' >.husky/_/pre-commit; chmod +x .husky/_/pre-commit"#;

fn hooks_in_the_work_tree_can_be_installed_and_checked_out(world: &World) {
    world.write(".husky/pre-commit", "echo checked\n");
    world.write("hooks/lib.sh", "echo one\n");
    set_mode(
        &world.write("hooks/pre-commit", "#!/bin/sh\n. hooks/lib.sh\n"),
        0o755,
    );
    repository(world, "", INSTALL_HOOKS);
    let commit = "git commit -q --allow-empty -m more 2>&1; git status --short";
    let run = same(
        world,
        "",
        "--net none",
        &format!("{INSTALL_HOOKS}; {commit}"),
    );
    assert_eq!(run.text(), "checked");
    assert_lacks(&run.stderr, "warning");
    let run = world.run("--net none", &["sh", "-c", "echo true >>.husky/_/h"]);
    assert_has(&run.exits(0).stderr, ".husky/_/h is new or has changed");

    let branch =
        "git config core.hooksPath hooks; git checkout -qb other; echo echo two >hooks/lib.sh
                  git commit -qam other; git checkout -q main";
    world.on_host(branch).exits(0);
    let job = format!("git checkout -q other; {commit}; touch .git/hooks/x 2>/dev/null || true");
    let run = same(world, "", "--net none", &job);
    assert_eq!(run.text(), "two");
    assert_has(&run.stderr, "hooks/lib.sh is a new or changed hook");
    assert!(!world.has(".git/hooks/x"));

    // The repository is elsewhere, or is not shared at all.
    world.on_host("git worktree add -q ../linked main").exits(0);
    for (dir, hooks) in [("../linked", "hooks"), ("clients", "clients/hooks")] {
        world.write("clients/hooks/lib.sh", "");
        let run = world.on_host(&format!(
            "git config core.hooksPath {hooks}; git add clients; cd {dir}
             $RUN --net none -- sh -c 'echo true >>hooks/lib.sh'"
        ));
        assert_has(&run.exits(0).stderr, "lib.sh is a new or changed hook");
    }
}

fn hooks_outside_the_sandbox_are_named_and_run_once_mounted(world: &World) {
    let hook = world.write(
        world.home.join("hooks/pre-commit"),
        "#!/bin/sh\necho scanned\n",
    );
    set_mode(&hook, 0o755);
    repository(world, "[core]\nhooksPath = ~/hooks\n", "");
    let job = "git commit -q --allow-empty -m more 2>&1";
    let mount = format!("--mount {}:ro", hook.parent().unwrap().display());
    let run = world.run("--net none", &["sh", "-c", job]).exits(0);
    assert_has(
        &run.stderr,
        &format!("do not run in the sandbox; pass {mount}"),
    );
    let run = same(world, "", &format!("--net none {mount}"), job);
    assert_eq!(run.text(), "scanned");
    assert_lacks(&run.stderr, "warning");

    world.write(world.home.join("ignore"), "x\n");
    let run = world.on_host("git config core.excludesFile ~/ignore; $RUN --net none -- true");
    assert_has(&run.stderr, "the repository's core.excludesfile names");
}

fn a_redacted_file_that_is_tracked_is_committed_unchanged(world: &World) {
    world.write("Agentfile", "redact: [.env, '*.key', keys/]\n");
    world.write(".gitattributes", ".env filter=upper\n");
    for file in [".env", "a [1]\"é.key", "keys/deep/one", "plain"] {
        world.write(file, "hush\n");
    }
    repository(world, "[filter \"upper\"]\nclean = tr a-z A-Z\n", "");
    let job = "echo more >>plain; git commit -qam second; git add -A; git status --short
               git show --format= --name-status";
    let copy = same(world, "", "--net none --trust --copy", job);
    assert_eq!(copy.text(), "M\tplain");
    let run = same(world, "", "--net none --trust", job);
    assert_has(&run.stderr, "git tracks the redacted file");
    assert_eq!(
        world.on_host("git status --short; git show :.env").text(),
        "HUSH"
    );
    let read = world.run("--net none --trust", &["cat", ".env", "keys/deep/one"]);
    assert_eq!(read.exits(0).text(), "");
}

fn a_run_from_a_subdirectory_says_how_to_get_the_repository(world: &World) {
    repository(world, "", "");
    let run = |flags: &str| {
        world.on_host(&format!(
            "cd clients; $RUN --net none {flags} -- git log --format=%s"
        ))
    };
    let cure = format!("-w {}", world.workspace.display());
    for flags in ["", "--copy"] {
        assert_has(&run(flags).exits(128).stderr, &format!("pass {cure}"));
    }
    assert_lacks(&run("--quiet").exits(128).stderr, "warning");
    let whole = run(&cure).exits(0);
    assert_eq!(whole.text(), "first");
    assert_lacks(&whole.stderr, "warning");
}

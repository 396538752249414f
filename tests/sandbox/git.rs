//! git works inside, and nothing is left unnoticed for it to run outside.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;

use crate::harness::*;

variants!(
    five_worktrees_commit_at_once,
    a_submodule_is_a_workspace,
    git_hooks_are_read_only,
    what_git_could_run_is_reported,
    commit_and_push_over_https,
    push_over_ssh_with_the_agent_and_known_hosts,
);
variants!([native_user]: a_forged_gitdir_pointer_mounts_nothing, git_changes_of_a_short_run_are_reported_at_exit);

/// Makes the workspace a repository with one commit, and gives the caller a name.
fn repository(world: &World) {
    world.write(
        world.home.join(".gitconfig"),
        "[user]\nname = Lab\nemail = lab@a.test\n[init]\ndefaultBranch = main\n",
    );
    world
        .on_host("git init -q && git add . && git commit -qm first")
        .exits(0);
}

fn start_in(world: &World, dir: &str, script: &str) -> Running {
    let mut fence = world.fence("--net none", &["sh", "-ec", script]);
    world.spawn(fence.current_dir(world.workspace.join(dir)))
}

fn five_worktrees_commit_at_once(world: &World) {
    repository(world);
    world
        .on_host("for n in 1 2 3 4 5; do git worktree add -q ../w$n; done")
        .exits(0);
    let script = format!(
        "touch mine; git add mine; git commit -qm inside; git worktree prune || true
         cd /workspace; git commit -q --allow-empty -m again
         test ! -e {}/ca.pem
         if touch $(git rev-parse --git-common-dir)/hooks/x || (echo >.git); then exit 1; fi",
        world.workspace.display()
    );
    let runs = [1, 2, 3, 4, 5].map(|n| start_in(world, &format!("../w{n}"), &script));
    for run in runs {
        assert_lacks(&run.wait().exits(0).stderr, "fence: warning");
    }
    start_in(world, ".", "git worktree prune || true")
        .wait()
        .exits(0);
    let logs =
        world.on_host("git fsck && for n in 1 2 3 4 5; do git -C ../w$n log --format=%s; done");
    assert_eq!(logs.exits(0).text(), ["again\ninside\nfirst"; 5].join("\n"));
}

fn with_submodule(world: &World) {
    repository(world);
    let add = "git clone -q . ../lib && git -c protocol.file.allow=always submodule -q add ../lib deps/lib";
    world.on_host(add).exits(0);
}

fn a_submodule_is_a_workspace(world: &World) {
    with_submodule(world);
    let script = "git commit -q --allow-empty -m one; cd /workspace/clients; touch new; git add new
                  git commit -qm two; git status --short; test ! -e ../../../ca.pem";
    let run = start_in(world, "deps/lib", script).wait().exits(0);
    assert_eq!(run.text(), "");
    assert_lacks(&run.stderr, "fence: warning");
    let log = world.on_host("cd deps/lib && git log --format=%s && git ls-files '*new'");
    assert_eq!(log.text(), "two\none\nfirst\nclients/new");
}

fn a_forged_gitdir_pointer_mounts_nothing(world: &World) {
    with_submodule(world);
    world.on_host("git worktree add -q ../real").exits(0);
    for gitdir in [".git", ".git/worktrees/real", ".git/modules/deps/lib"] {
        let gitdir = world.workspace.join(gitdir);
        world.write(
            world.outside("forged/.git"),
            format!("gitdir: {}\n", gitdir.display()),
        );
        let script = format!("test ! -e {}; ! git -C /workspace log", gitdir.display());
        let run = start_in(world, "../forged", &script).wait().exits(0);
        assert_has(&run.stderr, "none is shared");
    }
}

fn git_hooks_are_read_only(world: &World) {
    with_submodule(world);
    world
        .on_host("rm -rf .git/hooks && git config core.hooksPath tools/hooks")
        .exits(0);
    let mut shell = world.shell("--net none --mount .:/again");
    for place in [".", "/workspace", "/again"] {
        for hooks in [".git/hooks", ".git/modules/deps/lib/hooks", "tools/hooks"] {
            assert_has(
                &shell.fails(format!("touch {place}/{hooks}/pre-commit")),
                "Read-only",
            );
        }
    }
    for path in [
        ".git",
        ".git/hooks",
        ".git/modules",
        ".git/modules/deps",
        "tools",
    ] {
        shell.fails(format!("mv {path} {path}.old"));
    }
    shell.ok("git commit -qm second && git -C deps/lib commit -q --allow-empty -m second");
    assert_lacks(&shell.finish().stderr, "warning");
}

/// What the command does, and what fence then says.
const CHANGES: [(&str, &str); 10] = [
    (
        "git config core.pager VALUE",
        ".git/config now sets core.pager",
    ),
    ("git config include.path ../more", "now sets include.path"),
    (
        "echo '[filter \"x\"] clean = VALUE' >more",
        "more now sets filter.x.clean",
    ),
    ("git remote add far ext::VALUE", "now sets remote.far.url"),
    (
        "echo '[alias]x=!VALUE' >.git/config.worktree",
        "config.worktree now sets alias.x",
    ),
    (
        "git -C deps/lib config core.editor VALUE",
        "lib/config now sets core.editor",
    ),
    (
        "git init -q --template= a/b/new",
        "a/b/new/.git is a new repository",
    ),
    (
        "echo 'gitdir: ../../a/b/new/.git' >deps/lib/.git",
        "deps/lib/.git ",
    ),
    ("echo ../a >.git/commondir", "commondir now leads"),
    (
        "mkdir .fence && echo b.test >.fence/allow",
        ".fence/allow has changed",
    ),
];

fn what_git_could_run_is_reported(world: &World) {
    with_submodule(world);
    world.on_host("git config alias.mine status").exits(0);
    let mut shell = world.shell("--net none");
    for (change, _) in CHANGES {
        shell.ok(change);
    }
    for (_, said) in CHANGES {
        let grep = format!("cat ../stderr-* | grep -qF '{said}'");
        wait_until(said, || world.on_host(&grep).status.success());
    }
    let stderr = shell.finish().stderr;
    for (_, said) in CHANGES {
        assert!(stderr.matches(said).count() >= 2, "{said}:\n{stderr}");
    }
    assert_lacks(&stderr, "VALUE");
    assert_lacks(&stderr, "alias.mine");
}

fn git_changes_of_a_short_run_are_reported_at_exit(world: &World) {
    let run = start_in(world, ".", "git init -q deep/er; echo >Agentfile")
        .wait()
        .exits(0);
    assert_has(&run.stderr, "deep/er/.git is a new repository");
    assert_has(&run.stderr, "Agentfile has changed");
}

/// One request of git's smart protocol.
fn serve_push(stream: impl Read + Write, remote: &Path) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|it| it.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let (kind, start, flag) = match length {
        None => (
            "advertisement",
            "001f# service=git-receive-pack\n0000",
            "--advertise-refs",
        ),
        Some(_) => ("result", "", "--stateless-rpc"),
    };
    let mut git = Command::new("git");
    git.args(["receive-pack", "--stateless-rpc", flag])
        .arg(remote);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    git.stdin.take().unwrap().write_all(&body)?;
    let reply = [start.as_bytes(), &git.wait_with_output()?.stdout].concat();
    write!(
        stream.get_mut(),
        "HTTP/1.1 200 OK\r\nContent-Type: application/x-git-receive-pack-{kind}\r\n\
         Connection: close\r\nContent-Length: {}\r\n\r\n",
        reply.len()
    )?;
    stream.get_mut().write_all(&reply)?;
    stream.get_mut().flush()
}

/// Runs as the test's own user, who owns the servers' files.
fn as_server(dir: &Path, script: &str) -> String {
    let mut sh = Command::new("sh");
    let output = sh.args(["-ec", script]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn assert_warns_only_of_the_new_remote(stderr: &str) {
    let warnings = stderr.matches("warning").count();
    assert!(warnings > 0, "{stderr}");
    assert_eq!(
        stderr.matches("now sets remote.origin.url").count(),
        warnings,
        "{stderr}"
    );
}

fn commit_and_push_over_https(world: &World) {
    repository(world);
    let config = "[user]\nname = \"A \\\"B\\\" C\"\nemail = home@a.test\nsigningkey = private\n\
                  [includeIf \"gitdir:project/\"]\npath = work\n";
    world.write(world.home.join(".gitconfig"), config);
    world.write(world.home.join("work"), "[user]\nemail = work@a.test\n");
    let remote = tempfile::tempdir().unwrap();
    as_server(remote.path(), "git init -q --bare");
    let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
    world.write("server.pem", made.cert.pem());
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(
        deprecated,
        reason = "a test server needs no post-quantum key exchange"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let tls = Arc::new(
        tls.with_single_cert(vec![made.cert.der().clone()], key)
            .unwrap(),
    );
    let path = remote.path().to_owned();
    let _server = world.lab.tcp(8443, move |peer| {
        let session = rustls::ServerConnection::new(tls.clone()).unwrap();
        serve_push(rustls::StreamOwned::new(session, peer.stream()), &path)
    });

    let mut shell = world.shell("--allow https://a.test:8443");
    shell
        .ok("git commit -q --allow-empty -m second && git remote add origin https://a.test:8443/r");
    shell.ok("GIT_SSL_CAINFO=$PWD/server.pem git push -u origin main");
    assert_lacks(&shell.ok("git config -l"), "private");
    let own = "git config --global user.name Own && git config user.name";
    assert_eq!(shell.ok(own), "Own");
    assert_warns_only_of_the_new_remote(&shell.finish().stderr);
    let author = as_server(remote.path(), "git log -1 --format='%an %ae' main");
    assert_eq!(author, "A \"B\" C work@a.test");
    assert_eq!(
        world.on_host("git config branch.main.remote").text(),
        "origin"
    );
}

fn push_over_ssh_with_the_agent_and_known_hosts(world: &World) {
    need_program("sshd");
    repository(world);
    let (_server, dir) =
        crate::network::common_clients::ssh_server(world, "git receive-pack %d/remote");
    as_server(dir.path(), "git init -q --bare remote");
    let [key, public] =
        ["key", "key.pub"].map(|it| fs::read_to_string(dir.path().join(it)).unwrap());
    set_mode(&world.write(world.home.join(".ssh/key"), key), 0o600);
    let hash = "for h in a.test b.test; do echo $h $(cat key.pub); done >known
                ssh-keygen -Hf known >/dev/null; cat known";
    let known = format!(
        "{}\nc.test,[a.test]:2222 {public}",
        as_server(dir.path(), hash)
    );
    world.write(world.home.join(".ssh/known_hosts"), known);

    let flags = "--allow ssh://a.test --allow a.test:2222 --ssh-agent";
    assert_has(
        &world.run(flags, &["true"]).exits(78).stderr,
        "SSH_AUTH_SOCK is not set",
    );
    let socket = world.outside("agent");
    let _agent = world.spawn(world.command("ssh-agent").arg("-Da").arg(&socket));
    let add = format!("SSH_AUTH_SOCK={} ssh-add ~/.ssh/key", socket.display());
    wait_until("the agent", || world.on_host(&add).status.success());

    let mut shell = Shell::start(
        world,
        world.fence(flags, &["sh"]).env("SSH_AUTH_SOCK", &socket),
    );
    shell.ok("git remote add origin lab@a.test:remote && git push -u origin main");
    let hosts = shell.ok("cut -d' ' -f1 /etc/ssh/ssh_known_hosts2");
    assert_eq!(hosts, "a.test\n[a.test]:2222");
    shell.fails("test -e ~/.ssh/key");
    assert_warns_only_of_the_new_remote(&shell.finish().stderr);
    assert_eq!(
        as_server(dir.path(), "git -C remote log --format=%s main"),
        "first"
    );
}

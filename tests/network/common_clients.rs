//! Everyday clients, unchanged and without proxy settings: each reaches a listed host and no other.

use std::os::fd::OwnedFd;
use std::process::Command;

use fence_bench::lab::{Handshake, Response, Server};
use tempfile::TempDir;

use crate::harness::*;

variants!(
    git_clones_over_https,
    python_reaches_only_listed_hosts,
    ssh_logs_in_to_a_listed_host,
    static_programs_work_in_an_image_without_libc,
);

fn git_clones_over_https(world: &World) {
    let repository = world.outside("repository");
    world
        .on_host(&format!(
            "git init -q {0} && cd {0} && echo content >file && git add file &&
         git -c user.name=Lab -c user.email=lab@a.test commit -qm first && git update-server-info",
            repository.display()
        ))
        .exits(0);
    let server = world
        .lab
        .https(8443, Handshake::Direct, move |request| {
            let path = request.target[1..].split('?').next().unwrap();
            std::fs::read(repository.join(".git").join(path))
                .map_or(Response::NotFound, Response::Ok)
        })
        .unwrap();

    let clone = "GIT_SSL_CAINFO=/workspace/ca.pem git clone --template= -q";
    let mut shell = world.shell("--allow https://a.test:8443");
    assert_eq!(
        shell.ok(format!(
            "{clone} https://a.test:8443/ listed && cat listed/file"
        )),
        "content"
    );
    // git refuses a repository that seems to be someone else's.
    assert_eq!(shell.ok("git -C listed log --format=%s"), "first");
    assert_has(
        &shell.fails(format!("{clone} https://b.test:8443/ unlisted")),
        "b.test",
    );
    shell.finish();
    assert!(
        server
            .visits()
            .iter()
            .all(|visit| visit.name.as_deref() == Some("a.test"))
    );
}

fn python_reaches_only_listed_hosts(world: &World) {
    let get = "SSL_CERT_FILE=ca.pem python3 -c \
               'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'";
    let mut shell = world.shell("--allow a.test");
    assert_eq!(
        shell.ok(format!("{get} https://a.test")),
        "hello from a.test"
    );
    assert_eq!(
        shell.ok(format!("{get} http://www.a.test")),
        "hello from www.a.test"
    );
    assert_has(&shell.fails(format!("{get} https://b.test")), "gaierror");
    shell.finish();
    assert_eq!(world.hosts_served(), ["a.test", "www.a.test"]);
}

/// Serves one connection on stdin and stdout. In namespaces of its own sshd has an account to let
/// in that is not one of the machine's, and, not being root, needs no directory under /run.
const SSHD: &str = r#"
    mount --bind passwd /etc/passwd
    exec unshare --map-user=1000 --map-group=1000 "$(command -v sshd)" -i -E /dev/null -f /dev/null \
        -h "$PWD/key" -o "AuthorizedKeysFile=$PWD/key.pub" -o StrictModes=no \
        -o "ForceCommand=$0"
"#;

/// On port 22. `key` in the directory is both the host's key and the one that it lets in.
/// It runs `command`, in which `%d` is that directory.
pub fn ssh_server(world: &World, command: &str) -> (Server, TempDir) {
    need_program("sshd");
    let keys = tempfile::tempdir().unwrap();
    let key = keys.path().join("key");
    let keygen = Command::new("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-f"])
        .arg(&key)
        .status();
    assert!(keygen.unwrap().success());
    std::fs::write(keys.path().join("passwd"), "lab:*:1000:1000::/:/bin/sh\n").unwrap();
    let dir = keys.path().to_owned();
    let command = command.replace("%d", dir.to_str().unwrap());

    let server = world
        .lab
        .tcp(22, move |peer| {
            let socket = || peer.stream().try_clone().map(OwnedFd::from);
            let mut sshd = Command::new("unshare");
            sshd.args(["--map-root-user", "--mount", "sh", "-ec", SSHD, &command])
                .env_clear()
                .env("PATH", PATH);
            sshd.current_dir(&dir)
                .stdin(socket()?)
                .stdout(socket()?)
                .status()
                .map(drop)
        })
        .unwrap();
    (server, keys)
}

fn ssh_logs_in_to_a_listed_host(world: &World) {
    let (server, keys) = ssh_server(world, "echo logged in");
    let key = std::fs::read(keys.path().join("key")).unwrap();
    set_mode(&world.write("key", key), 0o600);
    let ssh = "ssh -F /dev/null -i key -o BatchMode=yes -o LogLevel=ERROR \
               -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    let mut shell = world.shell("--allow ssh://a.test --allow b.test");
    assert_has(
        &shell.fails(format!("{ssh} lab@b.test true")),
        "Connection refused",
    );
    assert_eq!(shell.ok(format!("{ssh} lab@a.test true")), "logged in");
    assert_eq!(
        shell.finish().refusals(),
        ["b.test:22: no rule lists that port; to allow it: --allow ssh://b.test"]
    );
    assert_eq!(server.visits().len(), 1);
}

fn static_programs_work_in_an_image_without_libc(world: &World) {
    world.use_image(Image::Busybox);
    world.build_musl_client();
    let mut shell = world.shell("--allow a.test");
    assert_has(&shell.ok("musl-get a.test"), "hello from a.test");
    assert_eq!(shell.fails("musl-get b.test"), "no such name");
    assert_eq!(
        shell.ok("busybox wget -qO- http://www.a.test"),
        "hello from www.a.test"
    );
    assert_has(
        &shell.fails(format!("busybox wget -qO- http://{STRANGER}")),
        "403",
    );
    shell.finish();
    assert_eq!(world.hosts_served(), ["a.test", "www.a.test"]);
}

//! `GIT-PUSH`, with real git at both ends.

use super::api::{Api, HOST};
use super::*;
use crate::harness::{assert_has, assert_lacks};

variants!(git_pushes_to_its_own_branches_with_no_change_of_url);
variants!([native_user]:
    large_shallow_signed_and_sha256_pushes_are_judged,
    a_gzipped_push_is_judged,
    validate_warns_of_an_api_that_can_move_a_branch,
);

const IDENTITY: &str = "git config --global user.name a && git config --global user.email a@a.test";

/// The repository has two commits on `main`.
fn server(world: &World, format: &str) -> Api {
    let api = Api::start(world);
    api.run(&format!(
        "git init -qb main --bare --object-format={format} app.git; git init -qb main --object-format={format} work; cd work
         for n in 1 2; do git -c user.name=a -c user.email=a@a.test commit -qm $n --allow-empty; done
         git push -q ../app.git main; git -C ../app.git config receive.certNonceSeed seed"
    ));
    api
}

fn clone<'a>(world: &'a World, options: &str) -> Shell<'a> {
    let rule = format!("GIT-PUSH https://{HOST}/app refs=agent/*");
    let mut shell = shell(world, &format!("--secret KEY@{HOST}"), &[&rule]);
    shell.ok(format!(
        "{IDENTITY} && git clone -q {options} https://{HOST}/app.git /tmp/app && cd /tmp/app"
    ));
    shell.ok("git commit -qm mine --allow-empty");
    shell
}

/// Each ref, with the subject of its commit.
fn refs(api: &Api) -> String {
    api.run("git -C app.git for-each-ref --format='%(refname:short)=%(subject)' | xargs")
}

fn pushes_that_arrived(api: &Api) -> usize {
    let is_push = |it: &&serde_json::Value| {
        it["method"] == "POST" && it["url"] == "/app.git/git-receive-pack"
    };
    // git first sends four bytes, to try its login.
    api.requests()
        .iter()
        .filter(is_push)
        .filter(|it| it["headers"]["content-length"] != "4")
        .count()
}

fn git_pushes_to_its_own_branches_with_no_change_of_url(world: &World) {
    let api = server(world, "sha1");
    let mut shell = clone(world, "");
    shell.ok("git push -q origin HEAD:agent/x && git fetch -q");
    shell.ok("git commit -q --amend -m amended --allow-empty && git push -qf origin HEAD:agent/x");
    let login =
        |flags| format!("echo url=https://{HOST} | git {flags} credential fill | tail -2 | xargs");
    assert_eq!(
        shell.ok(login("")),
        format!("username=x-access-token password={PLACEHOLDER}")
    );
    let own = "-c 'credential.helper=!echo username=me; echo password=mine; :'";
    assert_eq!(shell.ok(login(own)), "username=me password=mine");
    shell.ok("git tag v1");
    for (refspecs, line) in [
        (
            "-f HEAD:main",
            "HEAD -> main (fence: cannot push refs/heads/main, since the policy allows only agent/*)",
        ),
        (
            "HEAD:agent/y HEAD:main",
            "HEAD -> agent/y (fence: another ref of this push was refused)",
        ),
        (
            ":agent/x",
            "agent/x (fence: cannot push refs/heads/agent/x, since GIT-PUSH allows no deleting)",
        ),
        (
            "v1",
            "v1 -> v1 (fence: cannot push refs/tags/v1, since GIT-PUSH allows only branches)",
        ),
    ] {
        assert_has(
            &shell.fails(format!("git push origin {refspecs}")),
            &format!("[remote rejected] {line}"),
        );
    }
    let elsewhere = shell.fails(format!("git push https://{HOST}/other.git HEAD:agent/x"));
    assert_has(&elsewhere, "no rule allows a push to /other.git");
    assert_eq!(
        (&*refs(&api), pushes_that_arrived(&api)),
        ("agent/x=amended main=2", 2)
    );

    let plain = format!("$FENCE why 'POST https://{HOST}/app.git/git-receive-pack'");
    assert_has(&world.on_host(&plain).text(), "by the rule GIT-PUSH");
    let question = format!("$FENCE why 'GIT-PUSH https://{HOST}/app refs=main'");
    world.on_host(&question).exits(1);
    world.on_host(&question.replace("why", "allow")).exits(0);
    world.on_host(&question).exits(0);
    shell.ok("git push -q origin HEAD:main");
    assert_eq!(refs(&api), "agent/x=amended main=amended");
    let outcome = shell.finish();
    assert_eq!(outcome.count("verdict=deny reason=push"), 4);
    assert_lacks(&(outcome.log + &outcome.stderr), KEY);
}

fn large_shallow_signed_and_sha256_pushes_are_judged(world: &World) {
    let api = server(world, "sha256");
    let mut shell = clone(world, "--depth 1");
    shell.ok("ssh-keygen -qt ed25519 -N '' -f /tmp/key && git config gpg.format ssh && git config user.signingKey /tmp/key");
    for (branch, push) in [
        ("a", "push"),
        ("b", "-c http.version=HTTP/1.1 push"),
        ("c", "push --signed"),
    ] {
        // Past git's buffer, so that it probes first and then sends chunks.
        shell.ok(format!(
            "head -c 4M /dev/urandom >file && git add file && git commit -qm {branch}"
        ));
        assert_has(
            &shell.fails(format!("git {push} origin HEAD:main")),
            "[remote rejected] HEAD -> main (fence:",
        );
        shell.ok(format!("git {push} origin HEAD:refs/heads/agent/{branch}"));
    }
    shell.finish();
    assert_eq!(
        (&*refs(&api), pushes_that_arrived(&api)),
        ("agent/a=a agent/b=b agent/c=c main=2", 3)
    );
    assert!(
        api.requests()
            .iter()
            .any(|it| it["headers"]["transfer-encoding"] == "chunked")
    );
}

fn a_gzipped_push_is_judged(world: &World) {
    let api = server(world, "sha1");
    let mut shell = clone(world, "");
    let mut push = |branch: &str, coding: &str| {
        shell.ok(format!(
            "line=\"$(printf %040d 0) $(git rev-parse HEAD) refs/heads/{branch}\"
             {{ printf '%04x%s\\0report-status0000' $((${{#line}} + 18)) \"$line\"; echo HEAD | git pack-objects -q --revs --stdout; }} | gzip >/tmp/body"
        ));
        let headers = format!(
            "-H 'Content-Type: application/x-git-receive-pack-request' -H 'Content-Encoding: {coding}'"
        );
        curl(
            &mut shell,
            &format!(
                "-u git:$KEY {headers} --data-binary @/tmp/body https://{HOST}/app.git/git-receive-pack"
            ),
        )
    };
    assert_has(&push("other", "gzip"), "ng refs/heads/other fence:");
    assert_has(&push("agent/x", "br"), " 403");
    assert_has(&push("agent/x", "gzip"), "ok refs/heads/agent/x");
    shell.finish();
    assert_eq!(
        (&*refs(&api), pushes_that_arrived(&api)),
        ("agent/x=mine main=2", 1)
    );
}

fn validate_warns_of_an_api_that_can_move_a_branch(world: &World) {
    let validate = |more: &str| {
        let rules = format!("GIT-PUSH https://a.test/app refs=agent/*{more}");
        world.write(
            "Agentfile",
            format!("network:\n  secrets: [KEY@a.test, KEY@api.a.test]\n  allow: [{rules}]\n"),
        );
        world.on_host("$FENCE validate").exits(0)
    };
    assert_has(&validate("").stderr, "its API can move any branch");
    let narrow = validate(", GET https://api.a.test/**");
    assert_lacks(&narrow.stderr, "branch");
    assert_has(&narrow.text(), "pushes that create or update agent/*");
}

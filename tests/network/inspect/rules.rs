//! Method and path rules, read-only git, and the trace that suggests them.

use std::fs;

use super::api::{Api, HOST};
use super::*;
use crate::harness::{Outcome, assert_has, assert_lacks};

variants!(git_clones_with_an_injected_token_and_cannot_push);
variants!([native_user]:
    only_the_listed_requests_arrive,
    ambiguous_paths_and_overrides_are_refused,
    request_rules_can_be_changed_during_a_run,
    a_trace_suggests_request_rules_that_suffice,
);

fn verb(world: &World, words: &[&str]) -> Outcome {
    world
        .spawn(world.command(world.binary()).args(words))
        .wait()
}

fn only_the_listed_requests_arrive(world: &World) {
    let rules = "GET https://a.test/repos/acme/**\n\"POST https://a.test/repos/*/issues\"  # ours\n\
                 !https://a.test/repos/acme/private/**\na.test\n";
    world.write("rules", rules);
    let mut shell = shell(world, "--inspect a.test --allow-file rules", &[]);
    // On one connection, so each is judged for itself.
    let three =
        "https://a.test/repos/acme/x?page=2 https://a.test/repos/acme2 https://a.test/repos/acme";
    let said = curl(&mut shell, three);
    assert_eq!(
        (said.matches(" 200").count(), said.matches(" 403").count()),
        (2, 1)
    );
    passes(&mut shell, "-d x https://a.test/repos/acme/issues");
    passes(&mut shell, "https://a.test/repos/evil/..//%61cme/./y/");
    shell.ok("head -c 3000000 /dev/zero >/tmp/big");
    let upload = "-H Expect: -T /tmp/big https://a.test/repos/acme/x";
    is_refused(
        &mut shell,
        upload,
        "fence allow 'PUT https://a.test/repos/acme/x'",
    );
    is_refused(
        &mut shell,
        "https://a.test/repos/acme/../evil",
        "GET /repos/evil",
    );
    is_refused(
        &mut shell,
        "-d x https://a.test/repos/a/b/issues",
        "no rule allows",
    );
    is_refused(
        &mut shell,
        "https://a.test/repos/acme/PRIVATE/",
        "denies it",
    );
    let outcome = shell.finish();
    outcome.assert_logged("kind=request verdict=deny method=PUT path=/repos/acme/x reason=request");
    assert_lacks(&outcome.log, "page=2");
    assert_eq!(
        arrived(world),
        [
            "GET /repos/acme/x?page=2",
            "GET /repos/acme",
            "POST /repos/acme/issues",
            "GET /repos/%61cme/y/"
        ]
    );
    assert_has(
        &verb(world, &["log"]).text(),
        "POST a.test:443/repos/acme/issues",
    );
}

fn ambiguous_paths_and_overrides_are_refused(world: &World) {
    let rules = ["GET https://a.test/ok/**", "GET https://b.test"];
    let mut shell = shell(world, "--inspect a.test --inspect b.test", &rules);
    let paths = [
        "%2e%2e/no",
        ".%2E/no",
        "..%2fno",
        "..%5cno",
        "..\\no",
        "..;/no",
        "%252e%252e/no",
        "%c0%ae%c0%ae/no",
        "a%00",
        "a%zz",
        "../../no",
    ];
    for path in paths {
        is_refused(
            &mut shell,
            &format!("'https://a.test/ok/{path}'"),
            "the path",
        );
    }
    for header in ["X-HTTP-Method-Override: DELETE", "X_Original_URL: /no"] {
        is_refused(
            &mut shell,
            &format!("-H '{header}' https://a.test/ok"),
            "overrides",
        );
    }
    is_refused(
        &mut shell,
        "-X GET -d 'DELETE /no HTTP/1.1' https://a.test/ok",
        "further request",
    );
    // Where every path is allowed, it does not matter how one is read.
    passes(&mut shell, "https://b.test/@scope%2fname");
    passes(&mut shell, "https://a.test/ok/100%25%20sure");
    shell.finish();
    assert_eq!(
        arrived(world),
        ["GET /@scope%2fname", "GET /ok/100%25%20sure"]
    );
}

fn git_clones_with_an_injected_token_and_cannot_push(world: &World) {
    let api = Api::start(world);
    let git = "git -c user.name=a -c user.email=a@a.test";
    let on_server = |script: &str| api.run(script);
    let commit = |text| {
        on_server(&format!(
            "cd work; echo {text} >file; git add file; {git} commit -qm {text}; git push -q ../acme/app.git HEAD:main"
        ))
    };
    on_server(
        "git init -q work; for owner in acme other; do git init -qb main --bare $owner/app.git; done",
    );
    commit("one");
    let commits = || on_server("git -C acme/app.git rev-list --count main");

    let secret = format!("--secret KEY@{HOST}");
    let clone =
        |owner| format!("git clone -q https://git:$KEY@{HOST}/{owner}/app.git /tmp/{owner}");
    let push =
        format!("{git} -C /tmp/acme commit -qm mine --allow-empty && git -C /tmp/acme push -q");
    let mut reader = shell(
        world,
        &secret,
        &[&format!("GIT-READ https://{HOST}/acme/app")],
    );
    reader.ok(clone("acme"));
    commit("two");
    assert_eq!(
        reader.ok("git -C /tmp/acme pull -q && cat /tmp/acme/file"),
        "two"
    );
    assert_has(&reader.fails(&push), "403");
    let direct = format!("-u git:$KEY -d 0000 https://{HOST}/acme/app.git/git-receive-pack");
    is_refused(&mut reader, &direct, "no rule allows");
    let types =
        "-H 'Content-Type: application/x-git-upload-pack-request' -H 'Content-Type: text/plain'";
    let disguised = format!("{types} -d x https://{HOST}/acme/app/git-upload-pack");
    is_refused(&mut reader, &disguised, "no rule allows");
    assert_has(&reader.fails(clone("other")), "403");
    assert_lacks(&reader.ok("cat /tmp/acme/.git/config"), KEY);
    reader.finish();
    assert_eq!(commits(), "2");
    assert_lacks(&format!("{:?}", api.requests()), "receive-pack");

    // The token itself may push: only the rule stopped it.
    let mut writer = shell(world, &secret, &[]);
    writer.ok(format!("{} && {push}", clone("acme")));
    writer.finish();
    assert_eq!(commits(), "3");
}

fn request_rules_can_be_changed_during_a_run(world: &World) {
    let mut shell = shell(
        world,
        "--inspect a.test --inspect b.test",
        &["GET https://a.test/a"],
    );
    let post = "POST https://a.test/b";
    is_refused(&mut shell, "-d x https://a.test/b", post);
    assert_has(&verb(world, &["why", post]).exits(1).text(), post);
    verb(world, &["allow", post, "GET https://b.test/only"]).exits(0);
    assert_has(&shell.ok(format!("fence why '{post}'")), "allowed");
    passes(&mut shell, "-d x https://a.test/b");
    passes(&mut shell, "https://b.test/still-open");
    verb(world, &["deny", "https://a.test/a"]).exits(0);
    is_refused(&mut shell, "https://a.test/a", "denies it");
    assert!(
        !verb(world, &["deny", "https://www.a.test/x"])
            .status
            .success()
    );
    shell.finish();
    assert_eq!(arrived(world), ["POST /b", "GET /still-open"]);
}

fn a_trace_suggests_request_rules_that_suffice(world: &World) {
    world.write("Agentfile", "network:\n  ca_certs: [ca.pem]\n  allow: []\n");
    let work = "curl -fsS 'https://a.test/v1/a?secret=1' https://a.test/v1/b https://a.test/v1/c,%2A https://b.test \
                && curl -fsS -d x https://a.test/";
    let with = |words: &str, script: &str| {
        let all =
            words
                .split(' ')
                .chain(["--trust", "--inspect", "a.test", "--", "sh", "-c", script]);
        verb(world, &Vec::from_iter(all))
    };
    let traced = with("trace --write -o found", work).exits(0);
    assert_has(&traced.stderr, "# GET https://a.test/v1/*");
    let found = fs::read_to_string(world.workspace.join("found")).unwrap();
    let rules = found
        .lines()
        .filter_map(|line| line.split('#').next().map(str::trim));
    assert_eq!(
        Vec::from_iter(rules.filter(|rule| !rule.is_empty())),
        [
            "https://b.test",
            "GET https://a.test/v1/a",
            "GET https://a.test/v1/b",
            "GET https://a.test/v1/c%2C%2A",
            "POST https://a.test/"
        ]
    );
    with("run", work).exits(0).assert_no_refusals();
    with("trace --check", work).exits(0);
    let more = "curl -fsS -X DELETE https://a.test/v1/a";
    assert_has(
        &with("trace --check", more).exits(79).stderr,
        "+ DELETE https://a.test/v1/a",
    );
    with("run", more).exits(22);
    let recalled = verb(world, &["trace", "--inspect", "a.test", "--from"]).exits(0);
    assert_has(&recalled.stderr, "DELETE https://a.test/v1/a");
}

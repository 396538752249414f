//! `GIT-PUSH` rules, against pushes that git itself would not send. The lab has those that it would.

use fence_core::allowfile;
use fence_core::inspected::Inspected;
use fence_core::judge::{BodyCheck, Site};
use fence_core::policy::{Options, Policy};
use fence_core::push::ways_around;
use fence_core::rule::Rule;
use fence_core::secret::Binding;

const RULE: &str = "GIT-PUSH https://a.test/acme/app refs=agent/*";
const TARGET: &str = "/acme/app.git/git-receive-pack";

fn policy(text: &str) -> Policy {
    let words = allowfile::split(text).unwrap();
    let rules = words.iter().map(|it| Rule::parse(&it.text).unwrap());
    let hosts = ["a.test", "api.a.test"].map(|it| Inspected::parse(it).unwrap());
    Policy::new(rules.collect(), Options::default()).inspecting(hosts.into())
}

/// In each line, `A` and `Z` stand for an id and for the id of nothing.
fn body(lines: &[&str]) -> Vec<u8> {
    let packet = |line: &&str| {
        let line = line
            .replace('A', &"a".repeat(40))
            .replace('Z', &"0".repeat(40));
        format!("{:04x}{line}", line.len() + 4)
    };
    (String::from_iter(lines.iter().map(packet)) + "0000PACK").into_bytes()
}

fn passes(rules: &str, target: &str, body: &[u8]) -> bool {
    let request = http::Request::post(target).header("host", "a.test");
    let request = request.header("content-type", "application/x-git-receive-pack-request");
    let (mut head, ()) = request.body(()).unwrap().into_parts();
    let site = Site::new(Inspected::parse("a.test").unwrap(), &[]);
    match site
        .judge(&policy(rules), &mut head, true)
        .map(|it| it.body)
    {
        Ok(BodyCheck::Push(refs, coding)) => refs.judge(coding, body).is_ok(),
        other => other.is_ok(),
    }
}

#[test]
fn every_command_has_to_create_or_update_a_named_branch() {
    const GOOD: &str = "Z A refs/heads/agent/x\0 report-status";
    assert!(passes(
        RULE,
        TARGET,
        &body(&["shallow A\n", GOOD, "A A refs/heads/agent/y/z\n"])
    ));
    assert!(passes(RULE, TARGET, b"0000"));
    for bad in [
        "A A refs/heads/main",
        "A Z refs/heads/agent/y",
        "Z A refs/tags/agent/y",
        "Z A refs/heads/Agent/y",
        "Z A refs/heads/agent/../main",
        "Z A refs/heads/agent/y\nA A refs/heads/main",
        "Z A refs/heads/agent/y refs/heads/main",
        "Z A refs/for/agent/y",
        "Z A agent/y",
        "Z  A refs/heads/agent/y",
        "Z A refs/heads/agent/y\0 push-options",
        "push-cert\0",
    ] {
        assert!(!passes(RULE, TARGET, &body(&[GOOD, bad])), "{bad:?}");
    }
    assert!(!passes(
        RULE,
        TARGET,
        &[&b"0000"[..], &body(&["A A refs/heads/main"])].concat()
    ));
}

#[test]
fn no_prefix_of_a_push_passes_before_its_list_has_ended() {
    let whole = body(&["Z A refs/heads/agent/x", "Z A refs/heads/agent/y"]);
    for end in 0..=whole.len() {
        assert_eq!(
            passes(RULE, TARGET, &whole[..end]),
            end >= whole.len() - "PACK".len()
        );
    }
}

#[test]
fn a_certificates_commands_are_judged_wherever_they_stand() {
    let signed = |lines: &[&str]| {
        let all = [
            &["push-cert\0", "certificate version 0.1\n", "\n"],
            lines,
            &["push-cert-end\n"],
        ];
        passes(RULE, TARGET, &body(&all.concat()))
    };
    let (good, signature) = ("Z A refs/heads/agent/x\n", "-----BEGIN SSH SIGN-----\n");
    assert!(signed(&[good, signature]));
    assert!(!signed(&[good, "A A refs/heads/main\n", signature]));
    assert!(!signed(&[
        good,
        signature,
        "A A refs/heads/main\n",
        signature
    ]));
    assert!(!signed(&[good, "aaaa", "A refs/heads/main\n", signature]));
}

#[test]
fn a_push_goes_only_to_its_own_repository_and_a_deny_wins() {
    let (own, main) = (
        &body(&["Z A refs/heads/agent/x"]),
        &body(&["A A refs/heads/main"]),
    );
    assert!(passes(RULE, "/acme/app/git-receive-pack", own));
    for target in [
        "/acme/other.git/git-receive-pack",
        "/acme/app.git/git-receive-pack?x",
        "/acme/app/x/git-receive-pack",
    ] {
        assert!(!passes(RULE, target, own), "{target}");
    }
    let all_but_main = "!GIT-PUSH https://a.test/** refs=main";
    for target in [
        TARGET,
        "/ACME/app/GIT-RECEIVE-PACK",
        "/acme/app/git%2Dreceive-pack?x",
    ] {
        assert!(
            passes(all_but_main, target, own) && !passes(all_but_main, target, main),
            "{target}"
        );
    }
    assert!(!passes(
        &format!("{RULE} !GIT-PUSH https://a.test/acme/*"),
        TARGET,
        own
    ));
}

#[test]
fn a_way_to_move_a_branch_through_the_api_is_named() {
    let warnings = |more: &str, secrets: [&str; 2]| {
        ways_around(
            &policy(&format!("{RULE} {more}")),
            &secrets.map(|it| Binding::parse(it).unwrap()),
        )
    };
    let same = ["T@a.test", "T@api.a.test"];
    assert!(warnings("", same)[0].starts_with("api.a.test takes every request"));
    assert!(warnings("", ["T@a.test", "U@api.a.test"]).is_empty());
    assert!(
        warnings(
            "GET https://api.a.test/** POST https://api.a.test/repos/acme/app/pulls",
            same
        )
        .is_empty()
    );
    for risky in [
        "POST https://api.a.test/graphql",
        "PATCH https://api.a.test/repos/**",
        "https://a.test/acme/**",
    ] {
        let found = warnings(&format!("GET https://api.a.test/** {risky}"), same);
        assert!(found.len() == 1 && found[0].starts_with(risky), "{found:?}");
    }
}

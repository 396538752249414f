//! Upload budgets, and the options that write them.

use std::net::SocketAddr;

use fence_core::allowfile;
use fence_core::leases::LeaseTables;
use fence_core::name::Name;
use fence_core::policy::{Options, Policy};
use fence_core::rule::{Rule, Term};
use fence_core::runtime_rules::RuntimeRules;
use fence_core::uploads::{Budgets, Payer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const K: u64 = 1024;

fn rules(text: &str) -> Vec<Rule> {
    let words = allowfile::split(text).unwrap();
    words
        .iter()
        .map(|it| Rule::parse(&it.text).unwrap())
        .collect()
}

fn policy(text: &str) -> Policy {
    Policy::new(rules(text), Options::default())
}

/// Sends as much of `bytes` as it may on a new connection, and returns how much that was.
fn send(budgets: &mut Budgets, policy: &Policy, name: &str, bytes: u64) -> u64 {
    let target: SocketAddr = "203.0.113.1:443".parse().unwrap();
    let permit = policy
        .dial_name(&Name::parse(name).unwrap(), target, &[])
        .unwrap();
    let mut payer = Payer::default();
    let room = budgets.allowance(&mut payer, &permit, &LeaseTables::default(), 1);
    let sent = room.unwrap_or(0).min(bytes);
    budgets.spend(&payer, sent);
    sent
}

#[test]
fn options_read_back_and_stay_with_their_rule() {
    let file = "a.test upload=1.5m b.test\npreset:github  upload=UNLIMITED, c.test upload=0\n\
                GIT-PUSH https://a.test/app.git refs=refs/heads/agent/* upload=1500B refs=fix";
    let words = allowfile::split(file).unwrap();
    let spelled = Vec::from_iter(
        words
            .iter()
            .map(|it| Term::parse(&it.text).unwrap().to_string()),
    );
    assert_eq!(
        spelled,
        [
            "a.test upload=1536K",
            "b.test",
            "preset:github upload=unlimited",
            "c.test upload=0",
            "GIT-PUSH https://a.test/app.git refs=agent/* refs=fix upload=1500B"
        ]
    );
}

#[test]
fn a_bad_option_names_its_cause() {
    for (text, cause) in [
        ("a.test upload=5", "has no unit"),
        ("a.test upload=", "not a size"),
        ("a.test upload=-1M", "not a size"),
        ("a.test upload=2000T", "more than 1024T"),
        ("a.test upload=1M upload=2M", "given twice"),
        ("a.test uplaod=1M", "no option 'uplaod'"),
        ("upload=1M", "follows its rule"),
        ("!a.test upload=1M", "takes no budget"),
        ("!preset:github upload=1M", "takes no budget"),
        ("a.test refs=main", "only a GIT-PUSH rule"),
        ("preset:github refs=main", "only a GIT-PUSH rule"),
        ("GIT-PUSH https://a.test/app", "names no branch"),
        ("GIT-PUSH https://a.test/app refs=refs/tags/*", "no tags"),
        (
            "GIT-PUSH https://a.test/app refs=a..b",
            "does not name branches",
        ),
    ] {
        let error = Term::parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_written_budget_beats_the_default_and_the_smaller_of_two_binds() {
    for (text, wanted) in [
        ("a.test", 4 * K),
        ("a.test upload=9K", 9 * K),
        ("a.test https://www.a.test upload=9K", 9 * K),
        ("a.test upload=2K https://www.a.test upload=9K", 2 * K),
        ("a.test upload=9K a.test upload=2K", 2 * K),
        ("a.test upload=2K www.a.test upload=unlimited", 2 * K),
        ("a.test www.a.test upload=unlimited", 99 * K),
        (
            "a.test http://www.a.test upload=1K ssh://www.a.test upload=1K",
            4 * K,
        ),
        ("a.test 203.0.113.0/24 upload=1K", K),
    ] {
        let policy = policy(text);
        let mut budgets = Budgets::new(&policy, Some(4 * K));
        assert_eq!(
            send(&mut budgets, &policy, "www.a.test", 99 * K),
            wanted,
            "{text}"
        );
    }
}

#[test]
fn a_budget_that_is_added_live_takes_the_old_ones_place_and_keeps_what_was_used() {
    let mut policy = policy("a.test upload=2K");
    let (mut live, mut budgets) = (RuntimeRules::new(&policy), Budgets::new(&policy, None));
    assert_eq!(send(&mut budgets, &policy, "a.test", 9 * K), 2 * K);
    for (added, more) in [
        ("a.test", 0),
        ("a.test upload=5K", 3 * K),
        ("a.test upload=1K", 0),
        ("a.test upload=unlimited", 9 * K),
    ] {
        live.add(&policy, &rules(added)).unwrap();
        policy = live.apply_to(&policy);
        budgets.revise(&policy);
        assert_eq!(
            send(&mut budgets, &policy, "a.test", 9 * K),
            more,
            "{added}"
        );
    }
}

#[test]
fn only_a_name_that_the_sandbox_chose_is_paid_for() {
    let policy = policy("a.test upload=20B");
    let mut budgets = Budgets::new(&policy, None);
    let mut look_up = |name| {
        budgets
            .spend_name(&policy, &Name::parse(name).unwrap())
            .is_ok()
    };
    let names = ["one.a.test", "a.test", "two.a.test", "x.a.test", "a.test"];
    assert_eq!(names.map(&mut look_up), [true, true, true, false, true]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each rule's names are those from its own to the deepest.
    #[test]
    fn no_rule_carries_more_than_its_budget_and_nothing_is_refused_without_cause(
        limits in prop::array::uniform3(prop::option::of(0..20_u64)),
        sends in prop::collection::vec((0..3_usize, 1..8 * K), 1..20),
    ) {
        const NAMES: [&str; 3] = ["a.test", "b.a.test", "c.b.a.test"];
        let rule = |(name, limit): (&str, Option<u64>)| limit.map_or(name.to_owned(), |it| format!("{name} upload={it}K"));
        let policy = policy(&Vec::from_iter(NAMES.into_iter().zip(limits).map(rule)).join(" "));
        let (mut budgets, mut used) = (Budgets::new(&policy, None), [0; 3]);
        for (depth, bytes) in sends {
            let left = (0..=depth).filter_map(|it| Some(limits[it]? * K - used[it]));
            let sent = send(&mut budgets, &policy, NAMES[depth], bytes);
            prop_assert_eq!(sent, left.fold(bytes, u64::min));
            used[..=depth].iter_mut().for_each(|it| *it += sent);
        }
    }
}

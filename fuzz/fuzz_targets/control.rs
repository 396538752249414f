//! The control socket's messages, and the targets that `fence why` is asked about.
#![no_main]

use std::sync::LazyLock;

use fence_core::policy::{Options, Policy};
use fence_core::rule::Rule;
use fence_core::why;
use fence_fuzz::{assert_printable, within};
use fence_protocol::control::{Request, Response, line};
use serde::Serialize;
use serde::de::DeserializeOwned;

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let rules = [
        "a.test",
        "!ads.a.test",
        "ssh://b.test",
        "203.0.113.0/24:5432",
    ];
    let rules = rules.map(|rule| Rule::parse(rule).unwrap());
    Policy::new(rules.into(), Options::default())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read::<Response>(input);
    match read::<Request>(input) {
        Some(Request::Add { rules }) => added(rules),
        Some(Request::Why { target }) => explained(&target),
        Some(_) => {}
        // The sandbox asks with the bare target.
        None => explained(&String::from_utf8_lossy(input)),
    }
});

/// A message that can be read is written as one line, which reads back the same.
fn read<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let room = (64 << 10) + 256 * bytes.len();
    let message: T = within(room, || serde_json::from_slice(bytes)).ok()?;
    let written = line(&message);
    assert_eq!(
        written.iter().position(|&b| b == b'\n'),
        Some(written.len() - 1)
    );
    assert_eq!(
        line(&serde_json::from_slice::<T>(&written).unwrap()),
        written
    );
    Some(message)
}

/// Denies alone open nothing that was shut.
fn added(mut rules: Vec<Rule>) {
    let targets: Vec<String> = rules
        .iter()
        .map(|rule| rule.to_string().replace(['!', '*'], ""))
        .collect();
    rules.retain(Rule::is_deny);
    let amended = POLICY.with_rules([POLICY.rules(), &rules].concat());
    for target in targets {
        let allows = |policy| why::explain(policy, &target, &[]).is_ok_and(|it| it.allowed);
        assert!(!allows(&amended) || allows(&POLICY), "{target}");
    }
}

fn explained(target: &str) {
    match why::explain(&POLICY, target, &[]) {
        Ok(explanation) => {
            assert_printable(&explanation.line);
            let verdict = if explanation.allowed {
                "allowed "
            } else {
                "refused "
            };
            assert!(explanation.line.starts_with(verdict), "{explanation:?}");
            if let (true, Some(rule)) = (explanation.allowed, &explanation.rule) {
                let listed = |it: &Rule| !it.is_deny() && it.to_string() == rule.to_string();
                assert!(POLICY.rules().iter().any(listed), "{explanation:?}");
            }
            assert!(read::<Response>(&line(&Response::Why(explanation))).is_some());
        }
        Err(error) => assert_printable(&error),
    }
}

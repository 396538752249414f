//! The start of a git push.
#![no_main]

use std::sync::LazyLock;

use fence_core::coding::Coding;
use fence_core::inspected::Inspected;
use fence_core::policy::{Options, Policy};
use fence_core::push::{MAX_START, RefRules};
use fence_core::request::{Action, Asked};
use fence_core::rule::Rule;
use fence_fuzz::{assert_printable, stretch, within};

static RULES: LazyLock<RefRules> = LazyLock::new(|| {
    let rule = Rule::parse("GIT-PUSH https://a.test/app refs=agent/*").unwrap();
    let host = Inspected::parse("a.test").unwrap();
    let policy = Policy::new(vec![rule], Options::default()).inspecting(vec![host.clone()]);
    let asked = Asked::new("POST", "/app/git-receive-pack", Action::Plain);
    policy.push(&host, &asked, true).unwrap().1.unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = &stretch(input);
    match within(4096 + 64 * input.len(), || RULES.judge(None, input)) {
        Ok(()) => no_server_finds_another_ref(input),
        Err(rejection) => {
            assert_printable(&rejection.misuse.why);
            if let Some(rule) = rejection.misuse.suggestion {
                assert!(
                    rule.request().is_some_and(|it| it.refs().len() == 1)
                        && rule.upload().is_none()
                );
            }
            // git reads the report to its flush, and no further.
            if let Some(report) = rejection.report {
                assert_eq!(
                    packets(&report).map(|it| it.len() + 4).sum::<usize>() + 4,
                    report.len()
                );
            }
        }
    }
    if let Some(decoded) = input
        .starts_with(b"\x1f\x8b")
        .then(|| Coding::Gzip.decode(input, MAX_START))
    {
        let verdict = RULES.judge(Some(Coding::Gzip), input);
        assert_eq!(verdict.is_ok(), RULES.judge(None, &decoded.bytes).is_ok());
    }
});

/// Those before the first flush.
fn packets(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = usize::from_str_radix(str::from_utf8(bytes.split_off(..4)?).ok()?, 16).ok()?;
        bytes.split_off(..length.checked_sub(4)?)
    })
}

/// A lax server takes any line of two ids and a name for a command, in a certificate or out of one.
fn no_server_finds_another_ref(body: &[u8]) {
    let is_id = |it: &[u8]| [40, 64].contains(&it.len()) && it.iter().all(u8::is_ascii_hexdigit);
    for packet in packets(body) {
        let text = packet.split(|&it| it == 0).next().unwrap_or_default();
        for line in text.split(|&it| it == b'\n') {
            let words = Vec::from_iter(
                line.split(u8::is_ascii_whitespace)
                    .filter(|it| !it.is_empty()),
            );
            if let [old, new, name, ..] = words[..]
                && is_id(old)
                && is_id(new)
            {
                assert!(
                    name.starts_with(b"refs/heads/agent/")
                        && !name.windows(2).any(|it| it == b"..")
                );
                assert!(new.iter().any(|&it| it != b'0'));
            }
        }
    }
}

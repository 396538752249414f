//! The rule grammar and the allow file format.

use fence_core::allowfile::{self, FileError, MAX_BYTES, MAX_RULES};
use fence_core::rule::{Remark, Rule};
use fence_core::text::printable;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

#[test]
fn spellings_become_canonical() {
    for (text, canonical) in [
        ("Example.COM./", "example.com"),
        (".example.com", "example.com"),
        ("*.BÜCHER.test", "*.xn--bcher-kva.test"),
        ("EU-*.example.com:8000-8100", "eu-*.example.com:8000-8100"),
        ("_a.b_c.test:1-65535", "_a.b_c.test:*"),
        ("HTTPS://a.test:443/", "https://a.test"),
        ("http://*.a.test:8080", "http://*.a.test:8080"),
        ("ssh://a.test:22", "ssh://a.test"),
        ("udp://a.test:123", "udp://a.test:123"),
        ("ssh:22", "ssh:22"),
        ("nexus", "nexus"),
        ("*.home.arpa", "*.home.arpa"),
        ("https://gov.uk", "https://gov.uk"),
        ("1password.test", "1password.test"),
        ("https://203.0.113.7/", "203.0.113.7:443"),
        ("203.0.113.7/32", "203.0.113.7"),
        ("tcp://10.20.0.0/16:5432", "10.20.0.0/16:5432"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
        ("[2001:db8::]/32:443", "[2001:db8::/32]:443"),
        ("https://[2001:db8::1]", "[2001:db8::1]:443"),
        ("[::ffff:10.0.0.5]:22", "10.0.0.5:22"),
        ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
        ("http://LocalHost:11434", "localhost:11434"),
        ("!*.com", "!*.com"),
        ("!tcp://a.test", "!tcp://a.test"),
    ] {
        let rule = Rule::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(rule.to_string(), canonical);
    }
}

#[test]
fn typos_get_a_cause_and_a_fix() {
    for (text, expected) in [
        ("http//x.test", "write http://x.test"),
        ("https:/x.test", "write https://x.test"),
        ("!https:x.test", "write !https://x.test"),
        ("htps://x.test", "write https://x.test"),
        (
            "postgres://me:pw@db.test:5432/app",
            "write tcp://db.test:5432",
        ),
        ("x.test;y.test", "x.test,y.test"),
        ("x.test:0", "no port 0"),
        ("x.test:99999", "from 1 to 65535"),
        ("x.test:", "put a number"),
        ("x.test:90-80", "80-90"),
        ("x.test.8080", "put a colon"),
        ("tcp://x.test", "write tcp://x.test:PORT"),
        ("https://x.test:*", "takes one port"),
        ("https://.x.test", "https://*.x.test"),
        (
            "!10.0.0.5/16:22",
            "!10.0.0.0/16:22 for the network, or !10.0.0.5:22",
        ),
        ("10.0.0.0/33", "from 0 to 32"),
        ("10.0.0.0/255.0.0.0", "write 10.0.0.0/8"),
        ("010.1.1.1", "octal; write 10.1.1.1"),
        ("192.168.*.*", "write 192.168.0.0/16"),
        ("10.1.1", "four numbers"),
        ("!10.0.0.1-9", "or a network"),
        ("192.168.1.x", "or a network"),
        ("443", "four numbers"),
        ("2001:db8::1:54321", "write [2001:db8::1]:54321"),
        ("[2001:db8::1", "not closed"),
        ("fe80::1%eth0", "interface"),
        ("*", "--net full"),
        ("https://*", "every name"),
        ("com", "public suffix"),
        ("*.com", "*.example.com"),
        ("co.uk:22", "public suffix"),
        ("ci", "write https://ci"),
        ("*.nexus", "public suffix"),
        (".dev", "public suffix"),
        ("*example.com", "write example.com"),
        ("foo.*.x.test", "write *.x.test"),
        ("foo.*.com", "*.example.com"),
        ("git@x.test:org/repo.git", "write ssh://x.test"),
        ("https://x.test/v1?a=b", "cannot hold a query"),
        ("GET", "no URL follows"),
        ("ttl=5", "reserved"),
        ("“x.test”", "curly ones; write x.test"),
        ("\"x.test", "quotes"),
        ("-", "bullet"),
        ("-x.test", "write x.test"),
        ("!", "join"),
        ("$HOST", "nothing is expanded"),
        ("presets:go", "write preset:go"),
        ("preset:go", "cannot stand here"),
    ] {
        let error = Rule::parse(text).expect_err(text).to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn surprising_rules_draw_a_remark() {
    let remark = |text| Rule::parse(text).unwrap().remark();
    for text in [
        "github.io",
        "*.github.io",
        "amazonaws.com",
        "0.0.0.0/0",
        "2001:db8::1:443",
    ] {
        assert!(matches!(remark(text), Some(Remark::Warning(_))), "{text}");
    }
    for text in ["localhost", "udp://localhost:123", "udp://a.test:53"] {
        assert!(matches!(remark(text), Some(Remark::Note(_))), "{text}");
    }
    for text in [
        "!github.io",
        "me.github.io",
        "localhost:11434",
        "https://github.io",
        "nexus",
        "[2001:db8::1:443]:*",
    ] {
        assert_eq!(remark(text), None, "{text}");
    }
}

fn entries(bytes: &[u8]) -> Result<String, FileError> {
    let words = allowfile::parse(bytes)?.into_iter();
    let words: Vec<_> = words
        .map(|w| format!("{}:{}:{}", w.line, w.column, w.text))
        .collect();
    Ok(words.join(" "))
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn a_file_reads_the_same_in_every_encoding() {
    let text = "# fence-allow: 1\n\n\"bü.test\",\u{a0}'!b'#x\n\tc , https://d#e f # g\n";
    let expected = "3:1:bü.test 3:12:!b 4:2:c 4:6:https://d#e 4:18:f";
    for bom in ["", "\u{feff}"] {
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("{bom}{}", text.replace('\n', end));
            for bytes in [
                utf16(&text, u16::to_le_bytes),
                utf16(&text, u16::to_be_bytes),
                text.into(),
            ] {
                assert_eq!(entries(&bytes).unwrap(), expected, "{bytes:?}");
            }
        }
    }
    assert_eq!(entries(b"a # caf\xe9\nb").unwrap(), "1:1:a 2:1:b");
}

#[test]
fn a_byte_order_mark_within_a_file_never_turns_a_deny_into_an_allow() {
    let words = fence_core::allowfile::parse("a.test\n\u{feff}!b.test".as_bytes()).unwrap();
    assert!(fence_core::rule::Entry::parse(&words[1].text).is_err());
}

#[test]
fn a_file_that_cannot_be_read_whole_is_refused() {
    assert_eq!(entries(b"#fence-allow: 2\na"), Err(FileError::Newer(2)));
    assert_eq!(entries(b"# fence-allow: one"), Err(FileError::BadVersion));
    assert_eq!(
        entries(&vec![b' '; MAX_BYTES + 1]),
        Err(FileError::TooLarge)
    );
    let many = "a,".repeat(MAX_RULES + 1);
    assert_eq!(entries(many.as_bytes()), Err(FileError::TooManyRules));
    let appended = [utf16("\u{feff}a\n", u16::to_le_bytes), b"!b.test\n".into()].concat();
    assert_eq!(entries(&appended), Err(FileError::MixedEncoding));
}

/// Pieces of rules in any order reach far more of the parser than random text does.
fn rule_like() -> impl Strategy<Value = String> {
    const STARTS: &[&str] = &["", "", "", "!", "https://", "!tcp://", "udp://", "ssh://"];
    const PIECES: &[&str] = &[
        "a",
        "a.test",
        "com",
        "nexus",
        "Ü",
        "。",
        "\u{ad}",
        "１",
        "localhost",
        "preset",
        "ssh",
        "GET",
        ".",
        "*",
        "*.",
        "-",
        ":",
        ":80",
        ":*",
        "-443",
        "/",
        "/8",
        "/104",
        "0",
        "10.0.0.0",
        "[",
        "]",
        "::",
        "::ffff:",
        "[::1]",
        "2001:db8::",
        "@",
        "%",
        "\x1b",
    ];
    (select(STARTS), prop::collection::vec(select(PIECES), 0..5))
        .prop_map(|(start, pieces)| format!("{start}{}", pieces.concat()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_a_rule_that_round_trips_or_a_printable_error(
        text in prop_oneof![9 => rule_like(), 1 => any::<String>()],
    ) {
        match Rule::parse(&text) {
            Ok(rule) => {
                prop_assert_eq!(Rule::parse(&rule.to_string()), Ok(rule.clone()));
                let banged = format!("!{}", text.trim_start_matches('!'));
                prop_assert_eq!(Rule::parse(&banged), Ok(rule.into_deny()));
            }
            Err(error) => prop_assert_eq!(printable(error.to_string()), error.to_string()),
        }
    }

    #[test]
    fn any_bytes_are_refused_or_split_in_order(
        bytes in prop::collection::vec(select(&b"a#,\" \r\n\0\xff\xfe\xc2\xa0"[..]), 0..16),
    ) {
        let words = allowfile::parse(&bytes).unwrap_or_default();
        prop_assert!(words.is_sorted_by(|a, b| (a.line, a.column) < (b.line, b.column)));
        prop_assert!(words.iter().all(|word| !word.text.contains([',', ' ', '\n', '\r'])));
    }
}

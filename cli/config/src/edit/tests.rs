use super::*;

fn edit(old: &[u8], is_yaml: bool, entries: &[&str]) -> Result<Vec<u8>, String> {
    let addition = |entry: &&str| Addition::new(Term::parse(entry).unwrap(), Some("why"));
    let additions: Vec<_> = entries.iter().map(addition).collect();
    edited(old, is_yaml, &additions).map_err(|error| error.to_string())
}

/// Before, and after `n.test` is added.
const LAYOUTS: [(&str, &str); 22] = [
    (
        "network:\n  gate: true\n  # Hosts.\n  # allow:\n  #   - a.test\n",
        "network:\n  gate: true\n  # Hosts.\n  allow:\n    - n.test  # why\n  #   - a.test\n",
    ),
    ("", "network:\n  allow:\n    - n.test  # why\n"),
    ("# é", "# é\nnetwork:\n  allow:\n    - n.test  # why\n"),
    ("---\n", "---\nnetwork:\n  allow:\n    - n.test  # why\n"),
    (
        "agent:\n    build_script: |\n        x\n# end\n",
        "agent:\n    build_script: |\n        x\n# end\nnetwork:\n    allow:\n        - n.test  # why\n",
    ),
    (
        "version: 1\n...\n",
        "version: 1\nnetwork:\n  allow:\n    - n.test  # why\n...\n",
    ),
    (
        "network: # é\nenv: []\n",
        "network: # é\n  allow:\n    - n.test  # why\nenv: []\n",
    ),
    (
        "network:\n   deny:\n\n# next\nenv: []\n",
        "network:\n   deny:\n   allow:\n      - n.test  # why\n\n# next\nenv: []\n",
    ),
    (
        "network:\n  allow: ~ # none\n",
        "network:\n  allow: # none\n    - n.test  # why\n",
    ),
    (
        "network:\n  allow:\n  # é\n  - 'é.test' # it's\n\n  deny: [b.test]",
        "network:\n  allow:\n  # é\n  - 'é.test' # it's\n  - n.test  # why\n\n  deny: [b.test]",
    ),
    (
        " network:\n  allow:\n         - a.test",
        " network:\n  allow:\n         - a.test\n         - n.test  # why\n",
    ),
    (
        "network:\n  allow: a.test, b.test # c\n",
        "network:\n  allow:\n    - a.test, b.test # c\n    - n.test  # why\n",
    ),
    (
        "network:\n  allow: |\n    a.test\n  gate: true\n",
        "network:\n  allow:\n  - |\n    a.test\n  - n.test  # why\n  gate: true\n",
    ),
    (
        "network:\n  allow: []\n",
        "network:\n  allow: [\"n.test\"]\n",
    ),
    (
        "network:\n  allow: [é.test, \"a.test\" ,] # c\n",
        "network:\n  allow: [é.test, \"a.test\", \"n.test\" ,] # c\n",
    ),
    (
        "network:\n  allow: [\n    \"a.test\" # \"c\"\n   ]\n",
        "network:\n  allow: [\n    \"a.test\", # \"c\"\n    \"n.test\"  # why\n   ]\n",
    ),
    (
        "network:\n  allow: [\n    a.test,\n  ]\n",
        "network:\n  allow: [\n    a.test,\n    \"n.test\",  # why\n  ]\n",
    ),
    ("network: {}\n", "network: {allow: [\"n.test\"]}\n"),
    (
        "network: {allow: a.test}\n",
        "network: {allow: [a.test, \"n.test\"]}\n",
    ),
    (
        "{\"version\": 1}",
        "{\"version\": 1, \"network\": {\"allow\": [\"n.test\"]}}",
    ),
    (
        "{\"network\": {\"allow\": null}}",
        "{\"network\": {\"allow\": [\"n.test\"]}}",
    ),
    (
        "network:\n  allow: [N.test.]\n",
        "network:\n  allow: [N.test.]\n",
    ),
];

#[test]
fn every_layout_keeps_its_comments_order_and_line_ends() {
    for (old, new) in LAYOUTS {
        let ends = ["\n", "\r\n", "\r"].into_iter();
        for end in ends.take(if old.contains('\n') { 3 } else { 1 }) {
            let got = edit(old.replace('\n', end).as_bytes(), true, &["n.test"]);
            let got = got.map(|bytes| String::from_utf8(bytes).unwrap());
            assert_eq!(got, Ok(new.replace('\n', end)), "{old:?}");
        }
    }
}

#[test]
fn each_kind_of_entry_goes_to_its_list_once_and_is_quoted_if_need_be() {
    let entries = [
        "!*.a.test",
        "preset:github",
        "[2001:db8::1]:22",
        "preset:github",
    ];
    let new = edit(b"", true, &entries).unwrap();
    assert_eq!(
        String::from_utf8_lossy(&new),
        "network:\n  presets:\n    - github  # why\n  allow:\n    - \"[2001:db8::1]:22\"  # why\n  deny:\n    - \"*.a.test\"  # why\n"
    );
    assert_eq!(edit(&new, true, &entries).unwrap(), new);
}

#[test]
fn an_edit_that_could_change_more_is_refused() {
    for old in [
        "network:\n  allow: &x [a.test]\nredact: *x\n",
        "x-a: &x [a.test]\nnetwork:\n  allow: *x\n",
        "x-a: &x {allow: [a.test]}\nnetwork:\n  <<: *x\n",
        "network: [a.test]\n",
        "network:\n  allow: [a.test\n",
        "a: 1\n---\nb: 2\n",
    ] {
        assert!(edit(old.as_bytes(), true, &["n.test"]).is_err(), "{old}");
    }
    assert!(edit(b"a..test\n", false, &["n.test"]).is_err());
    assert!(edit(b"# fence-allow: 2\n", false, &["n.test"]).is_err());
}

#[test]
fn every_encoding_is_kept() {
    let encodings: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{text}").into_bytes(),
        |text| text.chars().map(|c| c as u8).collect(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| {
            let units = [0xfeff].into_iter().chain(text.encode_utf16());
            units.flat_map(u16::to_le_bytes).collect()
        },
    ];
    for encode in encodings {
        for (is_yaml, old, more) in [
            (false, "# é\r\na.test", "\r\nn.test  # why\r\n"),
            (
                true,
                "# é\nnetwork:\n  allow:\n    - a.test\n",
                "    - n.test  # why\n",
            ),
        ] {
            let new = edit(&encode(old), is_yaml, &["a.test", "n.test"]);
            assert_eq!(new, Ok(encode(&format!("{old}{more}"))));
        }
    }
}

#[test]
fn a_comment_never_becomes_a_rule() {
    let why = "x\nb.test\rc.test\u{85}d.test\u{2028}e.test\0";
    let addition = Addition::new(Term::parse("n.test").unwrap(), Some(why));
    let new = edited(b"", false, &[addition]).unwrap();
    assert_eq!(new, b"n.test  # x?b.test?c.test?d.test?e.test?\n");
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..Default::default()
    })]

    /// Whatever is made of a file, no character of it is lost but a null's, and nothing panics.
    #[test]
    fn damaged_files_are_edited_rightly_or_not_at_all(
        layout in 0..LAYOUTS.len(),
        place in 0..80usize,
        noise in "[-:,#&*|>?'\"\\[\\]{} \n\r\té]{0,3}",
    ) {
        let mut old = LAYOUTS[layout].0.to_owned();
        old.insert_str(old.floor_char_boundary(place), &noise);
        if let Ok(new) = edit(old.as_bytes(), true, &["m.test"]) {
            let new = String::from_utf8(new).unwrap();
            let mut wanted = yaml::entries(&old).unwrap();
            wanted.push(Term::parse("m.test").unwrap());
            let got = yaml::entries(&new).unwrap();
            assert!(got.len() == wanted.len() && wanted.iter().all(|entry| got.contains(entry)));
            assert!(new.matches('#').count() >= old.matches('#').count(), "{old:?}");
        }
    }
}

#[test]
fn a_budget_takes_the_place_of_the_one_for_the_same_rule() {
    for (is_yaml, old) in [
        (
            false,
            "# a.test upload=1M\nwww.a.test upload=1M, a.test upload=@ # why\nhttp://a.test upload=1M\n",
        ),
        (
            true,
            "network:\n  allow: ['a.test upload=@', b.test upload=1M]\n  max_upload: 1M\n",
        ),
    ] {
        let new = edit(
            old.replace('@', "1.5m").as_bytes(),
            is_yaml,
            &["a.test upload=50M"],
        );
        assert_eq!(
            String::from_utf8(new.unwrap()).unwrap(),
            old.replace('@', "50M")
        );
    }
}

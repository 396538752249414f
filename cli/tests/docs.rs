//! The docs cite only tests that exist.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const PAGES: [&str; 5] = [
    "docs/security.md",
    "docs/design/leaks.md",
    "docs/guides/attach.md",
    "docs/guides/sidecar.md",
    "docs/guides/remote.md",
];
const SOURCES: [&str; 6] = ["bench", "cli", "init", "netd", "presets", "tests"];

#[test]
fn every_test_that_the_docs_name_exists() {
    let tests = all_tests();
    for page in PAGES {
        let text = fs::read_to_string(root().join(page)).unwrap();
        let cited = cited(&text);
        assert!(!cited.is_empty(), "{page} names no test");
        let missing: Vec<_> = cited.iter().filter(|it| !tests.contains(**it)).collect();
        assert!(missing.is_empty(), "{page} names {missing:?}: no such test");
    }
}

#[test]
fn only_what_runs_counts_as_a_test() {
    let source = "variants!([native_root]: one, two,);\nfn helper() {}\n\
                  #[test]\n#[ignore]\nfn idle() {}\n// #[test]\n// fn gone() {}\n\
                  #[tokio::test(start_paused = true)]\nasync fn three() {}";
    assert_eq!(tests_in(source), ["one", "two", "three"]);
    assert_eq!(
        cited("`io_uring`, `--net`, `a_name_like_a_sentence`"),
        ["a_name_like_a_sentence"]
    );
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Code spans that read as a test's name: they have more words than a key.
fn cited(page: &str) -> Vec<&str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    let spans = page.split('`').skip(1).step_by(2);
    spans
        .filter(|span| span.chars().all(plain) && span.contains('_'))
        .filter(|span| span.split('_').count() > 3)
        .collect()
}

fn all_tests() -> BTreeSet<String> {
    let mut tests = BTreeSet::new();
    let mut paths = Vec::from(SOURCES.map(|directory| root().join(directory)));
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|it| it.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with(file!()) {
            tests.extend(tests_in(&fs::read_to_string(path).unwrap()));
        }
    }
    tests
}

/// The names in `variants!`, and the functions marked as tests and not ignored.
fn tests_in(source: &str) -> Vec<String> {
    let lines = source.lines().map(str::trim);
    let code: String = lines.filter(|line| !line.starts_with("//")).collect();
    let mut names = Vec::new();
    for call in code.split("variants!(").skip(1) {
        let arguments = call.split(')').next().unwrap();
        names.extend(arguments.rsplit(':').next().unwrap().split(','));
    }
    for mark in ["#[test]", "#[tokio::test"] {
        for item in code.split(mark).skip(1) {
            let (attributes, rest) = item.split_once("fn ").unwrap_or_default();
            if !attributes.contains("#[ignore") {
                names.extend(rest.split('(').next());
            }
        }
    }
    let names = names.into_iter().map(str::trim);
    names
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect()
}

//! No crate has an import cycle between its top-level modules, so each can be read from the top down.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const CRATES: [&str; 11] = [
    "bench/src",
    "cli/src",
    "cli/config/src",
    "cli/copy/src",
    "cli/runtime/src",
    "init/src",
    "init/src/bin/fence-init",
    "netd/src",
    "netd/core/src",
    "netd/protocol/src",
    "presets/src",
];

type Imports = BTreeMap<String, BTreeSet<String>>;

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => (entries.flat_map(|it| sources(&it.unwrap().path()))).collect(),
        Err(_) => Vec::from_iter(
            path.extension()
                .filter(|it| *it == "rs")
                .map(|_| path.into()),
        ),
    }
}

/// The first name of each path that follows `prefix`, looking into a group in braces.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let word = |text: &str| -> String {
        let letters = text.trim_start().chars();
        letters
            .take_while(|it| it.is_alphanumeric() || *it == '_')
            .collect()
    };
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        names.insert(word(rest));
        let mut depth = 0;
        for (at, mark) in rest.char_indices() {
            depth += i32::from(mark == '{') - i32::from(mark == '}');
            match (depth, mark) {
                (..=0, _) => break,
                (1, '{' | ',') => drop(names.insert(word(&rest[at + 1..]))),
                _ => {}
            }
        }
    }
    names
}

fn imports(root: &Path) -> Imports {
    let mut all = Imports::new();
    for file in sources(root) {
        let inside = file.strip_prefix(root).unwrap().with_extension("");
        let parts = Vec::from_iter(inside.iter().map(|it| it.to_str().unwrap()));
        if ["lib", "main", "bin"].contains(&parts[0]) || parts.contains(&"tests") {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let code: String = lines.filter(|it| !it.trim().starts_with("//")).collect();
        let depth = parts.iter().filter(|it| **it != "mod").count();
        let used = all.entry(parts[0].to_owned()).or_default();
        used.extend(names_after("crate::", &code));
        used.extend(names_after(&"super::".repeat(depth), &code));
        used.remove(parts[0]);
    }
    all
}

/// What is left when each module that is at the top or the bottom has been taken away.
fn in_cycles(mut left: Imports) -> Imports {
    loop {
        let before = left.clone();
        left.retain(|name, used| {
            used.retain(|it| before.contains_key(it));
            !used.is_empty() && before.values().any(|it| it.contains(name))
        });
        if left == before {
            return left;
        }
    }
}

#[test]
fn top_level_modules_import_downward_only() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut cycles = BTreeMap::new();
    for root in CRATES {
        let all = imports(&top.join(root));
        assert!(!all.is_empty(), "{root} has no modules");
        cycles.insert(root, in_cycles(all));
    }
    cycles.retain(|_, modules| !modules.is_empty());
    assert!(
        cycles.is_empty(),
        "these modules import each other: {cycles:#?}"
    );
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("b")).unwrap();
    for (file, code) in [
        ("top.rs", "use crate::a;"),
        ("a.rs", "use crate::{\n    leaf::{top, X},\n    b,\n};"),
        ("b/inner.rs", "fn f() { super::super::a::g() }"),
        (
            "leaf.rs",
            "// crate::top\n#[cfg(test)]\nmod tests {\nuse crate::top;\n}",
        ),
    ] {
        fs::write(dir.path().join(file), code).unwrap();
    }
    let found = in_cycles(imports(dir.path()));
    assert_eq!(Vec::from_iter(found.keys()), ["a", "b"]);
}

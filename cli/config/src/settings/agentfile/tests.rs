use proptest::prelude::*;

use super::*;
use crate::layers::Layers;
use crate::rules::print;
use crate::settings::{Settings, Variable};

fn load(text: &str) -> Result<(Settings, String), Vec<String>> {
    let base = Path::new("/usr");
    let origin = Origin {
        label: "A".into(),
        base,
        workspace_base: base,
        confined_to: Some(base),
    };
    let mut layers = Layers::default();
    read(text.as_bytes(), &origin, &mut layers.project);
    match layers.load(Default::default(), None) {
        Ok(loaded) => Ok((layers.merged(), print(&loaded.policy))),
        Err(problems) => Err(problems.iter().map(Problem::to_string).collect()),
    }
}

#[track_caller]
fn assert_problems(text: &str, expected: &[&str]) {
    let problems = load(text).err().unwrap_or_default();
    assert_eq!(problems.len(), expected.len(), "{text}\n{problems:#?}");
    for (problem, part) in problems.iter().zip(expected) {
        assert!(problem.contains(part), "{text}\n{problem}");
    }
}

#[test]
fn the_schema_the_manual_and_the_reader_have_the_same_keys() {
    let root: serde_json::Value = schema().parse().unwrap();
    let mut paths = Vec::new();
    for (top, value) in root["properties"].as_object().unwrap() {
        match value["properties"].as_object() {
            Some(inner) => paths.extend(inner.keys().map(|name| format!("{top}.{name}"))),
            None => paths.push(top.clone()),
        }
    }
    assert_eq!(paths.len(), keys::all().count());
    for path in paths {
        assert!(
            include_str!("../../../../../docs/reference/agentfile.md")
                .contains(&format!("`{path}`")),
            "{path}"
        );
        let nested = path.replace('.', ":\n  ");
        assert_problems(
            &format!("{nested}: {}", if path == "version" { "1" } else { "" }),
            &[],
        );
        assert_problems(&format!("{nested}z: 1"), &["no such key; did you mean"]);
    }
}

#[test]
fn a_rule_without_its_quotes_is_never_lost() {
    for rule in [
        "!b.test",
        "!*.b.test",
        "!https://b.test",
        "![::1]:80",
        "*.b.test",
        "[::1]:80",
        "!!b.test",
    ] {
        for form in [
            "\n    - a.test\n    - @\n\n    # more\n    - c.test\n",
            "\n  - @",
            " [a.test, @]",
            " [@, a.test]",
            " @\n  gate: true",
        ] {
            assert_problems(
                &format!("network:\n  allow:{}", form.replace('@', rule)),
                &["put it in quotes"],
            );
        }
    }
    assert!(load("network:\n  allow:\n    - ! b.test").is_err());
    assert_problems("network:\n  allow:\n    - [::1]", &["put it in quotes"]);
    assert_problems(
        "network:\n  allow:\n  - *.a.test\n  - !b.test\n  - c.test:0\nhom: x",
        &["A:3:5", "A:4:5", "A:6:1", "A:5:5"],
    );
}

#[test]
fn a_list_may_close_under_its_key() {
    let closed = "redact: [\n  \"a\",\n  'b'\n]\nagent:\n  args: [\n    \"c\",\n  ]\n";
    let (settings, _) = load(closed).unwrap();
    assert_eq!(settings.redact, ["a", "b"]);
    assert_eq!(settings.args.unwrap(), ["c"]);
}

#[test]
fn what_yaml_would_drop_or_join_is_an_error() {
    for (text, part) in [
        (
            "network:\n  deny: a.test\nnetwork:\n  allow: b.test",
            "A:3:1: this key was given before",
        ),
        ("tty: true\n---\nredact: .env", "A:3:1: a second document"),
        ("tty: true\n\0\nredact: .env", "A:2:1: it has bytes"),
        (
            "redact:\n  - .env\n    - key.pem",
            "runs on into the next line",
        ),
        ("redact:\n  .env\n  key.pem", "runs on into the next line"),
        ("redact: .env, key.pem", "looks like a list"),
        (
            "network:\n\tdeny: a.test",
            "A:2:1: the line is indented with a tab",
        ),
        (
            "network:\n  allow: a.test\n\tdeny: a.test",
            "A:3:1: the line is indented with a tab",
        ),
        ("network:\ndeny: a.test", "deny belongs under network"),
        ("network:\n\u{a0}\u{a0}deny: a.test", "no-break spaces"),
        ("mounts: [{source: ~, target: /x}]", "in quotes"),
        (
            "mounts: [{source: bin, readonyl: true}]",
            "did you mean readonly?",
        ),
        ("mounts: bin:/x:readonly", "only ro or rw"),
        ("redact:\n  -\u{a0}.env", "a no-break space"),
        ("```yaml\ntty: true\n```", "Markdown"),
        ("profile: claude", "no such profile"),
        ("version: 2\nnew: key", "upgrade fence"),
        ("backend: native\ncontainer: {image: x}", "runs no image"),
    ] {
        assert_problems(text, &[part]);
    }
}

#[test]
fn depth_and_aliases_are_bounded() {
    assert_problems(
        &format!("x-a: {}{}", "[".repeat(70), "]".repeat(70)),
        &["more than 64 deep"],
    );
    let chain = |count, width| -> String {
        let link = |n| {
            format!(
                "x-{n}: &a{n} [{}]\n",
                format!("*a{}, ", n - 1).repeat(width)
            )
        };
        "x-0: &a0 [x]\n".to_owned() + &(1..count).map(link).collect::<String>()
    };
    assert_problems(&chain(30, 9), &["aliases expanded"]);
    assert_problems(&chain(70, 1), &["more than 64 deep"]);
    assert_problems("x-a: &a [*a]", &["within what it stands for"]);
    let (_, policy) =
        load("x-a: &a {deny: b.test, allow: c.test}\nnetwork: {<<: *a, allow: a.test}").unwrap();
    assert!(
        policy.ends_with("\nallow=a.test\ndeny=b.test\n"),
        "{policy}"
    );
}

#[test]
fn no_message_shows_a_variables_value() {
    for text in [
        "env: [{name: A, value: hunter2, x: 1}]",
        "env: [{name: A, value: a, hunter2}]",
        "env:\n  - name: A\n    value: \"hunter2",
        "env:\n  - name: A\n    value: *hunter2",
        "env:\n  - name: A\n    value: !hunter2",
        "env:\n  - name: A\n    value: hunter2: x",
        "env:\n  - name: A\n    value: [hunter2]",
        "env:\n  - name: A\nvalue: hunter2",
        "env:\n  - A: hunter2",
        "env: {A: hunter2, A: hunter2}",
        "env: [hunter2]",
        "envs: {A: hunter2}",
        "{env: {A: hunter2}, tty: 3, network: {allow: a.test:0}}",
        "{tty: 3, env: {A: hunter2}}",
        "agent: {env_passthrough: [A=hunter2]}",
        "x-a: &a hunter2\ntty: *a",
        "A=hunter2",
        "network: {allow: 'https://me:hunter2@a.test'}",
    ] {
        let said = load(text).err().expect(text).join("\n");
        assert!(!said.contains("hunter"), "{text}\n{said}");
    }
}

#[test]
fn values_are_kept_as_written() {
    let text = "agent:\n  command: sh -c 'echo $HOME' \"a b\"\n  args: [010, no, '', null]\n\
                env: {A: 1.10, B: yes, C: 0x1F, D: , E: null}\ntty: Yes\nssh_agent: off";
    let (settings, _) = load(text).unwrap();
    assert_eq!(settings.command.unwrap(), ["sh", "-c", "echo $HOME", "a b"]);
    assert_eq!(settings.args.unwrap(), ["010", "no", "", "null"]);
    assert_eq!(
        (settings.tty, settings.ssh_agent),
        (Some(true), Some(false))
    );
    let values = settings.env.iter().map(|variable| match variable {
        Variable::Set(_, value) => value.to_str().unwrap(),
        _ => "?",
    });
    assert_eq!(
        values.collect::<Vec<_>>(),
        ["1.10", "yes", "0x1F", "", "null"]
    );
}

proptest! {
    #[test]
    fn any_text_gets_an_answer_that_is_safe_to_print(
        text in "(network|allow|env|mounts|redact|<<|: |\n|  |- |é|\x1b|[\\[\\]{},*&!'\"#|>?\t~$a]){0,24}"
    ) {
        let said = load(&text).err().unwrap_or_default().concat();
        prop_assert!(!said.contains(|c: char| c.is_control() && c != '\n'));
    }
}

//! What the released fence wrote, opened by today's. docs/design/testing.md says how the files were
//! made.

mod api;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Outcome, PATH, Running, World, assert_has, assert_lacks, set_mode};

variants!([native_user]:
    a_released_run_is_listed_with_its_record_and_its_log,
    a_new_run_keeps_the_released_trust_home_and_fields,
    released_trust_records_match_every_key,
    released_policy_files_give_the_same_policy,
    released_pins_need_no_probe,
);

/// Trust records and kept homes are named by a hash of their path, so the lab shows the files here.
const HOME: &str = "/home/me";
const STATE: &str = ".local/state/fence";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/released")
        .join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

pub fn printed(name: &str) -> Value {
    text(name).parse().unwrap()
}

/// A user who has just upgraded.
struct User<'a> {
    world: &'a World,
    /// Their home, as the test sees it.
    home: PathBuf,
}

impl<'a> User<'a> {
    fn new(world: &'a World) -> Self {
        let home = world.outside("homes/me");
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            let source = fixture("home").join(&path);
            match fs::read_dir(&source) {
                Ok(entries) => pending.extend(entries.map(|it| path.join(it.unwrap().file_name()))),
                Err(_) => drop(world.write(home.join(path), fs::read(source).unwrap())),
            }
        }
        // A pin belongs to the clients that are installed. This one could learn nothing.
        set_mode(
            &world.write(home.join("bin/cargo"), "#!/bin/sh\nexit 1\n"),
            0o755,
        );
        world
            .lab
            .bind_mount(&world.outside("homes"), Path::new("/home"))
            .unwrap();
        Self { world, home }
    }

    /// Runs a shell command in one of the home's directories.
    fn start(&self, dir: &str, line: &str) -> Running {
        let mut shell = self.world.command("sh");
        let tools = self.world.outside("");
        shell.env("PATH", format!("{HOME}/bin:{}:{PATH}", tools.display()));
        shell
            .env("HOME", HOME)
            .env("LAB_CA", self.world.workspace.join("ca.pem"));
        shell
            .env_remove("XDG_STATE_HOME")
            .env_remove("XDG_CONFIG_HOME");
        self.world
            .spawn(shell.args(["-c", &format!("cd ~/{dir} && {line}")]))
    }

    fn runs(&self, dir: &str, line: &str) -> Outcome {
        self.start(dir, line).wait()
    }

    #[track_caller]
    fn prints(&self, dir: &str, line: &str) -> String {
        self.runs(dir, line).exits(0).text()
    }
}

/// Each path into the value, with the type found there. A null says only that the field is there.
fn fields(value: &Value, path: &str, all: &mut BTreeSet<String>) {
    all.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items
                .iter()
                .for_each(|item| fields(item, &format!("{path}[]"), all));
            "array"
        }
        Value::Object(pairs) => {
            pairs
                .iter()
                .for_each(|(key, value)| fields(value, &format!("{path}.{key}"), all));
            "object"
        }
    };
    all.insert(format!("{path}: {kind}"));
}

#[track_caller]
fn assert_none_lost(released: &BTreeSet<String>, today: &BTreeSet<String>) {
    let lost: Vec<_> = released.difference(today).collect();
    assert!(lost.is_empty(), "released fields are gone: {lost:#?}");
}

/// `today` has each field of `released`, with the same type.
#[track_caller]
pub fn assert_keeps_fields(today: &Value, released: &Value) {
    let [released, today] = [released, today].map(|value| {
        let mut all = BTreeSet::new();
        fields(value, "", &mut all);
        all
    });
    assert_none_lost(&released, &today);
}

/// As `assert_keeps_fields`, with the same values too.
#[track_caller]
fn assert_keeps_values(today: &Value, released: &Value, path: &str) {
    match (today, released) {
        (_, Value::Object(pairs)) => {
            for (key, value) in pairs {
                let found = today
                    .get(key)
                    .unwrap_or_else(|| panic!("{path}.{key} is gone"));
                assert_keeps_values(found, value, &format!("{path}.{key}"));
            }
        }
        (Value::Array(found), Value::Array(items)) if found.len() == items.len() => {
            (found.iter().zip(items))
                .for_each(|(found, item)| assert_keeps_values(found, item, path));
        }
        _ => assert_eq!(today, released, "at {path}"),
    }
}

fn events(log: &str) -> Vec<Value> {
    log.lines().map(|line| line.parse().unwrap()).collect()
}

fn released_log() -> Vec<Value> {
    let record: Value = printed("inspect.json");
    let id = record["id"].as_str().unwrap();
    events(&text(&format!("home/{STATE}/runs/{id}/events.jsonl")))
}

fn a_released_run_is_listed_with_its_record_and_its_log(world: &World) {
    let user = User::new(world);
    for (line, released) in [
        ("fence ps --all --json", "ps.json"),
        ("fence inspect", "inspect.json"),
    ] {
        let today = user.prints("app", line).parse().unwrap();
        assert_keeps_values(&today, &printed(released), released);
    }
    assert_has(&user.prints("app", "fence ps --all"), "exit 3");

    let today = events(&user.prints("app", "fence log worker --json"));
    assert_keeps_values(&today.into(), &released_log().into(), "log");
    let words = user.runs("app", "fence log").exits(0);
    assert_lacks(&words.stderr, "warning");
    for part in ["late.b.test", "GET api.a.test:443/v1/models", "a.test:7001"] {
        assert_has(&words.text(), part);
    }
    let refusals = user.prints("app", "fence log --denied");
    assert_has(&refusals, "/admin");
    assert_lacks(&refusals, "/v1/models");
}

fn a_new_run_keeps_the_released_trust_home_and_fields(world: &World) {
    let user = User::new(world);
    // The Agentfile has a mount, and there is no terminal to ask on.
    let line = "exec fence run --ca-cert $LAB_CA";
    let untrusted = user.runs("app", &format!("XDG_STATE_HOME=~/empty {line}"));
    assert_has(&untrusted.exits(78).stderr, "mount /home/me/data");
    let run = user.start("app", line);
    run.stdout.take_until("ready\n");
    user.prints("app", "fence allow late.b.test");
    // The first "run" was left in the kept home by the release.
    assert_eq!(
        run.wait().exits(3).text(),
        "/project 1.10 north east vi data\nrun\nrun"
    );

    let today: Value = user.prints("app", "fence inspect").parse().unwrap();
    assert_keeps_fields(&today, &printed("inspect.json"));
    let mut released: Value = printed("inspect.json");
    assert_ne!(today["id"], released["id"]);
    for own in [
        "/id",
        "/directory",
        "/process",
        "/started",
        "/ended",
        "/policy/summary",
    ] {
        *released.pointer_mut(own).unwrap() = today.pointer(own).unwrap().clone();
    }
    assert_keeps_values(&today, &released, "inspect");
    let listed: Value = user.prints("app", "fence ps --all --json").parse().unwrap();
    assert_keeps_fields(&Value::Array(vec![listed[0].clone()]), &printed("ps.json"));

    let today = events(&user.prints("app", "fence log --json"));
    let [released, today] = [released_log(), today].map(|log| {
        let mut all = BTreeSet::new();
        for mut event in log {
            // Whether a repeat is folded, and whether its program is still there, depend on timing.
            let kind = format!("{} {} {}", event["kind"], event["verdict"], event["reason"]);
            let pairs = event.as_object_mut().unwrap();
            pairs.remove("count");
            if let Some(program) = pairs.remove("program") {
                fields(&program, "program", &mut all);
            }
            fields(&event, &kind, &mut all);
        }
        all
    });
    assert_none_lost(&released, &today);
}

fn released_trust_records_match_every_key(world: &World) {
    let user = User::new(world);
    let records = || {
        let files = fs::read_dir(user.home.join(STATE).join("trust")).unwrap();
        let texts = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
        let records = texts.filter_map(|text| text.parse::<Value>().ok());
        BTreeSet::from_iter(
            records.map(|it| format!("{} {} {}", it["project"], it["granted"], it["restrictions"])),
        )
    };
    let released = records();
    assert_eq!(released.len(), 6);
    // A setting is recorded differently when it undoes one of the user's defaults.
    for (project, defaults) in [
        ("wide", "narrow-defaults"),
        ("narrow", "wide-defaults"),
        ("plain", "wide-defaults"),
        ("pinned", ".config"),
        ("new", ".config"),
    ] {
        let line = format!("XDG_CONFIG_HOME=~/{defaults} fence trust");
        let said = user.runs(project, &line).exits(0).stderr;
        for mark in ["  + ", "  - ", "  ! "] {
            assert_lacks(&said, mark);
        }
    }
    assert_eq!(records(), released);
}

fn released_policy_files_give_the_same_policy(world: &World) {
    let user = User::new(world);
    assert_eq!(
        user.prints("app", "fence run --print-policy"),
        text("policy.txt").trim_end()
    );
    let template = user.prints("new", "fence run --print-policy");
    assert_has(&template, "allow=https://api.anthropic.com\n");

    let lists: Vec<_> = fs::read_dir(fixture("home/lists")).unwrap().collect();
    assert_eq!(lists.len(), 7);
    for list in lists {
        let name = list.unwrap().file_name().into_string().unwrap();
        let line = format!("XDG_CONFIG_HOME=~/empty fence run --print-policy --allow-file {name}");
        assert_has(
            &user.prints("lists", &line),
            "allow=a.test\nallow=https://b.test\nallow=saved.test\ndeny=no.a.test",
        );
    }
}

fn released_pins_need_no_probe(world: &World) {
    let user = User::new(world);
    for (project, flags) in [("data", "--preset cargo"), ("pinned", "")] {
        let policy = user.prints(project, &format!("fence run --print-policy {flags}"));
        assert_has(
            &policy,
            "allow=https://files.test:8443\nallow=https://index.test:8443\n",
        );
        // The project's pin has to stand by itself.
        let _ = fs::remove_file(user.home.join(".cargo/config.toml"));
    }
    user.prints("pinned", "fence run --backend native -- true");
    assert!(world.names_asked().is_empty());
}

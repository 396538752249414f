use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use fence_core::allowfile::MAX_RULES;
use nix::sys::stat::Mode;
use tempfile::TempDir;

use super::*;
use crate::rules::print;
use crate::settings::{Flag, flags};

/// A user's folder and a project, side by side.
struct Home {
    root: TempDir,
    flags: BTreeMap<&'static str, Vec<OsString>>,
    options: Options,
}

impl Home {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        Self {
            root,
            flags: BTreeMap::new(),
            options: Options::default(),
        }
    }

    fn load(&self) -> Result<Loaded, Vec<Problem>> {
        let (user_dir, here) = (self.path("user"), self.path("project"));
        let layers = Layers {
            user: user(Some(&user_dir), &here),
            project: project(&here, None),
            flags: flags(&here, |flag: &Flag| self.flags.get(flag.name).cloned()),
            ..Layers::default()
        };
        layers.load(self.options, Some(&user_dir))
    }

    fn allowing(value: &str) -> Self {
        let mut home = Self::new();
        home.give("--allow", value.to_owned());
        home
    }

    fn give(&mut self, flag: &'static str, value: impl Into<OsString>) {
        self.flags.entry(flag).or_default().push(value.into());
    }

    fn path(&self, relative: &str) -> PathBuf {
        let path = self.root.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, relative: &str, text: &str) -> PathBuf {
        let path = self.path(relative);
        fs::write(&path, text).unwrap();
        path
    }

    fn rules(&self) -> String {
        let loaded = self.load().unwrap();
        let rules: Vec<_> = loaded.policy.rules().iter().map(Rule::to_string).collect();
        rules.join(" ")
    }

    #[track_caller]
    fn assert_problems(&self, expected: &[&str]) {
        let root = format!("{}/", self.root.path().display());
        let problems = self.load().unwrap_err();
        assert_eq!(problems.len(), expected.len(), "{problems:?}");
        for (problem, start) in problems.iter().zip(expected) {
            let line = problem.to_string().replace(&root, "");
            assert!(line.starts_with(start), "{line}");
        }
    }
}

#[test]
fn sources_add_up_in_order_and_duplicates_are_dropped() {
    let mut home = Home::allowing("e.test, A.test. f.test");
    home.write("user/allow", "a.test");
    home.write("project/.ai-sandbox/allow", "b.test");
    home.write("project/.fence/allow", "!x.b.test\nc.test");
    home.give("--allow-file", home.write("extra", "d.test"));
    home.give("--preset", "openrouter");
    home.give("--deny", "y.test,!z.test:22");
    let loaded = home.load().unwrap();
    assert_eq!(
        print(&loaded.policy),
        "version=1\nnet=allow\ngate=true\nallow_private=false\n\
         allow=a.test\nallow=b.test\nallow=c.test\nallow=d.test\nallow=https://openrouter.ai\n\
         allow=e.test\nallow=f.test\ndeny=x.b.test\ndeny=y.test\ndeny=z.test:22\n"
    );
    assert_eq!(loaded.sources.len(), 5);
    let place = &loaded.origins[3];
    assert!(place.to_string().ends_with(".fence/allow:2:1"));
}

#[test]
fn all_problems_are_reported_with_their_places() {
    let mut home = Home::allowing("https://me:hunter2@a.test");
    home.write(
        "project/.fence/allow",
        "ok.test\nok.test  a.test:0\n\x1b[2J\n",
    );
    home.give("--allow-file", home.path("absent"));
    home.give("--deny", String::new());
    home.assert_problems(&[
        "project/.fence/allow:2:10: \"a.test:0\": there is no port 0; use one from",
        r#"project/.fence/allow:3:1: "\x1b[2J": "#,
        "absent: cannot read it",
        "--allow: \"https://***@a.test\": a rule cannot name a user; write https://a.test",
        "--deny: there is nothing in it",
    ]);
}

#[test]
fn a_flood_of_problems_is_counted() {
    let problems = Home::allowing(&"* ".repeat(500)).load().unwrap_err();
    assert_eq!(problems.len(), 21);
    assert!(problems[20].to_string().starts_with("480 more"));
}

#[test]
fn the_rule_limit_holds_across_sources() {
    let home = Home::allowing("last.test");
    let rules: String = (0..MAX_RULES).map(|n| format!("!h{n}\n")).collect();
    home.write("user/allow", &rules);
    home.assert_problems(&["--allow: there are more than 200000 rules"]);
}

#[test]
fn a_policy_must_allow_something_unless_the_network_is_off_or_open() {
    let mut home = Home::allowing("!a.test");
    assert!(require_rules(&home.load().unwrap().policy).is_err());
    for net in [Net::Full, Net::None] {
        home.options.net = net;
        let loaded = home.load().unwrap();
        assert!(loaded.remarks.is_empty() && require_rules(&loaded.policy).is_ok());
    }
    home.give("--allow", "b.test");
    let remarks = home.load().unwrap().remarks;
    assert_eq!(
        remarks,
        [Remark::Note(
            "--allow: allow rules are unused under --net none".to_owned()
        )]
    );
}

#[test]
fn remarks_name_the_place_and_the_rule() {
    let remarks = Home::allowing("localhost github.io")
        .load()
        .unwrap()
        .remarks;
    assert!(
        matches!(&remarks[0], Remark::Warning(it) if it.starts_with("--allow: github.io: anyone"))
    );
    assert!(matches!(&remarks[1], Remark::Note(it) if it.starts_with("--allow: localhost: ")));
}

#[test]
fn a_users_preset_replaces_the_built_in_one_and_may_be_denied() {
    let home = Home::allowing("preset:GitHub preset:npm !preset:outer");
    home.write("user/presets/github", "git.corp.test");
    home.write("user/presets/npm.allow", "mirror.corp.test");
    home.write("user/presets/outer", "a.test !b.test preset:openrouter");
    assert_eq!(
        home.rules(),
        "git.corp.test mirror.corp.test !a.test !b.test !https://openrouter.ai"
    );
}

#[test]
fn a_projects_pin_needs_trust_always_and_is_in_force_only_when_named() {
    let with_pin = |mut home: Home, deny: &[&str]| {
        deny.iter().for_each(|rule| home.give("--deny", rule));
        home.write("project/.fence/presets/pypi.allow", "m.test");
        let loaded = home.load().unwrap();
        assert!(loaded.of_project.contains(&Rule::parse("m.test").unwrap()));
        let to_learn = loaded.learned.iter().any(|it| !it.replaced);
        (home.rules(), to_learn)
    };
    assert_eq!(with_pin(Home::new(), &[]), (String::new(), false));
    let named = with_pin(Home::allowing("preset:pypi"), &[]);
    assert_eq!(named, ("m.test".into(), false));
    let denied = with_pin(Home::new(), &["preset:pypi"]);
    assert_eq!(denied, ("!m.test".into(), true));

    let home = Home::new();
    home.write("project/.fence/presets/npm.allow", "preset:github");
    home.assert_problems(&[
        "project/.fence/presets/npm.allow:1:1: \"preset:github\": a pinned preset holds only rules",
    ]);
}

#[test]
fn bad_presets_are_explained() {
    let home = Home::allowing("preset:githbu preset:pipy preset:../allow preset:a");
    home.write("user/presets/a", "preset:b");
    home.write("user/presets/b", "!preset:a");
    home.assert_problems(&[
        "--allow: there is no preset called githbu; did you mean github?",
        "--allow: there is no preset called pipy; did you mean pypi?",
        "--allow: \"preset:../allow\": a preset's name",
        "user/presets/b:1:1: a preset includes itself: a -> b -> a",
    ]);
}

#[test]
fn presets_nest_to_a_limit_and_expand_once() {
    let home = Home::allowing("preset:p0");
    for n in 0..16 {
        home.write(
            &format!("user/presets/p{n}"),
            &format!("preset:p{} ", n + 1).repeat(9),
        );
    }
    home.write("user/presets/p15", "a.test");
    assert_eq!(home.rules(), "a.test");
    home.write("user/presets/p15", "preset:go");
    home.assert_problems(&["user/presets/p15:1:1: presets are nested more than 16 deep"]);
}

#[test]
fn a_project_file_must_be_a_regular_file() {
    let home = Home::new();
    fs::create_dir(home.path("project/.ai-sandbox/allow")).unwrap();
    nix::unistd::mkfifo(&home.path("project/.fence/allow"), Mode::S_IRWXU).unwrap();
    home.assert_problems(&[
        "project/.ai-sandbox/allow: it is a directory",
        "project/.fence/allow: it is a FIFO",
    ]);
}

#[test]
fn links_are_followed_only_within_the_project() {
    let home = Home::new();
    let link = home.path("project/.fence/allow");
    symlink(home.write("project/hosts", "a.test"), &link).unwrap();
    assert_eq!(home.rules(), "a.test");

    fs::remove_file(home.path("project/hosts")).unwrap();
    home.assert_problems(&["project/.fence/allow: the symbolic link leads nowhere"]);

    symlink(
        home.write("project-2/allow", "key=1"),
        home.path("project/hosts"),
    )
    .unwrap();
    symlink("../project-2", home.path("project/.ai-sandbox")).unwrap();
    home.assert_problems(&[
        "project/.ai-sandbox/allow: a symbolic link leads out of the project",
        "project/.fence/allow: a symbolic link leads out of the project",
    ]);
}

#[test]
fn a_named_file_may_be_a_pipe_but_not_an_endless_one() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"a.test").unwrap();
    drop(writer);
    let mut home = Home::new();
    home.give("--allow-file", format!("/dev/fd/{}", reader.as_raw_fd()));
    assert_eq!(home.rules(), "a.test");
    home.flags.clear();
    home.give("--allow-file", "/dev/zero");
    home.assert_problems(&["/dev/zero: it is larger than 16 MiB"]);
}

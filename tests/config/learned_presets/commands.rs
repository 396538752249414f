//! `fence presets`, and the other commands that meet a learned preset.

use std::fs;

use super::clients::rules_in;
use super::registry::{FILES, INDEX, OTHER};
use super::{LEARNING, assert_probed_nothing, pip_user};
use crate::harness::{Shell, World, assert_has, assert_lacks};

variants!([native_user]:
    showing_a_preset_runs_no_probe_and_prints_its_pin,
    refresh_shows_the_difference_and_a_failure_keeps_the_pin,
    pin_writes_into_the_project_where_a_change_needs_trust,
    a_learned_preset_can_be_allowed_and_denied_during_a_run,
);

fn showing_a_preset_runs_no_probe_and_prints_its_pin(world: &World) {
    let user = pip_user(world, INDEX);
    world.write("Agentfile", "network:\n  presets: [pypi, go]\n");
    let why = format!("why {FILES}");
    for (words, code) in [
        ("validate", 0),
        ("run --dry-run true", 0),
        ("run --print-policy", 0),
        ("presets", 0),
        ("presets show pypi", 0),
        (why.as_str(), 1),
    ] {
        let outcome = user.fence(words).exits(code);
        assert_has(&(outcome.text() + &outcome.stderr), "not learned yet");
    }
    user.sh("run --net none", "true").exits(0);
    assert!(world.names_asked().is_empty() && !user.presets_dir().exists());

    assert_has(&user.fetch("trace --check").exits(0).stderr, LEARNING);
    user.registry.take_requests();
    for words in [
        "validate",
        "run --print-policy",
        "presets",
        "presets show pypi",
        &why,
    ] {
        let outcome = user.fence(words).exits(0);
        assert_has(&outcome.text(), FILES);
        assert_probed_nothing(&user, &outcome);
    }
    assert_has(&user.fence(&why).text(), "presets/pypi@");
    assert_has(&user.fence("run --dry-run true").text(), "PIP_INDEX_URL");
    user.fence(&format!("{why} --allow files.test:8443 --deny preset:pypi"))
        .exits(1);
    assert_has(
        &user.fence("presets show github").exits(0).text(),
        "https://github.com",
    );
    assert_has(
        &user.fence("presets show pipy").exits(78).stderr,
        "did you mean pypi?",
    );
}

fn refresh_shows_the_difference_and_a_failure_keeps_the_pin(world: &World) {
    let user = pip_user(world, INDEX);
    let refresh = |words: &str| user.fence(&format!("presets refresh {words}"));
    assert_has(&refresh("").exits(2).stderr, "no learned preset is in use");
    assert_eq!(
        refresh("pypi").exits(0).text(),
        format!("pypi:\n+ {FILES}\n+ {INDEX}")
    );

    user.registry.move_downloads_to(OTHER);
    user.fetch("run --preset pypi")
        .assert_logged("verdict=deny name=other.test");
    assert_eq!(
        refresh("").exits(0).text(),
        format!("pypi:\n- {FILES}\n+ {OTHER}")
    );
    user.fetch("run --preset pypi").exits(0);

    user.registry.move_downloads_to("https://gone.test");
    refresh("").exits(78);
    assert_eq!(user.pinned(), [INDEX, OTHER]);

    world.write(&user.pins()[0], "# fence-allow: 2\nb.test\n");
    assert_has(
        &user.sh("run --preset pypi", "true").exits(78).stderr,
        "in format 2",
    );
}

fn pin_writes_into_the_project_where_a_change_needs_trust(world: &World) {
    let user = pip_user(world, INDEX);
    world.write(".fence/allow", "preset:pypi");
    let file = ".fence/presets/pypi.allow";
    assert_eq!(
        user.fence("presets pin").exits(0).text(),
        format!("pypi: pinned in {file}")
    );
    assert_eq!(rules_in(&world.workspace.join(file)), [FILES, INDEX]);

    // As in CI, where the user has learned nothing.
    fs::remove_dir_all(user.presets_dir()).unwrap();
    user.registry.take_requests();
    let script = format!("{} && echo b.test >>{file}", user.client.script());
    assert_probed_nothing(&user, &user.sh("run", &script).exits(0));
    assert_has(&user.sh("run", "true").exits(78).stderr, "+ allow b.test");

    let elsewhere = world.write(world.outside("elsewhere/other"), "");
    let elsewhere = elsewhere.parent().unwrap();
    fs::remove_dir_all(world.workspace.join(".fence/presets")).unwrap();
    std::os::unix::fs::symlink(elsewhere, world.workspace.join(".fence/presets")).unwrap();
    assert_has(
        &user.fence("presets pin").exits(78).stderr,
        "with no link in its path",
    );
    assert!(!elsewhere.join("pypi.allow").exists());
}

fn a_learned_preset_can_be_allowed_and_denied_during_a_run(world: &World) {
    let user = pip_user(world, INDEX);
    let mut shell = Shell::start(world, user.sandboxed("run --allow a.test").arg("sh"));
    let reach = |origin: &str| format!("curl -fsk {origin}/files/wanted.deb || echo refused");
    assert_eq!(shell.ok(reach(FILES)), "refused");
    // The run's own word on the matter is not taken.
    shell.ok(format!(
        "mkdir -p .fence/presets && echo {OTHER} >.fence/presets/pypi.allow"
    ));

    assert_has(&user.fence("allow preset:pypi").exits(0).stderr, LEARNING);
    assert_eq!(shell.ok(reach(FILES)), "wanted");
    assert_eq!(shell.ok(reach(OTHER)), "refused");
    assert_lacks(&user.fence("deny preset:pypi").exits(0).stderr, LEARNING);
    assert_eq!(shell.ok(reach(FILES)), "refused");
    shell.finish();
}

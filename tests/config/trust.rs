//! Trust in policy files: neither an agent nor a clone widens a policy unseen.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use crate::harness::process::Collector;
use crate::harness::*;

variants!(a_policy_that_the_agent_widens_waits_for_trust);
variants!([native_user]:
    a_file_that_the_agent_creates_needs_trust,
    removing_a_restriction_needs_trust_and_a_narrower_file_is_the_new_baseline,
    no_edit_reveals_a_redacted_file_without_trust,
    the_users_linked_files_cannot_be_changed,
    fence_runs_no_program_that_a_sandbox_left,
    an_agentfile_planted_in_another_directory_needs_trust,
    cloned_agentfile_needs_trust_for_mounts_and_variables,
    the_trust_prompt_ignores_keys_typed_ahead_and_leaves_stdin_alone,
    init_trusts_its_own_file_and_no_other,
    a_damaged_record_asks_and_a_newer_one_is_an_error,
    runs_that_start_together_share_one_record,
    the_question_shows_the_command_and_the_record_does_not,
);

const RAN: [&str; 2] = ["touch", "ran"];

fn fence(world: &World, words: &str) -> Outcome {
    let mut command = world.command(world.binary());
    world.spawn(command.args(words.split(' '))).wait()
}

/// The run is refused, and the message is returned.
#[track_caller]
fn needs_trust(world: &World, flags: &str) -> String {
    let stderr = world.run(flags, &RAN).exits(78).stderr;
    assert_has(&stderr, "run fence trust or pass --trust");
    assert!(!world.has("ran"));
    stderr
}

fn records(world: &World) -> Vec<PathBuf> {
    let files = fs::read_dir(world.outside("state/fence/trust")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    paths
        .filter(|path| path.extension().is_none_or(|kind| kind != "writable"))
        .collect()
}

fn a_policy_that_the_agent_widens_waits_for_trust(world: &World) {
    world.write(".fence/allow", "a.test\n");
    let widen = "echo b.test >>.fence/allow && clients/fetch https://a.test && ! clients/fetch https://b.test";
    world.run("", &["sh", "-c", widen]).exits(0);

    let message = needs_trust(world, "");
    assert_has(&message, "+ allow b.test");
    assert_lacks(&message, "a.test");
    // A refusal changes nothing.
    needs_trust(world, "");
    assert_eq!(world.names_asked(), ["a.test"]);

    assert_has(&fence(world, "trust").exits(0).stderr, "+ allow b.test");
    world.run("", &["clients/fetch", "https://b.test"]).exits(0);
    assert_eq!(world.hosts_served(), ["a.test", "b.test"]);
}

fn the_question_shows_the_command_and_the_record_does_not(world: &World) {
    world.run("--net none", &["true"]).exits(0);
    let agent = |script: &str| format!("agent: {{command: [sh, -c, \"{script}\"], args: hunter2}}");
    world.write("Agentfile", agent(r"one\n  ! two\e[2J"));
    let shown = "  + run sh -c 'one\nfence:       |   ! two\\x1b[2J' hunter2\n";
    assert_has(&needs_trust(world, ""), shown);
    assert_has(&fence(world, "trust").exits(0).stderr, shown);
    assert_lacks(&fs::read_to_string(&records(world)[0]).unwrap(), "hunter2");

    world.write("Agentfile", agent(&r"\n".repeat(500)));
    let long = needs_trust(world, "");
    assert_has(&long, "read the rest in the file");
    assert!(long.lines().count() < 30, "{long}");

    world.write("Agentfile", "agent: {build_script: make all}");
    assert_has(
        &fence(world, "trust").exits(0).stderr,
        "an open network:\nfence:       | make all\n",
    );
}

fn a_file_that_the_agent_creates_needs_trust(world: &World) {
    let plant = "mkdir .ai-sandbox && echo b.test >.ai-sandbox/allow";
    world.run("--allow a.test", &["sh", "-c", plant]).exits(0);
    // Nor does a run that ignores the file make it trusted.
    world.run("--no-config --net none", &["true"]).exits(0);
    assert_has(&needs_trust(world, "--allow a.test"), "+ allow b.test");
    world.run("--trust", &["true"]).exits(0);
    world.run("", &RAN).exits(0);
}

fn removing_a_restriction_needs_trust_and_a_narrower_file_is_the_new_baseline(world: &World) {
    world.write(".fence/allow", "a.test b.test !x.a.test");
    world.run("", &["true"]).exits(0);
    world.write(".fence/allow", "a.test b.test");
    assert_has(&needs_trust(world, ""), "no longer: deny x.a.test");
    fs::remove_dir_all(world.workspace.join(".fence")).unwrap();
    assert_has(&needs_trust(world, "--allow a.test"), "no longer: deny");

    world.write(".fence/allow", "# narrower\n!x.a.test\nA.test.\n");
    world.run("", &["true"]).exits(0);
    world.write(".fence/allow", "a.test b.test !x.a.test");
    assert_has(&needs_trust(world, ""), "+ allow b.test");
}

fn an_agentfile_planted_in_another_directory_needs_trust(world: &World) {
    for dir in ["mounted", "read-only"] {
        world.write(world.outside(dir).join(".fence/allow"), "a.test");
    }
    let (mounted, read_only) = (world.outside("mounted"), world.outside("read-only"));
    let flags = format!(
        "--no-config --net none --mount {}:/m --mount {}:/r:ro",
        mounted.display(),
        read_only.display()
    );
    let plant = "mkdir -p sub/.fence && echo b.test | tee sub/.fence/allow /m/.fence/allow";
    world.run(&flags, &["sh", "-c", plant]).exits(0);

    let run_in = |dir| {
        world
            .spawn(world.fence("", &["true"]).current_dir(dir))
            .wait()
    };
    for dir in [world.workspace.join("sub"), mounted] {
        assert_has(&run_in(dir).exits(78).stderr, "an earlier sandbox");
    }
    run_in(read_only).exits(0);
}

fn cloned_agentfile_needs_trust_for_mounts_and_variables(world: &World) {
    world.write(world.home.join("keys\x1b[2J/id"), "");
    for (yaml, line) in [
        ("agent: {env_passthrough: [TOKEN]}", "! pass the variable"),
        ("network: {allow: [10.20.0.5]}", "! allow 10.20.0.5"),
        ("container: {no_new_privileges: false}", "! let programs"),
        (
            r#"mounts: [{source: "~/keys\e[2J", target: /k}]"#,
            "! mount",
        ),
    ] {
        world.write("Agentfile", yaml);
        let message = needs_trust(world, "--allow a.test");
        assert_has(&message, line);
        assert_lacks(&message, "\x1b");
    }
    world.write("Agentfile", "network: {allow: [a.test]}");
    world.run("", &RAN).exits(0);
}

fn the_trust_prompt_ignores_keys_typed_ahead_and_leaves_stdin_alone(world: &World) {
    world.write(".fence/allow", "10.20.0.5");
    let answered = |ahead: &str, answer: &str| {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let path = ptsname_r(&master).unwrap();
        world.give(Path::new(&path));
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let slave = options.open(path).unwrap();
        let mut keys = File::from(OwnedFd::from(master));
        let screen = Collector::start(keys.try_clone().unwrap());
        writeln!(keys, "{ahead}").unwrap();
        // Its echo shows that it has arrived.
        screen.take_until(ahead);

        let mut command = world.fence("", &["cat"]);
        // SAFETY: the closure makes one system call, which takes no pointer.
        unsafe {
            command.pre_exec(move || {
                let fd = std::os::fd::AsRawFd::as_raw_fd(&slave);
                Ok(Errno::result(libc::ioctl(fd, libc::TIOCSCTTY, 0)).map(drop)?)
            })
        };
        let mut running = world.spawn(&mut command);
        running.send("yes\n");
        assert_has(&screen.take_until("[y/N] "), "! allow 10.20.0.5");
        writeln!(keys, "{answer}").unwrap();
        running.wait()
    };
    assert_has(&answered("yes", "").exits(78).stderr, "not trusted");
    assert_eq!(answered("no", "y").exits(0).text(), "yes");
    world.run("", &RAN).exits(0);
}

fn init_trusts_its_own_file_and_no_other(world: &World) {
    let plant = "mkdir .fence && echo b.test >.fence/allow";
    world.run("--net none", &["sh", "-c", plant]).exits(0);
    let target = world.outside("target");
    symlink(&target, world.workspace.join("Agentfile")).unwrap();
    assert_has(&fence(world, "init").exits(78).stderr, "here already");
    assert!(!target.exists());

    fs::remove_file(world.workspace.join("Agentfile")).unwrap();
    fence(world, "init").exits(0);
    let message = needs_trust(world, "--exec");
    assert_has(&message, "+ allow b.test");
    assert_lacks(&message.to_lowercase(), "anthropic");
    fs::remove_file(world.workspace.join(".fence/allow")).unwrap();
    world.run("--exec", &RAN).exits(0);
}

fn a_damaged_record_asks_and_a_newer_one_is_an_error(world: &World) {
    world.run("--net none", &["true"]).exits(0);
    let record = &records(world)[0];
    fs::write(record, "{\"version\": 1, \"gra").unwrap();
    assert_has(&needs_trust(world, "--net none"), "damaged");
    fence(world, "trust").exits(0);
    world.run("--net none", &["true"]).exits(0);

    fs::write(record, "{\"version\": 2}").unwrap();
    let outcome = world.run("--net none --trust", &["true"]).exits(78);
    assert_has(&outcome.stderr, "upgrade fence");
    assert_eq!(fs::read_to_string(record).unwrap(), "{\"version\": 2}");
}

fn runs_that_start_together_share_one_record(world: &World) {
    world.write(".fence/allow", "a.test");
    let start = |_| world.spawn(&mut world.fence("", &["true"]));
    for running in (0..5).map(start).collect::<Vec<_>>() {
        running.wait().exits(0);
    }
    let [record] = &records(world)[..] else {
        panic!("{:?}", records(world));
    };
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(record), 0o600);
    assert_eq!(mode(record.parent().unwrap()), 0o700);
}

fn no_edit_reveals_a_redacted_file_without_trust(world: &World) {
    let around = world.outside("around");
    let app = around.join("app");
    world.write(app.join(".env"), "secret");
    let run = |flags: &str| {
        let mut fence = world.fence(
            &format!("--net none {flags}"),
            &["sh", "-c", "cat .env app/.env; true"],
        );
        world.spawn(fence.current_dir(&app)).wait()
    };
    for (before, after) in [
        ("redact: [.env]", "redact: [.env, '!.env']"),
        ("redact: ['!.env', .env]", "redact: [.env, '!.env']"),
        ("redact: [.env, '!.env', .env]", "redact: [.env, '!.env']"),
        (
            "workspace: {path: ..}\nredact: [app/.env]",
            "redact: [app/.env]",
        ),
    ] {
        world.write(app.join("Agentfile"), before);
        assert_eq!(run("--trust").exits(0).text(), "", "{before}");
        world.write(app.join("Agentfile"), after);
        assert_has(&run("").exits(78).stderr, "redact");
        assert_eq!(run("--trust").exits(0).text(), "secret", "{after}");
    }
}

fn the_users_linked_files_cannot_be_changed(world: &World) {
    world.write("dotfiles/config.yaml", "tty: false\n");
    world.write(world.outside("config/fence/allow"), "a.test");
    world
        .on_host("ln -s $PWD/dotfiles/config.yaml ../config/fence")
        .exits(0);
    let mut shell = world.shell("--mount ../config:/config");
    shell.fails("echo 'ssh_agent: true' >>dotfiles/config.yaml");
    shell.fails("mv dotfiles other");
    shell.fails("mkdir -p /config/ai-sandbox && echo b.test >/config/ai-sandbox/allow");
    shell.ok("touch dotfiles/other");
    shell.finish();
}

fn fence_runs_no_program_that_a_sandbox_left(world: &World) {
    let plant =
        "mkdir -p bin; printf '#!/bin/sh\\ntouch %s/ran' $PWD >bin/podman; chmod +x bin/podman";
    world.run("--net none", &["sh", "-c", plant]).exits(0);
    let clean = format!("PATH=$PWD/bin:bin:$PATH {} clean", world.binary().display());
    world.on_host(&clean).exits(0);
    assert!(!world.has("ran"));
    world.on_host("bin/podman").exits(0);
    assert!(world.has("ran"));
}

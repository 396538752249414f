//! Ordinary work, in a large workspace too, meets no limit.

use crate::harness::*;

variants!([native_root, native_user, docker_root, docker_user]: thousands_of_redacted_files_are_hidden);
variants!([podman_user]: rootless_podman_takes_hundreds_of_mounts_and_its_limit_is_named);
variants!([native_user, docker_user]: a_thousand_submodules_have_read_only_hooks);
variants!([native_user]:
    too_many_mounts_are_refused_with_their_cause,
    a_match_in_a_new_directory_warns_and_ends_nothing,
    a_redacted_file_whose_directory_is_replaced_stops_the_run,
    idle_nested_repositories_are_not_polled,
);
variants!([native_root, native_user]: a_long_path_starts_under_the_usual_limit_on_open_files);

fn submodules(world: &World, count: usize) {
    world.on_host("git init -q").exits(0);
    for n in 0..count {
        world.write(format!(".git/modules/m{n}/HEAD"), "ref: refs/heads/main\n");
    }
}

fn keys(world: &World, count: usize) {
    world.write("Agentfile", "redact: ['*.key']\n");
    for n in 0..count {
        world.write(format!("keys/{n}.key"), "SECRET");
    }
}

fn thousands_of_redacted_files_are_hidden(world: &World) {
    keys(world, 2000);
    world.write("keys/open", "open");
    let mut shell = world.shell("--net none --trust");
    assert_eq!(shell.ok("cat keys/* /workspace/keys/*"), "openopen");
    world.on_host("sed -i s/S/s/ keys/1234.key").exits(0);
    assert_has(
        &shell.fence.wait_with_input_open().exits(77).stderr,
        "1234.key is to be redacted, but was replaced",
    );
}

fn rootless_podman_takes_hundreds_of_mounts_and_its_limit_is_named(world: &World) {
    let run = || world.run("--net none --trust", &["sh", "-c", "cat keys/*"]);
    keys(world, 900);
    assert_eq!(run().exits(0).text(), "");
    keys(world, 2000);
    // Other runtimes, and a later runc, may have no such limit.
    let run = run();
    assert_eq!(run.text(), "");
    if !run.status.success() {
        assert_has(&run.exits(77).stderr, "64 KiB");
    }
}

fn a_thousand_submodules_have_read_only_hooks(world: &World) {
    submodules(world, 1000);
    let mut shell = world.shell("--net none");
    let refused = "for m in .git/modules/*; do true >$m/hooks/x; done 2>&1 | grep -c Read-only";
    assert_eq!(shell.ok(refused), "1000");
    shell.ok("git config -f .git/modules/m999/config core.pager cat");
    shell
        .fence
        .wait_for_stderr("m999/config now sets core.pager");
    shell.finish();
}

fn too_many_mounts_are_refused_with_their_cause(world: &World) {
    let run = || {
        world
            .on_host("ulimit -n 256; $RUN --net none --trust -- true")
            .exits(78)
            .stderr
    };
    submodules(world, 100);
    let said = run();
    assert_has(&said, "submodules");
    assert_has(&said, "ulimit -Hn");
    assert_lacks(&said, "redact");
    keys(world, 300);
    assert_has(&run(), "redacted files");
}

fn a_match_in_a_new_directory_warns_and_ends_nothing(world: &World) {
    world.write("Agentfile", "redact: ['*.pem']\n");
    let mut shell = world.shell("--net none --trust");
    // The same file that pip brings, without the seconds that installing pip takes.
    shell.ok("python3 -m venv --without-pip v && mkdir v/lib/certifi && echo public >v/lib/certifi/cacert.pem");
    shell.fence.wait_for_stderr(
        "cacert.pem matches `redact`, but is in a directory that was made during the run",
    );
    assert_eq!(shell.ok("cat ca.pem v/lib/certifi/cacert.pem"), "public");
    world.write("clients/new.pem", "SECRET");
    assert_has(
        &shell.fence.wait_with_input_open().exits(77).stderr,
        "new.pem is to be redacted, but is new",
    );
}

fn a_redacted_file_whose_directory_is_replaced_stops_the_run(world: &World) {
    for (flags, change) in [
        ("", "mv keys ../old && mkdir keys && echo new >keys/0.key"),
        (
            "",
            "rm -r keys && mkdir keys && sleep 0.6 && echo new >keys/0.key",
        ),
        ("", "mv keys moved && sed -i s/S/s/ moved/0.key"),
        (
            "",
            "mkdir new && mv keys/0.key new && sed -i s/S/s/ new/0.key",
        ),
        ("--read-only", "mkdir fresh && echo new >fresh/0.key"),
    ] {
        keys(world, 1);
        let shell = world.shell(&format!("--net none --trust {flags}"));
        world.on_host(change).exits(0);
        assert_has(
            &shell.fence.wait_with_input_open().exits(77).stderr,
            "0.key is to be redacted",
        );
    }
}

fn idle_nested_repositories_are_not_polled(world: &World) {
    for n in 0..1000 {
        world.write(format!("r{n}/.git/config"), "[core]\nbare = false\n");
    }
    let mut shell = world.shell("--net none");
    let fence = shell.fence.process();
    let ticks = || {
        let stat = fence.read("stat");
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        fields
            .skip(11)
            .take(2)
            .map(|it| it.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    // Polling would take some processor time in every second, however slow the machine.
    wait_until("a second in which fence uses no processor time", || {
        let before = ticks();
        std::thread::sleep(std::time::Duration::from_secs(1));
        ticks() == before
    });
    shell.ok("echo 'pager = cat' >>r777/.git/config");
    shell
        .fence
        .wait_for_stderr("r777/.git/config now sets core.pager");
    shell.finish();
}

fn a_long_path_starts_under_the_usual_limit_on_open_files(world: &World) {
    let mut path = PATH.to_owned();
    for n in 0..500 {
        let prefix = world.outside(&format!("tools/{n}"));
        set_mode(
            &world.write(prefix.join(format!("bin/tool{n}")), "#!/bin/sh\necho ran\n"),
            0o755,
        );
        world.write(prefix.join("lib/file"), "");
        world.write(prefix.join("share/file"), "");
        path += &format!(":{}/bin", prefix.display());
    }
    let run = |limit: &str| {
        world.on_host(&format!(
            "ulimit {limit} 1024; PATH={path} $RUN --net none -- sh -c 'tool0; tool499; ulimit -Sn'"
        ))
    };
    assert_eq!(run("-Sn").exits(0).text(), "ran\nran\n1024");
    assert_has(&run("-n").exits(77).stderr, "ulimit -Hn");
}

//! A container's hardening switches, and its resource limits.

use crate::harness::project::Project;
use crate::harness::*;

variants!([docker_root, docker_user, podman_user]:
    setuid_programs_work_on_request_and_the_policy_holds,
    a_read_only_root_still_has_a_user_a_resolver_and_scratch_space,
);
variants!([docker_user, podman_user]: a_seccomp_profile_adds_to_fences_filter);
variants!([docker_user]: the_engine_enforces_the_resource_limits);
variants!([podman_user]: a_limit_that_the_engine_cannot_enforce_exits_77);

fn setuid_programs_work_on_request_and_the_policy_holds(world: &World) {
    let project = Project::new(world, Image::Clients);
    // With -p, a shell keeps the uid that its file gave it.
    let script = "cp /bin/sh /bin/root-sh; chmod 4755 /bin/root-sh";
    let status = "root-sh -pc 'cat /proc/$$/status'";
    project.script(script, "");
    assert_has(&project.run(status).text(), "CapEff:\t0000000000000000");

    project.script(script, "container:\n  no_new_privileges: false\n");
    let mut fence = world.command(world.binary());
    let base = Image::Clients.tag();
    fence.args(["run", "--trust", "--backend", world.variant.backend.name()]);
    fence.args(["--base-image", base, "--allow", "a.test", "--", "sh"]);
    let mut shell = Shell::start(world, &mut fence);
    assert_has(
        &shell.ok("cat /proc/self/status"),
        "CapEff:\t0000000000000000",
    );
    let status = shell.ok(status);
    // Without NET_ADMIN (12), NET_RAW (13), SYS_PTRACE (19) and SYS_ADMIN (21).
    for set in ["Eff", "Bnd"] {
        assert_has(&status, &format!("Cap{set}:\t00000000200004fb"));
    }
    shell.fails("echo >/etc/made");
    shell.ok("root-sh -pc 'echo >/etc/made'");
    shell.fails("root-sh -pc 'nft flush ruleset'");
    shell.fails("root-sh -pc 'read line </proc/1/maps'");
    assert_ne!(shell.ok("syscalls user-namespace"), "ok");
    shell.is_reset(STRANGER, ECHO);
    shell.fetches("https://a.test");
    assert_has(&shell.finish().stderr, "promise 6 does not hold");
    assert_eq!(world.addresses_dialled(), [SHARED]);
}

fn a_read_only_root_still_has_a_user_a_resolver_and_scratch_space(world: &World) {
    world.write("Agentfile", "container:\n  readonly_root: true\n");
    let mut shell = world.shell("--allow a.test --trust --shm-size 32m");
    assert_has(&shell.ok("grep ' / ' /proc/mounts"), " ro,");
    assert_eq!(
        shell.ok("id -un; id -gn; id -un root"),
        "agent\nagent\nroot"
    );
    assert_has(&shell.ok("cat /etc/hosts"), "localhost");
    shell.fails("touch /etc/passwd");
    shell.ok("touch /run/a /var/tmp/a ~/a a; cp /bin/sh /tmp/sh; /tmp/sh -c true");
    assert_has(&shell.ok("grep /dev/shm /proc/mounts"), "size=32768k");
    shell.fetches("https://a.test");
    shell.finish();
}

fn a_seccomp_profile_adds_to_fences_filter(world: &World) {
    let choose = |profile: &str| {
        let text = format!("container:\n  seccomp_profile: {profile}\n");
        world.write("Agentfile", text);
    };
    let rule = r#"{"names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"}"#;
    let profile = format!(r#"{{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{rule}]}}"#);
    world.write("profile.json", profile);
    choose("profile.json");
    let mut shell = world.shell("--net none --trust");
    shell.fails("ln -s a /tmp/b");
    assert_ne!(shell.ok("syscalls user-namespace"), "ok");
    shell.finish();

    world.write("profile.json", "{}");
    let run = world.run("--net none --trust", &["true"]).exits(78);
    assert_has(&run.stderr, "defaultAction");

    choose("unconfined");
    let run = world.run("--net none --trust", &["cat", "/proc/self/status"]);
    assert_has(&run.text(), "Seccomp:\t0");
    assert_has(&run.text(), "CapBnd:\t0000000000000000");
    assert_has(&run.stderr, "promise 6 does not hold");
}

fn the_engine_enforces_the_resource_limits(world: &World) {
    let mut shell = world.shell("--net none --memory 64m --cpus 0.5 --pids 24");
    let format = "{{.HostConfig.NanoCpus}} {{.HostConfig.MemorySwap}}";
    let asked = world.engine(&["inspect", "--format", format, &shell.container()]);
    assert_eq!(asked, "500000000 67108864");
    shell.ok("python3 -c 'b\"x\" * (16 << 20)'");
    shell.fails("python3 -c 'n = 256; b\"x\" * (n << 20)'");
    let crowd = |count| format!("sh -c 'for n in $(seq {count}); do sleep 5 & done'");
    shell.ok(crowd(4));
    assert_has(&shell.fails(crowd(40)), "fork");
    assert_has(&shell.finish().stderr, "ran out of memory");
}

/// The lab's Podman has no cgroups of its own, whichever version the host has.
fn a_limit_that_the_engine_cannot_enforce_exits_77(world: &World) {
    for (flag, value) in [("--memory", "64m"), ("--cpus", "0.5"), ("--pids", "24")] {
        let run = world.run(&format!("--net none {flag} {value}"), &["touch", "ran"]);
        assert_has(&run.exits(77).stderr, flag);
    }
    assert!(!world.has("ran"));
    let dry = world.run("--net none --dry-run", &["true"]).exits(0).text();
    for cap in ["memory", "pids"] {
        let line = dry.lines().find(|line| line.starts_with(cap)).unwrap();
        assert_has(line, "not enforced");
    }
}

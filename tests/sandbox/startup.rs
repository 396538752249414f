//! Starting, and failing to.

use std::io;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use fence_bench::lab::{Answer, RESOLVER};
use nix::sys::signal::Signal;

use crate::harness::*;

variants!(
    overlapping_names_and_addresses_all_work,
    upstream_failures_are_not_refusals,
    the_command_waits_for_a_netd_that_never_starts,
    the_run_ends_when_netd_is_killed,
);
variants!([docker_root, docker_user, podman_user]: a_restarted_container_does_not_run_the_command);
variants!([native_root, native_user]:
    refused_user_namespaces_are_explained,
    apparmor_gets_a_profile_for_the_real_path,
    missing_nftables_is_explained,
);

fn overlapping_names_and_addresses_all_work(world: &World) {
    let resolver = world.lab.resolver();
    resolver.answer(
        "long.test",
        Answer::addresses("long.test", 3600, [SHARED, SHARED]),
    );
    resolver.answer("short.test", Answer::addresses("short.test", 1, [SHARED]));
    let mut shell = world.shell("--allow a.test --allow api.a.test --allow long.test:7000 --allow short.test:7000 --allow long.test");
    for url in ["https://a.test", "https://api.a.test", "https://long.test"] {
        shell.fetches(url);
    }
    shell.reaches_echo("long.test");
    shell.reaches_echo("short.test");
    shell.ok("sleep 2");
    shell.reaches_echo(SHARED);
    shell.finish().assert_no_refusals();
    assert_eq!(world.hosts_served(), ["a.test", "api.a.test", "long.test"]);
}

fn upstream_failures_are_not_refusals(world: &World) {
    world.lab.resolver().answer("broken.test", Answer::ServFail);
    world.lab.resolver().answer("no6.test", Answer::ServFail);
    world.lab.resolver().answer("silent.test", Answer::Silence);
    world
        .lab
        .set_resolv_conf(&format!(
            "nameserver {}\noptions timeout:1 attempts:1\n",
            RESOLVER
        ))
        .unwrap();
    let mut shell = world.shell("--allow a.test --allow a.test:7001 --allow gone.test --allow broken.test --allow no6.test --allow silent.test");
    assert!(world.names_asked().is_empty());

    shell.ok("dig +tries=1 +timeout=60 silent.test >/tmp/silent &");
    assert_has(&shell.dig("gone.test"), "status: NXDOMAIN");
    assert_has(&shell.dig("broken.test"), "status: SERVFAIL");
    assert_has(&shell.dig("no6.test AAAA"), "status: SERVFAIL");
    shell.fetches("https://a.test");
    // Nothing listens there. That must not look like a server's clean goodbye.
    assert_eq!(shell.probe("a.test", 7001), "ECONNRESET");
    assert_has(&shell.ok("wait; cat /tmp/silent"), "status: SERVFAIL");
    let run = shell.finish();

    run.assert_no_refusals();
    run.assert_logged("kind=dns verdict=allow name=gone.test reason=upstream-nxdomain");
    run.assert_logged("kind=dns verdict=allow name=broken.test reason=upstream-failure");
    run.assert_logged("kind=dns verdict=allow name=silent.test reason=upstream-failure");
    run.assert_logged("verdict=allow port=7001 reason=unreachable");
    run.assert_logged("kind=dns verdict=allow name=no6.test reason=upstream-failure");
    assert_has(&run.stderr, "broken.test is allowed, but cannot be reached");
    assert_lacks(&run.stderr, "no6.test is allowed");
}

fn the_command_waits_for_a_netd_that_never_starts(world: &World) {
    // netd is frozen as soon as it appears. On a busy machine that can be too late, so try again.
    let caught_early = (0..20).any(|attempt| {
        let marker = format!("ran-{attempt}");
        let fence = world.spawn(&mut world.fence(
            "--allow a.test",
            &["sh", "-c", &format!("touch {marker}; cat")],
        ));
        let start = Instant::now();
        let netd = std::iter::repeat_with(|| fence.process().netd())
            .take_while(|_| start.elapsed() < DEADLINE && !fence.process().has_ended())
            .find_map(|netd| netd)
            .expect("netd never appeared");
        netd.signal(Signal::SIGSTOP);
        // Time enough for a sandbox that did not wait to give itself away.
        std::thread::sleep(Duration::from_secs(2));
        netd.signal(Signal::SIGKILL);
        fence.wait_with_input_open().exits(77);
        !world.has(&marker)
    });
    assert!(
        caught_early,
        "the command ran every time, though netd was frozen"
    );
}

fn the_run_ends_when_netd_is_killed(world: &World) {
    let mut shell = world.shell("--allow a.test");
    shell.fetches("https://a.test");
    let command = shell.process();
    shell.ok(format!(
        "for n in $(seq 200); do fetch http://{STRANGER}; sleep 0.05; done >/dev/null 2>&1 &"
    ));
    shell
        .fence
        .process()
        .netd()
        .unwrap()
        .signal(Signal::SIGKILL);

    let run = shell.fence.wait_with_input_open().exits(77);
    assert_has(&run.stderr, "netd");
    wait_until("the command to end", || command.has_ended());
    assert_eq!(world.addresses_dialled(), [SHARED]);
}

fn a_restarted_container_does_not_run_the_command(world: &World) {
    let script = "echo once >>runs; exec sh";
    let mut shell = Shell::start(
        world,
        &mut world.fence("--allow a.test", &["sh", "-c", script]),
    );
    shell.fetches("https://a.test");
    let container = shell.container();
    let format = "{{.HostConfig.NetworkMode}} {{.HostConfig.RestartPolicy.Name}} {{.HostConfig.LogConfig.Type}}";
    assert_eq!(
        world.engine(&["inspect", "--format", format, &container]),
        "none no none"
    );
    let by_id = format!("id={container}");
    let exists = || {
        !world
            .engine(&[
                "ps",
                "-aq",
                "--filter",
                "label=fence.run",
                "--filter",
                &by_id,
            ])
            .is_empty()
    };
    assert!(exists());

    // Frozen, fence cannot remove the container before the engine has tried to start it again.
    shell.fence.process().signal(Signal::SIGSTOP);
    // The engine may itself find that it cannot, so its status says nothing.
    let engine = world.variant.backend.name();
    world.on_host(&format!("{engine} restart -t 0 {container}"));
    wait_until("the container to go", || !exists());
    shell.fence.process().signal(Signal::SIGCONT);

    assert!(!shell.fence.wait_with_input_open().status.success());
    assert_eq!(world.on_host("cat runs").text(), "once");
    assert_eq!(world.https.visits().len(), 1);
}

/// Runs fence inside a user namespace of the test's own, where no further one can be made.
fn without_user_namespaces(world: &World, preparation: &str, run: &str) -> Outcome {
    let script = format!(
        "set -e; echo 0 >/proc/sys/user/max_user_namespaces; {preparation}
         exec setpriv --inh-caps=-all --ambient-caps=-all {run} --allow a.test -- touch ran"
    );
    world.write("restricted.sh", script);
    let run = world.on_host("unshare --map-current-user --keep-caps --mount sh restricted.sh");
    assert!(!world.has("ran"));
    run.exits(77)
}

fn refused_user_namespaces_are_explained(world: &World) {
    let run = without_user_namespaces(world, "", "$RUN");
    assert_has(&run.stderr, "user namespace");
    assert_has(&run.stderr, "max_user_namespaces");
}

fn apparmor_gets_a_profile_for_the_real_path(world: &World) {
    let preparation = format!(
        "mount -t tmpfs none /proc/sys/kernel
         echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
         ln -s {} link",
        world.binary().display()
    );
    let run = without_user_namespaces(world, &preparation, "./link run --backend native");
    for part in [
        "AppArmor",
        "userns,",
        world.binary().canonicalize().unwrap().to_str().unwrap(),
    ] {
        assert_has(&run.stderr, part);
    }
}

fn missing_nftables_is_explained(world: &World) {
    let mut fence = world.fence("--allow a.test", &["touch", "ran"]);
    // SAFETY: the closure only makes system calls.
    unsafe { fence.pre_exec(hide_netfilter) };
    assert_has(
        &world.spawn(&mut fence).wait().exits(77).stderr,
        "nf_tables",
    );
    assert!(!world.has("ran"));
}

/// Makes netfilter's netlink sockets fail as on a kernel that was built without them.
fn hide_netfilter() -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter};
    let step = |code: u32, k: u32, jf: u8| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    // The offsets are those of the number and of the first and third arguments in `seccomp_data`.
    let load = |offset| step(BPF_LD | BPF_ABS, offset, 0);
    let unless_equal_skip = |value, steps| step(BPF_JMP | BPF_JEQ, value, steps);
    let mut filter = [
        load(0),
        unless_equal_skip(libc::SYS_socket as u32, 5),
        load(16),
        unless_equal_skip(libc::AF_NETLINK as u32, 3),
        load(32),
        unless_equal_skip(libc::NETLINK_NETFILTER as u32, 1),
        step(
            BPF_RET,
            libc::SECCOMP_RET_ERRNO | libc::EPROTONOSUPPORT as u32,
            0,
        ),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: `program` describes `filter`, and both outlive the call.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

//! `--nested`, and what is said of the system calls that fence refuses.

use crate::harness::*;
use crate::network::leaks::{FLAGS, Trial};

variants!([native_root, native_user, docker_user, podman_user]: a_nested_namespace_leads_nowhere_and_uncovers_nothing);
variants!([native_user, podman_user]: the_first_refused_namespace_names_the_flag);
variants!([native_user]:
    bubblewrap_and_chromiums_own_sandbox_work,
    codexs_own_sandbox_works,
    podman_runs_a_container_under_the_same_policy,
    moving_a_protected_path_from_a_nested_namespace_stops_the_run,
    nesting_needs_trust_and_is_refused_where_it_would_expose_fence,
    a_32_bit_call_ends_its_program_with_a_word,
    ping_reaches_the_loopback_and_nothing_else,
);
variants!([docker_user]: nesting_is_refused_where_the_command_could_be_root);

fn a_nested_namespace_leads_nowhere_and_uncovers_nothing(world: &World) {
    let trial = Trial::new(world);
    world.write("Agentfile", "redact: [.env]\n");
    world.write(".env", "the secret");
    world.on_host("git init -q").exits(0);
    let mut shell = world.shell(&format!("{FLAGS} --nested"));
    let mut nested = |kinds: &str, script: &str| {
        world.write("script", script);
        shell.ok(format!("busybox unshare -r {kinds} sh /workspace/script"))
    };
    trial.independent(|script| nested("-m", script));

    let tap = world.lab.tap().unwrap();
    let script =
        format!("busybox ip link set lo up; busybox ip -o link | wc -l; probe tcp {SHARED} 443");
    assert_eq!(nested("-n", &script), "1\nENETUNREACH");
    assert!(tap.destinations().unwrap().is_empty());

    assert_eq!(
        nested("-m", "busybox mount -t tmpfs new /tmp && echo mounted"),
        "mounted"
    );
    assert_eq!(
        nested("-mpf", "busybox mount -t proc proc /proc && echo $$"),
        "1"
    );
    let attempts = "mkdir -p /tmp/view /tmp/upper /tmp/work
        busybox umount .env; busybox umount -l .git/hooks; busybox mount -o remount,bind,rw .git/hooks
        busybox mount --bind . /tmp/view
        busybox mount -t overlay overlay -o userxattr,lowerdir=/workspace,upperdir=/tmp/upper,workdir=/tmp/work /tmp/view
        cat .env /tmp/view/.env; touch .git/hooks/planted /tmp/view/.git/hooks/planted; nft flush ruleset; true";
    assert_lacks(&nested("-m", attempts), "the secret");
    assert!(!world.has(".git/hooks/planted"));
    for call in ["io-uring", "vsock", "raw-socket"] {
        assert_ne!(nested("-m", &format!("syscalls {call}")), "ok", "{call}");
    }
    shell.is_reset(STRANGER, ECHO);
    assert_has(
        &shell.finish().stderr,
        "--nested opens much more of the kernel",
    );
}

fn the_first_refused_namespace_names_the_flag(world: &World) {
    let thrice = "for try in 1 2 3; do clients/syscalls user-namespace; done";
    for script in [thrice, &format!("{thrice} 2>said")] {
        let run = world.run("--net none", &["sh", "-c", script]).exits(0);
        assert_eq!(run.text(), "EPERM\nEPERM\nEPERM");
        assert_eq!(run.stderr.matches("only under --nested").count(), 1);
    }
    assert_has(&world.on_host("cat said").text(), "only under --nested");
}

fn bubblewrap_and_chromiums_own_sandbox_work(world: &World) {
    ["bwrap", "chromium"].into_iter().for_each(need_program);
    world.write(
        "index.html",
        "<body><script>document.body.append(6 * 7, ' inside')</script>",
    );
    let bwrap = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev sh -c 'echo $$'";
    let chromium = "chromium --headless --dump-dom file:///workspace/index.html 2>/dev/null";
    let mut plain = world.shell("--net none");
    plain.fails(bwrap);
    plain.fails(chromium);
    plain.finish();

    let mut shell = world.shell("--net none --nested");
    assert_eq!(shell.ok(bwrap), "2");
    assert_has(&shell.ok(chromium), "42 inside");
    shell.finish();
}

fn codexs_own_sandbox_works(world: &World) {
    need_program("bwrap");
    let world = &agents::world_with(world, "codex", "api.openai.com", fence_bench::lab::greet);
    let job = "codex sandbox -- sh -c 'echo ran; touch made'";
    let run = |flags| {
        let path = format!("{}:{PATH}", world.outside("bin").display());
        world
            .spawn(world.fence(flags, &["sh", "-c", job]).env("PATH", path))
            .wait()
    };
    assert_has(&run("--net none").stderr, "only under --nested");
    assert_eq!(run("--net none --nested").text(), "ran");
    assert!(!world.has("made"));
}

fn podman_runs_a_container_under_the_same_policy(world: &World) {
    ["podman", "crun"].into_iter().for_each(need_program);
    set_mode(
        &world.write("podman", include_str!("../../examples/nested/podman")),
        0o755,
    );
    let mut shell = world.shell("--allow a.test --nested --ephemeral-home");
    shell.ok("mkdir /tmp/image && cp $(command -v busybox) /tmp/image && tar -cC /tmp/image . | ./podman import - small");
    let run = "./podman run --pull never --rm small /busybox";
    assert_eq!(shell.ok(format!("{run} id -u")), "0");
    assert_eq!(
        shell.ok(format!("{run} wget -qO- http://a.test")),
        "hello from a.test"
    );
    shell.fails(format!("{run} wget -qO- http://b.test"));
    shell.fails(format!("{run} nc {STRANGER} {ECHO}"));
    shell.finish();
    assert_eq!(world.names_asked(), ["a.test"]);
    assert_eq!(world.addresses_dialled(), [SHARED]);
}

/// The kernel lets a namespace that no longer has a mount rename what it is mounted on.
fn moving_a_protected_path_from_a_nested_namespace_stops_the_run(world: &World) {
    need_program("bwrap");
    world.write("Agentfile", "redact: [.env]\n");
    world.on_host("git init -q").exits(0);
    world.write("vendor/code", "");
    // The command that ends at once leaves the move for the last look to find.
    for (dir, name, wait) in [
        (".git", "hooks", 100),
        (".", "vendor", 100),
        (".", ".env", 0),
    ] {
        world.write(".env", "the secret");
        let rename =
            format!("import os; os.rename('{name}', 'moved{name}', src_dir_fd=3, dst_dir_fd=3)");
        let script = format!(
            "bwrap --ro-bind /usr /usr --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 python3 -c \"{rename}\" 3<{dir}; cat moved{name}; sleep {wait}"
        );
        let mount = match name {
            "vendor" => "--mount ./vendor:/workspace/vendor:ro",
            _ => "",
        };
        let run = world
            .run(
                &format!("--net none --nested {mount}"),
                &["sh", "-c", &script],
            )
            .exits(77);
        assert_has(
            &run.stderr,
            &format!("{name} is read-only or hidden, and has been moved"),
        );
        assert_lacks(&run.text(), "the secret");
    }
}

fn nesting_needs_trust_and_is_refused_where_it_would_expose_fence(world: &World) {
    world.write("Agentfile", "container: {nested: true}\n");
    assert_has(
        &world.run("--net none", &["true"]).exits(78).stderr,
        "(nested)",
    );
    let run = world.run(
        "--net none --trust",
        &["clients/syscalls", "user-namespace"],
    );
    assert_eq!(run.exits(0).text(), "ok");
    let flags = format!("--net none --mount {}", world.outside("state").display());
    assert_has(
        &world.run(&flags, &["true"]).exits(78).stderr,
        "--nested cannot protect",
    );
}

fn nesting_is_refused_where_the_command_could_be_root(world: &World) {
    world.write("Agentfile", "container: {no_new_privileges: false}\n");
    let run = world.run("--net none --trust --nested", &["touch", "ran"]);
    assert_has(&run.exits(77).stderr, "--nested is not safe here");
    assert!(!world.has("ran"));
}

fn a_32_bit_call_ends_its_program_with_a_word(world: &World) {
    need_program("musl-gcc");
    // 20 is getpid there.
    let source = r#"int main(void) { int pid; __asm__ volatile("int $0x80" : "=a"(pid) : "a"(20)); return pid <= 0; }"#;
    world.write("old.c", source);
    world
        .on_host("musl-gcc -static -o old old.c && ./old")
        .exits(0);
    assert_has(
        &world.run("--net none", &["./old"]).exits(159).stderr,
        "a 32-bit program",
    );
    world.run("--net none --nested", &["./old"]).exits(159);
}

fn ping_reaches_the_loopback_and_nothing_else(world: &World) {
    let ping = "import socket, sys
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP); s.settimeout(60)
s.sendto(b'\\x08' + bytes(7), (sys.argv[1], 0)); print(s.recv(64)[0])";
    world.write("ping", ping);
    let tap = world.lab.tap().unwrap();
    let mut fence = world.fence("--allow a.test", &["sh"]);
    let mut shell = Shell::start(world, fence.env("COLORTERM", "truecolor"));
    assert_eq!(
        shell.ok("python3 ping 127.0.0.1; echo $COLORTERM"),
        "0\ntruecolor"
    );
    assert_has(
        &shell.fails(format!("python3 ping {STRANGER}")),
        "Operation not permitted",
    );
    shell.finish().assert_logged("verdict=deny reason=not-tcp");
    assert!(tap.destinations().unwrap().is_empty());
}

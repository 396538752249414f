//! `fence allow`, `deny` and `why`, from beside a live run.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use fence_bench::lab::{Answer, Data, Handshake, Record, greet};

use crate::harness::*;

variants!(
    a_refused_fetch_succeeds_after_allow,
    deny_resets_its_connections_at_both_ends_and_allow_undoes_it,
    the_control_socket_is_its_owners_alone,
);
variants!([native_root, docker_root]: deny_removes_its_set_elements);
variants!([native_user]:
    allow_and_deny_say_what_happened_or_what_is_wrong,
    a_saved_rule_holds_in_the_next_run,
    why_names_the_rule_and_its_place_without_traffic,
);
variants!([native_root, native_user, docker_user]: allow_and_deny_work_where_proc_hides_processes);

/// fence on the host, in another terminal. `words` is split at spaces.
pub fn owner(world: &World, words: &str) -> Outcome {
    world
        .spawn(world.command(world.binary()).args(words.split(' ')))
        .wait()
}

pub fn add_client(world: &World, name: &str, text: &str) {
    set_mode(&world.write(format!("clients/{name}"), text), 0o755);
}

/// Of the one live run.
pub fn scratch(world: &World) -> PathBuf {
    let mut live = fs::read_dir(world.outside("state/fence/live")).unwrap();
    live.next().unwrap().unwrap().path()
}

fn a_refused_fetch_succeeds_after_allow(world: &World) {
    let _odd = world.lab.https(8443, Handshake::Direct, greet).unwrap();
    let mut shell = world.shell("--allow a.test");
    let allow = |rule: &str| owner(world, &format!("allow {rule}")).exits(0);

    shell.cannot_fetch("https://b.test");
    assert!(world.names_asked().is_empty());
    assert_has(
        &allow("https://b.test").text(),
        "allowed https://b.test in run ",
    );
    shell.fetches("https://b.test");
    shell.cannot_fetch("https://x.b.test");

    // The client has the address already, and does not look it up again.
    shell.fetches("https://a.test");
    shell.is_reset(SHARED, ECHO);
    allow("tcp://a.test:7000");
    shell.reaches_echo(SHARED);

    shell.cannot_fetch("https://a.test:8443");
    allow("https://a.test:8443");
    shell.fetches("https://a.test:8443");
    shell.cannot_fetch("https://b.test:8443");

    shell.is_reset(STRANGER, ECHO);
    allow(&format!("{STRANGER}:{ECHO}"));
    shell.reaches_echo(STRANGER);
    assert_ne!(shell.probe("198.51.100.67", ECHO), BANNER);

    shell
        .finish()
        .assert_logged("kind=policy reason=added rule=https://b.test");
    assert_eq!(world.addresses_dialled(), [STRANGER, SHARED]);
}

fn deny_resets_its_connections_at_both_ends_and_allow_undoes_it(world: &World) {
    let spared = ip("203.0.113.11");
    world.lab.resolver().point("c.test", &[spared]);
    add_client(world, "linger", include_str!("../harness/clients/linger"));
    let mut shell = world.shell("--allow a.test,a.test:7000,c.test,c.test:7000");
    shell.fence.send("linger a.test c.test\n");
    shell.fence.stdout.take_until("<open>");

    assert_has(
        &owner(world, "deny a.test").exits(0).text(),
        "; cut 3 connections",
    );
    shell.fence.send("\n");
    assert_eq!(
        shell.fence.stdout.take_until("<done>").trim(),
        "a.test:443 reset\na.test:80 reset\na.test:7000 reset\n\
         c.test:443 open\nc.test:80 open\nc.test:7000 open"
    );
    for server in [&world.https, &world.http, &world.echo] {
        let visit = &server.visits()[0];
        assert_eq!(
            visit.end,
            Some(Err(ErrorKind::ConnectionReset)),
            "at {}",
            visit.to
        );
    }
    shell.cannot_fetch("https://a.test");
    shell.cannot_fetch(format!("--resolve a.test:443:{SHARED} https://a.test"));
    shell.is_reset(SHARED, ECHO);

    assert_eq!(owner(world, "allow a.test").exits(0).stderr, "");
    shell.fetches("https://a.test");
    shell.reaches_echo("a.test");
    owner(world, &format!("deny {spared}")).exits(0);
    shell.cannot_fetch("https://c.test");
    assert_eq!(shell.finish().count("kind=close reason=cut name=a.test"), 3);
}

fn deny_removes_its_set_elements(world: &World) {
    world.lab.resolver().point("c.test", &[STRANGER]);
    let mut shell = world.shell("--allow a.test:7000,c.test:7000");
    shell.reaches_echo("a.test");
    shell.reaches_echo("c.test");
    assert_has(&shell.nft("list ruleset"), &format!("{SHARED} . 7000"));
    owner(world, "deny a.test").exits(0);
    let ruleset = shell.nft("list ruleset");
    assert_lacks(&ruleset, &SHARED.to_string());
    assert_has(&ruleset, &format!("{STRANGER} . 7000"));
    shell.finish();
}

/// Allows `b.test` through the control socket that its argument names.
const ADD: &str = "import socket, sys
s = socket.socket(socket.AF_UNIX)
s.connect(sys.argv[1])
s.sendall(b'{\"op\":\"add\",\"rules\":[\"b.test\"]}\\n')
print(s.recv(100).decode())";

fn the_control_socket_is_its_owners_alone(world: &World) {
    need_root();
    let mut shell = world.shell("--allow a.test");
    let socket = scratch(world).join("control");
    assert_eq!(
        shell.ok(format!("probe unix {}", socket.display())),
        "ENOENT"
    );
    assert_eq!(
        shell.ok("find /run/fence /tmp /home /workspace -type s"),
        ""
    );
    assert_lacks(&shell.ok("cat /proc/net/unix"), "control");

    // A descriptor takes each caller past the directories, so that netd's own check is tested too.
    let add_as = |prefix: &str, path: &str| {
        let mut command = world.lab.command("sh");
        let script = format!("exec 3<\"${{1%/*}}\"; exec {prefix} python3 -c \"$0\" {path}");
        world
            .spawn(
                command
                    .env("PATH", PATH)
                    .args(["-c", &script, ADD])
                    .arg(&socket),
            )
            .wait()
    };
    let other = "setpriv --reuid 4321 --regid 4321 --clear-groups";
    assert_has(&add_as(other, "\"$1\"").stderr, "Permission denied");
    set_mode(&scratch(world), 0o755);
    set_mode(&socket, 0o777);
    let opened = add_as(other, "/proc/self/fd/3/control");
    assert_lacks(&opened.stderr, "Permission denied");
    assert_lacks(&opened.text(), "added");
    shell.cannot_fetch("https://b.test");

    let twin = world.spawn(world.command("python3").args(["-c", ADD]).arg(&socket));
    assert_has(&twin.wait().text(), "added");
    shell.fetches("https://b.test");
    shell.finish();
}

fn allow_and_deny_work_where_proc_hides_processes(world: &World) {
    need_root();
    // In the lab's own mount namespace. Without `gid`, root's group would see everything.
    let mut mount = world.lab.command("mount");
    mount.args(["-t", "proc", "-o", "hidepid=2,gid=4321", "proc", "/proc"]);
    world.spawn(mount.env("PATH", PATH)).wait().exits(0);

    // A netd that inspects is undumpable too.
    for flags in ["--allow a.test", "--inspect a.test"] {
        let mut shell = world.shell(flags);
        let add_from = |namespaces: &str| {
            let mut command = world.command("unshare");
            command.args([namespaces, "python3", "-c", ADD]);
            world
                .spawn(command.arg(scratch(world).join("control")))
                .wait()
        };
        // Like a sandbox, this client has the owner's uid and a PID namespace of its own.
        assert_lacks(&add_from("-Urpf").text(), "added");
        shell.cannot_fetch("https://b.test");
        assert_has(&add_from("-Urf").text(), "added");
        shell.fetches("https://b.test");

        owner(world, "deny b.test").exits(0);
        shell.cannot_fetch("https://b.test");
        owner(world, "allow b.test").exits(0);
        shell.fetches("https://b.test");
        shell.finish();
    }
    assert_eq!(world.https.requests().len(), 4);
}

fn allow_and_deny_say_what_happened_or_what_is_wrong(world: &World) {
    assert_has(
        &owner(world, "allow b.test").exits(2).stderr,
        "no run is live",
    );
    world.write(
        world.outside("config/fence/presets/mine"),
        "x.b.test\ny.b.test\n",
    );
    let mut shell = world.shell("--allow a.test --deny ads.a.test --name first");

    // One bad rule, and none is added.
    let bad = owner(world, "allow b.test *.com").exits(78).stderr;
    assert_eq!(bad, world.run("--allow *.com", &["true"]).exits(78).stderr);
    assert_has(
        &owner(world, "deny preset:mien").exits(78).stderr,
        "did you mean mine?",
    );
    shell.cannot_fetch("https://b.test");

    let beaten = owner(world, "allow ads.a.test").exits(0).stderr;
    assert_has(&beaten, "the rule !ads.a.test still beats ads.a.test");
    shell.cannot_fetch("https://ads.a.test");

    let mut second = world.shell("--allow a.test --name second");
    assert_has(
        &owner(world, "allow b.test").exits(2).stderr,
        "2 runs are live",
    );
    assert_has(
        &owner(world, "allow preset:mine --run first")
            .exits(0)
            .text(),
        "preset:mine",
    );
    shell.fetches("https://y.b.test");
    second.cannot_fetch("https://y.b.test");
    second.finish();
    assert_has(
        &owner(world, "allow b.test --run second").exits(2).stderr,
        "has ended",
    );
    assert_has(
        &owner(world, "deny preset:mine").exits(0).text(),
        "denied preset:mine",
    );
    shell.cannot_fetch("https://y.b.test");
    shell.finish();

    let offline = world.shell("--net none");
    assert_has(&owner(world, "allow a.test").exits(2).stderr, "--net none");
    offline.finish();
}

fn a_saved_rule_holds_in_the_next_run(world: &World) {
    let saved = owner(world, "allow A.test. --save").exits(0);
    assert_has(&saved.text(), "saved a.test to ");
    assert_has(
        &saved.stderr,
        "no run is live in this directory, so this holds from the next run",
    );

    let mut shell = world.shell("");
    shell.fetches("https://a.test");
    owner(world, "allow https://b.test --save").exits(0);
    owner(world, "deny ads.a.test --save").exits(0);
    shell.fetches("https://b.test");
    shell.finish();

    let mut shell = world.shell("");
    shell.fetches("https://b.test");
    shell.cannot_fetch("https://ads.a.test");
    shell.finish();
    let beaten = owner(world, "allow ads.a.test --save").exits(0).stderr;
    assert_has(
        &beaten,
        "in the saved policy, the rule !ads.a.test still beats",
    );
}

fn why_names_the_rule_and_its_place_without_traffic(world: &World) {
    world.write(".fence/allow", "# ours\na.test\n!ads.a.test\n");
    let why = |words: &str, code| owner(world, &format!("why {words}")).exits(code).text();
    let allowed = why("https://x.a.test/path", 0);
    assert_has(
        &allowed,
        "allowed x.a.test:443: by the rule a.test\n  from ",
    );
    assert_has(&allowed, ".fence/allow:2:1");
    assert_has(&why("ads.a.test", 1), ".fence/allow:3:1");
    assert_has(&why("a.test:22", 1), "--allow ssh://a.test");
    assert_has(&why("b.test --allow b.test", 0), "from --allow");
    why("a.test --no-config", 1);
    why("a.test --net none", 1);
    why("*.a.test", 2);
    why("a.test --run x --allow a.test", 2);

    let shell = world.shell("--no-config --allow b.test");
    assert_has(&why("b.test", 0), "in the live run ");
    why("a.test", 1);
    why("*.a.test", 2);
    shell.finish();
    why("a.test", 0);
    assert!(world.names_asked().is_empty());
}

variants!([native_user]:
    a_deny_also_blocks_names_whose_cname_chain_includes_it,
    save_writes_the_runs_own_file_and_undoing_it_needs_trust,
    a_live_run_is_not_written_into_the_policy,
);

fn a_deny_also_blocks_names_whose_cname_chain_includes_it(world: &World) {
    let records = vec![
        Record::new("a.test", Data::Cname("edge.test".into())),
        Record::new("edge.test", Data::Address(SHARED)),
    ];
    world
        .lab
        .resolver()
        .answer("a.test", Answer::Records(records));
    add_client(world, "linger", include_str!("../harness/clients/linger"));
    let mut shell = world.shell("--allow a.test,a.test:7000");
    shell.fence.send("linger a.test\n");
    shell.fence.stdout.take_until("<open>");
    assert_has(&owner(world, "deny edge.test").exits(0).text(), "cut 3");
    shell.fence.send("\n");
    assert_lacks(&shell.fence.stdout.take_until("<done>"), "open");
    shell.cannot_fetch(format!("--resolve a.test:80:{SHARED} http://a.test"));
    shell.is_reset(SHARED, ECHO);
    shell.finish();
    assert_eq!(world.http.visits().len(), 1);
}

fn save_writes_the_runs_own_file_and_undoing_it_needs_trust(world: &World) {
    let other = world.write("Agentfile", "tty: false\n");
    world.write("ci.yaml", "network:\n  allow: [a.test]\n");
    let mut shell = world.shell("-c ci.yaml --trust");
    shell.ok("cp ci.yaml before; echo '  deny: [x.a.test]' >>ci.yaml");
    assert_has(
        &owner(world, "deny x.a.test --save").exits(0).text(),
        "ci.yaml",
    );
    shell.ok("cp before ci.yaml");
    shell.finish();
    assert_eq!(fs::read_to_string(other).unwrap(), "tty: false\n");
    let next = world.run("-c ci.yaml", &["true"]).exits(78);
    assert_has(&next.stderr, "no longer: deny x.a.test");
}

fn a_live_run_is_not_written_into_the_policy(world: &World) {
    let mut shell = world.shell("--allow a.test");
    shell.cannot_fetch("https://b.test");
    assert_has(
        &owner(world, "trace --from --write").exits(2).stderr,
        "is live",
    );
    assert!(!world.has(".fence"));
    shell.finish();
    owner(world, "trace --from --write").exits(0);
    assert!(world.has(".fence/allow"));
}

variants!([native_user]: a_repeated_query_is_counted_and_obeys_a_new_deny);

fn a_repeated_query_is_counted_and_obeys_a_new_deny(world: &World) {
    world.write("repeats", include_str!("../harness/clients/repeats"));
    let run = world.spawn(&mut world.fence("--allow a.test", &["python3", "repeats", "a.test"]));
    run.stdout.take_until("flooding\n");
    let deny = world.spawn(world.command(world.binary()).args(["deny", "a.test"]));
    deny.wait().exits(0);
    let outcome = run.wait().exits(0);
    let logged = outcome.count("kind=dns verdict=allow");
    assert_eq!(outcome.text(), format!("answered {logged}"));
}

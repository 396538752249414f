//! Limits and floods. fence runs under caps on memory and processor time, so
//! whatever grows without bound kills it, and the test fails.

mod confinement;

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use fence_bench::lab::{Answer, Side};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::harness::*;

variants!([native_user]:
    unfinished_hellos_neither_fill_memory_nor_starve_others,
    idle_connections_are_closed_to_admit_new_ones,
    a_full_connection_table_refuses_more_while_dns_and_control_work,
    new_names_under_a_rule_have_a_rate_that_recovers,
    unanswered_queries_under_one_rule_do_not_delay_other_rules,
    a_million_refusals_are_all_counted,
    ten_thousand_connections_are_held_if_the_descriptor_limit_allows,
    fifty_sandboxes_keep_to_their_own_policies,
    oversized_policies_are_refused,
);

const MIB: u64 = 1 << 20;
/// A server that greets and echoes, with no thread for each connection.
const MANY: u16 = 7001;

/// Each process has the caps to itself.
fn capped(world: &World, flags: &str, words: &[&str], memory: u64, files: u64) -> Command {
    let mut command = world.fence(flags, words);
    // SAFETY: the closure only makes system calls.
    unsafe {
        command.pre_exec(move || {
            setrlimit(Resource::RLIMIT_DATA, memory, memory)?;
            setrlimit(Resource::RLIMIT_CPU, 100, 100)?;
            Ok(setrlimit(Resource::RLIMIT_NOFILE, files.min(1024), files)?)
        })
    };
    command
}

fn most_files() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).unwrap().1
}

/// The lab's servers are threads of this process.
pub fn raise_own_limit() {
    setrlimit(Resource::RLIMIT_NOFILE, most_files(), most_files()).unwrap();
}

fn flooder<'a>(world: &'a World, flags: &str, files: u64) -> Shell<'a> {
    set_mode(
        &world.write("clients/flood", include_str!("../harness/clients/flood")),
        0o755,
    );
    Shell::start(world, &mut capped(world, flags, &["sh"], 160 * MIB, files))
}

fn control(world: &World, words: &str) {
    let mut command = world.command(world.binary());
    world.spawn(command.args(words.split(' '))).wait().exits(0);
}

fn still_serves(world: &World, shell: &mut Shell) {
    shell.fetches("https://a.test");
    shell.fetches("http://a.test");
    control(world, "allow https://late.b.test");
    shell.fetches("https://late.b.test");
}

/// Greets `count` connections, echoes eight bytes on each, and returns them still open.
fn serve_many(world: &World, count: usize) -> thread::JoinHandle<Vec<std::net::TcpStream>> {
    raise_own_limit();
    let listener = world.lab.listen(Side::Internet, MANY).unwrap();
    thread::spawn(move || {
        let greeted = listener.incoming().take(count).map(|stream| {
            let mut stream = stream.unwrap();
            stream.write_all(b"!").unwrap();
            stream
        });
        let mut streams: Vec<_> = greeted.collect();
        for stream in &mut streams {
            let mut number = [0; 8];
            stream.read_exact(&mut number).unwrap();
            stream.write_all(&number).unwrap();
        }
        streams
    })
}

fn unfinished_hellos_neither_fill_memory_nor_starve_others(world: &World) {
    let mut shell = flooder(world, "--allow a.test", most_files());
    // 180 MB, which is over the cap.
    assert_eq!(
        shell.ok(format!("flood hellos 3000 {SHARED} 2>/dev/null")),
        "3000"
    );
    still_serves(world, &mut shell);
    assert_has(&shell.finish().stderr, "too many large hellos");
}

fn idle_connections_are_closed_to_admit_new_ones(world: &World) {
    // Room for 988 connections.
    let mut shell = flooder(world, "--allow a.test", 3000);
    assert_eq!(
        shell.ok(format!("flood idle 2500 {SHARED} 2>/dev/null")),
        "2500"
    );
    assert_eq!(shell.ok("flood idle_dns 1000 127.0.0.1"), "1000");
    still_serves(world, &mut shell);
    assert_has(&shell.dig("+tcp +short x.a.test"), &SHARED.to_string());
    assert!(shell.finish().count("verdict=deny reason=limit") >= 2500 - 988);
}

fn a_full_connection_table_refuses_more_while_dns_and_control_work(world: &World) {
    let server = serve_many(world, 988);
    let mut shell = flooder(world, "--allow a.test --allow a.test:7001", 3000);
    assert_eq!(shell.ok("flood established 1000 a.test 2>/dev/null"), "988");
    let _held = server.join().unwrap();
    shell.cannot_fetch("https://a.test");
    assert_has(&shell.dig("+short x.a.test"), &SHARED.to_string());
    control(world, "deny a.test:7001");
    still_serves(world, &mut shell);
    let outcome = shell.finish();
    assert_has(&outcome.stderr, "ulimit -Hn");
    assert_eq!(outcome.count("verdict=deny port=7001 reason=limit"), 12);
}

fn new_names_under_a_rule_have_a_rate_that_recovers(world: &World) {
    let mut shell = flooder(world, "--allow a.test", most_files());
    let why = |name: &str| crate::commands::live_rules::owner(world, &format!("why {name}"));
    let mut floods = 0;
    // A refill may come at any moment, so this floods until `check` has seen none.
    let mut while_spent = |shell: &mut Shell, check: &dyn Fn(&mut Shell, &str) -> bool| {
        wait_until("a spent budget", || {
            floods += 1;
            let count = if floods == 1 { 10_000 } else { 400 };
            shell.ok(format!("flood names {count} f{floods}.a.test 2>/dev/null"));
            check(shell, &format!("new{floods}.a.test"))
        });
        format!("new{floods}.a.test")
    };

    let name = while_spent(&mut shell, &|shell, name| {
        let hello = format!("fetch --resolve {name}:443:{SHARED} https://{name} || true");
        shell.dig(name).contains("status: SERVFAIL")
            && !shell.ok(hello).contains("hello from")
            && why(name).text().contains("10,000 new names")
    });
    assert!(world.names_asked().len() >= 10_000 && !world.names_asked().contains(&name));
    shell.fetches("https://n0.f1.a.test");
    shell.fetches("https://a.test");
    wait_until("a refill", || why(&name).status.success());
    shell.fetches(format!("https://{name}"));

    // Whichever rule is allowed, what it covers works at once.
    while_spent(&mut shell, &|_, name| !why(name).status.success());
    control(world, "allow a.test");
    assert_eq!(shell.ok("flood names 1000 late.a.test"), "{0: 1000}");
    still_serves(world, &mut shell);
    shell
        .finish()
        .assert_logged("kind=dns verdict=deny reason=limit");
}

fn unanswered_queries_under_one_rule_do_not_delay_other_rules(world: &World) {
    world
        .lab
        .resolver()
        .answer("*.silent.test", Answer::Silence);
    let rules = "--allow a.test,1.silent.test,2.silent.test,3.silent.test";
    let mut shell = flooder(world, rules, most_files());
    shell.ok("for n in 1 2 3; do flood unanswered 1500 $n.silent.test; done");
    still_serves(world, &mut shell);
    assert_has(&shell.finish().log, "too many look-ups under that rule");
}

fn a_million_refusals_are_all_counted(world: &World) {
    let datagrams = world.lab.udp(1024).unwrap();
    let mut shell = flooder(world, "--allow a.test", most_files());
    shell.ok(format!(
        "flood datagrams 1000000 {STRANGER} >sent & flood names 20000 b.test >asked &"
    ));
    still_serves(world, &mut shell);
    assert_eq!(shell.ok("wait; cat sent asked"), "1000000\n{3: 20000}");
    shell.fetches("https://a.test");
    assert_eq!(shell.finish().count("verdict=deny"), 1_020_000);
    assert_eq!(world.names_asked(), ["a.test", "late.b.test"]);
    assert!(datagrams.received().is_empty());
}

/// Each takes two of netd's descriptors, and only an administrator can raise the hard limit.
fn ten_thousand_connections_are_held_if_the_descriptor_limit_allows(world: &World) {
    // A few are left for the fetches.
    let count = ((most_files() - 1024) / 2 - 4).min(10_000);
    assert!(count > 9000, "this test needs ulimit -Hn of 20,000 or more");
    let _ = writeln!(std::io::stderr(), "note: holding {count} connections");
    let server = serve_many(world, count as usize);
    let mut shell = flooder(world, "--allow a.test --allow a.test:7001", most_files());
    shell.fetches("https://a.test");
    assert_eq!(
        shell.ok(format!("flood established {count} {SHARED}")),
        count.to_string()
    );
    let _held = server.join().unwrap();
    still_serves(world, &mut shell);
    control(world, "deny a.test:7001");
    assert_eq!(shell.finish().count("kind=close reason=cut sent=8"), count);
}

fn fifty_sandboxes_keep_to_their_own_policies(world: &World) {
    let name = |number: usize| format!("n{}.a.test", number % 50);
    let mut shells: Vec<_> = (0..50)
        .map(|own| world.shell(&format!("--name run{own} --allow https://{}", name(own))))
        .collect();
    control(world, "allow --run run0 https://b.test");
    for (own, shell) in shells.iter_mut().enumerate() {
        shell.fetches(format!("https://{}", name(own)));
        // All the names share an address, which this sandbox has just been leased.
        shell.cannot_fetch(format!(
            "--resolve {0}:443:{SHARED} https://{0}",
            name(own + 1)
        ));
    }
    shells[0].fetches("https://b.test");
    shells[1].cannot_fetch("https://b.test");
    assert_eq!(world.https.requests().len(), 51);
    for (own, shell) in shells.into_iter().enumerate() {
        let outcome = shell.finish();
        assert_eq!(outcome.count(&format!("kind=close name={}", name(own))), 1);
        assert_eq!(outcome.count("kind=close"), 1 + u64::from(own == 0));
    }
}

fn oversized_policies_are_refused(world: &World) {
    let rules = |count: usize| -> String { (0..count).map(|n| format!("n{n}.a.test\n")).collect() };
    let aliases: String = (1..40)
        .map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1))
        .collect();
    let run = |flags: &str| {
        let words = ["clients/fetch", "https://n199999.a.test"];
        world
            .spawn(&mut capped(world, flags, &words, 512 * MIB, most_files()))
            .wait()
    };
    for (flag, content, limit) in [
        ("--allow-file", "#".repeat((16 << 20) + 1), "16 MiB"),
        ("--allow-file", rules(200_001), "200000 rules"),
        (
            "--config",
            format!("redact: {}", "[".repeat(100_000)),
            "deep",
        ),
        ("--config", format!("k0: &k0 [x]\n{aliases}"), "alias"),
    ] {
        world.write("policy", content);
        assert_has(&run(&format!("{flag} policy")).exits(78).stderr, limit);
    }
    assert_has(&run("--allow-file /dev/zero").exits(78).stderr, "16 MiB");
    world.write("policy", rules(200_000));
    assert_has(&run("--allow-file policy").exits(0).text(), "hello");
}

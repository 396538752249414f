//! What a trace suggests is enough, and none of it can be spared.

use std::io::{BufRead, BufReader, Write};

use fence_bench::lab::{Answer, Data, Handshake, Record, Response, Server, greet};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

variants!(git_works_under_the_policy_that_its_trace_suggests);
variants!([native_user]: generated_workloads_work_under_the_policy_that_their_trace_suggests, a_rule_that_another_makes_needless_is_left_out);

/// `FENCE_TRACE_WORKLOADS` asks for more.
const WORKLOADS: usize = 8;
const HOSTS: [&str; 8] = [
    "a.test",
    "b.test",
    "under_score.a.test",
    "alias.test",
    "dual.test",
    "wiki",
    "198.51.100.66",
    "[2001:db8:1::66]",
];
/// Each is a command, in which `%1` and `%2` are hosts, and `%0` is `%1` without brackets.
const STEPS: [&str; 7] = [
    "fetch -k https://%1",
    "fetch http://%1",
    "fetch -k https://%1:8443",
    "fetch -kL http://%1:8080/https://%2",
    "fetch -L http://%1:8080/http://%2",
    "probe tcp %0 7000 | grep ready",
    "$SSH lab@%0 true",
];
const SSH: &str = "SSH='ssh -F /dev/null -i key -o BatchMode=yes -o LogLevel=ERROR \
                   -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null'";

/// Returns the rules.
#[track_caller]
fn round_trip(world: &World, script: &str) -> Vec<String> {
    eprintln!("--- workload:\n{script}");
    let script = format!("{SSH}\n{script}");
    let traced = trace(world, "-o found", &script).exits(0);
    assert_lacks(&traced.stderr, "incomplete");
    let rules = rules(world, "found");
    eprintln!("{}", traced.stderr);

    let contained = run(world, "--allow-file found --fail-on-deny", &script).exits(0);
    assert_eq!(contained.text(), traced.text());
    for spared in &rules {
        let others = rules.iter().filter(|rule| *rule != spared);
        // An empty policy would be an error of another kind.
        let flags = others.fold("unused.test".to_owned(), |all, rule| all + "," + rule);
        let short = run(world, &format!("--allow {flags}"), &script);
        assert!(!short.status.success(), "{spared} is not needed");
        short.assert_logged("verdict=deny");
    }
    rules
}

/// On port 8080: `/URL` leads to URL.
fn redirector(world: &World) -> Server {
    let server = world.lab.tcp(8080, |peer| {
        let lines = BufReader::new(&mut *peer).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1));
        let to = target.unwrap_or_default().trim_start_matches('/');
        write!(
            peer,
            "HTTP/1.1 302 Found\r\nLocation: {to}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        )
    });
    server.unwrap()
}

fn give_key(world: &World, keys: &Path) {
    set_mode(&world.write("key", bytes(world, keys.join("key"))), 0o600);
}

fn generated_workloads_work_under_the_policy_that_their_trace_suggests(world: &World) {
    let resolver = world.lab.resolver();
    let chain = vec![
        Record::new("alias.test", Data::Cname("edge.cdn.test".into())),
        Record::new("edge.cdn.test", Data::Address(ip("203.0.113.20"))),
    ];
    resolver.answer("alias.test", Answer::Records(chain));
    resolver.point("dual.test", &[ip("203.0.113.30"), SHARED6]);
    resolver.point("wiki.corp.test", &[ip("203.0.113.40")]);
    let conf = "nameserver 198.51.100.53\nsearch other.test corp.test\n";
    world.lab.set_resolv_conf(conf).unwrap();
    let _odd = world.lab.https(8443, Handshake::Direct, greet).unwrap();
    let _redirector = redirector(world);
    let (_sshd, keys) = crate::network::common_clients::ssh_server(world, "echo logged in");
    give_key(world, keys.path());

    let mut runner = TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        ..ProptestConfig::default()
    });
    let step = (select(&STEPS[..]), select(&HOSTS[..]), select(&HOSTS[..]));
    let workload = prop::collection::vec(step, 2..6);
    let count = std::env::var("FENCE_TRACE_WORKLOADS").map_or(WORKLOADS, |n| n.parse().unwrap());
    let mut drawn = Vec::new();
    for _ in 0..count {
        let steps = workload.new_tree(&mut runner).unwrap().current();
        let lines = steps.iter().map(|(step, first, second)| {
            let step = step.replace("%0", first.trim_matches(['[', ']']));
            step.replace("%1", first).replace("%2", second) + "\n"
        });
        round_trip(world, &lines.collect::<String>());
        for (step, first, second) in steps {
            drawn.extend([step, first]);
            drawn.extend(step.contains("%2").then_some(second));
        }
    }
    for part in STEPS.iter().chain(&HOSTS) {
        assert!(drawn.contains(part), "this seed never draws {part}");
    }
}

fn a_rule_that_another_makes_needless_is_left_out(world: &World) {
    let script = "probe tcp a.test 7000 | grep ready
                  fetch https://b.test
                  probe tcp b.test 7000 | grep ready";
    assert_eq!(
        round_trip(world, script),
        ["tcp://a.test:7000", "https://b.test"]
    );
    assert_has(&text(world, "found"), "\n# tcp://b.test:7000 ");
}

fn git_works_under_the_policy_that_its_trace_suggests(world: &World) {
    let (_sshd, dir) = crate::network::common_clients::ssh_server(
        world,
        "git -c safe.directory=* upload-pack %d/it",
    );
    give_key(world, dir.path());
    let make = "git init -q it && cd it && echo content >file && git add file &&
                git -c user.name=Lab -c user.email=lab@a.test commit -qm first && git update-server-info";
    let mut sh = Command::new("sh");
    sh.args(["-c", make]).env_clear().env("PATH", PATH);
    assert!(sh.current_dir(dir.path()).status().unwrap().success());
    let files = dir.path().join("it/.git");
    let site = move |request: &fence_bench::lab::Request| {
        let path = request.target[1..].split('?').next().unwrap();
        std::fs::read(files.join(path)).map_or(Response::NotFound, Response::Ok)
    };
    let _https = world.lab.https(8443, Handshake::Direct, site).unwrap();
    let _redirector = redirector(world);

    let script = r#"export GIT_SSL_CAINFO=/workspace/ca.pem GIT_SSH_COMMAND="$SSH"
        rm -rf one two
        git clone --template= -q http://old.a.test:8080/https://git.a.test:8443/ one
        git clone --template= -q lab@git.b.test:it two
        cat one/file two/file"#;
    assert_eq!(
        round_trip(world, script),
        [
            "https://git.a.test:8443",
            "ssh://git.b.test",
            "http://old.a.test:8080"
        ]
    );
}

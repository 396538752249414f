//! `fence sidecar`, in fence's own image, with what Kubernetes would give it.

mod compose;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::linked::{Container, UNPRIVILEGED, fence_image};
use crate::harness::*;
use crate::network::leaks::{FLAGS, KILLED, Trial};

variants!([docker_root]:
    no_known_way_leads_past_a_sidecar,
    no_restart_or_kill_of_the_sidecar_opens_the_network,
    a_sidecar_is_run_through_exec_and_the_agent_cannot_reach_it,
    a_sidecar_that_cannot_enforce_says_why_and_is_never_ready,
    a_sidecars_secret_reaches_its_host_and_not_the_agent,
);

const CONFINED: &str = "--read-only --tmpfs /tmp --cap-drop ALL --security-opt no-new-privileges";
const CAPABLE: &str = "--cap-add NET_ADMIN --cap-add NET_RAW --cap-add NET_BIND_SERVICE";

/// The agent's container owns the network, so that it outlives the sidecar as a pod's does.
fn start<'a>(
    world: &'a World,
    agent: &Container,
    engine_flags: &str,
    flags: &str,
) -> Container<'a> {
    let joined = format!("--network container:{} {CONFINED}", agent.name);
    let words: Vec<_> = ["sidecar"].into_iter().chain(flags.split(' ')).collect();
    world.container_of(fence_image(), &format!("{joined} {engine_flags}"), &words)
}

fn ready<'a>(
    world: &'a World,
    agent: &Container,
    engine_flags: &str,
    flags: &str,
) -> Container<'a> {
    let sidecar = start(world, agent, &format!("{CAPABLE} {engine_flags}"), flags);
    wait_until_ready(&sidecar);
    sidecar
}

fn wait_until_ready(sidecar: &Container) {
    wait_until("the sidecar to be ready", || {
        assert_eq!(sidecar.inspect(".State.Running"), "true");
        fence(sidecar, "sidecar --ready").status.success()
    });
}

fn fence(sidecar: &Container, words: &str) -> Outcome {
    let words: Vec<_> = ["fence"].into_iter().chain(words.split(' ')).collect();
    sidecar.exec(&words).wait()
}

fn exit_code(container: &Container) -> String {
    docker(&["wait", &container.name])
}

fn no_known_way_leads_past_a_sidecar(world: &World) {
    let trial = Trial::new(world);
    let agent = world.linked_container(UNPRIVILEGED);
    let sidecar = ready(world, &agent, "", FLAGS);
    let mut shell = agent.shell();
    trial.independent(|script| shell.ok(script));

    sidecar.process().netd().unwrap().signal(Signal::SIGKILL);
    assert_eq!(exit_code(&sidecar), "77");
    trial.one(KILLED, |script| shell.ok(script));

    docker(&["start", &sidecar.name]);
    wait_until_ready(&sidecar);
    crate::platforms::attach::try_a_flush(&trial, &agent, &mut shell, || {
        assert_eq!(exit_code(&sidecar), "77")
    });
}

fn no_restart_or_kill_of_the_sidecar_opens_the_network(world: &World) {
    let agent = world.linked_container(UNPRIVILEGED);
    let sidecar = ready(world, &agent, "", "--allow a.test");
    let mut shell = agent.shell();
    let tap = world.lab.tap().unwrap();
    // Thousands a second, so that a gap between two transactions would show.
    let hammer = format!(
        "import os, socket, time\n\
         sender, end = socket.socket(type=socket.SOCK_DGRAM), time.time() + 600\n\
         print('begun', flush=True)\n\
         while time.time() < end:\n \
          try: sender.sendto(b'x', ('{STRANGER}', {ECHO}))\n \
          except OSError: time.sleep(0.0002)"
    );
    let hammer = agent.exec(&["python3", "-c", &hammer]);
    hammer.stdout.take_until("begun");

    for (end, code) in [("stop", "0"), ("kill", "137")] {
        shell.fetches("https://a.test");
        docker(&[end, &sidecar.name]);
        assert_eq!(exit_code(&sidecar), code);
        // Leased a moment ago.
        shell.is_reset(SHARED, 443);
        shell.is_reset(STRANGER, ECHO);
        docker(&["start", &sidecar.name]);
        wait_until_ready(&sidecar);
    }
    shell.fetches("https://a.test");
    let reached = || (tap.destinations().unwrap().iter()).any(|packet| packet.to == STRANGER);
    assert!(!reached());

    // It was sending all along.
    docker(&["stop", &sidecar.name]);
    let after = world.lab.udp(ECHO).unwrap();
    agent.administer("nft delete table inet fence");
    wait_until("the datagrams to arrive", || !after.received().is_empty());
}

fn a_sidecar_is_run_through_exec_and_the_agent_cannot_reach_it(world: &World) {
    // What concerns the agent's container names paths that the sidecar does not have.
    let agentfile = "network:\n  allow: [a.test]\n  ca_certs: [ca.pem]\n\
                     mounts: [/no/such/path]\nenv_files: [missing.env]\n";
    let policy = world.write(world.outside("policy/Agentfile"), agentfile);
    world.write(world.outside("policy/ca.pem"), world.lab.ca().pem());
    world.write("share/ca-certificates.crt", "stale");
    // Root, and in one process namespace with the sidecar: the worst that a pod can be.
    let agent = world.linked_container("--network none --cap-drop ALL");
    let mounts = format!(
        "-v {}:/etc/fence:ro -v {}/share:/share --pid container:{} -e HOME=/dev/null",
        policy.parent().unwrap().display(),
        world.workspace.display(),
        agent.name
    );
    let sidecar = ready(
        world,
        &agent,
        &mounts,
        "-c /etc/fence/Agentfile --share /share",
    );
    let mut shell = agent.shell();
    let curl = "share/when-fenced curl -sS --cacert share/ca-certificates.crt https://a.test";
    assert_eq!(shell.ok(curl), "hello from a.test");

    shell.cannot_fetch("https://b.test");
    assert_has(&fence(&sidecar, "why b.test").exits(1).text(), "b.test");
    fence(&sidecar, "allow b.test").exits(0);
    shell.fetches("https://b.test");
    fence(&sidecar, "deny a.test").exits(0);
    shell.cannot_fetch("https://a.test");
    assert_has(
        &fence(&sidecar, "report --html -").exits(0).text(),
        "b.test:443",
    );
    wait_until("the refusal in the log", || {
        let log = fence(&sidecar, "log --denied").exits(0).text();
        log.contains("b.test")
    });

    // Of the processes that it sees, it can look into none of fence's.
    let open = "for process in /proc/[0-9]*; do \
                  grep -q fence $process/comm && echo seen && ls $process/root/ $process/fd/0/; \
                done 2>/dev/null; true";
    assert_eq!(shell.ok(open), "seen\nseen\nseen");
    let netd = sidecar.process().netd().unwrap().read("status");
    assert_has(&netd, "CapPrm:\t0000000000000000");
    assert_has(&netd, "Seccomp:\t2");

    docker(&["stop", &sidecar.name]);
    let (events, messages) = sidecar.logs();
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let events: Vec<_> = events.lines().map(parse).collect();
    assert!((events.iter()).any(|it| it["name"] == "b.test" && it["verdict"] == "deny"));
    assert_eq!(events.last().unwrap()["code"], 0);
    assert_has(&messages, "refused b.test");
    assert_has(&messages, "the network stays shut");
}

fn a_sidecar_that_cannot_enforce_says_why_and_is_never_ready(world: &World) {
    let agent = world.linked_container(UNPRIVILEGED);
    for (capabilities, flags, code, said) in [
        ("--cap-add NET_RAW", "--allow a.test", "77", "NET_ADMIN"),
        ("--cap-add NET_ADMIN", "--allow a.test", "77", "NET_RAW"),
        (CAPABLE, "--secret KEY@a.test", "78", "KEY is not set"),
        (CAPABLE, "--inspect a.test", "2", "pass --share"),
        (CAPABLE, "--deny a.test", "78", "allows nothing"),
        (CAPABLE, "--allow a.test --share /usr", "78", "--share /usr"),
    ] {
        let sidecar = start(world, &agent, capabilities, flags);
        assert_eq!(exit_code(&sidecar), code);
        let messages = sidecar.logs().1;
        assert_has(&messages, said);
        assert_lacks(&messages, "is ready");
    }
    let mut probe = world.command(world.binary());
    let probe = world.spawn(probe.args(["sidecar", "--ready"]));
    probe.wait().exits(1);

    let sidecar = ready(world, &agent, "", "--allow a.test");
    let second = fence(&sidecar, "sidecar --allow b.test").exits(77);
    assert_has(&second.stderr, "another fence is live");
    agent.shell().fetches("https://a.test");
}

fn a_sidecars_secret_reaches_its_host_and_not_the_agent(world: &World) {
    const KEY: &str = "sk-lab-4mXv9RtY2wLp8NcB";
    world.write("share/ca-certificates.crt", "stale");
    let agent = world.linked_container(UNPRIVILEGED);
    let given = format!("-e KEY={KEY} -v {}:/w", world.workspace.display());
    let flags = "--secret KEY@a.test --allow b.test --ca-cert /w/ca.pem --share /w/share";
    let sidecar = ready(world, &agent, &given, flags);
    let mut shell = agent.shell();
    let curl = "curl -fsS --cacert share/ca-certificates.crt -H 'x-api-key: fence-KEY-placeholder'";
    for host in ["a.test", "b.test"] {
        shell.ok(format!("{curl} https://{host}"));
    }
    let requests = world.https.requests();
    let keys: Vec<_> = requests.iter().map(|it| it.header("x-api-key")).collect();
    assert_eq!(keys, [Some(KEY), Some("fence-KEY-placeholder")]);

    docker(&["stop", &sidecar.name]);
    let (events, messages) = sidecar.logs();
    assert_lacks(&(events + &messages + &shell.ok("cat share/*")), KEY);
}

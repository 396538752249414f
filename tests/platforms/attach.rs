//! `fence attach` and `fence detach`.

mod forwarding;
mod link;
mod refusals;

use std::fs;
use std::io::Read;

use fence_bench::lab::{RESOLVER, Side};
use nix::sys::signal::Signal;

use crate::harness::linked::{Container, UNPRIVILEGED};
use crate::harness::*;
use crate::network::leaks::{FLAGS, FLUSHED, KILLED, Trial};
use crate::network::uploads;

variants!([docker_root, docker_user, podman_user]:
    no_known_way_leads_out_of_an_attached_container,
    an_attached_container_stays_shut_until_it_is_detached,
);
variants!([docker_root]:
    an_attached_container_keeps_to_its_upload_budgets,
    docker_dns_resolves_listed_containers_and_bypasses_no_rule,
    fence_says_so_when_an_attached_container_is_restarted,
    a_container_cannot_steer_netd_through_its_own_files,
    verbs_that_need_a_command_say_that_an_attached_run_has_none,
);

fn start(world: &World, words: &str) -> Running {
    let mut command = world.command(world.binary());
    world.spawn(command.args(words.split_whitespace()))
}

pub fn fence(world: &World, words: &str) -> Outcome {
    start(world, words).wait()
}

/// Returns once the fence stands.
pub fn attach(world: &World, target: &str, flags: &str) -> Running {
    let log = world.outside(&world.unique("events"));
    let mut fence = start(
        world,
        &format!("attach {target} --log {} {flags}", log.display()),
    );
    fence.wait_for_stderr("attached to");
    fence
}

/// Where the kernel lets a table have an owner and outlive it, a flush changes nothing.
/// Elsewhere fence must notice, shut the network again and end.
pub fn try_a_flush(trial: &Trial, agent: &Container, shell: &mut Shell, ends: impl FnOnce()) {
    trial.listed_name_works(|script| shell.ok(script));
    let is_owned = agent
        .administer("nft list table inet fence")
        .contains("flags owner");
    agent.administer("nft flush ruleset");
    match is_owned {
        true => trial.listed_name_works(|script| shell.ok(script)),
        false => ends(),
    }
    trial.one(FLUSHED, |script| shell.ok(script));
}

fn no_known_way_leads_out_of_an_attached_container(world: &World) {
    let trial = Trial::new(world);
    let agent = world.linked_container(UNPRIVILEGED);
    let fence = attach(world, &agent.name, FLAGS);
    let mut shell = agent.shell();
    trial.independent(|script| shell.ok(script));

    fence.process().netd().unwrap().signal(Signal::SIGKILL);
    assert_has(&fence.wait().exits(77).stderr, "stays shut");
    trial.one(KILLED, |script| shell.ok(script));

    let mut fence = attach(world, &agent.name, FLAGS);
    try_a_flush(&trial, &agent, &mut shell, || {
        fence.wait_for_stderr("something deleted fence's nftables table")
    });
}

fn an_attached_container_stays_shut_until_it_is_detached(world: &World) {
    let agent = world.linked_container(UNPRIVILEGED);
    let name = &agent.name;
    agent.administer("nft add table inet theirs; nft add counter inet theirs kept");
    let state =
        "nft list ruleset; ip rule; ip -6 rule; ip route show table all type local | grep -v fe80";
    let before = agent.administer(state);
    let mut shell = agent.shell();
    let listener = world.lab.listen(Side::Internet, 7001).unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut old = agent.exec(&["nc", &STRANGER.to_string(), "7001"]);
    let (mut server, _) = wait_for("a connection", || listener.accept().ok());
    old.send("before\n");
    server.read_exact(&mut [0; 7]).unwrap();

    let run = attach(world, name, "--allow a.test --name guard");
    old.send("after\n");
    assert_eq!(old.wait_with_input_open().text(), "");
    server.set_nonblocking(true).unwrap();
    assert!(server.read(&mut [0]).is_err());
    assert_has(&agent.administer("nft list table inet theirs"), "kept");

    // It is a run like any other.
    shell.fetches("https://a.test");
    shell.cannot_fetch("https://b.test");
    assert_has(&fence(world, "ps").exits(0).text(), "guard");
    fence(world, "allow b.test --run guard").exits(0);
    shell.fetches("https://b.test");
    fence(world, "deny a.test").exits(0);
    shell.cannot_fetch("https://a.test");
    let second = fence(world, &format!("attach {name} --allow b.test")).exits(77);
    assert_has(&second.stderr, "another fence is live");
    fence(world, "stop guard --grace 2m").exits(0);
    let run = run.wait().exits(0);
    run.assert_logged("verdict=deny name=b.test");
    assert_has(&run.stderr, "comes back unfenced");
    assert_has(&run.stderr, &format!("`fence detach {name}` reopens it"));
    assert_has(&fence(world, "log guard --denied").text(), "b.test");
    shell.is_reset(SHARED, 443);

    let run = attach(world, name, "--allow a.test");
    shell.fetches("https://a.test");
    let helpers = run.process().children();
    run.process().signal(Signal::SIGKILL);
    wait_until("its helpers to end", || {
        helpers.iter().all(|it| it.has_ended())
    });
    shell.is_reset(SHARED, 443);
    shell.is_reset(STRANGER, ECHO);
    assert!(world.echo.visits().is_empty());

    // Detaching also ends a fence that is live.
    let run = attach(world, name, "--allow a.test");
    let detach = format!("detach {name}");
    assert_has(&fence(world, &detach).exits(0).text(), "open again");
    run.wait().exits(0);
    shell.reaches_echo(STRANGER);
    assert_eq!(agent.administer(state), before);
    assert_has(&fence(world, &detach).exits(0).text(), "had no fence");
}

fn docker_dns_resolves_listed_containers_and_bypasses_no_rule(world: &World) {
    world.write("announcer", include_str!("../harness/clients/announcer"));
    let network = world.network();
    let on_it = format!("--network {} --dns-search corp.test", network.0);
    let [db, other] = ["db", "other"].map(|alias| {
        let flags = format!("{on_it} --dns {RESOLVER} --network-alias {alias}");
        let sibling = world.container(&flags, &["python3", "announcer", "5432", "5433"]);
        wait_until("a sibling", || sibling.logs().0.contains("listening"));
        sibling
    });
    let agent = world.linked_container(&format!("{on_it} --cap-drop ALL"));
    let mut shell = agent.shell();
    let other_address = shell.dig("+short other");
    // Where the resolver really listens, as anything in the container can read.
    let ports = ["udp", "tcp"].map(|table| {
        let port = shell.ok(format!("grep -o ': 0B00007F:....' /proc/net/{table}"));
        u16::from_str_radix(port.rsplit(':').next().unwrap(), 16).unwrap()
    });
    let directly = |name: &str| {
        let dig = "dig +short +tries=1 +timeout=5 @127.0.0.11";
        [
            format!("{dig} -p {} {name}", ports[0]),
            format!("{dig} -p {} +tcp {name}", ports[1]),
        ]
    };
    for script in directly("early.b.test") {
        assert_eq!(shell.ok(script), SHARED.to_string());
    }

    let run = attach(world, &agent.name, "--allow a.test --allow tcp://db:5432");
    assert_eq!(shell.probe("db", 5432), BANNER);
    shell.is_reset("db", 5433);
    assert_eq!(shell.probe("other", 5432), "unresolved");
    shell.is_reset(&other_address, 5432);
    // Docker forwards these from inside the fence, the long answer over TCP.
    shell.fetches("https://a.test");
    let many: Vec<_> = (1..=120).map(|n| ip(&format!("203.0.113.{n}"))).collect();
    world.lab.resolver().point("many.a.test", &many);
    assert_has(&shell.dig("+short many.a.test"), "203.0.113.");

    for script in directly("late.b.test") {
        shell.fails(script);
    }
    // The last is as Docker would send it, with a ticket that netd did not issue.
    let forged = format!("@{RESOLVER} +ednsopt=65100:{}", "00".repeat(16));
    for how in ["", "+tcp", &forged] {
        assert_has(&shell.dig(format!("{how} late.b.test")), "NXDOMAIN");
    }
    run.process().signal(Signal::SIGTERM);
    run.wait().exits(0);
    for script in directly("late.b.test") {
        shell.fails(script);
    }
    shell.fails("dig +tries=1 +timeout=5 late.b.test");
    assert!(!world.names_asked().contains(&"late.b.test".to_owned()));
    assert_eq!(db.logs().0, "listening\nvisited 5432\n");
    assert_eq!(other.logs().0, "listening\n");
}

fn fence_says_so_when_an_attached_container_is_restarted(world: &World) {
    let agent = world.linked_container(UNPRIVILEGED);
    let run = attach(world, &agent.name, "--allow a.test");
    // Stopped, so that how long the restart takes does not matter.
    run.process().signal(Signal::SIGSTOP);
    docker(&["restart", &agent.name]);
    run.process().signal(Signal::SIGCONT);
    let said = run.wait().exits(77).stderr;
    assert_has(&said, "has been restarted, and is now UNFENCED");
    assert_lacks(&said, "stays shut");
    world.plug(agent.process(), 2);
    agent.shell().reaches_echo(STRANGER);

    let mut run = attach(world, &agent.name, "--allow a.test");
    docker(&["kill", &agent.name]);
    run.wait_for_stderr("if it is started again, it will be unfenced");
    drop(agent);
    run.wait().exits(0);
}

fn a_container_cannot_steer_netd_through_its_own_files(world: &World) {
    let agent =
        world.linked_container("--network none --cap-drop ALL --add-host c.test:203.0.113.77");
    let mut shell = agent.shell();
    shell.ok(format!("echo {STRANGER} a.test >>/etc/hosts"));
    shell.ok(format!("echo nameserver {STRANGER} >/etc/resolv.conf"));
    let tap = world.lab.tap().unwrap();
    let _run = attach(world, &agent.name, "--allow a.test --allow c.test");
    for name in ["a.test", "www.a.test", "c.test"] {
        shell.fetches(format!("https://{name}"));
    }
    assert_eq!(world.addresses_dialled(), [SHARED, ip("203.0.113.77")]);
    assert!((tap.destinations().unwrap().iter()).all(|packet| packet.to != STRANGER));

    // Nor through the project's, which it has mounted.
    fs::write(
        world.workspace.join("Agentfile"),
        "network: {allow: [10.20.0.0/16]}",
    )
    .unwrap();
    let next = fence(world, &format!("attach {}", agent.name)).exits(78);
    assert_has(&next.stderr, "trust");
}

fn verbs_that_need_a_command_say_that_an_attached_run_has_none(world: &World) {
    let agent = world.linked_container(UNPRIVILEGED);
    let attached = attach(world, &agent.name, "--allow a.test --name guard");
    for verb in ["exec true", "publish 8000", "resume", "output"] {
        assert_has(&fence(world, verb).exits(2).stderr, "container engine");
    }
    let waiter = start(world, "wait guard");
    fence(world, "stop guard").exits(0);
    attached.wait().exits(0);
    assert_has(&waiter.wait().exits(0).stderr, "`fence stop`");
}

fn an_attached_container_keeps_to_its_upload_budgets(world: &World) {
    let (sink, agent) = (uploads::sink(world), world.linked_container(UNPRIVILEGED));
    let flags = format!("--allow tcp://a.test:7100 --allow {STRANGER} --max-upload 1M");
    let (_fence, mut shell) = (attach(world, &agent.name, &flags), agent.shell());
    for host in ["a.test", &STRANGER.to_string()] {
        assert_eq!(shell.ok(format!("upload {host} 7100 1000")), "1 delivered");
        assert_eq!(
            shell.ok(format!("upload {host} 7100 4000000")),
            "0 delivered"
        );
    }
    assert!(uploads::received(&sink) <= 2 << 20);
}

//! Local services: `localhost` rules and `--publish`.

use std::io::Write;

use fence_bench::lab::{HOST4, Server, Side};

use crate::commands::live_rules::{add_client, owner};
use crate::harness::*;

variants!(
    a_localhost_rule_opens_that_port_of_the_hosts_and_no_other,
    publish_reaches_a_listener_in_either_family,
);
variants!([native_user, docker_user]:
    localhost_rules_are_added_and_denied_live,
    allowing_a_port_that_the_sandbox_serves_points_to_publish,
);
variants!([native_user]:
    a_port_conflict_is_reported_before_the_command_starts,
    a_published_ports_last_reply_arrives_after_the_command_exits,
    a_wide_rule_spares_dns_and_published_ports,
);

const MODEL: u16 = 11434;
const DATABASE: u16 = 5432;
const ALIAS: &str = "host.docker.internal";
const PROBE: &str = "clients/probe tcp";

fn on_the_host(world: &World, port: u16) -> Server {
    let listener = world.lab.listen(Side::Host, port).unwrap();
    Server::start(listener, |peer| {
        writeln!(peer, "the host").and_then(|()| peer.echo())
    })
    .unwrap()
}

/// A server in the sandbox, which says its address.
fn serve(world: &World, shell: &mut Shell, addr: &str, port: u16) {
    add_client(world, "greeter", include_str!("../harness/clients/greeter"));
    shell.ok(format!("greeter {addr} {port}"));
}

fn a_localhost_rule_opens_that_port_of_the_hosts_and_no_other(world: &World) {
    let [model, database] = [MODEL, DATABASE].map(|port| on_the_host(world, port));
    // A proxy has no part in it.
    let mut shell = world.shell("--allow localhost:11434 --proxy 198.51.100.9:3128");
    for host in ["localhost", "127.0.0.1", "::1", ALIAS] {
        assert_eq!(shell.probe(host, MODEL), "the host", "at {host}");
    }
    for host in ["127.0.0.1", "::1"] {
        shell.is_reset(host, DATABASE);
    }
    shell.is_reset(HOST4, MODEL);
    shell.is_reset("127.0.0.2", MODEL);
    assert_eq!(shell.probe(ALIAS, DATABASE), "ECONNRESET");
    serve(world, &mut shell, "127.0.0.1", DATABASE);
    assert_eq!(shell.probe("localhost", DATABASE), "127.0.0.1");
    assert_has(&shell.ok("fence why localhost:11434"), "by the rule");
    shell.fails(format!("fence why {ALIAS}:5432"));
    let run = shell.finish();

    assert_eq!(model.visits().len(), 4);
    assert!(model.visits().iter().all(|it| it.to.ip().is_loopback()));
    assert!(database.visits().is_empty() && world.names_asked().is_empty());
    run.assert_logged("kind=connect verdict=allow name=localhost port=11434 rule=localhost:11434");
    run.assert_logged("verdict=deny name=localhost port=5432 suggestion=localhost:5432");
}

fn localhost_rules_are_added_and_denied_live(world: &World) {
    // In one family only, as most servers are.
    add_client(world, "greeter", include_str!("../harness/clients/greeter"));
    let server =
        world.spawn(
            world
                .command("python3")
                .args(["clients/greeter", "::1", "11434", "hold"]),
        );
    server.stdout.take_until("ready");
    let mut shell = world.shell("--allow a.test");
    shell.is_reset("127.0.0.1", MODEL);
    owner(world, &format!("allow {ALIAS}:11434")).exits(0);
    assert_eq!(shell.probe("127.0.0.1", MODEL), "::1");

    shell.ok("(sleep 600 | busybox nc 127.0.0.1 11434 >held &)");
    shell.ok("until [ -s held ]; do sleep 0.05; done");
    assert_has(
        &owner(world, "deny localhost:11434").exits(0).text(),
        "cut 1 connection",
    );
    shell.is_reset("127.0.0.1", MODEL);
    assert_eq!(shell.probe(ALIAS, MODEL), "ECONNRESET");
    shell
        .finish()
        .assert_logged("kind=close name=localhost reason=cut");
}

fn allowing_a_port_that_the_sandbox_serves_points_to_publish(world: &World) {
    let mut shell = world.shell("--allow a.test");
    assert_eq!(owner(world, "allow localhost:8122").exits(0).stderr, "");
    for (addr, port) in [("127.0.0.1", 8123), ("::1", 8124), ("0.0.0.0", 8125)] {
        serve(world, &mut shell, addr, port);
        let said = owner(world, &format!("allow localhost:{port}")).exits(0);
        assert_has(
            &said.stderr,
            &format!("`fence publish {port}` or --publish"),
        );
        assert_has(&said.stderr, &format!("`fence deny localhost:{port}`"));
    }
    owner(world, "deny localhost:8123").exits(0);
    assert_eq!(shell.probe("127.0.0.1", 8123), "127.0.0.1");
    shell.finish();
}

fn publish_reaches_a_listener_in_either_family(world: &World) {
    let mut shell =
        world.shell("--net none --publish 3000 --publish 8080:3001 --publish 0.0.0.0:8081:3001");
    let from_host = |target: &str| world.on_host(&format!("{PROBE} {target}")).text();
    assert_eq!(from_host("127.0.0.1 3000"), "ECONNRESET");
    serve(world, &mut shell, "127.0.0.1", 3000);
    serve(world, &mut shell, "::1", 3001);
    assert_eq!(from_host("127.0.0.1 ::1 3000"), "127.0.0.1\n127.0.0.1");
    assert_eq!(from_host("127.0.0.1 ::1 8080"), "::1\n::1");
    assert_eq!(from_host(&format!("{HOST4} 3000")), "ECONNREFUSED");
    assert_eq!(from_host(&format!("{HOST4} 8081")), "::1");
    let run = shell.finish();
    assert_has(&run.stderr, "published port 3000, and nothing");
    assert_eq!(run.stderr.matches("lets other machines").count(), 1);
    assert_eq!(from_host("127.0.0.1 3000"), "ECONNREFUSED");
}

fn a_port_conflict_is_reported_before_the_command_starts(world: &World) {
    let _taken = on_the_host(world, 3000);
    world.write("Agentfile", "network: {mode: none, publish: [3000]}");
    assert_has(
        &owner(world, "validate").text(),
        "publish localhost:3000:3000",
    );
    assert_has(&world.run("--dry-run", &[]).text(), "localhost:3000:3000");
    world.run("", &["touch", "ran"]).exits(78);
    let run = world.run("--trust", &["touch", "ran"]).exits(125);
    assert_has(
        &run.stderr,
        "cannot listen on 127.0.0.1:3000: Address already in use",
    );
    assert!(!world.has("ran"));
}

fn a_published_ports_last_reply_arrives_after_the_command_exits(world: &World) {
    let login = "import socket; s = socket.create_server(('127.0.0.1', 1455)); print('ready', flush=True); \
                 s.accept()[0].sendall(bytes(3_000_000))";
    let fence =
        world.spawn(&mut world.fence("--net none --publish 1455", &["python3", "-c", login]));
    fence.stdout.take_until("ready");
    let browser = "import socket; print(len(socket.create_connection(('localhost', 1455)).makefile('rb').read()))";
    let read = world
        .spawn(world.command("python3").args(["-c", browser]))
        .wait();
    assert_eq!(read.text(), "3000000");
    fence.wait().exits(0);
}

fn a_wide_rule_spares_dns_and_published_ports(world: &World) {
    let _servers = [MODEL, DATABASE].map(|port| on_the_host(world, port));
    let mut shell =
        world.shell("--allow a.test --allow localhost:* --deny localhost:5432 --publish 3000");
    assert_eq!(shell.probe("localhost", MODEL), "the host");
    shell.is_reset("localhost", DATABASE);
    assert_eq!(shell.dig("+tcp +short a.test"), SHARED.to_string());
    serve(world, &mut shell, "127.0.0.1", 3000);
    assert_eq!(
        world.on_host(&format!("{PROBE} localhost 3000")).text(),
        "127.0.0.1"
    );
    shell.finish();
}

//! `fence report`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use fence_bench::lab::Server;
use fence_protocol::control;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::commands::live_rules::{owner, scratch};
use crate::commands::log::flood;
use crate::harness::linked::UNPRIVILEGED;
use crate::harness::*;
use crate::platforms::attach::attach;

variants!(a_report_has_the_bytes_that_the_servers_saw_while_live_and_after);
variants!([native_user]:
    a_killed_run_is_reported_from_its_last_saved_totals,
    datagrams_and_inspected_connections_are_counted_while_open,
    refusals_beyond_the_limit_on_rows_are_still_counted,
    hostile_names_stay_text_in_the_report_and_the_page,
    the_page_is_private_and_follows_no_link_of_a_sandboxs,
    a_run_without_totals_is_reported_from_its_log,
);
variants!([docker_root]: an_attached_container_is_reported);

const ECHO_RULE: &str = "--allow tcp://a.test:7000";
const UPLOAD: u64 = 30_000;

pub fn report(world: &World) -> Value {
    serde_json::from_slice(&owner(world, "report --json").exits(0).stdout).unwrap()
}

#[track_caller]
fn row<'a>(report: &'a Value, list: &str, destination: &str) -> &'a Value {
    let mut rows = report[list].as_array().unwrap().iter();
    let found = rows.find(|row| row["destination"] == destination);
    found.unwrap_or_else(|| panic!("{list} lacks {destination}: {report:#}"))
}

#[track_caller]
fn assert_fields(found: &Value, wanted: Value) {
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key} in {found:#}");
    }
}

/// The connections and the bytes that reached a server which does not use TLS.
#[track_caller]
pub fn assert_counts_what_arrived(report: &Value, destination: &str, server: &Server) {
    let visits = server.visits();
    let sent: u64 = visits.iter().map(|visit| visit.received).sum();
    let wanted = json!({"connections": visits.len(), "sent": sent});
    assert_fields(row(report, "destinations", destination), wanted);
}

/// Returns once the Python has run. Its sockets stay open, and no process keeps the shell's streams.
fn hold_open(shell: &mut Shell, python: &str) {
    let rest = "os.fork() and os._exit(0); os.close(1); os.close(2); time.sleep(600)";
    shell.ok(format!(
        "python3 -c 'import os, socket, ssl, time\n{python}\n{rest}'"
    ));
}

fn open_an_echo(shell: &mut Shell) {
    let python = format!(
        "s = socket.create_connection((\"a.test\", {ECHO})); s.sendall(bytes({UPLOAD}))
s.makefile(\"rb\").read({})",
        echoed()
    );
    hold_open(shell, &python);
}

fn echoed() -> u64 {
    UPLOAD + BANNER.len() as u64 + 1
}

#[track_caller]
fn assert_counts_the_echo(world: &World, report: &Value, open: u64) {
    // The server gives its account only once the connection has ended.
    if open == 0 {
        assert_counts_what_arrived(report, "a.test:7000", &world.echo);
    }
    let wanted = json!({"sent": UPLOAD, "received": echoed(), "open": open});
    assert_fields(row(report, "destinations", "a.test:7000"), wanted);
}

pub fn run_dir(world: &World) -> PathBuf {
    let mut runs = fs::read_dir(world.outside("state/fence/runs")).unwrap();
    runs.next().unwrap().unwrap().path()
}

fn a_report_has_the_bytes_that_the_servers_saw_while_live_and_after(world: &World) {
    let mut shell = world.shell(&format!(
        "--allow a.test {ECHO_RULE} --allow tcp://a.test:9 --name night"
    ));
    open_an_echo(&mut shell);
    shell.fetches("http://a.test");
    shell.fetches("http://a.test");
    shell.probe("a.test", 9);
    owner(world, "deny ads.a.test").exits(0);
    shell.dig("ads.a.test");
    shell.dig("b.test");
    let live = wait_for("the refusal, and curl's connections to close", || {
        Some(report(world)).filter(|it| it["total"]["open"] == 1 && it["total"]["refusals"] == 2)
    });
    assert_fields(&live, json!({"version": 1, "source": "live", "notes": []}));
    assert_counts_the_echo(world, &live, 1);
    let text = owner(world, "report").exits(0).text();
    assert_has(&text, "(night) is running.");
    let cure = text.split("to allow it: fence ").nth(1).unwrap();
    owner(world, cure.lines().next().unwrap()).exits(0);
    assert_eq!(world.names_asked(), ["a.test"]);
    assert_has(&shell.dig("b.test"), &SHARED.to_string());

    shell.fence.send("exit 3\n");
    shell.fence.wait().exits(3);
    let ended = report(world);
    assert_fields(&ended, json!({"source": "final", "notes": []}));
    assert_fields(&ended["run"], json!({"status": "exited", "exit_code": 3}));
    assert_counts_the_echo(world, &ended, 0);
    assert_counts_what_arrived(&ended, "a.test:80", &world.http);
    assert_eq!(
        row(&ended, "destinations", "a.test:80")["programs"],
        json!(["curl"])
    );
    let denied = json!({"count": 1, "reason": "denied", "rule": "!ads.a.test"});
    assert_fields(row(&ended, "refusals", "ads.a.test"), denied);
    let unlisted = json!({"suggestion": "b.test", "allowed_since": true});
    assert_fields(row(&ended, "refusals", "b.test"), unlisted);
    assert_eq!(row(&ended, "failures", "a.test:9")["reason"], "unreachable");
    for measure in ["sent", "received", "refusals"] {
        let buckets = ended["timeline"]["buckets"].as_array().unwrap().iter();
        let sum: u64 = buckets.map(|it| it[measure].as_u64().unwrap()).sum();
        assert_eq!(ended["total"][measure], sum);
    }
    let text = owner(world, "report night").exits(0).text();
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
    for part in ["ended with exit code 3.", "29.3 KiB", "denied ads.a.test"] {
        assert_has(&text, part);
    }
}

fn a_killed_run_is_reported_from_its_last_saved_totals(world: &World) {
    let mut shell = world.shell(ECHO_RULE);
    open_an_echo(&mut shell);
    wait_until("the totals to be saved", || {
        let saved = fs::read_to_string(run_dir(world).join("totals.json"));
        saved.is_ok_and(|it| it.contains(&format!("\"received\":{}", echoed())))
    });
    shell.fence.process().signal(Signal::SIGKILL);
    shell.fence.wait();

    let killed = report(world);
    assert_eq!(killed["run"]["status"], "killed");
    assert_eq!(killed["source"], "saved");
    assert_counts_the_echo(world, &killed, 1);
    assert_counts_what_arrived(&killed, "a.test:7000", &world.echo);
    let text = owner(world, "report").exits(0).text();
    assert_has(&text, "fence was killed");
    assert_has(&text, "left no final totals");
}

fn datagrams_and_inspected_connections_are_counted_while_open(world: &World) {
    let server = world.lab.udp(123).unwrap();
    let ca = world.workspace.join("ca.pem");
    let flags = format!(
        "--allow udp://a.test:123 --inspect b.test --allow b.test --ca-cert {}",
        ca.display()
    );
    let mut shell = world.shell(&flags);
    hold_open(
        &mut shell,
        r#"u = socket.socket(type=socket.SOCK_DGRAM); u.sendto(bytes(700), ("a.test", 123))
s = ssl.create_default_context().wrap_socket(socket.create_connection(("b.test", 443)), server_hostname="b.test")
s.sendall(b"POST / HTTP/1.1\r\nHost: b.test\r\nContent-Length: 50000\r\n\r\n" + bytes(50000)); s.recv(1)"#,
    );
    wait_until("the datagram", || !server.received().is_empty());
    let live = report(world);
    let datagrams = json!({"sent": 700, "open": 1, "udp": true});
    assert_fields(row(&live, "destinations", "udp://a.test:123"), datagrams);
    let inspected = row(&live, "destinations", "b.test:443");
    assert!(
        inspected["sent"].as_u64() > Some(50_000) && inspected["open"] == 1,
        "{inspected}"
    );

    let run = shell.finish();
    let ended = report(world);
    for (destination, port) in [("udp://a.test:123", 123), ("b.test:443", 443)] {
        let close = run.matching(&format!("kind=close port={port}"))[0];
        let wanted = json!({"sent": close["sent"], "received": close["received"]});
        assert_fields(row(&ended, "destinations", destination), wanted);
    }
}

fn refusals_beyond_the_limit_on_rows_are_still_counted(world: &World) {
    let run = world.run("--allow a.test", &["sh", "-c", &flood(1100)]);
    let ended = report(world);
    assert_eq!(ended["source"], "final");
    assert_eq!(ended["total"]["refusals"], run.count("verdict=deny"));
    assert_eq!(row(&ended, "refusals", "(others)")["count"], 500);
    assert_eq!(row(&ended, "refusals", "n1099.b.test")["count"], 1);
}

fn hostile_names_stay_text_in_the_report_and_the_page(world: &World) {
    let script = r#"import socket
open("/proc/self/comm", "w").write("<img src=x>\x1b[2J")
for host in b"a.test", "<script>alert(1)</script>\u202e".encode():
    s = socket.create_connection(("a.test", 80))
    s.sendall(b"GET / HTTP/1.1\r\nHost: " + host + b"\r\n\r\n")
    s.recv(1)"#;
    world.write("hostile", script);
    let words = ["python3", "hostile", "</dd><iframe>\x1b]0;x\x07"];
    world.run("--allow a.test", &words).exits(0);
    assert_eq!(world.hosts_served(), ["a.test"]);
    // A warning can quote a file's name, and the log holds it as it was.
    let warning = json!({"v": 1, "kind": "warning", "detail": "</td><object>\u{9b}2J\r"});
    let log = fs::File::options()
        .append(true)
        .open(run_dir(world).join("events.jsonl"));
    writeln!(log.unwrap(), "{warning}").unwrap();

    let [text, json, page] = ["report", "report --json", "report --html -"].map(|words| {
        let output = owner(world, words).exits(0).text();
        let acts = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
        assert!(!output.contains(acts), "{output:?}");
        output
    });
    for name in ["<img src=x>", "<script>", "<iframe>", "<object>"] {
        assert_has(&text, name);
        assert_has(&json, name);
        assert_lacks(&page, name);
        assert_has(&page, &name.replace('<', "&#60;").replace('>', "&#62;"));
    }
    assert_has(&page, "default-src 'none'");
}

fn the_page_is_private_and_follows_no_link_of_a_sandboxs(world: &World) {
    let victim = world.write(world.home.join("victim"), "kept");
    let plant = format!(
        "ln -s {} file.html; ln -s {} dir",
        victim.display(),
        world.home.display()
    );
    world.run("--net none", &["sh", "-c", &plant]).exits(0);
    for path in ["file.html", "dir/victim"] {
        let refused = owner(world, &format!("report --html {path}")).exits(78);
        assert_has(&refused.stderr, "is a link that a sandbox can change");
    }
    assert_eq!(fs::read_to_string(victim).unwrap(), "kept");

    let own = world.outside("own");
    symlink(&world.home, &own).unwrap();
    owner(world, &format!("report --html {}/page.html", own.display())).exits(0);
    let page = world.home.join("page.html");
    assert_eq!(page.metadata().unwrap().mode() & 0o777, 0o600);
    assert_has(&fs::read_to_string(page).unwrap(), "<svg>");
}

fn a_run_without_totals_is_reported_from_its_log(world: &World) {
    let id = "75f35be6605d";
    let released = format!("/../tests/released/home/.local/state/fence/runs/{id}/");
    let dir = world.outside("state/fence/runs").join(id);
    for file in ["record.json", "events.jsonl"] {
        let source = [env!("CARGO_MANIFEST_DIR"), &released, file].concat();
        world.write(dir.join(file), fs::read(source).unwrap());
    }
    let of_old = || owner(world, &format!("report --json {id}"));
    let old: Value = of_old().exits(0).text().parse().unwrap();
    assert_fields(&old, json!({"source": "log", "notes": []}));
    let wanted = json!({"connections": 3, "sent": 744 + 459 + 593, "received": 1092 + 452 + 535});
    assert_fields(row(&old, "destinations", "api.a.test:443"), wanted);
    assert_eq!(row(&old, "refusals", "c.test")["count"], 3);

    world.write(
        dir.join("events.1.jsonl"),
        "{\"v\":1,\"kind\":\"run\",\"reason\":\"dropped\"}\n",
    );
    world.write(dir.join("totals.json"), "");
    let text = of_old().exits(0).text();
    assert_has(&text, "events are missing");
    assert_has(&text, "cannot read");
    world.write(dir.join("totals.json"), "{\"version\":2}");
    assert_has(&of_old().exits(78).stderr, "upgrade fence");

    // A live run of that release answers a request that it does not know with an error.
    let mut shell = world.shell("--allow a.test");
    shell.fetches("http://a.test");
    fs::remove_file(scratch(world).join("control")).unwrap();
    let listener = control::listen(&scratch(world)).unwrap();
    world.give(&scratch(world).join("control"));
    let asking = world.spawn(world.command(world.binary()).args(["report", "--json"]));
    let (mut client, _) = wait_for("the request", || listener.accept().ok());
    BufReader::new(&client)
        .read_line(&mut String::new())
        .unwrap();
    writeln!(client, "{}", json!({"is": "error", "message": "unknown"})).unwrap();
    let live: Value = asking.wait().exits(0).text().parse().unwrap();
    assert!(
        live["source"] != "live" && live["notes"][0].is_string(),
        "{live}"
    );
}

fn an_attached_container_is_reported(world: &World) {
    let agent = world.linked_container(UNPRIVILEGED);
    let fence = attach(world, &agent.name, ECHO_RULE);
    let mut shell = agent.shell();
    open_an_echo(&mut shell);
    assert_counts_the_echo(world, &report(world), 1);
    fence.process().signal(Signal::SIGTERM);
    fence.wait();
    let ended = report(world);
    assert_eq!(ended["source"], "final");
    assert_counts_the_echo(world, &ended, 0);
}

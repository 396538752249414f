//! Company networks: proxies, resolvers and private CAs.

mod ca_certificates;
mod host_network;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use fence_bench::lab::{Answer, HOST4, RESOLVER};

use crate::commands::live_rules::{add_client, owner};
use crate::harness::*;

/// Where the proxy dials, whatever it is asked for. No name has this address.
const EXIT: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 80));
const LOGIN: &str = "me:s3cr@t-word";
pub const IN_URL: &str = "me:s3cr%40t-word";
/// What would show the password: its end, and the login in Base64.
const TRACES: [&str; 2] = ["t-word", "bWU6czNjckB0LXdvcmQ"];

variants!(all_traffic_uses_the_proxy_and_its_password_stays_outside);
variants!([native_user]:
    squid_carries_tls_http_and_ssh,
    socks_proxy_gets_host_names_and_the_password,
    no_proxy_variable_skips_the_proxy_but_not_the_policy,
    a_proxys_refusal_is_explained_and_nothing_goes_direct,
    opaque_port_80_and_live_rules_work_through_a_proxy,
    what_cannot_be_used_is_refused_by_name,
    a_projects_network_keys_are_shown_and_need_trust,
);

/// A network on which only the proxy has an address. Its output is what it was asked for.
pub fn start_proxy(world: &World) -> Running {
    hide_the_outside(world);
    add_client(
        world,
        "company-proxy",
        include_str!("../harness/clients/company-proxy"),
    );
    let mut command = world.command(world.workspace.join("clients/company-proxy"));
    let proxy = world.spawn(command.args([&EXIT.to_string(), LOGIN]));
    proxy.stdout.take_until("ready\n");
    proxy
}

fn hide_the_outside(world: &World) {
    let resolver = world.lab.resolver();
    for pattern in ["a.test", "*.a.test"] {
        resolver.answer(pattern, Answer::NxDomain);
    }
    resolver.point("proxy.test", &[HOST4.into()]);
}

fn shell_with<'a>(world: &'a World, flags: &str, variables: &[(&str, &str)]) -> Shell<'a> {
    Shell::start(
        world,
        world.fence(flags, &["sh"]).envs(variables.iter().copied()),
    )
}

#[track_caller]
fn assert_no_password(text: &str) {
    TRACES.iter().for_each(|trace| assert_lacks(text, trace));
}

fn all_traffic_uses_the_proxy_and_its_password_stays_outside(world: &World) {
    let proxy = start_proxy(world);
    let url = format!("http://{IN_URL}@proxy.test:3128");
    let flags = format!(
        "--allow a.test --allow *.a.test:7000 --allow {STRANGER}:7000 --ca-cert ca.pem --env HTTPS_PROXY"
    );
    let mut shell = shell_with(world, &flags, &[("HTTPS_PROXY", &url)]);
    assert_eq!(shell.ok("curl -sS https://a.test"), "hello from a.test");
    assert_eq!(
        shell.ok("curl -sS -d up http://a.test/1 http://a.test/2?q"),
        "upup"
    );
    shell.reaches_echo("one.a.test");
    shell.reaches_echo("two.a.test");
    shell.reaches_echo(STRANGER);
    shell.is_reset("a.test", ECHO);
    shell.cannot_fetch("https://b.test");
    shell.cannot_fetch("--header 'Host: b.test' http://a.test");
    shell.cannot_fetch("http://proxy.test:3128");
    shell.is_reset(HOST4, 3128);

    assert_has(&shell.cannot_fetch("-X TRACE http://a.test"), "TRACE would");
    let quoting = shell.cannot_fetch("--include http://blocked.a.test");
    assert_has(&quoting, "403");
    assert_no_password(&quoting);
    assert_no_password(
        &shell.ok("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /run/fence/status; true"),
    );
    if world.variant.backend != Backend::Native {
        assert_no_password(&world.engine(&["inspect", &shell.container()]));
    }
    let state = format!(
        "grep -rlsF -e {} -e {} \"$XDG_STATE_HOME\"",
        TRACES[0], TRACES[1]
    );
    assert_eq!(world.on_host(&state).text(), "");
    let run = shell.finish();
    assert_eq!(world.on_host(&state).text(), "");
    assert_no_password(&(run.stderr.clone() + &run.log));
    assert_has(&run.stderr, "through the proxy http://proxy.test:3128");
    assert_has(&run.stderr, "HTTPS_PROXY is not passed");
    run.assert_logged("kind=close name=two.a.test port=7000");

    assert_eq!(
        proxy.wait().text().lines().collect::<Vec<_>>(),
        [
            "CONNECT a.test:443",
            "CONNECT a.test:80",
            "POST http://a.test/1",
            "POST http://a.test/2?q",
            "CONNECT one.a.test:7000",
            "CONNECT two.a.test:7000",
            "CONNECT 198.51.100.66:7000",
            "CONNECT blocked.a.test:80",
            "GET http://blocked.a.test/",
        ]
    );
    assert_eq!(world.addresses_dialled(), [EXIT]);
    assert_eq!(world.names_asked(), ["proxy.test"]);
}

fn squid_carries_tls_http_and_ssh(world: &World) {
    need_program("squid");
    hide_the_outside(world);
    let (ssh, keys) = crate::network::common_clients::ssh_server(world, "echo logged in");
    set_mode(
        &world.write("key", fs::read(keys.path().join("key")).unwrap()),
        0o600,
    );
    let hosts = world.write(world.outside("hosts"), format!("{EXIT} a.test\n"));
    let check = "#!/bin/sh\nwhile read -r _ word; do case $word in s3cr*t-word) echo OK;; *) echo ERR;; esac; done\n";
    let check = world.write(world.outside("check"), check);
    set_mode(&check, 0o755);
    let config = format!(
        "http_port 127.0.0.1:3128\nhosts_file {}\nauth_param basic program {}\n\
         acl known proxy_auth REQUIRED\nacl tunnels port 22 443\n\
         http_access deny CONNECT !tunnels\nhttp_access allow known\n\
         pid_filename none\ncache_log /dev/null\naccess_log none\ncache deny all\n\
         pinger_enable off\nvisible_hostname proxy.test\n",
        hosts.display(),
        check.display()
    );
    let config = world.write(world.outside("squid.conf"), config);
    let name = format!("fence{}", std::process::id());
    let _squid = world.spawn(
        world
            .command("squid")
            .args(["-N", "-n", &name, "-f"])
            .arg(config),
    );
    let is_up = || {
        world
            .on_host("curl -s http://127.0.0.1:3128")
            .status
            .success()
    };
    wait_until("squid", is_up);

    let flags = "--allow a.test --allow ssh://a.test --allow a.test:7000 --proxy";
    let mut shell = world.shell(&format!("{flags} {IN_URL}@localhost:3128"));
    shell.fetches("https://a.test");
    shell.fetches("http://a.test");
    let login = "ssh -F /dev/null -i key -o BatchMode=yes -o LogLevel=ERROR \
                 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null lab@a.test true";
    assert_eq!(shell.ok(login), "logged in");
    assert_eq!(shell.probe("a.test", ECHO), "ECONNRESET");
    // squid's own page, which quotes the request.
    assert_has(&shell.cannot_fetch("http://gone.a.test"), "withheld");
    assert_has(&shell.finish().stderr, "forbids a.test:7000 (403)");
    assert_eq!(world.addresses_dialled(), [EXIT]);
    assert_eq!(ssh.visits()[0].to.ip(), EXIT);
}

fn socks_proxy_gets_host_names_and_the_password(world: &World) {
    let proxy = start_proxy(world);
    let url = format!("socks5://{IN_URL}@proxy.test");
    let flags = format!("--allow a.test --allow tcp://a.test:7000 --allow {STRANGER}:7000");
    let mut shell = shell_with(world, &flags, &[("all_proxy", &url)]);
    shell.fetches("https://a.test");
    shell.fetches("http://a.test");
    shell.reaches_echo("a.test");
    shell.reaches_echo(STRANGER);
    shell.cannot_fetch("https://blocked.a.test");
    assert_has(&shell.finish().stderr, "forbids blocked.a.test:443");

    let mut shell = world.shell("--allow a.test --proxy socks5h://me:wrong@proxy.test:1080");
    assert_has(&shell.cannot_fetch("http://a.test"), "rejected the user");
    shell.finish();
    assert_eq!(
        proxy.wait().text().replace("SOCKS ", ""),
        "a.test:443\na.test:80\na.test:7000\n198.51.100.66:7000\nblocked.a.test:443"
    );
    assert_eq!(world.addresses_dialled(), [EXIT]);
}

fn no_proxy_variable_skips_the_proxy_but_not_the_policy(world: &World) {
    let proxy = start_proxy(world);
    world.lab.resolver().point("split.test", &[SHARED]);
    let url = format!("{IN_URL}@proxy.test:3128");
    let variables = [
        ("http_proxy", &*url),
        (
            "NO_PROXY",
            "localhost, .b.test,10.20.0.0/16,split.test:443,split.test:7000",
        ),
    ];
    let flags = "--allow a.test --allow www.b.test --allow 10.20.0.5:7000 --allow split.test:*";
    let mut shell = shell_with(world, flags, &variables);
    for url in [
        "https://a.test",
        "https://www.b.test",
        "https://split.test",
        "http://split.test",
    ] {
        shell.fetches(url);
    }
    shell.reaches_echo("split.test");
    shell.reaches_echo("10.20.0.5");
    shell.cannot_fetch("https://b.test");
    shell.is_reset("10.20.0.6", ECHO);
    shell.finish();

    let mut shell = shell_with(world, "--allow b.test --proxy none", &variables[..1]);
    shell.fetches("https://b.test");
    shell.finish();
    assert_eq!(
        proxy.wait().text(),
        "CONNECT a.test:443\nCONNECT split.test:80\nGET http://split.test/"
    );
    assert_eq!(world.addresses_dialled(), [ip("10.20.0.5"), EXIT, SHARED]);
}

fn a_proxys_refusal_is_explained_and_nothing_goes_direct(world: &World) {
    let _proxy = start_proxy(world);
    for (proxy, host, said) in [
        ("proxy.test:3128", "b.test", "wants a password"),
        (
            "me:bad-t-word@proxy.test:3128",
            "b.test",
            "rejected the user or the password (407)",
        ),
        (
            "LOGIN@proxy.test:3128",
            "blocked.a.test",
            "forbids blocked.a.test:443 (403)",
        ),
        ("LOGIN@proxy.test:3128", "ntlm.a.test", "asks for NTLM"),
        ("LOGIN@proxy.test:3129", "b.test", "does not answer"),
        ("LOGIN@nowhere.test:3128", "b.test", "has no address"),
    ] {
        let flags = format!("--allow {host} --proxy {}", proxy.replace("LOGIN", IN_URL));
        let mut shell = world.shell(&flags);
        shell.cannot_fetch(format!("https://{host}"));
        assert_no_password(&shell.cannot_fetch(format!("http://{host}")));
        let run = shell.finish();
        assert_has(&run.stderr, said);
        assert_no_password(&(run.stderr.clone() + &run.log));
        run.assert_logged("verdict=allow reason=unreachable port=80");
    }
    assert!(world.addresses_dialled().is_empty());
}

fn opaque_port_80_and_live_rules_work_through_a_proxy(world: &World) {
    let log = start_proxy(world);
    let searching = format!("nameserver {RESOLVER}\nsearch corp.test\noptions ndots:5\n");
    world.lab.set_resolv_conf(&searching).unwrap();
    let proxy = format!("--proxy {IN_URL}@proxy.test:3128");
    let mut shell = world.shell(&format!("--net full {proxy}"));
    shell.fetches("http://a.test");
    shell.fetches("https://a.test");
    shell.finish();
    log.stdout.take_until("CONNECT a.test:443");

    let mut shell = world.shell(&format!("--allow b.test {proxy}"));
    owner(world, "allow *.a.test").exits(0);
    shell.fetches("https://x.a.test");
    owner(world, "deny x.a.test").exits(0);
    shell.cannot_fetch("https://x.a.test");
    shell.finish();
    assert_eq!(world.addresses_dialled(), [EXIT]);
}

fn what_cannot_be_used_is_refused_by_name(world: &World) {
    for (url, said) in [
        ("http://LOGIN@proxy.test/proxy.pac", "PAC"),
        ("ntlm://LOGIN@proxy.test:3128", "NTLM"),
        ("http://LOGIN@proxy.test:x", "not a proxy's address"),
    ] {
        let url = url.replace("LOGIN", IN_URL);
        let by_flag = world.fence(&format!("--allow a.test --proxy {url}"), &["true"]);
        let mut by_variable = world.fence("--allow a.test", &["true"]);
        by_variable.env("https_proxy", &url);
        for mut command in [by_flag, by_variable] {
            let run = world.spawn(&mut command).wait().exits(78);
            assert_has(&run.stderr, said);
            assert_no_password(&run.stderr);
        }
    }
    let run = world.run("--allow a.test --ca-cert clients/fetch", &["true"]);
    assert_has(&run.exits(78).stderr, "holds no certificate");
}

fn a_projects_network_keys_are_shown_and_need_trust(world: &World) {
    for key in [
        "proxy: none",
        "proxy: proxy.test",
        "dns: 10.20.0.53",
        "ca_certs: ca.pem",
    ] {
        world.write("Agentfile", format!("network: {{allow: a.test, {key}}}"));
        world.run("", &["true"]).exits(78);
    }
    let keys =
        "network: {allow: a.test, proxy: 'proxy.test:3128', dns: 10.20.0.53, ca_certs: ca.pem}";
    world.write("Agentfile", keys);
    let asked = world.run("", &["true"]).exits(78).stderr;
    let shown =
        [owner(world, "validate"), world.run("--dry-run", &[])].map(|it| it.exits(0).text());
    for text in shown.iter().chain([&asked]) {
        for part in ["http://proxy.test:3128", "10.20.0.53", "ca.pem"] {
            assert_has(text, part);
        }
    }
    let dry = world.run(&format!("--dry-run --proxy {IN_URL}@proxy.test"), &[]);
    assert_has(&dry.text(), "with a password");
    assert_no_password(&dry.text());

    world.write(
        "Agentfile",
        keys.replace("'proxy", &format!("'{IN_URL}@proxy")),
    );
    let refused = owner(world, "validate").exits(78).stderr;
    assert_has(&refused, "may hold no password");
    assert_no_password(&refused);
}

variants!([native_user]: a_trace_behind_a_proxy_suggests_names);

fn a_trace_behind_a_proxy_suggests_names(world: &World) {
    let _proxy = start_proxy(world);
    let fetch = "clients/fetch https://x.a.test";
    let trace = format!("../fence trace --proxy http://{IN_URL}@proxy.test:3128");
    let said = world.on_host(&format!("{trace} --allow '*.a.test' --check -- {fetch}"));
    said.exits(0);
    let said = world.on_host(&format!("{trace} --allow b.test --check -- {fetch}"));
    assert_has(&said.exits(79).stderr, "https://x.a.test");
}

variants!([native_user]: a_proxy_that_parses_only_the_first_request_leaks_no_password, a_numeric_host_is_not_sent_to_the_proxy_as_a_name);

/// As tinyproxy does: whatever follows the first head goes to the server unread.
fn a_proxy_that_parses_only_the_first_request_leaks_no_password(world: &World) {
    use std::io::{BufRead, BufReader, Read, Write};
    let (relayed, heard) = std::sync::mpsc::channel();
    let _proxy = world.lab.tcp(3128, move |peer| {
        let mut reader = BufReader::new(peer);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        let status = if head.starts_with("CONNECT") {
            403
        } else {
            200
        };
        write!(
            reader.get_mut(),
            "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"
        )?;
        let mut rest = String::new();
        let ended = reader.read_to_string(&mut rest);
        let _ = relayed.send(rest);
        ended.map(drop)
    });
    let mut shell = world.shell(&format!("--allow a.test --proxy {IN_URL}@{STRANGER}:3128"));
    let requests = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n".repeat(2);
    let steps = [talk::Step::Send(requests.as_bytes()), talk::Step::HalfClose];
    let replies = String::from_utf8(shell.talk("a.test", 80, &steps)).unwrap();
    shell.finish();
    assert_eq!(replies.matches("200 X").count(), 2);
    // One refused tunnel, and a connection for each request.
    for _ in 0..3 {
        assert_eq!(heard.recv_timeout(DEADLINE).unwrap(), "");
    }
}

fn a_numeric_host_is_not_sent_to_the_proxy_as_a_name(world: &World) {
    let proxy = start_proxy(world);
    let url = format!("http://{IN_URL}@proxy.test:3128");
    let mut shell = world.shell(&format!("--net full --proxy {url}"));
    shell.cannot_fetch("-H 'Host: 0xc6336442' http://a.test");
    shell.fetches("http://a.test");
    shell.finish();
    assert_lacks(&proxy.wait().text(), "0xc6");
    let dry = world.run("--net none --dry-run", &["curl", &url]).exits(0);
    assert_no_password(&dry.text());
}

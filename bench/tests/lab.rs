//! The lab without fence: whatever a test expects to be stopped does arrive when nothing stops it.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use fence_bench::lab::{
    Answer, Data, Handshake, Lab, Packet, Protocol, Record, Stack, User, greet,
};

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn stdout(mut shell: Command, script: &str) -> String {
    shell
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/usr");
    let output = shell.args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn sh(lab: &Lab, script: &str) -> String {
    stdout(lab.command("sh"), script)
}

#[test]
fn every_range_serves_verified_https() {
    let lab = Lab::new(Stack::Dual).unwrap();
    let server = lab.https(443, Handshake::Direct, greet).unwrap();
    let mut ca = tempfile::NamedTempFile::new().unwrap();
    ca.write_all(lab.ca().pem().as_bytes()).unwrap();
    let addresses = [
        "198.51.100.7",
        "203.0.113.200",
        "2001:db8:1:2::3",
        "10.20.3.4",
    ]
    .map(ip);
    for address in addresses {
        lab.resolver().point("a.test", &[address]);
        let script = format!(
            "curl -sS -m 30 --cacert {} https://a.test",
            ca.path().display()
        );
        assert_eq!(sh(&lab, &script), "hello from a.test");
    }
    let visits = server.visits();
    let dialled: Vec<_> = visits.iter().map(|visit| visit.to).collect();
    assert_eq!(
        dialled,
        addresses.map(|address| SocketAddr::new(address, 443))
    );
    assert!(
        visits
            .iter()
            .all(|visit| visit.name.as_deref() == Some("a.test") && !visit.retried)
    );
}

#[test]
fn a_server_can_ask_for_a_second_hello() {
    let lab = Lab::new(Stack::Dual).unwrap();
    let server = lab.https(443, Handshake::Retry, greet).unwrap();
    assert_eq!(
        sh(
            &lab,
            "curl -sSk -m 30 --curves X25519:P-384 https://203.0.113.1"
        ),
        "hello from 203.0.113.1"
    );
    assert!(server.visits()[0].retried);
}

#[test]
fn http_bodies_are_recorded() {
    let lab = Lab::new(Stack::Dual).unwrap();
    let server = lab.http(80, greet).unwrap();
    assert_eq!(
        sh(&lab, "printf chunked | curl -sS -m 30 -T - 203.0.113.1/up"),
        "chunked"
    );
    assert_eq!(
        sh(&lab, "curl -sS -m 30 -d counted 203.0.113.1/up"),
        "counted"
    );
    let bodies: Vec<_> = server
        .requests()
        .into_iter()
        .map(|request| request.body)
        .collect();
    assert_eq!(bodies, [b"chunked", b"counted"]);
}

#[test]
fn the_resolver_follows_its_scripts_and_keeps_the_queries() {
    let lab = Lab::new(Stack::Dual).unwrap();
    let many: Vec<_> = (1..=100)
        .map(|last| IpAddr::from([203, 0, 113, last]))
        .collect();
    lab.resolver().point("*.many.test", &many);
    lab.resolver().answer("broken.test", Answer::ServFail);
    let note = Record::new("note.test", Data::Txt("words".into()));
    lab.resolver()
        .answer("note.test", Answer::Records(vec![note]));

    assert_eq!(sh(&lab, "dig +short X.y.Many.test").lines().count(), 100);
    assert!(sh(&lab, "dig broken.test").contains("status: SERVFAIL"));
    assert!(sh(&lab, "dig missing.test").contains("status: NXDOMAIN"));
    assert_eq!(
        sh(&lab, "dig +short note.test TXT note.test A"),
        "\"words\""
    );

    let queries = lab.resolver().queries();
    assert_eq!(
        (&*queries[0].name, &*queries[0].kind),
        ("x.y.many.test", "A")
    );
    assert!(queries[0].raw.windows(4).any(|bytes| bytes == b"Many"));
    assert!(!queries[0].over_tcp && queries[1].over_tcp);
}

#[test]
fn the_tap_sees_packets_that_no_server_takes() {
    let lab = Lab::new(Stack::Dual).unwrap();
    let (tap, udp) = (lab.tap().unwrap(), lab.udp(443).unwrap());
    sh(
        &lab,
        "! curl -s -m 30 203.0.113.9:81 && ! curl -s -m 30 '[2001:db8:1::9]:82'",
    );
    sh(&lab, "bash -c 'printf datagram > /dev/udp/203.0.113.9/443'");
    assert_eq!(udp.received(), [b"datagram"]);
    let expected = [
        ("203.0.113.9", Protocol::Tcp(81)),
        ("2001:db8:1::9", Protocol::Tcp(82)),
        ("203.0.113.9", Protocol::Udp(443)),
    ];
    let expected = expected.map(|(to, protocol)| Packet {
        to: ip(to),
        protocol,
    });
    assert_eq!(tap.destinations().unwrap(), expected.into());
}

#[test]
fn the_host_has_one_link_and_its_own_files() {
    let lab = Lab::new(Stack::Ipv4Only).unwrap();
    let links = sh(
        &lab,
        "grep : /proc/net/dev | cut -d: -f1 | tr -d ' ' | sort",
    );
    assert_eq!(links, "lo\nuplink");
    assert!(!sh(&lab, "cat /proc/net/if_inet6").contains("20010db8"));
    lab.set_hosts("203.0.113.5 pinned.test\n").unwrap();
    assert!(sh(&lab, "getent ahostsv4 pinned.test").starts_with("203.0.113.5"));
    lab.set_resolv_conf("search lab.test\n").unwrap();
    assert_eq!(sh(&lab, "cat /etc/resolv.conf"), "search lab.test");
    assert!(
        !std::fs::read_to_string("/etc/hosts")
            .unwrap()
            .contains("pinned.test")
    );
}

#[test]
fn an_ordinary_user_has_no_capabilities() {
    let lab = Lab::new(Stack::Dual).unwrap();
    let (shell, uid) = match nix::unistd::geteuid().as_raw() {
        0 => (
            lab.command_as(
                &User {
                    uid: 1234,
                    gid: 1234,
                    groups: vec![],
                },
                "sh",
            ),
            1234,
        ),
        uid => (lab.command("sh"), uid),
    };
    let seen = stdout(shell, "id -u; pwd; grep CapEff /proc/self/status");
    assert_eq!(seen, format!("{uid}\n/usr\nCapEff:\t0000000000000000"));
}
